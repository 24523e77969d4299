"""Grids: the scenarios to drive, as a union of Cartesian products minus exclusions."""

from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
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

from simlog.schemas.errors import suggest
from simlog.schemas.tags import TagValue, tag_name, tag_value
from simlog.schemas.userfiles import UserModel, describe_invalid

MAX_CELLS = 2_000_000
MAX_PARAMETERS = 100
_RESERVED = ("id", "outcome", "rejected")
_TABLES = ("vary", "cases", "exclude", "sample")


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
        return self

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


def _values(given: object) -> list[TagValue | ValueRange]:
    listed = list(given) if isinstance(given, list | tuple | range) else [given]
    if not listed:
        raise ValueError("the list is empty. Give at least one value.")
    try:
        values = [
            ValueRange.model_validate(value)
            if isinstance(value, Mapping | ValueRange)
            else tag_value(value)
            for value in listed
        ]
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from None
    if "" in values:
        raise ValueError("the text is empty. Give a value, or leave the key out.")
    return values


_Item = TagValue | ValueRange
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

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Values]

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        if len(data) > MAX_PARAMETERS:
            raise ValueError(f"{len(data)} parameters, and the limit is {MAX_PARAMETERS}.")
        checked = {}
        for key, value in data.items():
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
