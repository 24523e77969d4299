"""Reading the game's shared memory, step by step."""

import os
import struct
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlog.logger.bridges.assetto.pages import Pages
from simlog.logger.bridges.assetto.shared_memory import PageWatcher, SharedMemory
from simlog.schemas.errors import SimlogError
from support.game import LIVE, PAUSED, REPLAY, open_pages, packed, static_page, turn_left
from support.game_stepping import SteppedReader, assert_turns_left, drive


@pytest.fixture
def shm(logs, pages):
    return SteppedReader(logs, "shm", lambda feed: SharedMemory(feed, pages, None), lock_deg=312)


@pytest.mark.parametrize("competizione", [False, True])
def test_a_left_turn_through_shared_memory(make_game, logs, pages, competizione):
    game = make_game(driver=turn_left, competizione=competizione)
    shm = SteppedReader(logs, "shm", lambda feed: SharedMemory(feed, pages, None), game.lock_deg)
    drive(game, shm, 400)
    (run,) = shm.runs()
    assert_turns_left(run, game)
    assert run.tags["game"] == ("acc" if competizione else "ac")
    physics = run.stream("physics")
    assert set(physics["packetId"].diff()[1:]) == {1}
    assert len(physics) >= 396
    assert ("waterTemp" in physics.columns) == competizione
    assert ("off the track" in " ".join(run.manifest.notes)) == competizione
    assert run.manifest.streams["physics"].lost == 0
    assert run.stream("static")["maxRpm"].to_list() == [8500]


def test_a_pause_or_a_replay_takes_no_time_and_gives_no_rows(make_game, shm):
    game = make_game()
    for status in (LIVE, PAUSED, LIVE, REPLAY, LIVE):
        game.status = status
        drive(game, shm, 50)
        assert shm.feed.state == {LIVE: "", PAUSED: "paused", REPLAY: "showing a replay"}[status]
    (run,) = shm.runs()
    assert set(run.stream("physics")["t_sim_ns"].diff()[1:]) == {3_000_000}
    assert set(run.stream("graphics")["status"]) == {LIVE}
    assert run.stream("physics")["packetId"][-1] == 150


def test_the_pages_of_a_game_that_has_exited_are_not_recorded(make_game, shm):
    make_game().advance(20)
    for _ in range(100):
        shm.poll()
    assert shm.runs() == []


def test_a_teleport_and_a_new_game_begin_episodes_and_another_car_a_run(make_game, shm):
    game = make_game()
    drive(game, shm, 200)
    game.put_at(900, 10)
    drive(game, shm, 200)
    drive(make_game(), shm, 200)
    other = make_game(car="ks_other", track="ring", layout="gp")
    drive(other, shm, 50)
    run, second = shm.runs()
    stored = run.stream("physics")["episode"]
    assert stored.value_counts().sort("episode")["count"].to_list() == pytest.approx(
        [200] * 3, abs=1
    )
    channels = run.channels()
    assert channels["episode"].to_list() == stored.to_list()
    jumps = channels.drop_nulls().partition_by("episode")
    assert max(part["x"].diff().abs().max() for part in jumps) < 1
    assert run.manifest.streams["physics"].lost == 0
    assert [second.tags[tag] for tag in ("car", "track", "track_layout")] == [
        "ks_other",
        "ring",
        "gp",
    ]


def test_rows_carry_the_lap_and_missed_steps_are_counted(make_game, shm):
    game = make_game()
    game.put_at(len(game.track.x) - 10, 15)
    drive(game, shm, 50)
    game.advance(7)
    game.advance(150, shm.poll)
    (run,) = shm.runs()
    physics = run.stream("physics")
    assert run.manifest.streams["physics"].losses.causes == {"missed": 7}
    assert physics["t_sim_ns"].diff().max() == 8 * 3_000_000
    assert physics["lap"].unique(maintain_order=True).to_list() == [1, 2]
    assert physics["episode"].max() == 0


def test_pits_and_off_track_are_left_out_of_datasets(make_game, shm, logs, tmp_path):
    from simlog import build_dataset

    game = make_game()
    for game.in_pit, game.tyres_out in ((1, 0), (0, 2), (0, 4)):
        drive(game, shm, 335)
    shm.runs()
    build_dataset({"rate": 50, "channels": ["speed"]}, out=tmp_path / "set", logs=logs)
    import polars as pl

    seconds = pl.read_parquet(tmp_path / "set/*/*.parquet")["t_ns"] / 1e9
    assert len(seconds) > 20
    assert 0.98 < seconds.min() < seconds.max() < 2.03


def test_frames_that_show_the_ideal_line_are_left_out_of_datasets(make_game, shm, logs, tmp_path):
    from simlog import build_dataset
    from simlog.logger.bridges.assetto.mappings import mapping_for

    game = make_game()
    for game.ideal_line in (0, 1):
        drive(game, shm, 335)
    (run,) = shm.runs()
    assert "ideal line" not in run.manifest.mapping.invalid  # It has no frames.
    run.update(mapping={"invalid": mapping_for("shm", "ac", None, frames=True).invalid})
    dataset = build_dataset({"rate": 50, "channels": ["speed"]}, out=tmp_path / "set", logs=logs)
    assert dataset.manifest.runs[0].dropped["ideal line"] == pytest.approx(50, abs=5)


@given(st.lists(st.tuples(st.integers(1, 16), st.booleans()), min_size=1, max_size=12))
def test_a_writer_that_stops_half_way_never_gives_a_torn_page(halts):
    page, delivered = bytearray(64), []
    pages = PageWatcher(lambda: bytes(page))
    clock = iter(range(10**6))

    def poll():
        pages.poll(pages.changed_ns + next(clock), 1, lambda data, _: delivered.append(data))

    def write(number, words=16):
        page[: 4 * words] = struct.pack("<i", number) * words

    number = 0
    for words, seen_whole in halts:
        for _ in range(2):
            write(number := number + 1)
            poll()
        write(number := number + 1, words if words <= 13 else 16)
        poll()
        poll()
        write(number)
        if seen_whole:
            poll()
    write(number := number + 1)
    poll()
    assert all(data == data[:4] * 16 for data in delivered)
    assert len(delivered) + pages.torn == number


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda game: game.write("static", static_page(version="2.4")), "version '2.4'"),
        (lambda game: game.write("static", static_page(version="1.4")), "version '1.4'"),
    ],
)
def test_an_unknown_layout_is_refused_by_name_unless_forced(make_game, shm, pages, change, named):
    game = make_game()
    change(game)
    with pytest.raises(SimlogError, match=named):
        drive(game, shm, 10)
    with Pages.open(pages, layout="ac") as forced:
        assert forced.identify().game == "ac"
        assert forced.values("physics")["packetId"] == game.packet


def test_rally_and_evo_are_refused_by_name(make_game, pages, tmp_path):
    game = make_game(competizione=True)
    game.advance(5)
    game.write("physics", packed(800, (152, "4f", *[350] * 4)))
    with Pages.open(pages) as rally, pytest.raises(SimlogError, match="Assetto Corsa Rally"):
        rally.identify()
    open_pages(tmp_path / "evo", "acevo_pmf")
    with pytest.raises(SimlogError, match="Assetto Corsa EVO"):
        Pages.open(tmp_path / "evo")


def test_a_long_pause_loses_nothing(make_game, shm):
    game = make_game()
    drive(game, shm, 200)
    game.status = PAUSED
    game.draw()
    deadline = time.monotonic() + 1.2
    while time.monotonic() < deadline:
        shm.poll()
        assert shm.feed.state == "paused"
    game.status = LIVE
    game.draw()
    drive(game, shm, 200)
    (run,) = shm.runs()
    assert set(run.stream("physics")["t_sim_ns"].diff()[1:]) == {3_000_000}
    assert run.stream("physics")["packetId"][-1] == 400


@pytest.mark.parametrize("status", [LIVE, PAUSED, REPLAY])
def test_recording_resumes_after_a_crash(make_game, shm, pages, status):
    game = make_game()
    drive(game, shm, 200)
    game.status = status
    game.draw()
    for file in pages.iterdir():
        file.unlink()
    deadline = time.monotonic() + 1.2
    while time.monotonic() < deadline:
        shm.poll()
    assert shm.feed.state == "waiting for the game"
    drive(make_game(), shm, 200)
    (run,) = shm.runs()
    assert run.channels()["episode"].value_counts()["count"].min() >= 198


def test_a_static_page_that_a_bridge_made_short_still_names_the_session(make_game, shm, pages):
    game = make_game(track="ring", layout="gp")
    os.truncate(pages / "acpmf_static", 648)
    drive(game, shm, 50)
    (run,) = shm.runs()
    assert (run.tags["track"], run.tags["track_layout"]) == ("ring", "gp")


@pytest.mark.parametrize(("competizione", "size"), [(False, 232), (True, 1000)])
def test_a_page_without_the_cars_position_is_named(make_game, shm, pages, competizione, size):
    game = make_game(competizione=competizione)
    game.draw()
    os.truncate(pages / "acpmf_graphics", size)
    states = set()
    for _ in range(3):
        game.step()
        shm.poll()
        states.add(shm.feed.state)
    assert any(f"acpmf_graphics has only {size} bytes" in state for state in states)
    assert shm.runs() == []


def test_a_page_that_is_cut_off_while_it_is_read_gives_no_zeros(make_game, shm, pages):
    game = make_game()
    drive(game, shm, 50)
    game.step()
    os.truncate(pages / "acpmf_physics", 100)
    shm.poll()
    os.truncate(pages / "acpmf_physics", 2048)
    game.step()
    drive(game, shm, 50)
    (run,) = shm.runs()
    assert run.channels()["vx"].min() > 10
    assert run.manifest.streams["physics"].lost == 1


def test_two_steps_that_come_at_once_as_competizione_is_recognised(make_game, shm):
    game = make_game(competizione=True)
    game.draw()
    shm.poll()
    game.advance(2)
    drive(game, shm, 20)
    (run,) = shm.runs()
    assert run.stream("physics")["packetId"].to_list()[-15:] == list(range(7, 22))


def test_a_counter_that_jumps_begins_an_episode_and_is_no_loss(make_game, shm):
    game = make_game()
    drive(game, shm, 200)
    game.packet += 10**6
    drive(game, shm, 200)
    (run,) = shm.runs()
    physics = run.stream("physics")
    assert (physics["episode"].max(), run.manifest.streams["physics"].lost) == (1, 0)
    assert physics["t_sim_ns"].max() < 1e9


@pytest.mark.parametrize(("ai_steps", "factor"), [(0, 1), (20, 1.2)])
def test_a_run_is_tagged_with_the_grip_that_its_driver_had(
    make_game, pages, logs, ai_steps, factor
):
    game = make_game()
    reader = SteppedReader(logs, "shm", lambda feed: SharedMemory(feed, pages, None))
    for game.ai, steps in ((False, 20), (True, ai_steps), (False, 20)):
        drive(game, reader, steps)
    (run,) = reader.runs()
    assert run.tags["grip_factor"] == factor


def test_cars_whose_names_are_too_long_for_the_page_stay_apart(make_game, pages, logs):
    game = make_game(car="x" * 33)
    reader = SteppedReader(logs, "shm", lambda feed: SharedMemory(feed, pages, None))
    drive(game, reader, 20)
    game.pages["static"][412:416] = (9000).to_bytes(4, "little")  # maxRpm
    game.packet = 0
    drive(game, reader, 20)
    first, second = reader.runs()
    assert first.tags["car"] != second.tags["car"] and first.tags["track"] == "imola"
    assert f"{first.tags['car']} stands for the car's" in " ".join(first.manifest.notes)
