"""`estimator`, once trained: ensembles on filtered history, fused with the car's kinematics."""

from typing import TYPE_CHECKING, Any

import numpy as np

from simlog.logger.signals.fields import Floats
from simlog.logger.workers.threads import in_threads
from simlog.schemas.model import ModelManifest
from simlog.trainers.mlp.kernels import Singles
from simlog.trainers.stability import adaptive, fallback, observer
from simlog.trainers.stability.drives import SENSORS, sideslip_index
from simlog.trainers.stability.members import Ensemble
from simlog.trainers.stability.observer import FEATURES, HISTORY_SIZE, NOISE_RECORD
from simlog.trainers.stability.predictor import AnglePredictor
from simlog.trainers.streaming.labelled import Flags
from simlog.trainers.streaming.predictor import Advanced, Arrays, checked_array

if TYPE_CHECKING:
    from simlog.trainers.streaming.tracing import Graph, Symbols

_THREAD_ROWS = 2**14
_IF_NOT_STORED = {"band_guards": observer.NO_BAND_GUARDS, "ensemble_tolerance": np.array([np.inf])}
_FALLBACK_AT = HISTORY_SIZE + observer.FILTER_SIZE
_HISTORY, _FILTERS = slice(HISTORY_SIZE), slice(HISTORY_SIZE, _FALLBACK_AT)


class Estimator(AnglePredictor):
    def __init__(self, manifest: ModelManifest, arrays: Arrays) -> None:
        super().__init__(manifest)
        arrays = {**_IF_NOT_STORED, **arrays}
        self._ensembles = [Ensemble.from_arrays(arrays, len(self.outputs))]
        noises = checked_array(arrays, "noises", 2, len(observer.NOMINAL_NOISES))
        self._fusion = observer.Fusion(
            sideslip_index(self.outputs),
            checked_array(arrays, "motion", observer.MOTION_TERMS),
            noises.ravel().view(NOISE_RECORD),
            checked_array(arrays, "band_factors", len(self.outputs)),
            checked_array(arrays, "band_guards", 2),
            float(checked_array(arrays, "ensemble_tolerance", 1)[0]),
        )
        self._blend, self.state_size = None, _FALLBACK_AT
        if robust := fallback.Fallback.from_arrays(arrays, len(self.outputs)):
            self._ensembles.append(robust.ensemble)
            self._blend = robust.blend(self.inputs, self.outputs, self._fusion.motion)
            self.adapts, self.state_size = True, _FALLBACK_AT + fallback.STATE_SIZE
        self._packed = [ensemble.packed() for ensemble in self._ensembles]

    def advance(self, x: Floats, starts: Flags, state: Floats) -> Advanced:
        values, bands, residuals = self.with_residuals(x, starts, state)
        if self._blend is None:
            return values, bands, None
        return values, bands, np.asarray((residuals > self._blend.limits).any(axis=1))

    def with_residuals(self, x: Floats, starts: Flags, state: Floats) -> tuple[Floats, ...]:
        """Values, bands, and the residuals by which a row counts as unfamiliar."""
        rows, history = (x, starts, self._columns, self._dt), state[_HISTORY]
        if len(x) <= _THREAD_ROWS:
            predictions = self._predict(observer.features_of(*rows, history))
        else:  # The networks have no state, so threads share them while the history runs on.
            blocks = (slice(at, at + _THREAD_ROWS) for at in range(0, len(x), _THREAD_ROWS))
            features = (observer.features_of(x[b], starts[b], *rows[2:], history) for b in blocks)
            parts = zip(*in_threads(self._predict, features), strict=True)
            predictions = [np.concatenate(part) for part in parts]
        values, bands = observer.fuse(*rows, predictions[0], self._fusion, state[_FILTERS])
        if self._blend is None:
            return values, bands, np.empty((len(x), 0))
        robust = predictions[1], self._blend, state[_FALLBACK_AT:]
        return values, bands, fallback.blend_rows(*rows, *robust, values, bands)

    def _predict(self, features: Singles) -> list[Floats]:
        return [observer.predict_ensemble(features, *packed) for packed in self._packed]

    def trace(self, graph: "Graph", x: "Symbols", state: "Symbols") -> tuple[Any, Any, Any]:
        sensors, features = np.empty(SENSORS, object), np.empty(FEATURES, object)
        observer.select_sensors(x, self._columns, sensors)
        observer.update_features(sensors, self._dt, state[_HISTORY], features)
        precise, *others = (each.trace(graph, graph.join(features)) for each in self._ensembles)
        values, bands = np.empty((2, len(self.outputs)), object)
        observer.fuse_row(sensors, precise, self._dt, self._fusion, state[_FILTERS], values, bands)
        if self._blend is None:
            return values, bands, None
        robust = others[0], self._dt, self._blend, state[_FALLBACK_AT:]
        scratch = np.empty(adaptive.SCRATCH_SIZE, object)
        residuals = np.empty(len(self._blend.limits), object)
        excess = fallback.blend_row(sensors, *robust, scratch, values, bands, residuals)
        return values, bands, excess > 1
