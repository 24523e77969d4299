"""How a model's inputs must be timed live, for it to estimate as it was scored."""

from collections.abc import Iterator, Mapping

from pydantic import ValidationError

from simlog.schemas.channels import CONTROLS
from simlog.schemas.dataset import DatasetManifest
from simlog.schemas.errors import UsageError
from simlog.schemas.model import InputMeaning
from simlog.schemas.timing import ChannelTiming

_ROUNDING = 1.001
_PROMPT = ChannelTiming(latency_s=0)


def interpolated(source: InputMeaning | DatasetManifest, inputs: list[str]) -> list[str]:
    """The inputs whose rows use samples beyond the look-ahead.

    A file without `timing` says only that some channel's rows do, so any input's may.
    """
    if source.timing:
        return [name for name in inputs if source.timing.get(name, _PROMPT).interpolated]
    waits = source.latency_s > _ROUNDING * source.lookahead / source.rate_hz
    return inputs if waits else []


def shifts_ns(shifts_s: Mapping[str, float], delay_s: float) -> dict[str, int]:
    """What is added to the times of each channel: its own shift, and a recipe's delay."""
    delay = round(delay_s * 1e9)
    return {
        name: round(shift * 1e9) - (delay if name in CONTROLS else 0)
        for name, shift in shifts_s.items()
    }


def stored_shifts(meaning: InputMeaning) -> dict[str, float]:
    """Each input's `shift_s` in training. Zero where the runs differed."""
    return {name: meaning.timing.get(name, _PROMPT).shift_s or 0.0 for name in meaning.channels}


def with_shifts(meaning: InputMeaning, shift_s: Mapping[str, float] | None) -> InputMeaning:
    """The meaning for sensors that are late by other times than those in training."""
    if not shift_s:
        return meaning
    lookahead_s = meaning.lookahead / meaning.rate_hz
    assumed = ChannelTiming(latency_s=meaning.latency_s)
    assumed.interpolated = bool(interpolated(meaning, meaning.channels))
    timing = {name: meaning.timing.get(name, assumed) for name in meaning.channels}
    for name, shift in shift_s.items():
        if name not in timing:
            raise UsageError(
                f"shift_s names {name}, which the model does not read.",
                f"It reads: {' '.join(meaning.channels)}.",
            )
        try:
            changed = ChannelTiming(**timing[name].model_dump() | {"shift_s": float(shift)})
        except (ValidationError, TypeError, ValueError):
            raise UsageError(
                f"the shift_s of {name} is {shift!r:.40}.", "Give seconds: -0.2 for 0.2 s late."
            ) from None
        if not changed.interpolated:
            changed.latency_s = lookahead_s + max(-float(shift), 0)
        timing[name] = changed
    latency_s = max(entry.latency_s for entry in timing.values())
    return meaning.model_copy(update={"timing": timing, "latency_s": latency_s})


def cautions(meaning: InputMeaning) -> Iterator[str]:
    """What a caller who gives sensor samples must do beyond reading them."""
    if differing := [name for name, entry in meaning.timing.items() if entry.shift_s is None]:
        yield (
            f"the training runs shift {', '.join(differing)} by different times, so samples are "
            "taken to be on time. Name a late sensor with shift_s, or with --shift of export-onnx"
        )
    if mounted := [name for name, entry in meaning.timing.items() if entry.mounted]:
        yield (
            f"a mapping moved {', '.join(mounted)} to the car's axes and centre of gravity for "
            "training. Give samples that are corrected likewise, as `simlog estimate` does itself"
        )
