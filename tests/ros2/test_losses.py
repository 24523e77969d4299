import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from simlog.logger.bridges.ros2.losses import Outage, SequenceLosses, StampLosses
from simlog.logger.bridges.ros2.publishers import Publishers
from simlog.logger.bridges.ros2.selection import Selection
from simlog.logger.bridges.ros2.subscriptions import Chunk, Duplicates
from simlog.logger.bridges.ros2.wall_clock import ClockReading, without_steps

MS = 10**6


def heard(messages, named, size=7, cause="transport", concurrent=False):
    """`messages` are (time sent, publisher, sequence number). Also gives their `_publisher`."""
    publishers, owners = Publishers(), []
    publishers.expected = len({publisher for _, publisher, _ in messages})
    publishers.concurrent = concurrent
    for start in range(0, len(messages), size):
        sent, gids, numbers = np.array(messages[start : start + size], np.int64).T
        gids = gids.tolist() if named else [None] * len(gids)
        owners += publishers.add(numbers, sent, sent + 1000, gids, cause).tolist()
    publishers.settle()
    return publishers, owners


def counted(messages, named, size=7, cause="transport", outages=(), early=None, **flags):
    """The recording starts at time 0, with the `early` publishers connected: by default all."""
    losses = SequenceLosses(heard(messages, named, size, cause)[0])
    losses.begin(0, {publisher for _, publisher, _ in messages} if early is None else early)
    for start_ms, end_ms in outages:
        losses.add_outage(Outage(start_ms * MS, end_ms * MS))
    return losses.losses(max(sent for sent, _, _ in messages), **flags)


def sending(publisher, start_ms, count, first=1):
    """At 100 Hz."""
    return [((start_ms + 10 * n) * MS, publisher, first + n) for n in range(count)]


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
    assert counted(first + second, named, cause="queue").causes == {"queue": 9}


@pytest.mark.parametrize("named", [True, False])
def test_a_message_sent_again_is_not_lost(named):
    order = [1, 2, 3, 8, 9, 5, 10, 4, 11]
    assert counted([(n * MS, 0, n) for n in order], named, size=2).causes == {"transport": 2}


@given(offset=st.integers(0, 300), phase_ms=st.integers(1, 9), size=st.integers(1, 40))
@example(offset=99, phase_ms=5, size=7)  # They count in step.
def test_publishers_without_a_gid_are_told_apart_by_their_numbers(offset, phase_ms, size):
    sent = sorted(sending(0, 0, 100, first=100) + sending(1, phase_ms, 100, first=1 + offset))
    assert heard(sent, False, size, concurrent=True)[1] == [
        publisher + 1 for _, publisher, _ in sent
    ]


@given(waits_ms=st.lists(st.integers(1, 20), min_size=60, max_size=60), size=st.integers(1, 9))
def test_publishers_that_count_in_step_keep_their_turns_however_late(waits_ms, size):
    sent = [(at * MS, n % 2, 1 + n // 2) for n, at in enumerate(np.cumsum(waits_ms))]
    assert heard(sent, False, size, concurrent=True)[1] == [1, 2] * 30


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("messages", "options", "expected"),
    [
        # A publisher goes on after a stall, so its numbers show the loss.
        (sending(0, 10, 100) + sending(0, 4010, 50, 401), {"outages": [(1000, 4000)]}, 300),
        # It ends in a stall, and another follows or none does.
        (sending(0, 10, 100) + sending(1, 5000, 50), {"outages": [(1000, 1500)]}, None),
        (sending(0, 10, 100), {"outages": [(1000, 1500)]}, None),
        # A short stall long after its end hides nothing. In a long one, another may have lived.
        (sending(0, 10, 100), {"outages": [(3000, 3500)]}, 0),
        (sending(0, 10, 100), {"outages": [(3000, 9000)]}, None),
        # A stall before the first message hides when the publisher began.
        (sending(0, 600, 100, first=500), {"outages": [(10, 500)]}, None),
        (sending(0, 10, 100, first=500), {}, 0),
        # A new publisher sent six before it was connected. An old one was found late.
        (sending(0, 10, 100) + sending(1, 3000, 50, first=7), {"early": {0}}, 6),
        (sending(0, 3000, 50, first=9000), {"early": set()}, None),
        # On another computer, a publisher that stops may have been cut off.
        (sending(0, 10, 100) + sending(1, 9000, 50), {"remote": True}, None),
        (sending(0, 10, 100), {"remote": True}, 0),
    ],
)
def test_a_count_is_given_only_where_it_can_be_known(named, messages, options, expected):
    losses = counted(messages, named, **options)
    assert losses.total == expected
    assert (losses.basis == "lower_bound") == (expected is None)


def test_gaps_on_a_link_that_resends_nothing_are_a_lower_bound():
    losses = counted(sending(0, 10, 50) + sending(0, 600, 50, 60), True, best_effort=True)
    assert (losses.total, sum(losses.causes.values()), losses.basis) == (None, 9, "lower_bound")


def test_a_publisher_that_came_and_went_unheard_leaves_the_count_unknown():
    publishers, _ = heard(sending(0, 10, 50), named=True)
    losses = SequenceLosses(publishers)
    losses.begin(0, {0})
    publishers.expected += 1
    assert losses.losses(10**9).total is None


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
