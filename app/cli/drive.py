"""`simlog drive` and `simlog keep-recoveries`."""

from functools import partial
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
    from simlog.trainers.closed_loop.report import DriveReport, GymReport

_SIMULATORS = ("builtin", "ac", "gym")
_PANEL = "With --sim "
"""An option goes to the simulators that its help panel names, under its parameter's name."""


def _option(simulators: str, name: str, metavar: str | None, text: str, **limits: Any) -> Any:
    panel = _PANEL + simulators
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, **limits)


_laps = partial(_option, "builtin or ac")
_builtin = partial(_option, "builtin")
_game = partial(_option, "ac")
_gym = partial(_option, "gym")


def drive(
    context: typer.Context,
    model: ModelFolder,
    sim: Annotated[str, typer.Option(metavar="NAME", help="builtin, ac or gym.")] = "builtin",
    duration: Duration = None,
    laps: Annotated[int | None, _laps("--laps", "N", "How many. By default 1.", min=1)] = None,
    shadow: Annotated[
        bool | None, _laps("--shadow", None, "Only predict, while the oracle or the game drives.")
    ] = None,
    max_interventions: Annotated[
        int | None, _laps("--max-interventions", "N", "Give up after more than this.", min=0)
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
    seed: Annotated[
        int | None,
        _option("builtin or gym", "--seed", "N", "Of the scenery and light, or the first episode."),
    ] = None,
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
    env: Annotated[str | None, _gym("--env", "ID", "Such as CarRacing-v3.")] = None,
    episodes: Annotated[int | None, _gym("--episodes", "N", "By default 1.", min=1)] = None,
    make: Annotated[
        list[str] | None, _gym("--make", "K=V", "An argument of gymnasium.make. May be repeated.")
    ] = None,
    environments: Annotated[
        Path | None, _gym("--environments", "FILE", "A table of environments.")
    ] = None,
    plugins: Plugins = None,
    tag: Tags = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Let a model drive from camera frames, and record the drive as a run."""
    from simlog.schemas.errors import UsageError
    from simlog.schemas.tags import parse_tags
    from simlog.trainers.closed_loop.drive import drive
    from simlog.trainers.closed_loop.report import GymReport, Interrupted

    load_plugins(plugins)
    sim, options = sim.strip().lower(), {}
    for option in context.command.params:
        name, panel = str(option.name), getattr(option, "rich_help_panel", None) or ""
        if panel.startswith(_PANEL) and context.params[name] not in (None, (), []):
            simulators = panel.removeprefix(_PANEL)
            if sim not in simulators.split() and sim in _SIMULATORS:
                raise UsageError(f"{option.opts[0]} is for --sim {simulators}.", "Leave it out.")
            options[name] = context.params[name]
    if make:
        options["make"] = parse_tags(make)
    with progress_bar("Loading the model", shown=sim != "ac") as progress:
        try:
            report = drive(
                model,
                sim,
                duration_s=duration,
                logs=logs,
                tags=parse_tags(tag or []),
                **options,
                **({"notify": notify} if sim == "ac" else {"progress": progress}),
            )
        except Interrupted as stopped:
            report = stopped.report
    if as_json:
        print_json(report.flat())
        return
    if isinstance(report, GymReport):
        _show_returns(report)
    else:
        _show_laps(report)
    if latency := report.latency_ms:
        say(f"Frame to control: median {latency['median']:.1f} ms, max {latency['max']:.1f} ms.")
    for text in report.notes:
        note(text)
    say(f"Recorded as run {report.run}.")


def _show_returns(report: "GymReport") -> None:
    summary = counted(report.episodes, "episode")
    if report.episodes:
        listing = table("seed>", "steps>", "return>")
        for episode, (steps, total) in enumerate(zip(report.steps, report.returns, strict=True)):
            listing.add_row(str(report.seed + episode), str(steps), f"{total:.1f}")
        show(listing)
        summary += f", mean return {report.mean_return:.1f}"
    say(f"{report.env}: {summary}.")


def _show_laps(report: "DriveReport") -> None:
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
    if report.errors:
        errors = ", ".join(f"{name} {error:.3f}" for name, error in report.errors.items())
        say(f"Mean absolute error: {errors}.")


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
