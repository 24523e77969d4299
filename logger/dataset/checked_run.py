"""Reading the channels that a recipe takes from a run, as the check's findings leave them."""

from collections.abc import Iterator

from simlog.logger.check.masking import apply_findings
from simlog.logger.check.merging import Checked, merged
from simlog.logger.check.runs import cached_findings, findings
from simlog.logger.dataset.copies.fingerprints import Fingerprint, make_fingerprints
from simlog.logger.dataset.copies.stitching import Stitcher
from simlog.logger.dataset.selection import includes_gravity
from simlog.logger.signals.extras import how_to_get, with_channels
from simlog.logger.signals.resample import Rate
from simlog.logger.signals.series import Signals, offered_channels
from simlog.logger.signals.timeline import Series
from simlog.logger.signals.windows import Window, windows_of
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import CHANNELS, CONTROLS
from simlog.schemas.errors import SimlogError
from simlog.schemas.findings import Finding
from simlog.schemas.recipe import Recipe

_ENOUGH_TO_FINGERPRINT = 2


class CheckedRun:
    def __init__(self, stored: RunReader, recipe: Recipe, frames: bool) -> None:
        """`stored` is the run without the recipe's channels, as the check knows it."""
        self._recipe, self._frames = recipe, frames
        self.reader = reader = _with_recipe(stored, recipe)
        self._channels = _asked_channels(reader, recipe, frames)
        self.lacking_gravity = [
            name
            for name in self._channels
            if recipe.gravity and includes_gravity(reader.manifest, name) is False
        ]
        """The accelerations to which the recipe adds gravity."""
        self._attitude = ["roll", "pitch"] if self.lacking_gravity else []
        laps = ["lap"] if recipe.piece == "lap" and not recipe.cut else []
        self._wanted = wanted = {*self._channels, *recipe.rule_channels, *self._attitude, *laps}
        reach_ns = Rate(recipe.rate, recipe.lookahead).reach_ns + round(recipe.delay_s * 1e9)
        self.windows = windows_of(reader, reach_ns=reach_ns)

        found = cached_findings(reader) if reader is stored else findings(stored)
        self._whole = None
        if self.windows[0].is_whole:  # One reading serves the check too.
            self._whole = self.windows[0].read(None if found is None else {*wanted, "mu"})
        found = findings(reader, self._whole) if found is None else found
        if names := recipe.custom.keys() & wanted:
            found = with_recipes_findings(found, self._whole, reader, stored, names)
        self._found = found
        self.constant = {
            str(f.channel): bool(f.mend) and not f.waived for f in found if f.code == "constant"
        }
        self.masked = [span for f in found if f.masks and f.channel in wanted for span in f.spans]
        self.skipped: dict[str, str] = {}
        self.stitcher = Stitcher()
        self._unchecked: dict[str, Series] = {}

    def read(self, window: Window) -> Signals:
        """Local faults are masked, and a channel with an error is left out and `skipped`."""
        self._unchecked = {}
        signals = self._whole or window.read({*self._wanted, "mu"})
        read = signals.series
        self._unchecked = {n: read[n] for n in read if n in self._channels or n == "mu"}
        signals.series = {name: read[name] for name in read if name in self._wanted}
        self.skipped |= apply_findings(self._found, signals, self.reader)
        signals.series = delayed(signals.series, self._recipe.delay_s)
        return signals

    def usable_channels(self, signals: Signals) -> list[str]:
        """Those that the whole run's `signals` can give. Raises if the recipe needs another."""
        recipe, skipped = self._recipe, self.skipped
        for name in (*(recipe.channels or ()), *recipe.rule_channels, *self._attitude):
            if name not in signals.series:
                if name not in signals.declared:
                    raise SimlogError(f"it has no {name}. {how_to_get(self.reader, name)}")
                purpose = ", to add gravity from" if name in self._attitude else ""
                raise SimlogError(skipped.get(name, f"it has no values for {name}{purpose}"))
        channels = [name for name in self._channels if name in signals.series]
        if not channels or (self._frames and "frame" not in channels):
            raise SimlogError(next(iter(skipped.values()), "its mapped channels have no values"))
        return channels

    def all_frames(self) -> Series:
        if self._whole is not None:
            return self._whole.series["frame"]
        return Series.joined([w.of(w.read(["frame"]).series["frame"]) for w in self.windows])

    def add_fingerprints(self, window: Window, brightness: Series | None) -> None:
        """For the window that was read last, unmasked: a copy need not get the same findings."""
        series = self._unchecked
        if brightness is not None:
            line, near = brightness.timeline, series["frame"].timeline
            episode, last = near.moment(-1)
            rows = slice(line.rows_before(near.moment(0)), line.rows_before((episode, last + 1)))
            series = series | {"frame": brightness.where(rows)}
        self.stitcher.add(window, _fingerprints(self.reader, series, self.stitcher.last))


def delayed(series: dict[str, Series], delay_s: float) -> dict[str, Series]:
    """The channels, with the controls moved earlier by a recipe's delay."""
    delay_ns = round(delay_s * 1e9)
    controls = [name for name in CONTROLS if delay_ns and name in series]
    return series | {name: series[name].shifted(-delay_ns) for name in controls}


def _with_recipe(reader: RunReader, recipe: Recipe) -> RunReader:
    """The run with the custom and extra channels that the recipe takes from it."""
    names = [*recipe.named_channels, *(() if recipe.channels else recipe.custom)]
    return with_channels(reader, names, recipe.custom)


def _fingerprints(
    reader: RunReader, series: dict[str, Series], before: Fingerprint | None
) -> list[Fingerprint]:
    """A copy may lack the custom channels, so they count only where standard ones are too few."""
    manifest, declared = reader.manifest, reader.manifest.mapping.declared
    linear = [name for name in series if declared[name].resample == "linear"]
    if sum(name in CHANNELS for name in linear) >= _ENOUGH_TO_FINGERPRINT:
        linear = []
    series = {name: series[name] for name in series if name in CHANNELS or name in linear}
    facts = manifest.cell is not None, manifest.tags, manifest.exported_from
    return make_fingerprints(manifest.id, series, *facts, before)


def fingerprints_of(reader: RunReader, recipe: Recipe) -> list[Fingerprint]:
    """Those of a run that gives no rows. It has none if it cannot be read."""
    try:
        reader, stitcher = _with_recipe(reader, recipe), Stitcher()
        wanted = [*_asked_channels(reader, recipe, frames=False), "mu"]
        for window in windows_of(reader.copy()):
            stitcher.add(window, _fingerprints(reader, window.read(wanted).series, stitcher.last))
        return stitcher.fingerprints()
    except SimlogError:
        return []


def _asked_channels(reader: RunReader, recipe: Recipe, frames: bool) -> list[str]:
    offered = offered_channels(reader.manifest.mapping)
    channels = [name for name in offered if frames or name != "frame"]
    if recipe.channels:
        return [name for name in channels if name in (*recipe.channels, *recipe.optional)]
    return channels


def with_recipes_findings(
    found: list[Finding],
    signals: Signals | None,
    reader: RunReader,
    stored: RunReader,
    names: set[str],
) -> list[Finding]:
    """With the findings for the channels that a recipe adds or changes, which no cache holds.

    `signals` are the whole run's, if they have been read.
    """
    from simlog.logger.check.validation.custom import check_custom

    mapping, own = reader.manifest.mapping, stored.manifest.mapping
    names = names.intersection(signals.series if signals else offered_channels(mapping))
    if not (changed := sorted(name for name in names if mapping.entry(name) != own.entry(name))):
        return found

    def checked() -> Iterator[Checked]:
        for window in [Window(reader)] if signals else windows_of(reader):
            read = signals or window.read(changed)
            yield Checked(window, list(check_custom(read, mapping, changed)))

    added = merged(list(checked()))
    for finding in added:
        finding.waived = finding.waived_by(stored.manifest.waived)
    return [f for f in found if f.channel not in changed or f.code == "mixed"] + added
