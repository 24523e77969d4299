"""Choosing the readings that names and relations together make likeliest, by local search."""

import math
from collections.abc import Iterable
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from simlog.logger.check.groups import SLIP, STEERING
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.check.validation.relation import Relation
from simlog.logger.importers.drafts.evidence import Evidence, is_loose
from simlog.logger.importers.drafts.lines import FROM_SAE
from simlog.logger.importers.drafts.moves import Moves
from simlog.logger.importers.drafts.names import VAGUE
from simlog.logger.importers.drafts.readings import Choice, Reading, Readings
from simlog.schemas.channels import ACCELERATIONS, WHEEL_SPEEDS

MAX_DOUBT = 1.7
"""A reading with more is chosen only if relations support it."""
# The cost of taking a logger to be inconsistent.
_OTHER_SENSOR, _OTHER_STYLE, _OTHER_CONVENTION, _TWO_UNITS = 0.3, 0.2, 1.0, 3.0
_OTHER_ATTITUDE, _SAME_CONVENTION = 0.3, 0.15
_MIN_MARGIN = 0.35  # By which a choice must beat another to rule that out.
_MIN_GAIN, _MAX_ROUNDS = 0.01, 4
AHEAD = ("vx", "speed")
_PIVOTS, _SPEEDS = ("yaw_rate", *AHEAD), frozenset((*AHEAD, "vy", *WHEEL_SPEEDS))


class Shown(NamedTuple):
    """What the data show of a chosen reading."""

    related: bool = False
    """It is in a relation that holds, and that neither the road nor chance could explain."""
    channel: bool = True
    """Its column fits as no other channel."""
    unit: bool = False
    sign: bool = False
    """Against the channels that it is related to, which may all be mirrored."""
    side: bool = False
    """Which way is left."""
    violated: bool = False
    """It is in a constraint that is violated, and in none that holds."""


class Search:
    """Starts from the likeliest names, and takes each move that lowers the cost."""

    choice: Choice
    _cost: float

    def __init__(self, readings: Readings, evidence: Evidence) -> None:
        self.readings, self._evidence = readings, evidence
        likeliest = sorted(chain(*readings.values()), key=lambda reading: reading.doubt)
        self._descend(likeliest)
        for name in _PIVOTS:
            # Another column for one of these may fit only once several others change with it.
            best = self.choice, self._cost
            now = self.choice.get(name)
            rivals = (r for r in readings.get(name, ()) if now and r.place != now.place)
            if now and now.candidate.doubt >= VAGUE and (rival := next(rivals, None)):
                self._descend([rival, *likeliest])
                self.choice, self._cost = min(best, (self.choice, self._cost), key=itemgetter(1))

    def _descend(self, likeliest: list[Reading]) -> None:
        choice: dict[str, Reading] = {}
        for reading in likeliest:
            free = all(reading.place != chosen.place for chosen in choice.values())
            if free and reading.doubt < MAX_DOUBT and not reading.candidate.needs_support:
                choice.setdefault(reading.channel, reading)
        self.choice, self._cost = choice, self._cost_of(choice)
        for _ in range(_MAX_ROUNDS):
            before = self.choice
            self._take_best(self._moves.together())
            for name in self.readings:
                self._take_best(self._moves.alone(name))
            if self.choice is before:
                break

    @property
    def unlikeliness(self) -> float:
        """By how much its readings are less likely than each channel's likeliest."""
        return sum(r.doubt - self.readings[name][0].doubt for name, r in self.choice.items())

    @property
    def grid(self) -> ChannelGrid:
        return self._evidence.grid(self.choice)

    @property
    def proven(self) -> set[str]:
        """The channels that only their values propose, and that closely obey named ones."""
        unnamed = {name for name, r in self.choice.items() if not r.candidate.is_named}
        exact, proven = self._evidence.exact(self.choice), set[str]()
        for _ in unnamed:  # One that is proven may prove the next.
            tested = [unnamed.intersection(relation.main) - proven for relation in exact]
            proven.update(*(names for names in tested if len(names) == 1))
        return proven

    @property
    def _moves(self) -> Moves:
        return Moves(self.readings, self.choice)

    def _take_best(self, others: Iterable[Choice]) -> None:
        for other in others:
            if (cost := self._cost_of(other)) < self._cost - _MIN_GAIN:
                self.choice, self._cost = other, cost

    def _cost_of(self, choice: Choice) -> float:
        unnamed = {name for name, reading in choice.items() if reading.candidate.needs_support}
        if unnamed and not unnamed <= self._evidence.supported(choice):
            return math.inf
        guessed = [reading for reading in choice.values() if reading.candidate.unit is None]
        styles, units = {r.style for r in guessed}, {(r.sensor, r.unit) for r in guessed}
        accelerometers = {choice[name].sensor for name in ACCELERATIONS if name in choice}
        turn = choice.get("yaw_rate", choice.get("ay"))
        slips = {choice[name].sign for name in SLIP if name in choice} - {turn.sign if turn else 1}
        # Where the yaw counts to the right, as an aircraft's does, the pitch counts upwards.
        attitude = {choice[name].turn for name in ("yaw", "pitch") if name in choice}
        # Counting to the right is one convention, however many channels follow it.
        turns = [choice[name].turn for name in FROM_SAE if name in choice and choice[name].live]
        alike = max(0, len(turns) - 2) if all(turn < 0 for turn in turns) else 0
        return (
            sum(reading.doubt - MAX_DOUBT for reading in choice.values())
            + _OTHER_SENSOR * len(accelerometers)
            + _OTHER_STYLE * (len(styles) - len(dict(styles)))
            + _TWO_UNITS * (len(units) - len(dict(units)))
            + _OTHER_CONVENTION * len(slips)
            + _OTHER_ATTITUDE * (len(attitude) > 1)
            - _SAME_CONVENTION * alike
            - self._evidence.support(choice)
        )

    @property
    def mirror_is_as_likely(self) -> bool:
        """As where ay and yaw_rate disagree, and nothing else shows which way the car turns."""
        mirror = self._moves.mirrored()
        return mirror != self.choice and self._cost_of(mirror) < self._cost + _MIN_GAIN

    @property
    def flipped_by_reversing(self) -> set[str]:
        """The channels whose signs a car in reverse would explain, since speed has no sign."""
        names = self.choice.keys() & {"ax", "ay", *STEERING}
        flipped = all(self.choice[name].sign < 0 for name in names)
        return names if names and flipped and self._evidence.may_reverse(self.choice) else set()

    def shown(self, misread: set[str]) -> dict[str, Shown]:
        """A trait is shown if every choice that differs in it has clearly less support.

        A relation with a `misread` channel confirms no other.
        """
        held = [r for r in self._evidence.held(self.choice) if misread.isdisjoint(r.channels)]
        shown = self._shown_by(held)
        guessed = {n for n, now in self.choice.items() if not (now.evident or shown[n].unit)}
        # An empirical relation has a free gain, so a guessed unit lets the wrong columns fit it.
        firm = [r for r in held if r.kinematic or guessed.isdisjoint(r.main + r.minor)]
        if len(firm) < len(held):
            shown |= {n: s for n, s in self._shown_by(firm).items() if n not in guessed}
        return shown

    def _shown_by(self, held: list[Relation]) -> dict[str, Shown]:
        choice, evidence = self.choice, self._evidence
        tested = {name for relation in held for name in relation.main}
        related = {name for relation in held if not is_loose(relation) for name in relation.main}
        violated = evidence.violated(choice).difference(*(r.main for r in held if r.kinematic))
        sensors = {choice[name].sensor for name in tested - violated if name in choice}
        # A wheel's radius and the wheelbase are free gains, which fit a speed in several units.
        speeds = [reading for name, reading in choice.items() if name in _SPEEDS]
        measured = any(r.kinematic and not _SPEEDS.isdisjoint(r.channels) for r in held)
        if not (measured or any(reading.evident for reading in speeds)) and choice.keys() & AHEAD:
            sensors -= {reading.sensor for reading in speeds}
        least, mirror = evidence.support(choice) - _MIN_MARGIN, self._moves.mirrored()
        rivals = [other for other in self._moves if evidence.support(other) > least]
        shown = {}
        for name, now in choice.items():
            twins = [(c, r) for c in rivals for r in c.values() if r.place == now.place]
            renamed = (self._cost_of(other) for other, r in twins if r.channel != name)
            turned = [other for other, r in twins if r.channel == name and r.turn != now.turn]
            units = {r.unit for _, r in twins if r.channel == name}
            shown[name] = Shown(
                related=name in related,
                channel=min(renamed, default=math.inf) > self._cost + _MIN_MARGIN,
                unit=now.sensor in sensors and units <= {now.unit},
                sign=name in tested and all(other == mirror for other in turned),
                side=name in tested and not turned,
                violated=name in violated,
            )
        return shown
