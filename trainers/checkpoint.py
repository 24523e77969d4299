"""Nested training state in one safetensors file: arrays as tensors, the rest as JSON. No pickle."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from simlog.logger.fs.atomic import replacing
from simlog.schemas.errors import SimlogError, require_extra


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _array(value: Any) -> NDArray[Any]:
    return np.array(value.detach().cpu().numpy() if _is_tensor(value) else value, order="C")


def save_arrays(
    path: Path, arrays: Mapping[str, Any], metadata: dict[str, str] | None = None
) -> None:
    require_extra("safetensors", "train")
    from safetensors.numpy import save

    with replacing(path) as temporary:
        temporary.write_bytes(save({name: _array(item) for name, item in arrays.items()}, metadata))


def save_state(path: Path, state: Mapping[str, Any]) -> None:
    """`state` nests dicts, lists, tuples, JSON's values, numpy arrays and PyTorch tensors.

    So a module's and an optimizer's `state_dict()`, and a generator's state, go in as they are.
    """
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray) or _is_tensor(value):
            arrays[name := str(len(arrays))] = _array(value)
            return {"tensor" if _is_tensor(value) else "array": name}
        if isinstance(value, Mapping):
            return {"dict": [[key, encode(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": list(map(encode, value))}
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(encode(state))
    save_arrays(path, arrays, {"state": text, "checksum": _checksum(text, arrays)})


def _checksum(text: str, arrays: Mapping[str, NDArray[Any]]) -> str:
    digest = xxhash.xxh3_64(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def load_state(path: Path) -> dict[str, Any]:
    """What `save_state` was given. Tensors come back on the CPU."""
    from safetensors import SafetensorError, safe_open

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "dict":
            return {key: decode(item) for key, item in content}
        if kind in ("list", "tuple"):
            return (list if kind == "list" else tuple)(map(decode, content))
        if kind == "array":
            return np.array(arrays[content])
        import torch

        return torch.tensor(arrays[content])

    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata()
        text = metadata["state"]
        if metadata.keys() != {"state"} and metadata["checksum"] != _checksum(text, arrays):
            raise ValueError("its checksum is wrong")
        return dict(decode(json.loads(text)))
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise SimlogError(
            f"{path}: cannot be read: {error}.", "Delete it to train from the start."
        ) from None
