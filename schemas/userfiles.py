"""Reading the TOML files that people edit, with errors that name the place and the remedy."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from simlog.schemas.errors import SimlogError, suggest

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

MAX_BYTES = 16 * 2**20


class UserModel(BaseModel):
    """A table in a user's file. Keys may be in any letter case; an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        populate_by_name=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or cls.model_config.get("extra") == "allow":
            return data
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        checked = {}
        for typed, value in data.items():
            key = str(typed).strip().lower()
            if key not in keys and key not in cls.model_fields:
                raise ValueError(f'unknown key "{typed}". {suggest(key, keys)}')
            if key in checked:
                raise ValueError(f'"{typed}" is given twice. Remove one.')
            checked[key] = value
        return checked


Model = TypeVar("Model", bound=BaseModel)


def decode_text(data: bytes, origin: object) -> str:
    """The text of a file as editors and Windows tools save it."""
    return str(_best_match(data, origin))


def text_encoding(data: bytes, origin: object) -> str:
    """The codec of a file that starts with `data`."""
    return _best_match(data, origin).encoding


def _best_match(data: bytes, origin: object) -> "CharsetMatch":
    from charset_normalizer import from_bytes

    codecs = ["utf_8", "utf_16", "cp1252", *["utf_16_le", "utf_16_be"] * (b"\0" in data)]
    match = from_bytes(data, cp_isolation=codecs, threshold=1.0).best()
    if match is None:
        raise SimlogError(f"{origin}: this is not a text file.", "Save it as UTF-8 text.")
    return match


def read_bytes(path: Path, most: int = MAX_BYTES) -> bytes:
    """A small file, whole."""
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise SimlogError(f"{path}: {error.strerror}.", "Check the path.") from None
    if len(data) > most:
        raise SimlogError(f"{path}: larger than {most // 2**20} MB.", "Is it the right file?")
    return data


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


def read_toml(path: Path) -> dict[str, Any]:
    import tomli

    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomli.loads(text)
    except (tomli.TOMLDecodeError, RecursionError) as error:
        lines = text.split("\n")
        number = getattr(error, "lineno", 0)
        quoted = f"\n    {lines[number - 1].strip()[:200]}" if 0 < number <= len(lines) else ""
        quoted = quoted.replace("\xa0", "<no-break space>")
        raise SimlogError(
            f"{path}: not valid TOML: {error}.{quoted}",
            'Put text in straight "quotes", write decimals with a point, and give each key once.',
        ) from None


def describe_invalid(error: ValidationError) -> str:
    """One line for each fault: its place in the file, then its cause."""
    lines = []
    for fault in error.errors(include_url=False)[:10]:
        place = "".join(
            f"[{part + 1}]" if isinstance(part, int) else f".{part}"
            for part in fault["loc"]
            if part != "[key]"
        ).lstrip(".")
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "missing":
            cause = "this key is required."
        elif fault["type"] in ("model_type", "dict_type"):
            cause = f"expected a table of keys, found {fault['input']!r:.60}."
        elif fault["type"] != "value_error":
            cause = f"{cause}, found {fault['input']!r:.60}."
        lines.append(f"{place}: {cause}" if place else cause)
    return "\n".join(lines)


def validate(model: type[Model], data: object, origin: object) -> Model:
    """Check `data` against a model. `origin` names the file or argument in errors."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        remedy = f"Correct {'that' if error.error_count() == 1 else 'these'}, and try again."
        raise SimlogError(f"{origin}: {describe_invalid(error)}", remedy) from None


def load(model: type[Model], source: object, presets: Path | None = None) -> Model:
    """A model from itself, a dict, a TOML file, or the name of a file in `presets`."""
    if not isinstance(source, str | Path):
        return validate(model, source, model.__name__.lower())
    path = Path(source)
    if presets is not None and not path.is_file():
        known = {preset.stem: preset for preset in sorted(presets.glob("*.toml"))}
        if str(source).lower() not in known:
            cause = "it is a folder, not a file" if path.is_dir() else "no such file or preset"
            remedy = "A folder of runs goes after --logs. " * path.is_dir()
            raise SimlogError(f"{source}: {cause}.", remedy + suggest(str(source), known))
        path = known[str(source).lower()]
    return validate(model, read_toml(path), source)
