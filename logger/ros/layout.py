"""Where the fields of a CDR message lie.

A type is compiled to a short program. Walking a message with it checks every length and leaves a
tape of (step, position, count), from which whole columns are then gathered at once.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.logger.ros.kernels import Kernel
from simlog.logger.ros.types import PRIMITIVES, DefinitionError, Field, MessageType

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

MAX_COLUMNS = 20_000
HEADER = 4
"""The encapsulation header. Alignment counts from its end."""

# A step is (kind, alignment, size). For LOOP and AGAIN, the size is the step to jump to.
BLOCK = 0  # primitives at fixed distances from each other
TEXT = 1  # a length, then that many bytes, the last of them zero
COUNT = 2  # a length, for the step that follows
REPEAT = 3  # a length that the type fixes
VALUES = 4  # that many primitives
LOOP = 5  # that many turns of the steps up to the matching AGAIN
AGAIN = 6


@dataclass(frozen=True)
class Column:
    """One leaf field."""

    name: str
    field: Field
    step: int
    offset: int
    """Within a BLOCK."""
    lists: tuple[int, ...]
    """The COUNT and REPEAT steps of the lists around it, outermost first."""

    @property
    def is_binary(self) -> bool:
        field = self.field
        return field.many and not field.length and field.type in ("uint8", "byte", "char")

    def dtype(self, big_endian: bool = False) -> np.dtype[Any]:
        """Of a primitive, as it lies in a message."""
        return np.dtype("<>"[big_endian] + PRIMITIVES[str(self.field.type)])


@dataclass(frozen=True)
class Walk:
    """Where the messages that fit their type hold each step, in message order."""

    fits: NDArray[np.bool_]
    positions: list[Ints]
    counts: list[Ints]


class Layout:
    """With `strict`, a message that goes on after its last field does not fit."""

    def __init__(self, message: MessageType, strict: bool = False) -> None:
        self.strict = strict
        self.columns: list[Column] = []
        self.steps: list[list[int]] = []
        self._add_message(message, "", ())
        self._program = np.array(self.steps, np.int64).ravel()

    def _add_step(self, kind: int, alignment: int = 1, size: int = 0) -> int:
        self.steps.append([kind, alignment, size])
        return len(self.steps) - 1

    def _add_message(self, message: MessageType, prefix: str, lists: tuple[int, ...]) -> None:
        for field in message.fields:
            if len(self.columns) >= MAX_COLUMNS:
                raise DefinitionError(
                    f"{message.name} makes over {MAX_COLUMNS} columns.",
                    "Publish its repeated parts as arrays.",
                )
            name = prefix + field.name
            if field.type in PRIMITIVES:
                self._add_primitive(name, field, lists)
            elif not field.many:
                self._add_item(name, field, lists)
            else:
                count = self._add_step(*((REPEAT, 1, field.length) if field.length else (COUNT, 4)))
                loop = self._add_step(LOOP)
                self._add_item(name, field, (*lists, count))
                self.steps[loop][2] = self._add_step(AGAIN, 1, loop + 1) + 1

    def _add_item(self, name: str, field: Field, lists: tuple[int, ...]) -> None:
        if isinstance(field.type, MessageType):
            self._add_message(field.type, f"{name}.", lists)
        elif field.type == "string":
            self.columns.append(Column(name, field, self._add_step(TEXT, 4), 0, lists))
        else:  # ROS 2 sends each UTF-16 unit of a wstring as four bytes.
            self._add_step(COUNT, 4)
            self.columns.append(Column(name, field, self._add_step(VALUES, 4, 4), 0, lists))

    def _add_primitive(self, name: str, field: Field, lists: tuple[int, ...]) -> None:
        size = np.dtype(PRIMITIVES[str(field.type)]).itemsize
        if field.many and not field.length:
            self._add_step(COUNT, 4)
            self.columns.append(Column(name, field, self._add_step(VALUES, size, size), 0, lists))
            return
        # Distances in a block are fixed only while no field is aligned more widely than the first.
        if not self.steps or self.steps[-1][0] != BLOCK or self.steps[-1][1] < size:
            self._add_step(BLOCK, size)
        offset = -(-self.steps[-1][2] // size) * size
        self.steps[-1][2] = offset + size * (field.length or 1)
        self.columns.append(Column(name, field, len(self.steps) - 1, offset, lists))

    def walk(self, data: Bytes, starts: Ints, lengths: Ints, big_endian: bool) -> Walk:
        """Locate the fields of messages that lie within `data`."""
        fits = np.zeros(len(starts), np.bool_)
        turns = np.zeros(len(self.steps), np.int64)
        state = np.zeros(2, np.int64)
        tape = np.empty(3 * (min(len(self.steps), 32) * len(starts) + 64), np.int64)
        given = (self._program, data, starts, lengths, int(big_endian), int(self.strict))
        while _walk(*given, fits, turns, tape, state, steps=len(tape) // 6):
            kept, tape = tape[: state[1]], np.empty(4 * len(tape), np.int64)
            tape[: len(kept)] = kept
        steps, positions, counts = tape[: state[1]].reshape(-1, 3).T
        order = np.argsort(steps.astype(np.min_scalar_type(len(self.steps))), kind="stable")
        edges = [0, *np.bincount(steps, minlength=len(self.steps)).cumsum().tolist()]
        spans = [slice(*edges[step : step + 2]) for step in range(len(self.steps))]
        positions, counts = positions[order], counts[order]
        return Walk(fits, [positions[span] for span in spans], [counts[span] for span in spans])


@Kernel
def _walk(
    program: Any,
    data: Any,
    starts: Any,
    lengths: Any,
    big: int,
    strict: int,
    fits: Any,
    turns: Any,
    tape: Any,
    state: Any,
) -> int:
    """Returns 1 when the tape is full. `state` is the next message and the tape's used length."""
    last = len(program) // 3
    room = len(tape) - 3
    for row in range(state[0], len(starts)):
        origin = starts[row] + HEADER
        end = starts[row] + lengths[row]
        if origin > end or data[origin - 4] != 0 or data[origin - 3] != 1 - big:
            continue
        used = state[1]
        at = origin
        step = 0
        count = 0
        padding = 3
        while step < last:
            kind = program[3 * step]
            size = program[3 * step + 2]
            if kind == LOOP:
                turns[step] = count
                step = step + 1 if count else size
                continue
            if kind == AGAIN:
                turns[size - 1] -= 1
                step = size if turns[size - 1] else step + 1
                continue
            if kind != VALUES or count:
                at += (origin - at) & (program[3 * step + 1] - 1)
            if kind == REPEAT:
                count = size
                size = 0
            elif kind == VALUES:
                size *= count
                padding += 8
            elif kind != BLOCK:
                if at + 4 > end:
                    break
                count = 0
                for byte in range(4):
                    count = count * 256 + data[at + (byte if big else 3 - byte)]
                at += 4
                if count > end - at or (kind == TEXT and count and data[at + count - 1] != 0):
                    break
                size = count if kind == TEXT else 0
            if size > end - at:
                break
            if used > room:
                state[0] = row
                return 1
            tape[used] = step
            tape[used + 1] = at
            tape[used + 2] = count
            used += 3
            at += size
            step += 1
        if step < last:
            continue
        # Fast DDS sends its estimate of the size, which is too high for each empty sequence, with
        # junk at the end. Any more that is not zero was written by another definition.
        if strict and end - at > padding:
            while at < end and data[at] == 0:
                at += 1
            if at < end:
                continue
        fits[row] = True
        state[1] = used
    return 0
