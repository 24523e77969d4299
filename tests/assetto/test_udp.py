"""Reading the game's UDP telemetry, packet by packet."""

from simlog.logger.bridges.assetto.udp import UdpReader
from support.game import LIVE, PAUSED, turn_left
from support.game_stepping import SteppedReader, assert_turns_left, draw_frames


def connected_udp(logs, game):
    udp = SteppedReader(logs, "udp", lambda feed: UdpReader(feed, "127.0.0.1", game.port))
    while udp.feed.latest is None:
        udp.poll()
        game.advance(5)
    udp.poll()
    return udp


def test_a_left_turn_through_udp(make_game, logs):
    game = make_game(driver=turn_left)
    udp = connected_udp(logs, game)
    draw_frames(game, udp, 80)
    (run,) = udp.runs()
    assert_turns_left(run, game, lacking=("yaw_rate", "roll", "yaw", "vx"))
    assert run.manifest.streams["car"].lost is None
    assert set(run.stream("car")["t_sim_ns"].diff()[1:]) == {15_000_000}
    game.draw()
    assert not game.clients


def test_udp_drops_paused_late_and_stray_packets_and_follows_a_restart(make_game, logs):
    game = make_game()
    udp = connected_udp(logs, game)
    draw_frames(game, udp, 30)
    old = game.car_packet()
    draw_frames(game, udp, 20)
    for stray in (old, b"", b"x" * 328, bytes(212)):
        game.socket.sendto(stray, *game.clients)
        udp.poll()
    game.status = PAUSED
    draw_frames(game, udp, 10)
    game.status = LIVE
    draw_frames(game, udp, 10)
    game.put_at(900, 10)
    draw_frames(game, udp, 50)
    (run,) = udp.runs()
    first, second = run.stream("car").partition_by("episode")
    assert set(first["lapTime"].diff()[1:]) == {15}
    assert len(second) >= 48
    assert run.channels()["episode"].max() == 1
