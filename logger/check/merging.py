"""The findings of a long run, from those of its windows, each of which is checked like a run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from simlog.logger.check.reporting import LEFT_OUT
from simlog.logger.signals.series import Signals
from simlog.logger.signals.windows import Window
from simlog.schemas.findings import SEVERITIES, Finding, Span

_ONLY_IF_THROUGHOUT = ("constant", "cannot-tell")
_NO_EVIDENCE = ("constant", "empty")
_SHOWN_BY_VALUES = ("dead", "impossible", "mixed", "non-finite", "jump")
_EVIDENCE = {"delay": "timing", "unit": "unit"}
"""What must be verified to rule a fault out. For any other, it is the sign."""


class Checked(NamedTuple):
    window: Window
    found: list[Finding]
    found_with: Callable[[str], list[Finding]] = lambda _: []
    """The findings once these lines of a mapping are applied. Only a check with fixes needs it."""


def merged(windows: Sequence[Checked]) -> list[Finding]:
    """A fault is the whole run's, unless a window is evidence against it."""
    if len(windows) == 1:
        return windows[0].found
    outline = windows[0].window.outline()
    groups: dict[tuple[object, ...], dict[int, list[Finding]]] = defaultdict(dict)
    for number, window in enumerate(windows):
        for finding in window.found:
            # The faults of time are judged on the whole run, so every window has the same ones.
            own = finding.message if finding.channel is None and finding.code != "quiet-end" else ""
            groups[finding.key, bool(finding.spans), own].setdefault(number, []).append(finding)
    found = [f for group in groups.values() for f in _merged(group, windows, outline)]
    local: dict[str, list[Finding]] = defaultdict(list)
    for finding in sorted((f for f in found if f.spans), key=lambda f: f.spans[0]):
        local[finding.key].append(finding)
    return [f for f in found if not f.spans] + [*map(_local, local.values())]


def _merged(
    group: dict[int, list[Finding]], windows: Sequence[Checked], outline: Signals
) -> Iterator[Finding]:
    """`group` has one kind of finding, by the number of its window."""
    every = [finding for own in group.values() for finding in own]
    first, others = every[0], [n for n in range(len(windows)) if n not in group]
    if first.spans:
        yield from every
    elif first.code == "quiet-end":
        for finding in group.get(len(windows) - 1, []):
            spans = _spans(windows[-1].window, outline)
            end = f"of the last {_seconds(spans) / 60:.0f} minutes of the run"
            yield finding.model_copy(update={"message": finding.message.replace("of the run", end)})
    elif first.channel is None:
        if first.code not in _ONLY_IF_THROUGHOUT or not others:
            yield first
    elif first.code == "constant":
        if not others and len({finding.message for finding in every}) == 1:
            yield first
    elif first.code == "cannot-tell":
        unchecked = set.intersection(*(set(finding.unchecked) for finding in every))
        if unchecked and all(_cannot_tell(windows[n].found, first) for n in others):
            yield min(every, key=lambda finding: len(finding.unchecked))
    else:
        fault = _commonest(every)
        free = {
            n for n in others if fault.code == "empty" or not _cannot_tell(windows[n].found, fault)
        }
        unfixed = [] if free else [n for n, w in enumerate(windows) if _is_not_fixed(w, fault)]
        if not (free or unfixed):
            yield fault
            return
        free |= {n for n in unfixed if not _has_error(windows[n].found, fault)}
        found_in, masked = (
            _joined([span for n in numbers - free for span in _spans(windows[n].window, outline)])
            for numbers in ({*group}, {*group, *others})
        )
        yield _in_part(fault, found_in, masked, outline)


def _is_not_fixed(window: Checked, fault: Finding) -> bool:
    """Whether another window's fix leaves or causes that error here, as another delay's does."""
    if not (fault.fixable and fault.mend) or any(f.mend == fault.mend for f in window.found):
        return False
    return _has_error(window.found_with(fault.mend), fault)


def _has_error(found: list[Finding], fault: Finding) -> bool:
    return any(finding.key == fault.key and finding.excludes for finding in found)


def _cannot_tell(found: list[Finding], fault: Finding) -> bool:
    """Whether a window that lacks this fault is no evidence against it."""
    own = [finding for finding in found if finding.channel == fault.channel]
    has_no_grid = any(finding.key == "cannot-tell" for finding in found)
    if has_no_grid or any(finding.excludes or finding.code in _NO_EVIDENCE for finding in own):
        return True
    needed = _EVIDENCE.get(fault.code, "sign")
    return fault.code not in _SHOWN_BY_VALUES and any(needed in f.unchecked for f in own)


def _commonest(every: list[Finding]) -> Finding:
    """The most severe, and of those one with the fix that most of them offer."""
    fixes = Counter(finding.mend for finding in every if finding.mend)
    return min(every, key=lambda f: (SEVERITIES.index(f.severity), -fixes[f.mend or ""]))


def _local(every: list[Finding]) -> Finding:
    """The first of a channel's local faults of one kind, with the stretches of all."""
    first, spans = every[0], _joined([span for finding in every for span in finding.spans])
    if spans == first.spans:
        return first
    problem, _, rest = first.message.partition(f". {LEFT_OUT}")
    later = len(spans) - len(first.spans)
    more = f", and in {later:,} later stretch{'es' if later > 1 else ''}" if later > 0 else ""
    message = f"{problem}{more}. {LEFT_OUT} {_seconds(spans):.2f} s.{rest.partition(' s.')[2]}"
    return first.model_copy(update={"message": message, "spans": spans})


def _in_part(
    finding: Finding, found_in: list[Span], masked: list[Span], outline: Signals
) -> Finding:
    """No mapping fixes a fault that the rest of the run is free of, so an error is masked."""
    episode, start, _ = found_in[0]
    where = f"from {(start - outline.spans[episode][0]) / 1e9:.2f} s"
    where += f" of episode {episode}" if len(outline.spans) > 1 else ""
    message = f"In {_seconds(found_in):.2f} s of the run, {where}: {finding.message}"
    changes: dict[str, object] = {"message": message, "mend": None, "unsure_mend": None}
    if finding.severity == "error":
        message += f" {LEFT_OUT} {_seconds(masked):.2f} s."
        changes |= {"message": message, "severity": "warning", "spans": masked}
    return finding.model_copy(update=changes)


def _spans(window: Window, outline: Signals) -> list[Span]:
    spans = []
    for episode, (start, end) in outline.spans.items():
        first, last = max((episode, start), window.start), min((episode, end), window.stop)
        if first[0] == last[0] == episode and first <= last:
            spans.append((episode, first[1], last[1]))
    return spans


def _joined(spans: list[Span]) -> list[Span]:
    """In order, with those that overlap as one."""
    joined: list[Span] = []
    for episode, start, end in sorted(spans):
        if joined and joined[-1][0] == episode and start <= joined[-1][2]:
            joined[-1] = episode, joined[-1][1], max(end, joined[-1][2])
        else:
            joined.append((episode, start, end))
    return joined


def _seconds(spans: list[Span]) -> float:
    return sum(end - start for _, start, end in spans) / 1e9
