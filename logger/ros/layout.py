"""Where the fields of a message lie, in CDR or in ROS 1's serialisation.

A type is compiled to a short program. Walking a message with it checks every length and leaves a
tape of (step, position, count), from which whole columns are then gathered at once.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.logger.ros.kernels import Kernel
from simlog.logger.ros.types import (
    HEADER,
    PLACEHOLDER,
    PRIMITIVES,
    DefinitionError,
    MessageField,
    MessageType,
)

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

MAX_COLUMNS = 20_000
HEADER_BYTES = 4
"""The encapsulation header. Alignment counts from its end."""

BYTE_ORDER_AT = 1  # In the header, after a zero: 0 for big-endian CDR, 1 for little-endian
LENGTH_BYTES = 4
"""The uint32 before a string or a sequence."""
MAX_PADDING = 3
"""A message may be padded to a multiple of four bytes."""
_PADDING_PER_SEQUENCE = 8
SEQ_BYTES = 4
"""The counter with which a Header starts in ROS 1."""

# A step is three integers. For LOOP and END_LOOP, the size is the step to jump to.
OPCODE, ALIGNMENT, SIZE, STEP_WIDTH = 0, 1, 2, 3
_TAPE_WIDTH = 3
_NEXT_ROW, _TAPE_USED = 0, 1  # The state in which a walk resumes after its tape has grown

# The opcodes:
BLOCK = 0  # primitives at fixed distances from each other
TEXT = 1  # a length, then that many bytes, the last of them zero
COUNT = 2  # a length, for the step that follows
REPEAT = 3  # a length that the type fixes
VALUES = 4  # that many primitives
LOOP = 5  # that many iterations of the steps up to the matching END_LOOP
END_LOOP = 6


@dataclass(frozen=True)
class LeafColumn:
    """One leaf field."""

    name: str
    field: MessageField
    step: int
    lists: tuple[int, ...]
    """The COUNT and REPEAT steps of the lists around it, outermost first."""
    offset: int = 0
    """Within a BLOCK."""

    @property
    def is_binary(self) -> bool:
        field = self.field
        return field.many and not field.length and field.type in ("uint8", "byte", "char")

    def dtype(self, big_endian: bool = False) -> np.dtype[Any]:
        """Of a primitive, as it lies in a message."""
        return np.dtype((">" if big_endian else "<") + PRIMITIVES[str(self.field.type)])


@dataclass(frozen=True)
class Locations:
    """Where the messages that fit their type hold each step, in message order."""

    fits: NDArray[np.bool_]
    positions: list[Ints]
    counts: list[Ints]


class CdrProgram:
    """With `strict`, a message that goes on after its last field does not fit.

    With `ros1`, the same fields are read as ROS 1 writes them: little-endian, with no encapsulation
    header, no padding and no zero after a text, and always strictly.
    """

    def __init__(self, message: MessageType, strict: bool = False, ros1: bool = False) -> None:
        self.strict, self.ros1 = strict, ros1
        self.terminator_bytes = 0 if ros1 else 1
        self.columns: list[LeafColumn] = []
        self.steps: list[list[int]] = []
        self._add_message(message, "", ())
        self._program = np.array(self.steps, np.int64).ravel()

    def _add_step(self, opcode: int, alignment: int = 1, size: int = 0) -> int:
        self.steps.append([opcode, 1 if self.ros1 else alignment, size])
        return len(self.steps) - 1

    def _add_message(self, message: MessageType, prefix: str, lists: tuple[int, ...]) -> None:
        if self.ros1 and message.name == HEADER:
            self._add_step(BLOCK, size=SEQ_BYTES)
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
                if field.length:
                    count = self._add_step(REPEAT, size=field.length)
                else:
                    count = self._add_step(COUNT, LENGTH_BYTES)
                loop = self._add_step(LOOP)
                self._add_item(name, field, (*lists, count))
                self.steps[loop][SIZE] = self._add_step(END_LOOP, size=loop + 1) + 1

    def _add_item(self, name: str, field: MessageField, lists: tuple[int, ...]) -> None:
        if isinstance(field.type, MessageType):
            self._add_message(field.type, f"{name}.", lists)
        elif field.type == "string":
            self.columns.append(LeafColumn(name, field, self._add_step(TEXT, LENGTH_BYTES), lists))
        else:  # ROS 2 sends each UTF-16 unit of a wstring as four bytes.
            self.columns.append(LeafColumn(name, field, self._add_sequence(4), lists))

    def _add_sequence(self, size: int) -> int:
        self._add_step(COUNT, LENGTH_BYTES)
        return self._add_step(VALUES, size, size)

    def _add_primitive(self, name: str, field: MessageField, lists: tuple[int, ...]) -> None:
        size = np.dtype(PRIMITIVES[str(field.type)]).itemsize
        if field.many and not field.length:
            self.columns.append(LeafColumn(name, field, self._add_sequence(size), lists))
            return
        # Distances in a block are fixed only while no field is aligned more widely than the first.
        aligned = 1 if self.ros1 else size
        if not self.steps or self.steps[-1][OPCODE] != BLOCK or self.steps[-1][ALIGNMENT] < aligned:
            self._add_step(BLOCK, aligned)
        offset = -(-self.steps[-1][SIZE] // aligned) * aligned
        size = 0 if self.is_implied(field) else size
        self.steps[-1][SIZE] = offset + size * (field.length or 1)
        self.columns.append(LeafColumn(name, field, len(self.steps) - 1, lists, offset))

    def is_implied(self, field: MessageField) -> bool:
        """Whether a field is always zero and takes no bytes, as that of an empty type in ROS 1."""
        return self.ros1 and field.name == PLACEHOLDER

    def walk(self, data: Bytes, starts: Ints, lengths: Ints, big_endian: bool) -> Locations:
        """Locate the fields of messages that lie within `data`."""
        fits = np.zeros(len(starts), np.bool_)
        remaining = np.zeros(len(self.steps), np.int64)
        state = np.zeros(2, np.int64)
        tape = np.empty(_TAPE_WIDTH * (min(len(self.steps), 32) * len(starts) + 64), np.int64)
        flags = int(big_endian), int(self.strict), int(self.ros1)
        given = (self._program, data, starts, lengths, *flags)
        while _walk(*given, fits, remaining, tape, state, steps=len(tape) // 6):
            kept, tape = tape[: state[_TAPE_USED]], np.empty(4 * len(tape), np.int64)
            tape[: len(kept)] = kept
        steps, positions, counts = tape[: state[_TAPE_USED]].reshape(-1, _TAPE_WIDTH).T
        order = np.argsort(steps.astype(np.min_scalar_type(len(self.steps))), kind="stable")
        edges = [0, *np.bincount(steps, minlength=len(self.steps)).cumsum().tolist()]
        spans = [slice(start, end) for start, end in pairwise(edges)]
        positions, counts = positions[order], counts[order]
        return Locations(
            fits, [positions[span] for span in spans], [counts[span] for span in spans]
        )

    def lay_out(self, counts: list[Ints], rows: int) -> tuple[list[Ints], Ints]:
        """The inverse of `walk`: each step's positions, and where each message ends."""
        if rows > 1 and all(_repeats(visits, rows) for visits in counts):
            at, (size,) = self.lay_out([visits[: len(visits) // rows] for visits in counts], 1)
            starts = np.arange(rows) * size
            return [(starts[:, None] + first).ravel() for first in at], starts + size
        cursors = np.cumsum([0, *map(len, counts)], dtype=np.int64)
        edges, flat = cursors.tolist(), np.concatenate(counts)
        positions, ends = np.empty(len(flat), np.int64), np.empty(rows, np.int64)
        remaining = np.zeros(len(self.steps), np.int64)
        if _lay_out(self._program, flat, cursors, remaining, positions, ends, steps=len(flat)):
            raise ValueError("the columns of one sequence differ in length")
        return [positions[start:end] for start, end in pairwise(edges)], ends


def _repeats(counts: Ints, rows: int) -> bool:
    """Whether each of the messages has the first one's counts."""
    each, rest = divmod(len(counts), rows)
    return not rest and np.array_equal(counts[each:], counts[: len(counts) - each])


@Kernel
def _walk(
    program: Any,
    data: Any,
    starts: Any,
    lengths: Any,
    big_endian: int,
    strict: int,
    ros1: int,
    fits: Any,
    remaining: Any,
    tape: Any,
    state: Any,
) -> int:
    """Run the program on each message. Returns 1 if the tape is full before the last one."""
    step_count = len(program) // STEP_WIDTH
    tape_limit = len(tape) - _TAPE_WIDTH
    for row in range(state[_NEXT_ROW], len(starts)):
        start = starts[row]
        origin = start if ros1 else start + HEADER_BYTES
        end = start + lengths[row]
        if origin > end:
            continue
        if not ros1 and (data[start] != 0 or data[start + BYTE_ORDER_AT] != 1 - big_endian):
            continue
        used = state[_TAPE_USED]
        at = origin
        step = 0
        count = 0
        padding = MAX_PADDING
        while step < step_count:
            first = STEP_WIDTH * step
            opcode = program[first + OPCODE]
            size = program[first + SIZE]
            if opcode == LOOP:
                remaining[step] = count
                step = step + 1 if count else size
                continue
            if opcode == END_LOOP:
                remaining[size - 1] -= 1
                step = size if remaining[size - 1] else step + 1
                continue
            if opcode != VALUES or count:
                at += (origin - at) & (program[first + ALIGNMENT] - 1)
            if opcode == REPEAT:
                count = size
                size = 0
            elif opcode == VALUES:
                size *= count
                padding += _PADDING_PER_SEQUENCE
            elif opcode != BLOCK:
                if at + LENGTH_BYTES > end:
                    break
                count = 0
                for byte in range(LENGTH_BYTES):
                    count = count * 256 + data[at + (byte if big_endian else 3 - byte)]
                at += LENGTH_BYTES
                if count > end - at:
                    break
                if opcode == TEXT and count and not ros1 and data[at + count - 1] != 0:
                    break
                size = count if opcode == TEXT else 0
            if size > end - at:
                break
            if used > tape_limit:
                state[_NEXT_ROW] = row
                return 1
            tape[used] = step
            tape[used + 1] = at
            tape[used + 2] = count
            used += _TAPE_WIDTH
            at += size
            step += 1
        if step < step_count or (ros1 and at < end):
            continue
        # Fast DDS sends its estimate of the size, which is too high for each empty sequence, with
        # junk at the end. Any more that is not zero was written by another definition.
        if strict and end - at > padding:
            while at < end and data[at] == 0:
                at += 1
            if at < end:
                continue
        fits[row] = True
        state[_TAPE_USED] = used
    return 0


@Kernel
def _lay_out(
    program: Any, counts: Any, cursors: Any, remaining: Any, positions: Any, ends: Any
) -> int:
    """Lay messages end to end. Each step's cursor moves along its visits. Returns 1 on overrun."""
    at = 0
    for row in range(len(ends)):
        at += HEADER_BYTES
        origin = at
        step = 0
        count = 0
        while STEP_WIDTH * step < len(program):
            first = STEP_WIDTH * step
            opcode = program[first + OPCODE]
            size = program[first + SIZE]
            if opcode == LOOP:
                remaining[step] = count
                step = step + 1 if count else size
            elif opcode == END_LOOP:
                remaining[size - 1] -= 1
                step = size if remaining[size - 1] else step + 1
            else:
                visit = cursors[step]
                if visit >= len(counts):
                    return 1
                cursors[step] += 1
                count = counts[visit]
                if opcode != VALUES or count:
                    at += (origin - at) & (program[first + ALIGNMENT] - 1)
                if opcode in (TEXT, COUNT):
                    at += LENGTH_BYTES
                positions[visit] = at
                if opcode == TEXT:
                    at += count
                elif opcode == VALUES:
                    at += size * count
                elif opcode == BLOCK:
                    at += size
                step += 1
        ends[row] = at
    return 0
