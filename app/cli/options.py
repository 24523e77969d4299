"""The arguments and options that several commands share, so that each has one meaning."""

from pathlib import Path
from typing import Annotated

import typer

from simlog.cli.output import DEFAULT_LOGS as DEFAULT_LOGS
from simlog.cli.output import reserve_stdout

RunId = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's name, id or start of an id, or last.")
]
RunIds = Annotated[
    list[str] | None,
    typer.Argument(metavar="RUN", help="Names, patterns like 'step_*', ids, or last."),
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        metavar="K=V",
        help="Only runs with this tag, source or origin. Repeat a K to allow several.",
    ),
]
DatasetFolder = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset's folder or URL.")]
ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A model's folder.")]

Logs = Annotated[Path, typer.Option("--logs", metavar="DIR", help="The folder of runs.")]
Json = Annotated[
    bool, typer.Option("--json", help="Print JSON alone.", callback=reserve_stdout, is_eager=True)
]
Force = Annotated[
    bool, typer.Option("--force", help="Replace what is at --out, even if that loses something.")
]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="K=V", help="A tag. May be repeated.")
]
TagsFromName = Annotated[
    str | None,
    typer.Option(
        "--tags-from-name",
        metavar="PATTERN",
        help="Tags from each file's name, like '{maneuver}_{speed_kph:number}kph*'.",
    ),
]
TagsFromTable = Annotated[
    Path | None,
    typer.Option(
        "--tags-from-table", metavar="FILE", help="A test plan: a row a file, and a column a tag."
    ),
]
MappingFile = Annotated[
    Path | None,
    typer.Option("--mapping", metavar="FILE", help="Adds to or overrides the built-in mapping."),
]
Duration = Annotated[
    float | None, typer.Option("--duration", metavar="S", help="Stop after this many seconds.")
]
Workers = Annotated[
    int | None,
    typer.Option("--workers", metavar="N", help="Processes to work in.", show_default="one a core"),
]
Cluster = Annotated[
    str | None,
    typer.Option("--cluster", metavar="ADDRESS", help="Work on this Dask scheduler's workers."),
]
Epochs = Annotated[
    int | None,
    typer.Option("--epochs", metavar="N", help="Passes over the data.", show_default="the model's"),
]
Device = Annotated[
    str, typer.Option("--device", metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")
]

Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE.py", help="Registers models, maneuvers or simulators of your own."
    ),
]

Pages = Annotated[
    Path | None,
    typer.Option(
        "--pages",
        metavar="DIR",
        help="The folder of the game's pages under Proton.",
        show_default="/dev/shm on Linux",
    ),
]
GamePort = Annotated[int, typer.Option("--port", metavar="P", help="The game's UDP port.")]
GameDir = Annotated[
    Path | None,
    typer.Option("--game-dir", metavar="DIR", help="Holds acs.exe.", show_default="ask Steam"),
]
Documents = Annotated[
    Path | None,
    typer.Option(
        "--documents",
        metavar="DIR",
        help="Holds the game's cfg folder.",
        show_default="Documents/Assetto Corsa",
    ),
]
ThroughOverlays = Annotated[
    bool,
    typer.Option("--through-overlays", help="Capture under see-through windows, and them too."),
]
FrameSize = Annotated[
    str | None,
    typer.Option("--frame-size", metavar="WxH", help="Of captured frames.", show_default="320x180"),
]
Lock = Annotated[
    float | None,
    typer.Option(
        "--lock",
        metavar="DEG",
        help="The steering wheel's angle at full lock, to one side.",
        show_default="measured",
    ),
]


def names_one(runs: list[str], where: list[str] | None) -> bool:
    """Whether one plain RUN is given. Then `--json` prints an object, and otherwise a list."""
    return len(runs) == 1 and not where and not {"*", "?"} & set(runs[0])


def load_plugins(plugins: list[Path] | None) -> None:
    for plugin in plugins or ():
        from simlog.scenarios.plugins import load_plugin

        load_plugin(plugin)
