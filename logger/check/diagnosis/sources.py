"""The candidate faults of a source: a stream is broken, and the run has another in its place."""

from collections.abc import Iterator

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.faults import Fault, unchanged
from simlog.logger.check.diagnosis.fixes import MappedRun
from simlog.logger.check.validation.physics import Validation
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.mapping import ANGLES, RATES, VELOCITIES

_KEPT_KEYS = {"quaternion", "gravity"}
_UNSURE = "The run does not show that the other source is right in all else, such as its mounting."


def sources(state: Validation, run: MappedRun) -> Iterator[Fault]:
    """For each stream, its violated channels and their other axes, from the first alternative."""
    violated = {name for r, result in state.fits.items() if result.violated for name in r.main}
    vectors = (ACCELERATIONS, RATES, VELOCITIES, ANGLES)
    violated = violated.union(*(axes for axes in vectors if violated.intersection(axes)))
    streams: dict[str, dict[str, dict[str, object]]] = {}
    for name, others in run.reader.manifest.alternatives.items():
        if name in violated and name in state.grid.values:
            entry = run.entries[name]
            stream = str(entry.source).partition(":")[0]
            if other := next((o for o in others if o.partition(":")[0] != stream), None):
                kept = entry.model_dump(include=_KEPT_KEYS, exclude_defaults=True)
                streams.setdefault(stream, {})[name] = {"from": other, **kept}
    for stream, entries in streams.items():
        yield Fault(
            "source", unchanged(tuple(entries)), th.SOURCE_PENALTY,
            f"is from {stream}, which does not fit the other channels as another source does",
            override={"channels": entries}, incomplete=_UNSURE,
        )  # fmt: skip
