"""A long run's fingerprints, from those of its windows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simlog.logger.dataset.copies.fingerprints import STEP_NS, ChannelPrint, Fingerprint
from simlog.logger.signals.windows import Window


class Stitcher:
    """Takes a run's windows in order. With their margins they overlap, and each gives its own."""

    def __init__(self) -> None:
        self._pieces: list[list[tuple[Window, Fingerprint]]] = []

    @property
    def last(self) -> Fingerprint | None:
        """The one that the next window may go on with."""
        return self._pieces[-1][-1][1] if self._pieces else None

    def add(self, window: Window, prints: Sequence[Fingerprint]) -> None:
        for piece in prints:
            start, end = (piece.episode, piece.start_ns), (piece.episode, piece.end_ns)
            if end < window.start or start >= window.stop:
                continue
            if (last := self.last) is None or start > (last.episode, last.end_ns):
                self._pieces.append([])
            self._pieces[-1].append((window, piece))

    def fingerprints(self) -> list[Fingerprint]:
        return [own[0][1] if len(own) == 1 else _stitched(own) for own in self._pieces]


def _stitched(pieces: list[tuple[Window, Fingerprint]]) -> Fingerprint:
    prints = [piece for _, piece in pieces]
    frictions = [mu for piece in prints for mu in piece.friction or ()]
    whole = replace(
        prints[0],
        end_ns=prints[-1].end_ns,
        friction=(min(frictions), max(frictions)) if frictions else None,
        synthetic=all(piece.synthetic for piece in prints),
    )
    edges = [
        0,
        *(window.start[1] - whole.start_ns for window, _ in pieces[1:]),
        whole.length_ns + 1,
    ]
    names = dict.fromkeys(name for piece in prints for name in piece.channels)
    return replace(whole, channels={name: _channel(name, prints, edges) for name in names})


def _channel(name: str, prints: list[Fingerprint], edges: list[int]) -> ChannelPrint:
    """Each print gives what lies between two `edges`, which count from the start of the first."""
    trace = np.full((edges[-1] - 1) // STEP_NS + 1, np.nan, np.float32)
    keys, key_times, variances, lengths = [], [], [], []
    for piece, start, stop in zip(prints, edges, edges[1:], strict=False):
        if (own := piece.channels.get(name)) is None:
            continue
        offset_ns = piece.start_ns - prints[0].start_ns
        points = np.arange(len(own.trace)) + offset_ns // STEP_NS
        inside = (points * STEP_NS >= start) & (points * STEP_NS < stop)
        trace[points[inside]] = own.trace[inside]
        times = own.key_times + offset_ns
        keys.append(own.keys[inside := (times >= start) & (times < stop)])
        key_times.append(times[inside])
        variances.append(own.noise**2)
        lengths.append(stop - start)
    noise = float(np.sqrt(np.average(variances, weights=lengths)))
    traced = any(len(piece.channels[name].trace) for piece in prints if name in piece.channels)
    return ChannelPrint(
        trace if traced else trace[:0], noise, np.concatenate(keys), np.concatenate(key_times)
    )
