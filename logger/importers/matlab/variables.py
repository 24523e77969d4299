"""A .mat file's variables as plain Python, read by scipy (versions 4 to 7) or h5py (7.3).

A struct is a dict, a struct array a tuple of them, a cell array a list, and text a str. This runs
in a worker process, since both libraries can crash on a damaged file. Large arrays go to a spool
file, so that neither process holds more than one variable.
"""

import io
import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from simlog.schemas.errors import SimlogError

HEADER_BYTES = 128
COPY_AGAIN = "Copy it again, or save it again from MATLAB."
_MAX_DEPTH = 50
_SPOOLED_BYTES, _SLAB_BYTES = 2**12, 2**25
_MAX_COMPRESSION = 2000  # Deflate reaches 1,032.
_BASE_MEMORY_BYTES, _BASE_CPU_S, _CPU_S_PER_BYTE = 2**30, 8, 1e-4
_TAG_BYTES = 8
_HDF5_NUMBERS = {"double", "single", "logical", "canonical empty"}
_HDF5_NUMBERS |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class Unreadable:
    """A value that is not plain data."""

    kind: str
    """Its class, like `timeseries`."""


@dataclass(frozen=True)
class Spooled:
    """An array in the spool, in MATLAB's column-major order."""

    offset: int
    dtype: str
    shape: tuple[int, ...]


@dataclass
class Contents:
    variables: dict[str, Any] = field(default_factory=dict)
    cut_short: bool = False
    damaged: list[str] = field(default_factory=list)
    """The variables that could not be read."""


def read_variables(job: tuple[Path, str, Path]) -> Contents:
    """`job` is the .mat file, its version, and the spool."""
    path, version, spool_path = job
    size = path.stat().st_size
    with path.open("rb") as file, spool_path.open("wb") as spool, _limits(size):
        header, reader = file.read(HEADER_BYTES), _Reader(spool, size * _MAX_COMPRESSION)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if version == "4":
                    return reader.read_version_4(file)
                if version == "7.3":
                    return reader.read_hdf5(file)
                return reader.read_version_5(header, file, size)
        except SimlogError:
            raise
        except Exception as error:  # The libraries raise many unrelated types.
            if isinstance(error, OSError) and error.errno:
                raise
            cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
            raise SimlogError(f"it is damaged or cut short: {cause}.", COPY_AGAIN) from None


@contextmanager
def _limits(size: int) -> Iterator[None]:
    """End a reading that takes more memory or time than any whole file of this size could."""
    if sys.platform != "linux":
        yield
        return
    import resource
    import time

    limits = {
        resource.RLIMIT_DATA: _BASE_MEMORY_BYTES + size * _MAX_COMPRESSION,
        resource.RLIMIT_CPU: round(time.process_time() + _BASE_CPU_S + size * _CPU_S_PER_BYTE),
        resource.RLIMIT_CORE: 0,
    }
    before = {kind: resource.getrlimit(kind) for kind in limits}
    for kind, (soft, hard) in before.items():
        if soft == resource.RLIM_INFINITY or limits[kind] < soft:
            resource.setrlimit(kind, (limits[kind], hard))
    try:
        yield
    finally:
        for kind, limit in before.items():
            resource.setrlimit(kind, limit)


class _Reader:
    def __init__(self, spool: BinaryIO, max_bytes: int) -> None:
        self._spool, self._max_bytes = spool, max_bytes

    def read_version_4(self, file: BinaryIO) -> Contents:
        file.seek(0)
        return Contents(self._load(file))

    def read_version_5(self, header: bytes, file: BinaryIO, size: int) -> Contents:
        """Each variable is read as a file of its own, so that a damaged one costs no other."""
        order: Literal["little", "big"] = "little" if header.endswith(b"IM") else "big"
        contents = Contents()
        while tag := file.read(_TAG_BYTES):
            length = int.from_bytes(tag[4:], order)
            if len(tag) < _TAG_BYTES or not length or file.tell() + length > size:
                contents.cut_short = True
                break
            single = io.BytesIO(b"".join([header, tag, file.read(length)]))
            try:
                contents.variables |= self._load(single)
            except Exception as error:
                if isinstance(error, SimlogError) or getattr(error, "errno", None):
                    raise
                contents.damaged.append(_first_name(single))
        return contents

    def _load(self, file: BinaryIO) -> dict[str, Any]:
        from scipy.io import loadmat
        from scipy.io.matlab import MatlabOpaque

        variables = {}
        for name, value in loadmat(file).items():
            if isinstance(value, MatlabOpaque) and name == "None":  # Its first field has its name.
                name = _as_text(value[0][0])
            elif isinstance(value, str) and not name.startswith("__"):
                raise ValueError(value)  # scipy's account of why it could not read this.
            if not name.startswith("__"):
                variables[name] = self._from_scipy(value, 0)
        return variables

    def _from_scipy(self, value: Any, depth: int) -> Any:
        _check_depth(depth)
        if type(value) is not np.ndarray:
            return _scipy_object(value)
        if value.dtype.kind == "U":
            return _text(value.ravel().tolist())
        if value.dtype.kind not in "OV":
            return self._numbers(value.T)
        items = value.ravel(order="F")
        if value.dtype.kind == "O":
            return _cell([self._from_scipy(item, depth + 1) for item in items], value.shape)
        names = value.dtype.names or ()
        return _struct(
            [{name: self._from_scipy(item[name], depth + 1) for name in names} for item in items]
        )

    def read_hdf5(self, file: BinaryIO) -> Contents:
        import h5py

        with h5py.File(file, "r") as root:
            members = _members(root).items()
            return Contents({name: self._from_hdf5(node, root, 0) for name, node in members})

    def _from_hdf5(self, node: Any, root: Any, depth: int) -> Any:
        """HDF5 holds every array transposed, and the items of a cell array as references."""
        _check_depth(depth)
        kind = _as_text(node.attrs.get("MATLAB_class", "HDF5 data"))

        def follow(references: Any) -> list[Any]:
            return [self._from_hdf5(root[item], root, depth + 1) for item in references[()].flat]

        if not hasattr(node, "shape"):
            if kind != "struct":
                return Unreadable("sparse" if "MATLAB_sparse" in node.attrs else kind)
            fields = _members(node)
            if fields and all(_holds_elements(member) for member in fields.values()):
                rows = zip(*map(follow, fields.values()), strict=True)
                return _struct([dict(zip(fields, row, strict=True)) for row in rows])
            return {name: self._from_hdf5(item, root, depth + 1) for name, item in fields.items()}
        if node.attrs.get("MATLAB_empty"):
            return {"char": "", "cell": [], "struct": ()}.get(kind, np.zeros((0, 0)))
        if node.external or node.is_virtual or node.nbytes > self._max_bytes:
            raise ValueError("an array is not within the file")
        if kind == "cell":
            return _cell(follow(node), node.shape[::-1])
        if kind == "char":
            lines = np.ascontiguousarray(node[()].T, "<u2").reshape(-1, node.shape[0])
            return _text([line.tobytes().decode("utf-16-le", "replace") for line in lines])
        return self._numbers(node) if kind in _HDF5_NUMBERS else Unreadable(kind)

    def _numbers(self, transposed: Any) -> NDArray[Any] | Spooled | Unreadable:
        if transposed.dtype.kind not in "biuf":
            return Unreadable("complex")
        dtype, shape = transposed.dtype.newbyteorder("="), transposed.shape
        if transposed.nbytes < _SPOOLED_BYTES:
            return np.array(transposed[()], dtype).T
        self._spool.write(bytes(-self._spool.tell() % dtype.itemsize))
        spooled = Spooled(self._spool.tell(), dtype.str, shape[::-1])
        if spooled.offset > self._max_bytes:
            raise ValueError("its arrays overlap")
        if isinstance(transposed, np.ndarray):
            self._spool.write(np.ascontiguousarray(transposed, dtype).data)
        else:
            self._copy_in_slabs(transposed, dtype, spooled.offset)
        return spooled

    def _copy_in_slabs(self, dataset: Any, dtype: np.dtype[Any], offset: int) -> None:
        """Copy along the longest axis, so that each compressed chunk is read about once."""
        shape, axis = dataset.shape, int(np.argmax(dataset.shape))
        step = max(1, _SLAB_BYTES * shape[axis] // dataset.nbytes)
        inner_bytes = math.prod(shape[axis + 1 :]) * dtype.itemsize
        for first in range(0, shape[axis], step):
            slab = np.asarray(dataset[(*[slice(None)] * axis, slice(first, first + step))], dtype)
            for outer, run in enumerate(slab.reshape(math.prod(shape[:axis]), -1)):
                self._spool.seek(offset + (outer * shape[axis] + first) * inner_bytes)
                self._spool.write(run.data)


def _first_name(file: BinaryIO) -> str:
    from scipy.io import whosmat

    try:
        return str(whosmat(file)[0][0])
    except Exception:
        return "a variable"


def _check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise SimlogError(
            f"its structs and cells are nested over {_MAX_DEPTH} deep.",
            "Save the signals as variables of their own.",
        )


def _members(group: Any) -> dict[str, Any]:
    """A group's own members, in MATLAB's order of fields. Links to other files are not followed."""
    import h5py

    spelt = group.attrs.get("MATLAB_fields", ())
    if isinstance(spelt, h5py.Reference):  # A long list is stored apart.
        spelt = group.file[spelt][()]
    order = [b"".join(letters).decode() for letters in spelt]
    names = (name for name in dict.fromkeys([*order, *group]) if not name.startswith("#"))
    return {n: group[n] for n in names if isinstance(group.get(n, getlink=True), h5py.HardLink)}


def _holds_elements(member: Any) -> bool:
    """A field of a struct array is a list of references with no class."""
    return getattr(member, "dtype", None) == "O" and "MATLAB_class" not in member.attrs


def _scipy_object(value: Any) -> Any:
    name = type(value).__name__
    if name == "MatlabOpaque":
        return Unreadable(_as_text(value[0]["_Class" if "_Class" in value.dtype.names else "s2"]))
    if name == "MatlabObject":
        return Unreadable(value.classname)
    if value is None:  # A struct with no fields
        return {}
    return Unreadable("function_handle" if name == "MatlabFunction" else "sparse")


def _as_text(name: object) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def _text(rows: list[str]) -> str | list[str]:
    """A char matrix pads its rows with blanks."""
    return [row.rstrip() for row in rows] if len(rows) > 1 else "".join(rows)


def _struct(elements: list[dict[str, Any]]) -> Any:
    return elements[0] if len(elements) == 1 else tuple(elements)


def _cell(items: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """A cell array of several rows and columns is a list of its columns."""
    rows = shape[0]
    if rows <= 1 or len(items) <= rows:
        return items
    return [items[first : first + rows] for first in range(0, len(items), rows)]
