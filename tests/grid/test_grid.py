import json
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

import jsonschema
import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from simlog.scenarios.grid.cells import PRESETS, expand
from simlog.schemas.errors import SimlogError
from simlog.schemas.grid import Grid
from simlog.schemas.tags import parse_tags

EXAMPLE = """
[vary]
mu = { from = 0.4, to = 1.0, step = 0.1 }
[[cases]]
maneuver = "j-turn"
speed_kph = [20, 30]
steer_deg = { from = 20, to = 120, step = 20 }
[[exclude]]
mu = 0.4
speed_kph = 30
"""


def values(given):
    return [cell["a"] for cell in expand({"vary": {"a": given}})]


def ids(grid):
    return {cell.id for cell in expand(grid)}


def test_presets_are_the_papers_tables():
    cells = expand("lateral-stability")
    assert Counter(cell["maneuver"] for cell in cells) == {
        "lane-change": 56,
        "j-turn": 294,
        "slalom-18": 42,
        "slalom-36": 42,
    }
    assert Counter(cell["mu"] for cell in cells) == dict.fromkeys(
        [0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1], 62
    )
    starts = {c["speed_kph"]: c["start_m"] for c in cells if c["maneuver"] == "slalom-36"}
    assert starts == {30: 300, 40: 250, 50: 250, 60: 250, 70: 200, 80: 200}
    assert len(expand("lateral-stability-validation")) == 36
    assert len(expand(["lateral-stability", "Lateral-Stability-Validation"] * 2)) == 470


def test_command_prints_flat_cells_or_a_summary(cli, tmp_path):
    (tmp_path / "grid.toml").write_text(EXAMPLE)
    printed = cli("scenarios", "grid", "grid.toml", "--json").stdout
    cells = json.loads(printed)
    assert len(cells) == len({cell["id"] for cell in cells}) == 7 * 12 - 6
    assert list(cells[0]) == ["id", "maneuver", "mu", "speed_kph", "steer_deg"]
    assert not re.search(r"\.\d{2}", printed)
    summary = cli("scenarios", "grid", "grid.toml").stdout
    assert re.search(r"j-turn +78 +mu: 0.4, 0.5, 0.6, 0.7,", summary)
    assert '"lateral-stability"' in cli("scenarios", "grid", "lateral-stabilty", status=1).stderr


@given(st.integers(-9999, 9999), st.integers(1, 999), st.integers(0, 40), st.integers(0, 6))
def test_ranges_never_drift_and_include_both_ends(start, step, steps, decimals):
    exact = [float(Decimal(start + step * n).scaleb(-decimals)) for n in range(steps + 1)]
    stride = float(Decimal(step).scaleb(-decimals))
    assert values({"from": exact[0], "to": exact[-1], "step": stride}) == exact
    assert values({"from": exact[-1], "to": exact[0], "step": -stride}) == exact[::-1]
    assert values({"from": exact[0], "to": exact[-1], "count": steps + 1}) == exact


def test_a_list_may_hold_ranges_and_a_range_stops_before_passing_its_end():
    assert values([5, {"from": 10, "to": 35, "step": 10}, 20]) == [5, 10, 20, 30]


def test_ids_depend_on_the_cell_alone():
    (cell,) = expand({"vary": {"maneuver": "j-turn", "mu": 0.7, "speed_kph": 50}})
    assert cell.id == "98fc3cd209e3e798"
    respelt = {"Speed_KPH": 50.0, "MU": "0,70", "maneuver": " J-Turn"}
    assert ids({"cases": [respelt]}) == {cell.id}
    assert cell.id in ids(
        {"vary": {"mu": [0.1 * 7, 1]}, "cases": [{"speed_kph": [5e1, 9], "maneuver": "j-turn"}]}
    )
    assert cell.tags == parse_tags(["maneuver=j-turn", "mu=0.70", "speed_kph=50.0"])
    assert len(ids({"vary": {"a": [1, True, "one", "01", 1.0, "TRUE"]}})) == 4


def test_cases_are_a_union_and_keep_their_own_values():
    cells = expand({"vary": {"a": [1, 2]}, "cases": [{"b": [1, 2]}, {"b": 2, "a": [2, 3]}]})
    assert [(c["a"], c["b"]) for c in cells] == [(1, 1), (1, 2), (2, 1), (2, 2), (3, 2)]


def test_exclusions_take_values_lists_and_ranges():
    def remaining(*exclude):
        grid = {"vary": {"a": {"from": 0.1, "to": 0.6, "step": 0.1}}, "exclude": list(exclude)}
        return [cell["a"] for cell in expand(grid)]

    assert remaining({"a": 0.3}, {"a": [0.5, 0.6]}) == [0.1, 0.2, 0.4]
    assert remaining({"a": {"from": 0.15, "to": 0.5}}) == [0.1, 0.6]
    assert remaining({"a": {"from": 0.1, "to": 9, "step": 0.2}}) == [0.2, 0.4, 0.6]


def test_an_exclusion_keeps_cells_that_lack_its_key_and_warns_if_unused():
    warnings = []
    grid = {"cases": [{"a": "x", "b": 1}, {"a": "x"}], "exclude": [{"a": "X", "b": 1}, {"a": "y"}]}
    assert [cell.tags for cell in expand(grid, warnings.append)] == [{"a": "x"}]
    assert warnings == ["warning: grid: exclude[2] matches no cell."]


def sampled(method, count=64, seed=1, **more):
    return {
        "vary": {"a": {"from": 0, "to": 1}, "b": {"from": 20, "to": 84}, "side": ["l", "r"]},
        "sample": {"method": method, "count": count, "seed": seed, **more},
    }


@pytest.mark.parametrize("method", ["latin-hypercube", "sobol"])
def test_samples_are_seeded_and_put_one_cell_in_each_stratum(method):
    cells = expand(sampled(method))
    assert sorted(int(cell["a"] * 64) for cell in cells) == list(range(64))
    assert sorted(int(cell["b"]) for cell in cells) == list(range(20, 84))
    assert Counter(cell["side"] for cell in cells) == {"l": 32, "r": 32}
    reordered = sampled(method)
    reordered["vary"] = dict(reversed(reordered["vary"].items()))
    assert ids(reordered) == {cell.id for cell in cells}
    assert not ids(sampled(method, seed=2)) & ids(reordered)


def test_samples_are_the_same_from_release_to_release():
    assert [expand(sampled(method))[0]["a"] for method in ("sobol", "lhs")] == [0.286169, 0.567203]


def test_a_longer_sobol_sample_keeps_the_cells_of_a_shorter():
    assert ids(sampled("sobol", 20)) < ids(sampled("sobol", 50))


def test_a_sample_can_be_repeated_at_each_value_of_a_parameter():
    cells = expand(sampled("sobol", 8, each=["Side"]))
    assert list(Counter((cell["a"], cell["b"]) for cell in cells).values()) == [2] * 8


def test_a_grid_too_large_to_list_can_be_sampled():
    grid = {"vary": {name: {"from": 0, "to": 1e9, "step": 1} for name in "abc"}}
    with pytest.raises(SimlogError, match=r"about 10\^27 cells.*limit is 2,000,000"):
        expand(grid)
    assert len(expand(grid | {"sample": {"method": "sobol", "count": 16}})) == 16


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the grid is empty"),
        ("[[case]]\na = 1", 'unknown key "case". Did you mean "cases"'),
        ("[vary]\na = []", r"vary\.a: the list is empty"),
        ("[vary]\na = [[1]]", "is not text, a finite number"),
        ("[vary]\na = nan", "is not text, a finite number"),
        ("[vary]\na = ''", "the text is empty"),
        ("[vary]\na = 1\nA = 2", "given twice"),
        ("[vary]\nid = 1", 'simlog sets "id"'),
        ("[vary]\nexclude = {a = 1}", "does not belong here"),
        ("[[cases]]\na = {from = 1, to = 2, stp = 1}", r'cases\[1\]\.a: .*Did you mean "step"'),
        ("[vary]\na = {from = 1, step = 1}", "to: this key is required"),
        ("[vary]\na = {from = 1, to = 2, step = 0}", "never leads"),
        ("[vary]\na = {from = 2, to = 1, step = 1}", "never leads"),
        ("[vary]\na = {from = 1, to = 'x', step = 1}", "expected a number"),
        ("[vary]\na = {from = 1, to = 2}", r"vary\.a: the range has no step"),
        ("[vary]\na = {from = 0, to = 1, step = 1e-15}", r"about 10\^15 cells"),
        ("[vary]\nmu = 1\n[[exclude]]\nmuu = 1", r'exclude\[1\]: .*Did you mean "mu"'),
        ("[vary]\nmu = 1\n[[exclude]]", r"exclude\[1\] is empty"),
        ("[vary]\nmu = 1\n[[exclude]]\nmu = 1.0", "every cell is excluded"),
        ("[vary]\nmu = 1\n[sample]\nmethod = 'sobl'\ncount = 1", "sample.method: .*'sobol'"),
        ("[vary]\nmu = 1\n[sample]\nmethod = 'sobol'\ncount = 1e9", "sample.count"),
    ],
)
def test_a_wrong_grid_is_refused_with_its_file_and_cause(tmp_path, text, message):
    (tmp_path / "wrong.toml").write_text(text)
    with pytest.raises(SimlogError, match=rf"wrong\.toml: .*{message}"):
        expand(tmp_path / "wrong.toml")


def test_files_are_relative_to_the_grid_and_ids_survive_a_move(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "grid.toml").write_text('[vary]\ncar = ["van.toml", "suv", "v1.2"]')
    here, there = (expand(tmp_path / name / "grid.toml") for name in "ab")
    assert here == there
    assert [c.parameters["car"] for c in here] == [str(tmp_path / "a" / "van.toml"), "suv", "v1.2"]
    with pytest.raises(SimlogError, match="different names"):
        expand([tmp_path / name / "grid.toml" for name in "ab"])
    (tmp_path / "b" / "grid.toml").write_text('[vary]\ncar = "van.toml"\nmu = 0.5')
    with pytest.raises(SimlogError, match="different names"):
        expand([tmp_path / name / "grid.toml" for name in "ab"])


def test_json_schema_accepts_the_presets_and_the_manuals_examples():
    manual = (Path(__file__).parents[2] / "docs" / "scenarios.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for text in (*examples, *(path.read_text() for path in PRESETS.glob("*.toml"))):
        jsonschema.validate(tomli.loads(text), Grid.model_json_schema())
        assert expand(tomli.loads(text))
