"""`estimator`, once trained: an ensemble on filtered history, fused with the car's kinematics."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from simlog.logger.signals.fields import Floats
from simlog.schemas.model import ModelManifest
from simlog.trainers.stability import observer
from simlog.trainers.stability.drives import Flags
from simlog.trainers.stability.kernels import Singles
from simlog.trainers.stability.network import Network
from simlog.trainers.stability.observer import FEATURES, HISTORY_SIZE, MIRROR, MOTION_TERMS, NOISES
from simlog.trainers.stability.predictor import Arrays, Predictor, role_columns, shaped

if TYPE_CHECKING:
    from simlog.trainers.stability.tracing import Graph, Symbols


@dataclass
class Ensemble:
    """A linear model of whitened features, and networks that each learn what it leaves."""

    centre: Floats
    whiten: Floats
    linear: Floats
    """Its last row is the constant."""
    scales: Floats
    """The unit of the networks' outputs, in radians."""
    usual: Floats
    """The disagreement on each output, and the novelty, that 99% of training rows stay below."""
    members: list[Network] = field(default_factory=list)

    @classmethod
    def from_arrays(cls, arrays: Arrays, outputs: int) -> "Ensemble":
        count = len({name.split(".")[1] for name in arrays if name.startswith("members.")})
        members = [Network.from_arrays(arrays, f"members.{n}.") for n in range(count)]
        wanted = [FEATURES, *members[0].sizes[1:-1], 2 * outputs]
        if any(member.sizes != wanted for member in members):
            raise ValueError(f"the networks' layers are not {wanted}")
        return cls(
            shaped(arrays, "centre", FEATURES),
            shaped(arrays, "whiten", FEATURES, FEATURES),
            shaped(arrays, "linear", FEATURES + 1, outputs),
            shaped(arrays, "scales", outputs),
            shaped(arrays, "usual", outputs + 1),
            members,
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {name: value for name, value in vars(self).items() if name != "members"}
        for number, member in enumerate(self.members):
            arrays |= member.arrays(f"members.{number}.")
        return arrays

    def whitened(self, features: Singles) -> Singles:
        return (features - self.centre.astype(np.float32)) @ self.whiten.astype(np.float32)

    def packed(self) -> tuple[Any, ...]:
        """The arguments of `observer.verdicts_of`, with the weights as they are now."""
        weights, layout = np.array([each.weights for each in self.members]), self.members[0].layout
        return self.centre, self.whiten, self.linear, weights, layout, self.scales, self.usual

    def verdicts(self, features: Singles) -> Floats:
        """Rows by outputs by (mean, spread, doubt)."""
        verdicts: Floats = observer.verdicts_of(features, *self.packed())
        return verdicts


class Estimator(Predictor):
    state_size = HISTORY_SIZE + observer.FILTER_SIZE

    def __init__(self, manifest: ModelManifest, arrays: Arrays) -> None:
        super().__init__(manifest)
        self.ensemble = Ensemble.from_arrays(arrays, len(self.outputs))
        self._packed = self.ensemble.packed()
        self._columns, self._dt = role_columns(self.inputs), 1 / manifest.inputs.rate_hz
        self._fusion = observer.Fusion(
            tracked_output(self.outputs),
            shaped(arrays, "motion", MOTION_TERMS),
            shaped(arrays, "noises", 2, len(NOISES)),
            shaped(arrays, "band_factors", len(self.outputs)),
            shaped({"band_guards": observer.UNGUARDED, **arrays}, "band_guards", 2),
        )

    def advance(self, x: Floats, starts: Flags, state: Floats) -> tuple[Floats, Floats | None]:
        rows = x, starts, self._columns, self._dt
        features = observer.features_of(*rows, state[:HISTORY_SIZE])
        verdicts = observer.verdicts_of(features, *self._packed)
        values, bands = observer.fuse(*rows, verdicts, self._fusion, state[HISTORY_SIZE:])
        return values, bands

    def trace(self, graph: "Graph", x: "Symbols", state: "Symbols") -> tuple[Any, Any]:
        ensemble, outputs = self.ensemble, len(self.outputs)
        sensors, features = np.empty(6, object), np.empty(FEATURES, object)
        observer.pick(x, self._columns, sensors)
        observer.remember(sensors, self._dt, state[:HISTORY_SIZE], features)
        white = (graph.join(features) - ensemble.centre) @ ensemble.whiten
        sides = white, white * MIRROR
        votes = np.array([[graph.network(each, z) for z in sides] for each in ensemble.members])
        linear = (white @ ensemble.linear[:-1] + ensemble.linear[-1]).split(outputs)
        novelty = (white * white) @ np.ones((FEATURES, 1))
        verdicts = np.empty((outputs, 3), object)
        observer.judge(votes, linear, novelty, ensemble.scales, ensemble.usual, verdicts)
        values, bands = np.empty((2, outputs), object)
        filters = state[HISTORY_SIZE:]
        observer.conclude(sensors, verdicts, self._dt, self._fusion, filters, values, bands)
        return values, bands


def tracked_output(outputs: list[str]) -> int:
    return outputs.index("sideslip") if "sideslip" in outputs else -1
