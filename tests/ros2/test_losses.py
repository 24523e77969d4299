import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlog.logger.bridges.ros2.losses import SequenceLosses, StampLosses
from simlog.logger.bridges.ros2.selection import Selection
from simlog.logger.bridges.ros2.subscriptions import Chunk, Duplicates
from simlog.logger.bridges.ros2.wall_clock import ClockReading, without_steps

MS = 10**6


def counted(messages, named, size=7, overflowed=False):
    """`messages` are (time sent, publisher, sequence number)."""
    losses = SequenceLosses()
    losses.expected_publishers = len({publisher for _, publisher, _ in messages})
    for start in range(0, len(messages), size):
        sent, gids, numbers = np.array(messages[start : start + size], np.int64).T
        losses.add(numbers, sent, gids.tolist() if named else None, overflowed)
    losses.settle()
    return losses.losses()


@given(
    firsts=st.lists(st.integers(1, 10**6), min_size=1, max_size=4),
    dropped=st.sets(st.tuples(st.integers(0, 3), st.integers(1, 98))),
    named=st.booleans(),
    size=st.integers(1, 200),
)
def test_gaps_of_interleaved_publishers_are_counted_exactly(firsts, dropped, named, size):
    # Without names, gaps can be told apart only between publishers whose numbers lie apart.
    firsts = firsts if named else [1000 * first for first in dict.fromkeys(firsts)]
    sent = [
        (step * 50 * MS + publisher, publisher, first + step)
        for step in range(100)
        for publisher, first in enumerate(firsts)
        if (publisher, step) not in dropped
    ]
    losses = counted(sent, named, size)
    assert losses.total == 100 * len(firsts) - len(sent)
    ambiguous = not named and len(firsts) > 1 and losses.total
    assert losses.basis == ("estimated" if ambiguous else "counted")


@pytest.mark.parametrize("named", [True, False])
def test_publishers_in_step_and_restarts_lose_nothing(named):
    in_step = [(n * MS + publisher, publisher, n) for n in range(1, 50) for publisher in (0, 1)]
    restarted = [((100 + n) * MS, 2, n) for n in range(1, 90)]
    assert counted(in_step + restarted, named).total == 0


@pytest.mark.parametrize("named", [True, False])
def test_gap_after_a_restart_is_not_filled_by_the_previous_publisher(named):
    first = [(n * MS, 0, n) for n in range(1, 51)]
    second = [((100 + n) * MS, 1, n) for n in range(1, 90) if not 45 < n < 55]
    assert counted(first + second, named, overflowed=True).causes == {"queue": 9}


@pytest.mark.parametrize("named", [True, False])
def test_a_message_sent_again_is_not_lost(named):
    order = [1, 2, 3, 8, 9, 5, 10, 4, 11]
    assert counted([(n * MS, 0, n) for n in order], named, size=2).causes == {"transport": 2}


def estimated(stamps):
    losses = StampLosses()
    for part in np.array_split(np.array(stamps, np.int64), 40):
        losses.add(part, overflowed=False)
    return losses.losses()


@given(dropped=st.sets(st.integers(1, 2990), max_size=100), seed=st.integers(0, 99))
def test_gaps_in_jittery_stamps_are_estimated(dropped, seed):
    stamps = np.arange(3000) * 10 * MS + np.random.default_rng(seed).integers(0, MS, 3000)
    losses = estimated(np.delete(stamps, list(dropped)))
    assert (losses.basis, losses.total) == ("estimated", len(dropped) or None)


def test_late_messages_resets_pauses_and_events_are_not_taken_for_losses():
    steady = np.arange(2000) * 10 * MS
    late = steady.copy()
    late[500:505] = late[505] - np.arange(5, 0, -1)
    events = np.random.default_rng(0).exponential(10 * MS, 2000).cumsum()
    for stamps in (late, [*steady, *steady], [*steady, *(steady + 60_000 * MS)], events):
        assert estimated(stamps).total is None


def test_equal_messages_are_kept_and_copies_from_another_subscription_are_not():
    def chunk(subscription, *sent):
        return Chunk(subscription, [(b"same", 1, at, 0, None) for at in sent], False, 0, 0.0)

    duplicates = Duplicates()
    assert len(duplicates.merge([chunk(0, 1, 2)], subscriptions=1)) == 2
    merged = duplicates.merge(
        [chunk(0, 3, 3), chunk(1, 1, 2, 3, 3, 4), chunk(0, 4)], subscriptions=2
    )
    assert [message[2] for message in merged] == [3, 3, 4]


@pytest.mark.parametrize("step", [-(10**6), -50, 50, 10**6])
@pytest.mark.parametrize("earlier", [0, 2, 4])
def test_a_step_of_the_system_clock_is_taken_out_where_it_happened(step, earlier):
    true = [110, 120, 130, 140]
    shown = [7 + at + step * (number >= earlier) for number, at in enumerate(true)]
    assert without_steps(shown, ClockReading(107, 7), ClockReading(157 + step, 7 + step)) == true


@pytest.mark.parametrize(
    ("word", "taken"),
    [
        ("imu", "/imu"),
        ("/imu/", "/imu"),
        ("/car/*", "/car/imu /car/odom"),
        ("*imu", "/imu /car/imu"),
        ("/car/.*", "/car/imu /car/odom"),
        ("imu|car/odom", "/imu /car/odom"),
    ],
)
def test_topics_are_chosen_by_name_or_pattern_and_the_clock_always(word, taken):
    topics = ["/clock", "/imu", "/imu2", "/car/imu", "/car/odom"]
    chosen = [topic for topic in topics if Selection([word]).takes(topic, "a/msg/B")]
    assert chosen == ["/clock", *taken.split()]
