"""A roll and sideslip model as an ONNX graph: for timed sensor samples, or for a dataset's rows."""

from fractions import Fraction

import numpy as np

from simlog.logger.signals.episodes import RESET_NS
from simlog.logger.signals.lowpass import ramp_tables, reach_back
from simlog.schemas.channels import CHANNELS, CONTROLS
from simlog.schemas.errors import SimlogError
from simlog.schemas.model import InputMeaning
from simlog.trainers.stability.predictor import Predictor
from simlog.trainers.stability.tracing import BOOL, DOUBLE, FLOAT, INT64, Graph, Symbol

_Results = dict[str, tuple[int, int, Symbol]]
"""The type, the size and the value of each output."""

_CLOCKS = 6


def _step(
    predictor: Predictor, graph: Graph, row: Symbol, state: Symbol | None
) -> tuple[_Results, Symbol | None]:
    """The results for one row, and the next state. As in `step`, a NaN clears the history."""
    inputs, outputs = len(predictor.inputs), len(predictor.outputs)
    own = np.empty(0, object) if state is None else state.split(predictor.state_size)
    values, bands = predictor.trace(graph, row.split(inputs), own)
    whole = _finite(row, inputs)
    results: _Results = {"estimates": (FLOAT, outputs, whole.where(graph.join(values), np.nan))}
    if bands is not None:
        results["bands"] = FLOAT, outputs, whole.where(graph.join(bands), np.nan)
    results["outside"] = BOOL, inputs, (row < predictor.low) | (row > predictor.high)
    return results, None if state is None else whole.where(graph.join(own), 0)


def _finite(vector: Symbol, size: int) -> Symbol:
    found: Symbol = abs(vector) @ np.ones((size, 1)) < np.inf
    return found


def row_graph(predictor: Predictor) -> Graph:
    """`StreamingEstimator.step`."""
    graph, size = Graph(), predictor.state_size
    row = graph.input("sensors", FLOAT, len(predictor.inputs)).cast(DOUBLE)
    state = graph.input("state", DOUBLE, size) if size else None
    results, state = _step(predictor, graph, row, state)
    for name, (kind, width, value) in results.items():
        graph.output(name, kind, [width], value)
    if state is not None:
        graph.output("next_state", DOUBLE, [size], state)
    return graph


def _shares(graph: Graph, ahead: int, first: Symbol, rows: Symbol, times: Symbol) -> Symbol:
    """How much of a ramp has reached each row by each time: `lowpass`'s tables, interpolated.

    Times are in periods. A row too close to the `first` sample takes the symmetric kernel.
    """
    back, (full, symmetric) = reach_back(ahead), ramp_tables(ahead)
    steps = (len(full) - 1) / (back + ahead)
    table = graph.node("Identity", np.concatenate([full, full[-1:], symmetric, symmetric[-1:]]))
    cold = first > rows - back
    since = np.minimum(times - rows, ahead) + cold.where(ahead, back)
    place = np.maximum(since, 0) * steps + cold.where(len(full) + 1, 0)
    cell = place.cast(INT64)
    below, above = table.take(cell), table.take(cell + np.array([1], np.int64))
    shares: Symbol = below + (above - below) * (place - cell.cast(DOUBLE)) + np.minimum(since, 0)
    return shares


def sample_graph(predictor: Predictor, meaning: InputMeaning) -> Graph:
    """`StreamingEstimator.push`, for samples of all sensors at once.

    Each row that is still to come has a running sum, to which a sample adds its share. So the
    state has one size, whatever the sensors' rate.
    """
    if meaning.delay_s and set(meaning.channels) & set(CONTROLS):
        raise SimlogError(
            f"the model reads its steering {meaning.delay_s:g} s after its other sensors.",
            "Train on a dataset with no delay_s, or export with --resampled.",
        )
    graph, ahead, inputs = Graph(), meaning.lookahead, len(meaning.channels)
    slots, own = reach_back(ahead) + 2 * ahead, max(predictor.state_size, 1)
    sizes = np.array([_CLOCKS, inputs, inputs, slots * inputs, own], np.int64)
    t_ns = graph.input("t_ns", INT64, 1)
    sample = graph.input("sensors", FLOAT, inputs).cast(DOUBLE)
    state = graph.input("state", DOUBLE, int(sizes.sum()))
    clocks, before, slope, sums, history = graph.several("Split", len(sizes), state, sizes, axis=0)

    # A double cannot hold a stamp to the nanosecond. So times count periods from the start of a
    # cycle, which is a whole number both of nanoseconds and of periods.
    period = 10**9 / Fraction(meaning.rate_hz).limit_denominator(1000)
    cycle_ns, periods = np.array([period.numerator], np.int64), period.denominator
    cycle = t_ns / cycle_ns
    now = (t_ns - cycle * cycle_ns).cast(DOUBLE) / float(period)
    begun, last_cycle, *earlier = clocks.split(_CLOCKS)
    first, last, next_row = (t - (cycle.cast(DOUBLE) - last_cycle) * periods for t in earlier[:3])
    step = now - last
    anew = (begun < 1) | (step > ahead) | (step < -RESET_NS / float(period))
    used = _finite(sample, inputs) & (anew | (step > 0))
    first = anew.where(now, first)
    next_row = anew.where(periods + ahead - (periods - now).cast(INT64).cast(DOUBLE), next_row)

    rows = next_row + np.arange(slots, dtype=float)[:, None]
    share = _shares(graph, ahead, first, rows, now) - _shares(graph, ahead, first, rows, last)
    new_slope = (sample - before) / step
    # A sample beyond a row's look-ahead cannot be seen by it. The last slope stands in.
    stand_in = slope * earlier[3] / np.maximum(earlier[3], step / 2)
    added = share * (now > rows + ahead).where(stand_in, new_slope)
    sums = anew.where(sample, sums.reshape(slots, inputs) + added)
    count = used.where(np.maximum(now - ahead - next_row + 1, 0), 0).cast(INT64)

    body = Graph("b")
    number, going = body.input("number", INT64), body.input("going", BOOL)
    carried = body.input("history", DOUBLE, own)
    low, high = np.array(
        [CHANNELS[n].bounds or (-np.inf, np.inf) for n in meaning.channels], float
    ).T
    row = body.node("Min", body.node("Max", body.node("Gather", sums, number), low), high)
    results, after = _step(predictor, body, row, carried if predictor.state_size else None)
    body.output("still_going", BOOL, [], going)
    body.output("next_history", DOUBLE, [own], carried if after is None else after)
    for name, (kind, width, value) in results.items():
        body.output(f"one_of_{name}", kind, [width], value)
    loop = count.reshape(), np.array(True), anew.where(0, history)
    history, *stacks = graph.several("Loop", 1 + len(results), *loop, body=body.proto("row"))

    for stack, (name, (kind, width, _)) in zip(stacks, results.items(), strict=True):
        graph.output(name, kind, ["due", width], stack)
    due = graph.node("Slice", rows.reshape(slots), np.zeros(1, np.int64), count)
    moments = cycle * cycle_ns + graph.node("Round", due * float(period)).cast(INT64)
    graph.output("estimate_t_ns", INT64, ["due"], moments)

    fresh = graph.join([sums, sample * np.ones((slots, 1))])
    sums = fresh.take(count + np.arange(slots, dtype=np.int64)).reshape(slots * inputs)
    kept = 1, cycle.cast(DOUBLE), first, now, next_row + count.cast(DOUBLE), anew.where(0, step)
    later = graph.join([*kept, sample, anew.where(0, new_slope), sums, history])
    graph.output("next_state", DOUBLE, [int(sizes.sum())], used.where(later, state))
    return graph
