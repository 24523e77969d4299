"""Environments and policies, from their names."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from simlog.logger.bridges.gym.recorder import GymRecorder
from simlog.logger.bridges.gym.table import Table
from simlog.scenarios.plugins import explain, load_plugin
from simlog.schemas.errors import SimlogError, UsageError, suggest

RANDOM, TEACHER = "random", "teacher"
_POLICY_REMEDY = f'Name "{RANDOM}", "{TEACHER}", FILE.py:NAME or MODULE:NAME.'


def find_environment(name: str, table: Table) -> EnvSpec:
    """By its id in any letter case, or by MODULE:ID for one that a module registers."""
    module, _, env_id = name.strip().rpartition(":")
    known = (entry.registered_by for entry in table.environments if entry.registered_by)
    installed = (package for package in known if importlib.util.find_spec(package.split(".")[0]))
    for package in [module] if module else [None, *installed]:
        try:
            if package:
                importlib.import_module(package)
        except ImportError as error:
            raise UsageError(f"{name}: {explain(error)}.", "Install its package.") from None
        for registered, spec in gymnasium.registry.items():
            if registered.casefold() == env_id.casefold():
                return spec
    raise UsageError(
        f'there is no environment "{env_id}".',
        f"{suggest(env_id, gymnasium.registry)} Install its package, or write MODULE:ID.",
    )


def make_environment(spec: EnvSpec, arguments: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    try:
        return gymnasium.make(spec, **arguments)
    except SimlogError:
        raise
    except Exception as error:
        raise SimlogError(
            f"{spec.id} cannot be made: {explain(error).rstrip('.')}.",
            "Check its arguments, and that all it needs is installed.",
        ) from error


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """From {"config.duration": 9} to {"config": {"duration": 9}}."""
    tree: dict[str, Any] = {}
    for path, value in sorted(flat.items()):
        *parents, name = path.split(".")
        branch = tree
        for parent in parents:
            if not isinstance(branch := branch.setdefault(parent, {}), dict):
                raise UsageError(f"{path}: {parent} has a value already.", "Remove one of them.")
        branch[name] = value
    return tree


def policy_file(name: str) -> Path | None:
    """The file of FILE.py or FILE.py:NAME."""
    file = name if name.endswith(".py") else name.rpartition(":")[0]
    return Path(file) if file.endswith(".py") else None


@cache
def _load_file(file: Path, content: bytes) -> object:
    """Once for each content, since a policy's file may load a large model."""
    return load_plugin(file)


def find_policy(name: str) -> Callable[..., Any]:
    """A function or a class of the user's. In a file it is `policy`, unless it is named."""
    try:
        if file := policy_file(name):
            member = "policy" if name.endswith(".py") else name.rpartition(":")[2]
            found = getattr(_load_file(file, file.read_bytes()), member)
        else:
            found = resolve_name(name)
    except (ImportError, AttributeError, ValueError, OSError) as error:
        raise UsageError(f'the policy "{name}": {explain(error)}.', _POLICY_REMEDY) from None
    if not callable(found):
        raise UsageError(f'the policy "{name}" is no function or class.', _POLICY_REMEDY)
    policy: Callable[..., Any] = found
    return policy


def start_policy(name: str, env: GymRecorder, seed: int) -> Callable[[Any], Any]:
    """The function from an observation to an action, for the episode that has just begun."""
    if name.lower() == RANDOM:
        env.action_space.seed(seed)
        return lambda _: env.action_space.sample()
    if name.lower() == TEACHER:
        if env.interface.teacher is None:
            raise UsageError(f"{env.interface.name} has no teacher.", "Name a policy of your own.")
        name = env.interface.teacher
    found: Any = find_policy(name)
    policy: Callable[[Any], Any] = found(env.env) if isinstance(found, type) else found
    return policy
