"""The options that choose a simulator and set it up, which `scenarios` commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simlog.cli.options import Documents, GameDir, Plugins, load_plugins

if TYPE_CHECKING:
    from simlog.scenarios.simulators import Simulator


def _carmaker(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="CarMaker")


Template = Annotated[
    list[str] | None,
    _carmaker("--template", "[MANEUVER=]FILE", "A TestRun of yours to patch. May be repeated."),
]
Vehicle = Annotated[str | None, _carmaker("--vehicle", "NAME", "A vehicle in Data/Vehicle.")]
Version = Annotated[
    int | None, _carmaker("--carmaker-version", "N", "The version to write for, if not 12.")
]


def _simulator(
    sim: Annotated[
        str, typer.Option(metavar="NAME", help="builtin, carmaker, ac, gym or a plugin's.")
    ] = "builtin",
    plugins: Plugins = None,
    options: Annotated[
        list[str] | None,
        typer.Option("--option", metavar="K=V", help="Any other option of it. May be repeated."),
    ] = None,
    project: Annotated[
        Path | None, _carmaker("--project", "DIR", "The project that it has open.")
    ] = None,
    template: Template = None,
    vehicle: Vehicle = None,
    carmaker_version: Version = None,
    topics: Annotated[
        list[str] | None,
        _carmaker("--topic", "TOPIC", "Record this ROS 2 topic, not the ERG. May be repeated."),
    ] = None,
    mapping: Annotated[
        Path | None, _carmaker("--mapping", "FILE", "Maps the topics, or overrides the ERG's.")
    ] = None,
    manual: Annotated[
        bool | None, _carmaker("--manual", None, "Prompt a person at the wheel.")
    ] = None,
    port: Annotated[int | None, _carmaker("--port", "P", "Its command port, if not 16660.")] = None,
    timeout_s: Annotated[
        float | None, typer.Option("--timeout", metavar="S", help="The limit for one cell.")
    ] = None,
    game_dir: GameDir = None,
    documents: Documents = None,
) -> "Simulator":
    named = {key: value for key, value in locals().items() if value is not None}
    from simlog.scenarios.simulators import get_simulator
    from simlog.schemas.tags import one_value_each, parse_tags

    load_plugins(named.pop("plugins", None))
    name, others = named.pop("sim"), parse_tags(named.pop("options", None))
    return get_simulator(name, **one_value_each([*others.items(), *named.items()]))


def takes_simulator(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options above, and hand it the simulator as its first argument."""
    shared = inspect.signature(_simulator).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def with_options(**given: Any) -> None:
        command(_simulator(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*own, *shared.values()]
    with_options.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return with_options
