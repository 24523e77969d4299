"""A .mat file's variables as plain Python, and the readers of versions 4 (scipy) and 7.3 (h5py).

A struct is a dict, a struct array a tuple of them, a cell array a list, and text a str. Large
arrays go to a spool file. Both libraries can crash on a damaged file, so they run in a worker.
"""

import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from simlog.schemas.errors import SimlogError

HEADER_BYTES = 128
COPY_AGAIN = "Copy it again, or save it again from MATLAB."
_MAX_DEPTH = 50
SPOOLED_BYTES, _SLAB_BYTES = 2**12, 2**25
_MAX_COMPRESSION = 2000  # Deflate reaches 1,032.
_BASE_MEMORY_BYTES, _BASE_CPU_S, _CPU_S_PER_BYTE = 2**30, 8, 1e-4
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
        reader = _Reader(spool, size * _MAX_COMPRESSION)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return reader.read_version_4(file) if version == "4" else reader.read_hdf5(file)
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
        """It has only matrices: of numbers, of characters, or sparse."""
        from scipy.io import loadmat

        contents = Contents()
        for name, value in loadmat(file).items():
            if name.startswith("__"):
                continue
            if isinstance(value, str):
                raise ValueError(value)  # scipy's account of why it could not read this.
            if type(value) is not np.ndarray:
                contents.variables[name] = Unreadable("sparse")
            elif value.dtype.kind == "U":
                contents.variables[name] = as_text(value.ravel().tolist())
            else:
                contents.variables[name] = self._numbers(value.T)
        return contents

    def read_hdf5(self, file: BinaryIO) -> Contents:
        import h5py

        with h5py.File(file, "r") as root:
            members = _members(root).items()
            return Contents({name: self._from_hdf5(node, root, 0) for name, node in members})

    def _from_hdf5(self, node: Any, root: Any, depth: int) -> Any:
        """HDF5 holds every array transposed, and the items of a cell array as references."""
        check_depth(depth)
        kind = node.attrs.get("MATLAB_class", "HDF5 data")
        kind = kind.decode(errors="replace") if isinstance(kind, bytes) else str(kind)

        def follow(references: Any) -> list[Any]:
            return [self._from_hdf5(root[item], root, depth + 1) for item in references[()].flat]

        if not hasattr(node, "shape"):
            if kind != "struct":
                return Unreadable("sparse" if "MATLAB_sparse" in node.attrs else kind)
            fields = _members(node)
            if fields and all(_holds_elements(member) for member in fields.values()):
                rows = zip(*map(follow, fields.values()), strict=True)
                return as_struct([dict(zip(fields, row, strict=True)) for row in rows])
            return {name: self._from_hdf5(item, root, depth + 1) for name, item in fields.items()}
        if node.attrs.get("MATLAB_empty"):
            return {"char": "", "cell": [], "struct": ()}.get(kind, np.zeros((0, 0)))
        if node.external or node.is_virtual or node.nbytes > self._max_bytes:
            raise ValueError("an array is not within the file")
        if kind == "cell":
            return as_cell(follow(node), node.shape[::-1])
        if kind == "char":
            lines = np.ascontiguousarray(node[()].T, "<u2").reshape(-1, node.shape[0])
            return as_text([line.tobytes().decode("utf-16-le", "replace") for line in lines])
        return self._numbers(node) if kind in _HDF5_NUMBERS else Unreadable(kind)

    def _numbers(self, transposed: Any) -> NDArray[Any] | Spooled | Unreadable:
        if transposed.dtype.kind not in "biuf":
            return Unreadable("complex")
        dtype, shape = transposed.dtype.newbyteorder("="), transposed.shape
        if transposed.nbytes < SPOOLED_BYTES:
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


def check_depth(depth: int) -> None:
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


def as_text(rows: list[str]) -> str | list[str]:
    """A char matrix pads its rows with blanks."""
    return [row.rstrip() for row in rows] if len(rows) > 1 else "".join(rows)


def as_struct(elements: list[dict[str, Any]]) -> Any:
    return elements[0] if len(elements) == 1 else tuple(elements)


def as_cell(items: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """A cell array of several rows and columns is a list of its columns."""
    rows = shape[0]
    if rows <= 1 or len(items) <= rows:
        return items
    return [items[first : first + rows] for first in range(0, len(items), rows)]
