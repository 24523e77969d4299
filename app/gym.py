"""Importing this registers the built-in world with Gymnasium, as `simlog/CameraLaps-v0`."""

from simlog.schemas.errors import require_extra

require_extra("gymnasium", "gym")

import gymnasium  # noqa: E402

gymnasium.register("simlog/CameraLaps-v0", "simlog.scenarios.racing.environment:CameraLapsEnv")
