"""The recording wrapper. Importing this also registers the built-in world with Gymnasium."""

from simlog.logger.bridges.gym.recorder import GymRecorder  # It names a missing extra.

# isort: split
import gymnasium

__all__ = ["GymRecorder"]

gymnasium.register("simlog/CameraLaps-v0", "simlog.scenarios.racing.environment:CameraLapsEnv")
