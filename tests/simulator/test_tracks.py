import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simlog.scenarios.simulators.builtin import simulate
from simlog.scenarios.simulators.builtin.runner import BuiltIn
from simlog.scenarios.tracks import load_track
from simlog.schemas.errors import SimlogError

CLUB = load_track("club")
POINTS = np.column_stack([CLUB.x + 900, CLUB.y - 50])[::10].round(2)


def table(header="x,y", row="{x},{y}", points=POINTS):
    rows = (row.format(x=x, y=y, n=n) for n, (x, y) in enumerate(points.tolist()))
    return "\n".join([header, *rows]) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "track.csv").write_bytes(text.encode(encoding))
        return load_track(tmp_path / "track.csv")

    return read


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_seeded_track_is_a_circuit_with_a_hairpin_and_a_straight(seed):
    track = load_track(seed)
    assert track.closed and not track.clockwise
    assert track.length == pytest.approx(1900, abs=1)
    assert track.curvature.sum() * track.spacing == pytest.approx(2 * np.pi)
    assert 12 < 1 / abs(track.curvature).max() < 21
    turned = np.convolve(np.tile(track.curvature, 2), np.full(160, track.spacing), "valid")
    assert np.degrees(abs(turned).max()) > 135  # Within 80 m.
    assert abs(np.roll(track.curvature, 200)[:400]).max() < 1e-3  # 200 m through the start.
    points = (track.x + 1j * track.y)[::8]
    for shift in range(15, len(points) // 2):
        assert abs(points - np.roll(points, shift)).min() > 1.9 * track.width
    assert simulate({"maneuver": "race-track", "track": seed, "speed_kph": 150}).tags == {
        "outcome": "ok"
    }


def test_seeds_differ_and_repeat():
    assert np.array_equal(load_track("7").x, load_track(7).x)
    assert not np.allclose(load_track(7).x, load_track(8).x)


def test_centre_line_gives_back_the_track_that_it_was_taken_from(read):
    track = read(table())
    assert track.closed and track.length == pytest.approx(CLUB.length, abs=0.5)
    assert abs(track.x - 900 - CLUB.x).max() < 0.1
    assert abs(track.curvature - CLUB.curvature).max() < 0.1 * CLUB.curvature.max()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (table("X;Y", "{x};{y}").replace(".", ","), "cp1252"),
        (table("x;y", "{x:,.2f};{y:,.2f}").translate(str.maketrans(",.", ".,")), "utf-8"),
        (table('"x","y"', '"{x:,.2f}","{y:,.2f}"'), "utf-8-sig"),
        (table("x [m]\ty [m]", "{x}\t{y}").replace("\n", "\r\n"), "utf-16"),
        (table("Nürburgring, 2024\n\nx,y\nm,m").replace("\n", "\r") + ",\r\r", "cp1252"),
        (table("point,Y (m),X (m),note", "{n},{y},{x},"), "utf-8"),
        (table("   x         y", "{x:9.2f} {y:9.2f}"), "utf-8"),
        (table("x_cm, y_cm", "{x}, {y}", POINTS * 100), "utf-8"),
        (table(""), "utf-8"),
        (table("", "{x};{y}").replace(".", ","), "utf-8"),
        (table(points=POINTS[[0, 1, 1, *range(2, len(POINTS)), 0]]), "utf-8"),
    ],
    ids=range(11),
)
def test_file_as_people_save_it_gives_the_same_track(read, text, encoding):
    track, clean = read(text, encoding), read(table())
    assert track.x == pytest.approx(clean.x) and track.y == pytest.approx(clean.y)


def test_widths_are_read_from_race_line_files(read):
    assert read(table("x,y,width", "{x},{y},")).width == 12
    assert read(table("x,y,width", "{x},{y},").replace(",\n", ",7\n", 1)).width == 7
    assert read(table("# x_m,y_m,w_tr_right_m,w_tr_left_m", "{x},{y},4.5,5")).width == 9.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (table("lat,lon"), "no columns x and y"),
        (table("", "{n},{x},{y}"), "no columns x and y"),
        (table("x,y,X", "{x},{y},{n}"), "two columns are named x"),
        (table(points=POINTS / 1e5), "not degrees"),
        (table(points=POINTS * 1000), "10 m to 200 km"),
        (table("x [deg],y [deg]"), '"deg" cannot be converted'),
        (table() + "12.5,\n", f"point {len(POINTS) + 1}: y"),
        (table().replace(f"\n{POINTS[7, 0]},", "\nnan,", 1), "point 8: x is"),
        (table(points=POINTS[[*range(50), 20, *range(50, 300)]]), "driving order"),
        ("x,y\n1,1\n1,1\n", "two different points"),
        ("x;y\n1.000;2.000\n1.500;2.000\n", "decimals or grouped thousands"),
        (table() + "12,5,7,5\n", "more fields"),
        (table("x,y,width", "{x},{y},wide"), "point 1: width"),
    ],
    ids=range(14),
)
def test_bad_centre_line_is_refused_with_its_cause(read, text, message):
    with pytest.raises(SimlogError, match=f"(?s)track.csv: .*{message}"):
        read(text)


def test_noisy_survey_is_driven_and_a_moved_point_changes_the_fingerprint(tmp_path):
    path = tmp_path / "track.csv"
    cell = {"maneuver": "race-track", "track": str(path)}
    points = np.column_stack([CLUB.x, CLUB.y])[::2]
    points += np.random.default_rng(0).normal(0, 0.05, points.shape)
    path.write_text(table(points=points))
    before = BuiltIn().fingerprint(cell)
    assert simulate(cell).tags == {"outcome": "ok"}
    points[100, 1] += 0.1
    path.write_text(table(points=points))
    assert BuiltIn().fingerprint(cell) != before


def test_open_road_is_driven_once_from_its_first_point(tmp_path):
    path = tmp_path / "hill.csv"
    path.write_text(table(points=POINTS[:150]))
    cell = {"maneuver": "race-track", "track": str(path)}
    state = simulate(cell).streams["state"]
    assert [state["x"][-1].as_py(), state["y"][-1].as_py()] == pytest.approx(POINTS[149], abs=0.5)
    with pytest.raises(SimlogError, match="has no laps"):
        BuiltIn().fingerprint(cell | {"laps": 2})


def test_straight_given_by_its_ends_stays_straight(read):
    bend = 20 * np.exp(1j * np.linspace(-np.pi / 2, np.pi / 2, 8))
    oval = np.r_[bend + 400, -bend]
    track = read(table(points=np.column_stack([oval.real, oval.imag]).round(3)))
    assert track.closed and abs(track.y).max() < 20.3
