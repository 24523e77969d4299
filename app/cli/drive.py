"""`simlog drive` and `simlog keep-recoveries`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simlog.cli.options import (
    DEFAULT_LOGS,
    Duration,
    Json,
    Logs,
    ModelFolder,
    Plugins,
    RunId,
    Tags,
    load_plugins,
)
from simlog.cli.output import (
    counted,
    note,
    notify,
    print_json,
    progress_bar,
    say,
    show,
    table,
    typed,
)

if TYPE_CHECKING:
    from simlog.trainers.closed_loop.report import DriveReport

_PANELS = {"With --sim builtin": "builtin", "With --sim ac": "ac"}
"""An option in one of these help panels goes to that simulator, under its parameter's name."""


def _builtin(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="With --sim builtin")


def _game(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="With --sim ac")


def drive(
    context: typer.Context,
    model: ModelFolder,
    sim: Annotated[str, typer.Option(metavar="NAME", help="builtin or ac.")] = "builtin",
    laps: Annotated[int, typer.Option(metavar="N", min=1, help="How many to drive.")] = 1,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Only predict, while the oracle or the game drives.")
    ] = False,
    duration: Duration = None,
    max_interventions: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Give up after more than this.")
    ] = None,
    track: Annotated[
        str | None, _builtin("--track", "NAME", "A name, a seed or a centre-line CSV.")
    ] = None,
    direction: Annotated[str | None, _builtin("--direction", "cw|ccw", "The way round.")] = None,
    car: Annotated[str | None, _builtin("--car", "NAME", "By default race.")] = None,
    light: Annotated[
        str | None, _builtin("--light", "NAME", "noon, morning, evening, overcast, haze or dusk.")
    ] = None,
    rivals: Annotated[int | None, _builtin("--rivals", "N", "Other cars. By default 6.")] = None,
    seed: Annotated[int | None, _builtin("--seed", "N", "Of the scenery and the light.")] = None,
    delay_ms: Annotated[
        float | None, _builtin("--delay", "MS", "From frame to control. By default 100.")
    ] = None,
    real_time: Annotated[
        bool | None, _builtin("--real-time", None, "Run at wall-clock speed, to watch it.")
    ] = None,
    view: Annotated[str | None, _game("--view", "NAME", "The camera that is in use.")] = None,
    reference_s: Annotated[
        float | None, _game("--reference", "S", "A lap time to compare with.")
    ] = None,
    lock_deg: Annotated[
        float | None, _game("--lock", "DEG", "The wheel's angle from the centre to one stop.")
    ] = None,
    teacher_grip: Annotated[
        float | None, _game("--teacher-grip", "X", "Over the model's. The game's AI has 1.2.")
    ] = None,
    size: Annotated[str | None, _game("--frame-size", "WxH", "As in training.")] = None,
    through_overlays: Annotated[
        bool | None, _game("--through-overlays", None, "Ignore see-through windows on top.")
    ] = None,
    device: Annotated[int | None, _game("--vjoy-device", "N", "By default 1.")] = None,
    game_dir: Annotated[Path | None, _game("--game-dir", "DIR", "Holds acs.exe.")] = None,
    documents: Annotated[Path | None, _game("--documents", "DIR", "Holds the game's cfg.")] = None,
    pages: Annotated[Path | None, _game("--pages", "DIR", "Holds the pages, under Proton.")] = None,
    port: Annotated[int | None, _game("--port", "P", "Of the game's UDP.")] = None,
    wait_s: Annotated[float | None, _game("--wait", "S", "For the game. By default 180.")] = None,
    plugins: Plugins = None,
    tag: Tags = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Let a model drive from camera frames, and record the drive as a run."""
    from simlog.schemas.errors import UsageError
    from simlog.schemas.tags import parse_tags
    from simlog.trainers.closed_loop.drive import drive
    from simlog.trainers.closed_loop.report import Interrupted

    load_plugins(plugins)
    sim, options = sim.strip().lower(), {}
    for option in context.command.params:
        simulator = _PANELS.get(getattr(option, "rich_help_panel", ""))
        name = str(option.name)
        if simulator and context.params[name] is not None:
            if simulator != sim and sim in _PANELS.values():
                raise UsageError(f"{option.opts[0]} is for --sim {simulator}.", "Leave it out.")
            options[name] = context.params[name]
    with progress_bar("Loading the model", shown=sim != "ac") as progress:
        try:
            report = drive(
                model,
                sim,
                laps=laps,
                shadow=shadow,
                duration_s=duration,
                max_interventions=max_interventions,
                logs=logs,
                tags=parse_tags(tag or []),
                **options,
                **({"notify": notify} if sim == "ac" else {"progress": progress}),
            )
        except Interrupted as stopped:
            report = stopped.report
    if as_json:
        print_json(report.flat())
    else:
        _show(report)


def _show(report: "DriveReport") -> None:
    if report.laps:
        laps = table("lap>", "time>", "reference>", "interventions>")
        references = report.reference_lap_times_s
        for lap, seconds in enumerate(report.lap_times_s, 1):
            reference = f"{references[min(lap, len(references)) - 1]:.2f} s" if references else ""
            count = sum(event["lap"] == lap for event in report.events)
            laps.add_row(str(lap), f"{seconds:.2f} s", reference, str(count))
        show(laps)
    summary = f"{counted(report.laps, 'lap')}, {counted(report.interventions, 'intervention')}"
    if report.shadow:
        summary += ", with the model only predicting"
    elif report.lap_time_ratio is not None:
        baseline = "the oracle's" if report.sim == "builtin" else "the reference"
        summary += f", {report.lap_time_ratio:.3f} times {baseline} lap time"
    say(f"Track {report.track}: {summary}.")
    if latency := report.latency_ms:
        say(f"Frame to control: median {latency['median']:.1f} ms, max {latency['max']:.1f} ms.")
    if report.errors:
        errors = ", ".join(f"{name} {error:.3f}" for name, error in report.errors.items())
        say(f"Mean absolute error: {errors}.")
    for text in report.notes:
        note(text)
    say(f"Recorded as run {report.run}.")


def keep_recoveries(
    run: RunId,
    line: Annotated[str, typer.Option(metavar="RUN", help="Clean laps of the same track.")],
    beyond: Annotated[float, typer.Option(metavar="M", help="The smallest departure.")] = 1.5,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Mark where a run steers off the line, so that datasets hold only the recoveries."""
    from simlog.trainers.closed_loop.recoveries import keep_recoveries

    marks = keep_recoveries(run, line, beyond_m=beyond, logs=logs)
    if as_json:
        print_json(marks)
        return
    seconds = sum(mark.end_ns - mark.start_ns for mark in marks) / 1e9
    say(f"Marked {counted(len(marks), 'departure')}, {seconds:.1f} s in all.")
    say(f"To list them: {typed('mark', run, logs=logs)}")
