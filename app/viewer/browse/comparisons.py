"""What is drawn over a run's channels: an offered fix, a model's predictions or a car's replay.

Each comes from the function of its command. `stamp` is that of every file that it reads.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from simlog.logger.runs.finishing import settle
from simlog.logger.runs.run import Run
from simlog.logger.signals.extras import with_channels
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.series import read_signals
from simlog.logger.signals.timeline import Timeline
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import SimlogError
from simlog.schemas.extras import EXTRAS
from simlog.trainers.folder import Model
from simlog.viewer.browse.decimation import MinMaxSeries, TimeIndex
from simlog.viewer.browse.loader import is_held

COMPARED, LOW, HIGH = "{} compared", "{} low", "{} high"
"""The names of a channel's other line, and of the edges of that line's band."""


@dataclass
class Comparison:
    units: dict[str, str] = field(default_factory=dict)
    """Of the channels that are compared."""
    series: dict[str, MinMaxSeries] = field(default_factory=dict)
    """One that has a channel's own name takes that channel's place."""
    details: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, name: str, timeline: Timeline, values: Floats, held: bool = False) -> None:
        if np.isfinite(values).any():
            self.series[name] = MinMaxSeries.of(name, TimeIndex.of(name, timeline), values, held)

    def add_channels(self, reader: RunReader, names: set[str], form: str = "{}") -> None:
        signals = read_signals(reader, names)
        for name in names & signals.series.keys():
            series, held = signals.series[name], is_held(signals.declared[name])
            self.add(form.format(name), series.timeline, series.values, held)


@lru_cache(maxsize=4)
def offered_fix(folder: Path, stamp: str, confirm: str) -> Comparison:
    """All that `simlog check --fix` would change, with `--confirm` if that names a finding."""
    from simlog.logger.check.runs import changed_by, fixed_mapping

    run = Run(folder)
    fixed = fixed_mapping(run.reader, run.manifest.mapping, confirmed={confirm})
    if not fixed.applied:
        raise SimlogError(f"run {run.name} has no such fix to apply.", "Close the comparison.")
    after = RunReader(folder, run.manifest.model_copy(update={"mapping": fixed.mapping}, deep=True))
    settle(after, strict=True)
    fixes = list(dict.fromkeys(finding.mend for finding in fixed.applied))
    names = set[str]().union(*map(changed_by, fixes))
    declared = run.manifest.mapping.declared | after.manifest.mapping.declared
    comparison = Comparison(
        {name: declared[name].unit for name in sorted(names)},
        details={"fixes": fixes, "findings": [finding.key for finding in fixed.applied]},
        notes=[f"After it: {finding.message}" for finding in fixed.remaining if finding.fails],
    )
    comparison.add_channels(after, names, COMPARED)
    return comparison


@lru_cache(maxsize=4)
def model_predictions(folder: Path, stamp: str, model_folder: Path) -> Comparison:
    """What `simlog predict` writes. The truth is the run's channel, or else its tag."""
    from simlog.trainers.predicting import predict
    from simlog.trainers.predictions import BAND

    model, run, comparison = Model(model_folder), Run(folder), Comparison()
    meaning, outputs = model.manifest.inputs, model.manifest.outputs
    if plugin := model.manifest.plugin:
        raise SimlogError(
            f"predicting needs the class {plugin.name}, and the viewer runs no plugin.",
            "`simlog predict MODEL RUN --plugin FILE` writes its predictions.",
        )
    table = predict(model, [folder], logs=folder.parent, notify=comparison.notes.append)
    timeline = Timeline(table["t_ns"].to_numpy(), table["episode"].to_numpy())
    declared = EXTRAS | meaning.declared
    for name in outputs:
        comparison.units[name] = declared[name].unit if name in declared else ""
        values = table[name].to_numpy()
        comparison.add(COMPARED.format(name), timeline, values)
        if BAND.format(name) in table.columns:
            band = table[BAND.format(name)].to_numpy()
            comparison.add(LOW.format(name), timeline, values - band)
            comparison.add(HIGH.format(name), timeline, values + band)
    reader = with_channels(run.reader, outputs, meaning.recipe_custom)
    comparison.add_channels(reader, set(outputs) & reader.manifest.mapping.declared.keys())
    for name in set(outputs) - comparison.series.keys():
        if isinstance(tag := run.tags.get(name), int | float):
            comparison.add(name, timeline, np.full(len(timeline), float(tag)))
    if any(seen.id == run.id for seen in model.manifest.seen):
        comparison.notes.append("The model trained on this run, or on a part of it.")
    return comparison


@lru_cache(maxsize=4)
def car_replay(folder: Path, stamp: str, car: Path, mu: float | None) -> Comparison:
    """The simulator with the run's steering and speed, as in the report of `simlog fit-car`."""
    from simlog.scenarios.identification.fitting import replay_run

    result = replay_run(car, Run(folder), mu)
    errors = {name: error for name, (error, _) in result.replay.errors.items()}
    comparison = Comparison(
        {name: CHANNELS[name].unit for name in errors},
        details={"mu": result.mu, "fitted_mu": result.fitted_mu, "errors": errors},
    )
    for name in errors:
        parts = [trace.simulated for trace in result.replay.traces if name in trace.simulated]
        time = np.concatenate(
            [one.start_ns + np.rint(one.t * 1e9).astype(np.int64) for one in parts]
        )
        episode = np.concatenate([np.full(len(one), one.episode) for one in parts])
        order = np.lexsort((time, episode))  # Two windows may overlap by a row.
        values = np.concatenate([one[name] for one in parts])
        comparison.add(COMPARED.format(name), Timeline(time, episode).where(order), values[order])
    if result.replay.spun:
        comparison.notes.append(f"The simulated car spun {result.replay.spun:,} times.")
    return comparison
