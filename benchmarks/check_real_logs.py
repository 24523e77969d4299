"""`simlog check` on a corpus of real logs: as they are, and then with planted faults.

    python benchmarks/check_real_logs.py FOLDER [--seed N] [--plants N] [--only NAME] [--misses]

real_logs.py describes the folder. An error on a channel that is listed neither under a log's
`faults` nor as `unsure` is false, and its fix is harmful. Faults are planted in those channels,
and the others are left out of the copy, so that they witness nothing. With --excerpts, the copies
are random parts of the log, where chance has more room. An error in one before planting is false.
"""

import argparse
import random
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
from check_planting import KINDS, Copy, Tally, drawn, summary
from measuring import figure
from real_logs import real_logs

import simlog
from simlog.logger.signals.series import read_signals
from simlog.logger.signals.timeline import Series
from simlog.schemas.channels import CHANNELS

TARGET = 98
SEED = 31_415
"""Nothing was tuned on this seed. Develop on others."""
EXCERPT_S = (10, 15, 20, 30, 45, 60, 120, 300)
LOCAL_CODES = ("non-finite", "derived")
TIME_CODES = {"gap": {"gap", "time-jump"}, "repeated": {"repeat"}}
"""The findings that report a fault of `time`. They are of a stream, and name no channel."""


def say(line):
    print(line, file=sys.stderr, flush=True)


def imported(log, logs):
    """The log's longest run, with the channels of its reference mapping and no others."""
    report = simlog.import_paths([log.file], logs, log.reference, dbc=log.dbc).check()
    runs = [item.run for item in report.imported]
    run = max(runs, key=lambda run: sum(info.rows for info in run.manifest.streams.values()))
    listed = log.reference.channels
    if listed and (others := run.manifest.mapping.channels.keys() - listed.keys()):
        run.update(mapping={"channels": dict.fromkeys(others, False)})
    return run


def as_it_is(log, run, series, doubted, counts, verbose):
    found = [f for f in simlog.check_runs([run]) if f.severity != "note" and f.code != "derived"]
    channels, codes = {f.channel for f in found}, {f.code for f in found}
    for fault in log.faults:
        reported = fault["channel"] in channels
        if fault["channel"] == "time":
            reported = not codes.isdisjoint(TIME_CODES.get(fault["kind"], ()))
        counts.update(["faults", *["reported"] * reported])
        if not reported:
            say(f"  not reported in {log.name}: {fault}")
    for finding in found:
        correct = finding.channel not in doubted
        if correct and finding.fails:
            counts.update(["false errors", *["harmful fixes"] * bool(finding.mend)])
            say(f"  false error in {log.name}: {finding.message} Fix: {finding.mend!r}")
        elif verbose:
            say(f"  {finding.severity} in {log.name}: [{finding.key}] {finding.message}")
        if correct and finding.masks and finding.code not in LOCAL_CODES:
            counts["masked"] += int(series[finding.channel].timeline.within(finding.spans).sum())
    counts["values"] += sum(len(own.values) for name, own in series.items() if name not in doubted)


def excerpt(series, rng):
    """A random stretch of a random 50 to 85% of the channels. A position stays whole."""
    seconds, share = rng.choice(EXCERPT_S), rng.uniform(0.5, 0.85)
    kept = {name: rng.random() < share for name in series}
    kept |= {"y": kept.get("x"), "longitude": kept.get("latitude")}
    lines = [own.timeline for own in series.values()]
    if not lines:
        return {}
    first, last = min(line.time.min() for line in lines), max(line.time.max() for line in lines)
    start = first + round(rng.random() * max(0, last - first - seconds * 1e9))
    span = [(int(lines[0].episode[0]), start, start + round(seconds * 1e9))]
    rows = {name: own.timeline.within(span) for name, own in series.items() if kept[name]}
    return {
        name: Series(series[name].timeline.where(inside), series[name].values[inside])
        for name, inside in rows.items()
        if np.isfinite(series[name].values[inside]).any()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--plants", type=int, default=3, help="of each kind in a log")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the logs to measure")
    parser.add_argument("--excerpts", type=int, default=0, metavar="N", help="of each log")
    parser.add_argument("--misses", action="store_true", help="list all that is not named")
    args = parser.parse_args()
    if args.folder is None:
        say("Nothing was measured: name a folder of logs.")
        return
    counts, tally = Counter(), Tally(say, args.misses)
    for log in real_logs(args.folder):
        name = log.name
        if args.only and name not in args.only:
            continue
        with tempfile.TemporaryDirectory() as logs:
            try:
                run = imported(log, logs)
            except (simlog.SimlogError, OSError) as error:
                counts["unread"] += 1
                say(f"  not read: {name}: {error}")
                continue
            doubted = {*log.unsure, *(fault["channel"] for fault in log.faults)}
            series = read_signals(run.reader, CHANNELS.keys() - {"frame"}).measured
            correct = {n: own for n, own in series.items() if n not in doubted}
            rng = random.Random(f"{args.seed} {name}")
            try:
                as_it_is(log, run, series, doubted, counts, args.misses)
                for part in [excerpt(correct, rng) for _ in range(args.excerpts)] or [correct]:
                    if plants := drawn(part, args.plants, rng, args.kinds):
                        copy = Copy(part, run.manifest.mapping.with_gravity, plants, logs)
                        false = [f.message for f in tally.add(name, copy, plants) if f.fails]
                        counts.update(["copies", *["false in copies"] * bool(false)])
                        if false:
                            say(f"  false error in a copy of {name}: {false[0]}")
                counts["logs"] += 1
            except Exception:  # One log must not end an unattended run.
                counts["crashes"] += 1
                say(f"  crashed on {name}:\n{traceback.format_exc()}")
    as_they_are = (
        f"{counts['logs']} logs as they are: {counts['false errors']} false errors, "
        f"{counts['harmful fixes']} harmful fixes, {counts['reported']} of their own "
        f"{counts['faults']} faults reported, {counts['masked'] / max(1, counts['values']):.3%} "
        f"of other values masked; {counts['unread']} not read, {counts['crashes']} crashes; "
        f"false errors in {counts['false in copies']} of {counts['copies']} copies"
    )
    say(f"\n{as_they_are}")
    share, details = summary(tally.report())
    figure(
        "Planted faults that are named: real logs", details, as_they_are, share,
        at_least=TARGET, unit="%",
    )  # fmt: skip


if __name__ == "__main__":
    main()
