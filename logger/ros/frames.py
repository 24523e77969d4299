"""Image messages as frames, and back.

A frame's `image` is always a file that Pillow opens. A raw picture becomes a lossless PNG in RGB
order, and a compressed one is kept as it came. Anything else (Bayer, YUV, float depth, video) has
its bytes wrapped in a grey PNG, with a `format` that starts with "bytes", so that nothing is lost.
"""

import io
import struct
from typing import Any

import numpy as np
import pyarrow as pa
from zlib_ng import zlib_ng

RAW = "sensor_msgs/msg/Image"
COMPRESSED = "sensor_msgs/msg/CompressedImage"
FRAME_TYPES = frozenset({RAW, COMPRESSED})

_WRAPPED = "bytes"
_PIXEL_FORMATS = {  # encoding: Pillow's mode, its name for the bytes' order, bytes per pixel
    "rgb8": ("RGB", "RGB", 3),
    "bgr8": ("RGB", "BGR", 3),
    "8UC3": ("RGB", "BGR", 3),
    "rgba8": ("RGBA", "RGBA", 4),
    "bgra8": ("RGBA", "BGRA", 4),
    "8UC4": ("RGBA", "BGRA", 4),
    "mono8": ("L", "L", 1),
    "8UC1": ("L", "L", 1),
    "mono16": ("I;16", "I;16", 2),
    "16UC1": ("I;16", "I;16", 2),
}
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"BM", b"RIFF", b"GIF8")
_LAYOUT = {
    **dict.fromkeys(("height", "width", "step"), pa.uint32()),
    "encoding": pa.string(),
    "is_bigendian": pa.uint8(),
}
_PNG_KINDS = {"L": (8, 0), "I;16": (16, 0), "RGB": (8, 2), "RGBA": (8, 6)}  # bits, colour type
_PNG_UP = 2  # The filter that subtracts the row above


def _is_picture(layout: dict[str, Any], size: int) -> bool:
    if layout["encoding"] not in _PIXEL_FORMATS:
        return False
    _, _, pixel_bytes = _PIXEL_FORMATS[layout["encoding"]]
    row = layout["width"] * pixel_bytes
    # A step that cannot hold a row was not filled in, and the rows then have no padding.
    return bool(row and 0 < size == max(layout["step"], row) * layout["height"])


def _swapped(data: bytes, layout: dict[str, Any]) -> bytes:
    """Tightly packed pixels, between the message's byte order and little-endian."""
    mode, _, _ = _PIXEL_FORMATS[layout["encoding"]]
    if mode == "I;16" and layout["is_bigendian"]:
        return np.frombuffer(data, np.uint16).byteswap().tobytes()
    return data


def _png(mode: str, order: str, size: tuple[int, int], data: bytes, compress: bool) -> bytes:
    """Pillow tries every filter on every row, which is too slow to keep up with a camera."""
    from PIL import Image

    if order != mode or mode == "I;16":
        picture = Image.frombytes(mode, size, data, "raw", order)
        data = picture.tobytes("raw", "I;16B" if mode == "I;16" else mode)
    rows = np.frombuffer(data, np.uint8).reshape(size[1], -1)
    # Arrow's pool reuses memory. Fresh pages for each picture would cost more than the copying.
    pooled = pa.allocate_buffer(rows.size + size[1])
    lines = np.frombuffer(pooled, np.uint8).reshape(size[1], -1)
    lines[:, 0], lines[0, 1:] = _PNG_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    compressor = zlib_ng.compressobj(int(compress), strategy=zlib_ng.Z_RLE)
    chunks = {
        b"IHDR": [struct.pack(">IIBBxxx", *size, *_PNG_KINDS[mode])],
        b"IDAT": [compressor.compress(lines.data), compressor.flush()],
        b"IEND": [],
    }
    pieces = [b"\x89PNG\r\n\x1a\n"]
    for name, body in chunks.items():
        crc = zlib_ng.crc32(name)
        for part in body:
            crc = zlib_ng.crc32(part, crc)
        pieces += [struct.pack(">I", sum(map(len, body))), name, *body, struct.pack(">I", crc)]
    return b"".join(pieces)


def _wrap(data: bytes, rows: int, compress: bool) -> bytes | None:
    rows = rows if rows and len(data) % rows == 0 else 1
    return _png("L", "L", (len(data) // rows, rows), data, compress) if data else None


def _from_raw(data: bytes, layout: dict[str, Any], compress: bool) -> tuple[bytes | None, str]:
    if not _is_picture(layout, len(data)):
        return _wrap(data, layout["height"], compress), _WRAPPED
    mode, order, pixel_bytes = _PIXEL_FORMATS[layout["encoding"]]
    width, height = layout["width"], layout["height"]
    if layout["step"] > width * pixel_bytes:
        data = np.frombuffer(data, np.uint8).reshape(height, -1)[:, : width * pixel_bytes].tobytes()
    return _png(mode, order, (width, height), _swapped(data, layout), compress), "png"


def _from_compressed(data: bytes, name: str, compress: bool) -> tuple[bytes | None, str]:
    if data.startswith(_SIGNATURES):
        return data, name
    return _wrap(data, 1, compress), f"{_WRAPPED}; {name}"


def _layouts(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    return list(batch.select(list(_LAYOUT)).to_pylist())


def _replace(batch: pa.RecordBatch, old: set[str], new: dict[str, pa.Array]) -> pa.RecordBatch:
    kept = {name: batch[name] for name in batch.schema.names if name not in old}
    return pa.RecordBatch.from_pydict(kept | new)


def holds_frames(schema: pa.Schema, type_name: str) -> bool:
    """Whether decoded rows are image messages, and not of another type with the same name."""
    fields = {(field.name, field.type) for field in schema}
    required = _LAYOUT if type_name == RAW else {"format": pa.string()}
    return type_name in FRAME_TYPES and {("data", pa.binary()), *required.items()} <= fields


def to_frames(batch: pa.RecordBatch, type_name: str, compress: bool = True) -> pa.RecordBatch:
    """A decoded batch of image messages, with `image` and `format` in place of `data`.

    An empty message has a null `image`. Without `compress`, the PNGs are large and quick to make.
    """
    if type_name == RAW:
        uncopied = (value.as_buffer() if value.is_valid else b"" for value in batch["data"])
        frames = [
            _from_raw(*pair, compress) for pair in zip(uncopied, _layouts(batch), strict=True)
        ]
    else:
        blobs = (value.as_py() or b"" for value in batch["data"])
        names = (name or "" for name in batch["format"].to_pylist())
        frames = [_from_compressed(*pair, compress) for pair in zip(blobs, names, strict=True)]
    columns = {
        "image": pa.array([image for image, _ in frames], pa.binary()),
        "format": pa.array([name for _, name in frames], pa.string()),
    }
    return _replace(batch, {"data", "format"}, columns)


def _pixels(image: bytes | None, layout: dict[str, Any] | None) -> bytes:
    """The bytes that went into `image`: a plain picture's if it has a layout, else wrapped ones."""
    from PIL import Image

    if image is None:
        return b""
    picture = Image.open(io.BytesIO(image))
    if layout is None:
        return picture.tobytes()
    mode, order, _ = _PIXEL_FORMATS[layout["encoding"]]
    picture = picture if picture.mode == mode else picture.convert(mode)  # type: ignore[assignment]
    rows = np.frombuffer(_swapped(picture.tobytes("raw", order), layout), np.uint8)
    packed = rows.reshape(layout["height"], -1)
    return np.pad(packed, ((0, 0), (0, max(layout["step"] - packed.shape[1], 0)))).tobytes()


def from_frames(batch: pa.RecordBatch, type_name: str) -> pa.RecordBatch:
    """The inverse of `to_frames`. The padding at the end of a picture's rows comes back zero."""
    pairs = list(zip(batch["image"].to_pylist(), batch["format"].to_pylist(), strict=True))
    columns = {}
    if type_name == RAW:
        blobs = [
            _pixels(image, None if name == _WRAPPED else layout)
            for (image, name), layout in zip(pairs, _layouts(batch), strict=True)
        ]
    else:
        mark = f"{_WRAPPED}; "
        blobs = [_pixels(image, None) if name.startswith(mark) else image for image, name in pairs]
        columns["format"] = pa.array([name.removeprefix(mark) for _, name in pairs], pa.string())
    return _replace(batch, {"image", "format"}, columns | {"data": pa.array(blobs, pa.binary())})


def has_pictures(batch: pa.RecordBatch, type_name: str) -> bool:
    """Whether any image message of a batch is a picture, before or after `to_frames`."""
    if not holds_frames(batch.schema, type_name):
        names = batch["format"].to_pylist() if "image" in batch.schema.names else []
        return any(not str(name).startswith(_WRAPPED) for name in names)
    if type_name == RAW:
        sizes = (value.as_buffer().size if value.is_valid else 0 for value in batch["data"])
        return any(map(_is_picture, _layouts(batch), sizes))
    return any((value.as_py() or b"").startswith(_SIGNATURES) for value in batch["data"])
