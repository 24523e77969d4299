"""Grids: the scenarios to drive, as a union of Cartesian products minus exclusions."""

from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from statistics import NormalDist
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from simlog.schemas.car import Car
from simlog.schemas.errors import suggest
from simlog.schemas.tags import TagValue, tag_name, tag_value
from simlog.schemas.userfiles import UserModel, describe_invalid, dotted_keys

MAX_CELLS = 2_000_000
MAX_PARAMETERS = 100
_RESERVED = ("id", "outcome", "rejected")
_TABLES = ("vary", "cases", "exclude", "sample")
_DOTTED_TABLES = (
    *Car.model_fields,
    "road",
    "make",
    "reset",
    "car",
)  # TOML reads body.mass = 900 as a table.
_NORMAL_KEYS = {"mean", "sd"}
_RANGE_KEYS = {"from", "to", "step", "count", "log", *_NORMAL_KEYS}
_MAX_DEVIATIONS = 3


def _number(value: object) -> object:
    number = tag_value(value)
    if isinstance(number, bool | str):
        raise ValueError(f"expected a number, found {value!r}.")
    return number


_Number = Annotated[float, BeforeValidator(_number)]
_Name = Annotated[str, BeforeValidator(lambda name: tag_name(str(name)))]
_Count = Annotated[int, Field(ge=1, le=MAX_CELLS), BeforeValidator(_number)]


class ValueRange(UserModel):
    """Numbers between two ends, both included. With no step or count, it is continuous."""

    start: _Number = Field(alias="from")
    to: _Number
    step: _Number | None = None
    count: _Count | None = None
    """Instead of a step: this many numbers, evenly spaced."""
    log: bool = False
    """Whether a sample draws evenly from the logarithm."""

    @model_validator(mode="after")
    def _check_step(self) -> "ValueRange":
        if self.step is not None and self.count is not None:
            raise ValueError("give step or count, not both.")
        if self.step is not None and (not self.step or (self.to - self.start) / self.step < 0):
            raise ValueError(
                f"a step of {self.step:g} never leads from {self.start:g} to {self.to:g}."
            )
        if self.step is not None and (self.to - self.start) / self.step > 2**53:
            raise ValueError(f"a step of {self.step:g} is too small to tell the values apart.")
        if self.count == 1 and self.start != self.to:
            raise ValueError("a count of 1 cannot include both ends.")
        if self.log and not (self.continuous and min(self.start, self.to) > 0):
            raise ValueError("log needs both ends above 0, and no step or count.")
        return self

    def quantile(self, share: float) -> float:
        """The number below which that share of a sample's draws lies."""
        low, high = sorted((self.start, self.to))
        return float(low * (high / low) ** share) if self.log else low + share * (high - low)

    @property
    def continuous(self) -> bool:
        return self.step is None and self.count is None

    @property
    def size(self) -> int:
        return self.count or int(self._span / self._stride) + 1

    def at(self, index: int) -> TagValue:
        """Computed in exact fractions of the decimals as typed, so that nothing drifts."""
        return tag_value(float(Fraction(repr(self.start)) + index * self._stride))

    def includes(self, value: TagValue) -> bool:
        if isinstance(value, bool | str):
            return False
        if not min(self.start, self.to) <= value <= max(self.start, self.to):
            return False
        if self.continuous or not self._stride:
            return True
        return self.at(round((value - self.start) / self._stride)) == value

    @property
    def _span(self) -> Fraction:
        return Fraction(repr(self.to)) - Fraction(repr(self.start))

    @property
    def _stride(self) -> Fraction:
        if self.step is not None:
            return Fraction(repr(self.step))
        return self._span / max((self.count or 1) - 1, 1)


class NormalRange(ValueRange):
    """A normal distribution to sample, cut off at `from` and `to`, or three deviations out."""

    mean: _Number
    sd: _Number = Field(gt=0)
    start: _Number = Field(alias="from", default=0.0)
    to: _Number = 0.0

    @model_validator(mode="after")
    def _set_ends(self) -> "NormalRange":
        if not self.continuous:
            raise ValueError("mean and sd take no step or count.")
        if "start" not in self.model_fields_set:
            self.start = self.mean - _MAX_DEVIATIONS * self.sd
        if "to" not in self.model_fields_set:
            self.to = self.mean + _MAX_DEVIATIONS * self.sd
        if self.log or not self.start <= self.mean <= self.to:
            raise ValueError("mean must lie between from and to, and takes no log.")
        return self

    def quantile(self, share: float) -> float:
        normal = NormalDist(self.mean, self.sd)
        first, last = normal.cdf(self.start), normal.cdf(self.to)
        below = first + share * (last - first)
        return normal.inv_cdf(below) if 0 < below < 1 else super().quantile(share)


def _keys(table: Mapping[str, Any]) -> set[str]:
    return {str(key).strip().lower() for key in table}


def _is_range(table: Mapping[str, Any]) -> bool:
    return not table or bool(_keys(table) & _RANGE_KEYS)


def _item(value: object) -> TagValue | ValueRange:
    if isinstance(value, Mapping):
        return (NormalRange if _keys(value) & _NORMAL_KEYS else ValueRange).model_validate(value)
    return value if isinstance(value, ValueRange) else tag_value(value)


def _values(given: object) -> list[TagValue | ValueRange]:
    listed = list(given) if isinstance(given, list | tuple | range) else [given]
    if not listed:
        raise ValueError("the list is empty. Give at least one value.")
    try:
        values = [_item(value) for value in listed]
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from None
    if "" in values:
        raise ValueError("the text is empty. Give a value, or leave the key out.")
    return values


_Item = TagValue | ValueRange | NormalRange
Values = Annotated[list[_Item], PlainValidator(_values, json_schema_input_type=_Item | list[_Item])]


def _method(name: object) -> object:
    word = "-".join(str(name).lower().replace("_", " ").split())
    return "latin-hypercube" if word == "lhs" else word


class Sampling(UserModel):
    """Draws some cells of a case, spread evenly, in place of all combinations."""

    method: Annotated[Literal["latin-hypercube", "sobol"], BeforeValidator(_method)]
    count: _Count
    seed: int = Field(default=0, ge=0)
    each: list[_Name] = Field(default_factory=list)
    """Parameters that are not drawn: the same sample is driven at each of their values."""


class ParameterTable(UserModel):
    """Any names, each with a value, a range or a list of them."""

    model_config = ConfigDict(
        extra="allow",
        json_schema_extra={"patternProperties": {f"^({'|'.join(_DOTTED_TABLES[:-1])})$": {}}},
    )
    __pydantic_extra__: dict[str, Values]

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        entries: list[tuple[str, Any]] = []
        for key, value in data.items():
            dotted = str(key).strip().lower().partition(".")[0] in _DOTTED_TABLES
            entries += dotted_keys({key: value}, _is_range).items() if dotted else [(key, value)]
        if len(entries) > MAX_PARAMETERS:
            raise ValueError(f"{len(entries)} parameters, and the limit is {MAX_PARAMETERS}.")
        checked = {}
        for key, value in entries:
            name = tag_name(str(key))
            if name in checked:
                raise ValueError(f'"{key}" is given twice. Remove one.')
            if name in _RESERVED:
                raise ValueError(f'simlog sets "{name}" itself. Give the parameter another name.')
            if name in _TABLES and name not in cls.model_fields:
                raise ValueError(f'"{name}" does not belong here. Give it a table of its own.')
            checked[name] = value
        return checked

    @property
    def values(self) -> dict[str, list[TagValue | ValueRange]]:
        return self.__pydantic_extra__


class Case(ParameterTable):
    """Every combination of these parameters and those in `vary`, or a sample of them."""

    sample: Sampling | None = None


_OneOrMore = BeforeValidator(lambda tables: [tables] if isinstance(tables, Mapping) else tables)


class Grid(UserModel):
    """The scenarios to drive."""

    description: str = ""
    vary: ParameterTable = Field(default_factory=ParameterTable)
    """Parameters of every case. A case that names one itself keeps its own values."""
    cases: Annotated[list[Case], _OneOrMore] = Field(default_factory=list)
    exclude: Annotated[list[ParameterTable], _OneOrMore] = Field(default_factory=list)
    """A cell is left out if it matches every key of one of these."""
    sample: Sampling | None = None
    """For each case that has no sample of its own."""

    _origin: str = PrivateAttr("grid")
    _folder: Path | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check_tables(self) -> "Grid":
        if not (self.vary.values or self.cases):
            raise ValueError("the grid is empty. Add a [vary] table or [[cases]].")
        for number, case in enumerate(self.cases, 1):
            if not (case.values or self.vary.values):
                raise ValueError(f"cases[{number}] is empty. Give it parameters, or remove it.")
        known = [name for table in (self.vary, *self.cases) for name in table.values]
        named = {}
        for number, exclusion in enumerate(self.exclude, 1):
            if not exclusion.values:
                raise ValueError(f"exclude[{number}] is empty. Give it a key, or remove it.")
            named[f"exclude[{number}]"] = list(exclusion.values)
        samples = (self.sample, *(case.sample for case in self.cases))
        named["sample.each"] = [name for sample in samples if sample for name in sample.each]
        for place, names in named.items():
            for name in names:
                if name not in known:
                    raise ValueError(f'{place}: no cell has "{name}". {suggest(name, known)}')
        return self
