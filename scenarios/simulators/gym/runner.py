"""A Gymnasium environment and a policy, as a sweep runs them."""

# ruff: noqa: E402  (Gymnasium is imported only after the check that it is installed.)

from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash
from pydantic import Field

from simlog.schemas.errors import UsageError, require_extra

require_extra("gymnasium", "gym")

from gymnasium.envs.registration import EnvSpec

from simlog.logger.bridges.gym.recorder import GymRecorder
from simlog.logger.bridges.gym.table import load_table
from simlog.logger.runs.inputs import Input
from simlog.scenarios.simulators import Parameters, SentFile, Simulator, copy_run, refuse_unused
from simlog.scenarios.simulators.gym import making
from simlog.scenarios.simulators.gym.disturbance import Disturbance
from simlog.schemas.userfiles import UserModel, validate

if TYPE_CHECKING:
    from simlog.logger.runs.staged import StagedRun

VERSION = 1
"""Part of every run's id. Raise it with any change to a teacher or to the disturbance."""
_MAKE, _RESET = "make.", "reset."


class _Cell(UserModel):
    env: str
    policy: str
    seed: int = Field(default=0, ge=0)
    """Episode i resets with this plus i."""
    episodes: int = Field(default=1, ge=1, le=100_000)
    disturbance: float = Field(default=0.0, ge=0, le=2)
    rate_hz: float | None = Field(default=None, gt=0)


class Gym(Simulator):
    """`env` and `policy` are for the cells that name none. `environments` adds to the table."""

    name = "gym"

    def __init__(
        self,
        env: str | None = None,
        policy: str | None = None,
        environments: str | Path | None = None,
    ) -> None:
        if policy and making.policy_file(str(policy)):
            policy = str(Path(policy).absolute())
        self._defaults = {name: v for name, v in (("env", env), ("policy", policy)) if v}
        self._table = load_table(environments)
        self._specs: dict[str, EnvSpec] = {}
        """They go to the workers, where a plugin has registered nothing."""

    def _read(self, cell: Parameters) -> _Cell:
        own = {name: value for name, value in cell.items() if not name.startswith((_MAKE, _RESET))}
        refuse_unused(own, [*_Cell.model_fields, f"{_MAKE}NAME", f"{_RESET}NAME"], self.name)
        own = {**self._defaults, **own}
        for name, example in (("env", "CarRacing-v3"), ("policy", making.RANDOM)):
            if name not in own:
                raise UsageError(
                    f"it names no {name}.",
                    f'Add {name} = "{example}" to the grid, or give --option {name}={example}',
                )
        return validate(_Cell, own, self.name)

    def _spec(self, name: str) -> EnvSpec:
        if name not in self._specs:
            self._specs[name] = making.find_environment(name, self._table)
        return self._specs[name]

    def validate(self, cell: Parameters) -> None:
        setup = self._read(cell)
        self._spec(setup.env)
        if setup.policy.lower() not in (making.RANDOM, making.TEACHER):
            making.find_policy(setup.policy)

    def fingerprint(self, cell: Parameters) -> str:
        setup = self._read(cell)
        file = making.policy_file(setup.policy)
        policy = setup.policy.replace(str(file), "") if file else setup.policy
        text = f"{VERSION} {self._spec(setup.env).id} {policy} {self._table.model_dump_json()}"
        versions = [given.version for given in self.inputs(cell).values()]
        return xxhash.xxh3_128_hexdigest(f"{text} {versions}".encode())

    def inputs(self, cell: Parameters) -> dict[str, Input]:
        file = making.policy_file(self._read(cell).policy)
        return super().inputs(cell) | ({"policy": Input.of_file(file)} if file else {})

    def sent_files(self, cell: Parameters) -> dict[str, SentFile]:
        files, policy = super().sent_files(cell), self._read(cell).policy
        if file := making.policy_file(policy):
            files["policy"] = SentFile.of(file, Path(policy).name)
        return files

    def drive(self, cell: Parameters, run: "StagedRun") -> None:
        setup = self._read(cell)
        arguments, options = _arguments(cell, _MAKE), _arguments(cell, _RESET)
        made = making.make_environment(self._spec(setup.env), arguments)
        with GymRecorder(
            made, run.scratch / "logs", environments=self._table, rate_hz=setup.rate_hz
        ) as env:
            for seed in range(setup.seed, setup.seed + setup.episodes):
                _drive_episode(env, setup, seed, options)
        assert env.run is not None
        copy_run(env.run, run)
        mean_return = sum(episode["return"] for episode in env.episodes) / setup.episodes
        run.manifest.details["mean_return"] = mean_return


def _arguments(cell: Parameters, prefix: str) -> dict[str, Any]:
    own = {name.removeprefix(prefix): v for name, v in cell.items() if name.startswith(prefix)}
    return making.nested(own)


def _drive_episode(env: GymRecorder, setup: _Cell, seed: int, options: dict[str, Any]) -> None:
    observation, _ = env.reset(seed=seed, options=options or None)
    policy = making.start_policy(setup.policy, env, seed)
    disturb = Disturbance(env.interface, setup.disturbance, seed) if setup.disturbance else None
    while not env.episodes[-1]["ended"]:
        action = policy(observation)
        observation, *_ = env.step(disturb(action), label=action) if disturb else env.step(action)
