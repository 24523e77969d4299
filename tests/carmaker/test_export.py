import shutil
import subprocess

import numpy as np
import pytest
from scipy.spatial import KDTree

from simlog.logger.importers.carmaker.infofile import InfoFile
from simlog.scenarios.export.exporting import export_scenarios
from simlog.scenarios.grid.cells import expand
from simlog.scenarios.maneuvers import maneuver_for
from simlog.scenarios.simulators.carmaker.outputs import NEEDED
from simlog.schemas.errors import SimlogError
from support import carmaker_files as files

STEERED = ["j-turn", "step-steer", "sine-with-dwell", "fishhook", "sine-sweep"]
COURSES = ["lane-change", "slalom-18", "slalom-36", "iso-3888-1", "iso-3888-2"]


def export_one(project, cell, **options):
    """The name of the one TestRun."""
    made = export_scenarios({"vary": cell}, "carmaker", project, **options)
    return InfoFile.read(made.series)["Step.1.Name"]


def road_of(project, name):
    return files.road_keys(project, files.read_keys(project / "Data/TestRun" / name))


def changes(template, project, name):
    before, after = InfoFile.read(template), InfoFile.read(project / "Data/TestRun" / name)
    assert set(before) <= set(after)
    return {key: value for key, value in after.items() if before.get(key) != value}


def test_the_papers_grid_becomes_testruns_roads_and_a_series(cli, tmp_path):
    presets = ["lateral-stability", "lateral-stability-validation"]
    said = cli("scenarios", "export", *presets, "--to", "carmaker", "--out", "cm").stdout
    assert all(name in said for name in ("470 cells", "Car.RollVel", "Car.vx", "Car.vy"))
    series = InfoFile.read(next((tmp_path / "cm").rglob("*.ts")))
    for step, cell in enumerate(expand(presets), 1):
        road = road_of(tmp_path / "cm", series[f"Step.{step}.Name"])
        assert float(road["Link.0.Friction"]) == cell["mu"]
        assert cell.id in series[f"Step.{step}.Var.0.Param"]
    assert "Step.471" not in series


@pytest.mark.parametrize("version", [10, 12, 15])
@pytest.mark.parametrize("maneuver", STEERED)
def test_steps_give_the_maneuvers_steering(project, maneuver, version):
    cell = {"maneuver": maneuver, "mu": 0.7, "speed_kph": 60}
    asked = maneuver_for(cell).plan()
    got = files.plan_of(project, export_one(project, cell, carmaker_version=version))
    assert (got.mu, got.speed, got.start_speed) == pytest.approx(
        (0.7, asked.speed, asked.start_speed)
    )
    assert got.coast_from == asked.coast_from
    spare = got.duration - asked.duration
    assert spare == pytest.approx(0 if asked.start_speed else 5, abs=0.002)
    angle = np.interp(asked.steering.time + spare, got.steering.time, got.steering.angle)
    assert np.abs(angle - asked.steering.angle).max() < 0.02 * asked.steering.angle.max()


@pytest.mark.parametrize(
    ("version", "sample"), [(10, "cm10_SineWithDwell.testrun"), (15, "cm15_route.testrun")]
)
def test_each_key_is_one_that_a_real_testrun_of_that_version_has(
    project, cm_samples, version, sample
):
    name = export_one(project, {"maneuver": "slalom-18"}, carmaker_version=version)
    extra = set(InfoFile.read(project / "Data/TestRun" / name)) - set(
        InfoFile.read(cm_samples / sample)
    )
    assert {key for key in extra if not key.endswith(("Limit", "GearNo"))} == set()


def test_a_flying_start_names_no_gear_and_coasts_as_a_real_testrun_does(project, cm_samples):
    name = export_one(project, {"maneuver": "sine-with-dwell"}, carmaker_version=10)
    ours = InfoFile.read(project / "Data/TestRun" / name)
    real = InfoFile.read(cm_samples / "cm10_SineWithDwell.testrun")
    assert "DrivMan.Init.GearNo" not in ours
    for key in ("LongDyn", "Clutch", "Gas", "Brake", "BrakePark", "SteerMode"):
        assert ours[f"DrivMan.1.{key}"] == real[f"DrivMan.1.{key}"]


def test_an_angle_goes_into_both_ends_of_a_sweep_and_never_into_a_torque(project, cm_samples):
    template, keys = project / "mine", InfoFile.read(cm_samples / "cm6_SteerStep.testrun")
    keys["DrivMan.2.LatDyn"] = "SinusSweep $SteerAng=10 $SteerAng=10 time 2 0.2 1 30 abs lin"
    keys["DrivMan.1.LatDyn"] = "Step 0 0.0 0.5 abs 1"
    template.write_bytes(bytes(keys))
    assert changes(
        template, project, export_one(project, {"steer_deg": 35}, template=template)
    ) == {"DrivMan.2.LatDyn": "SinusSweep 35 35 time 2 0.2 1 30 abs lin"}
    keys["DrivMan.2.SteerMode"] = "Torque"
    template.write_bytes(bytes(keys))
    with pytest.raises(SimlogError, match='no one place for "steer_deg"'):
        export_one(project, {"steer_deg": 35}, template=template)


@pytest.mark.parametrize("maneuver", COURSES)
def test_cones_stand_where_the_maneuver_has_them(project, maneuver):
    cell = {"maneuver": maneuver}
    road = road_of(project, export_one(project, cell))
    x, y = files.floats(road["Link.0.Node0"])[:2]
    cones = [(x + gate[0], y + gate[2], gate[-1]) for gate in files.objects(road, "DrvPylon")]
    asked = [(gate.x, gate.y, gate.width) for gate in maneuver_for(cell).plan().gates]
    assert np.allclose(cones, asked)


@pytest.mark.parametrize(
    "cell",
    [
        {"maneuver": "race-track", "direction": "cw", "laps": 2},
        {"maneuver": "race-track", "track": "national"},
        {"maneuver": "steady-circle", "radius_m": 8, "speed_kph": 20},
    ],
)
def test_the_lane_follows_the_track(project, cell):
    plan = maneuver_for(cell).plan()
    got = files.plan_of(project, export_one(project, cell)).path
    assert got.length == pytest.approx(plan.length, abs=0.5, rel=0.001)
    points, _ = files.lane_centre(road_of(project, export_one(project, cell)))
    tree = KDTree(np.c_[points.real, points.imag])
    assert tree.query(np.c_[plan.path.x, plan.path.y])[0].max() < 0.25
    assert got.heading[0] == pytest.approx(plan.path.heading[0], abs=0.06)  # Its first chord's.


def test_friction_changes_at_its_distance_or_is_refused(project):
    cell = {"maneuver": "race-track", "mu": 0.9, "mu_after": 0.4, "mu_change_m": 700}
    ((distance, mu),) = files.plan_of(project, export_one(project, cell)).mu_changes
    assert (distance, mu) == pytest.approx((700, 0.4), abs=0.2)
    with pytest.raises(SimlogError, match="friction cannot change"):
        export_one(project, cell | {"maneuver": "j-turn", "mu_change_m": 100})


def test_a_template_changes_only_where_the_cell_says(project, cm_samples):
    template = cm_samples / "cm6_SteerStep.testrun"
    cell = {"mu": 0.5, "speed_kph": 40, "steer_deg": -30, "car": "Mine"}
    assert changes(template, project, export_one(project, cell, template=template)) == {
        "Vehicle": "Mine",
        "DrivMan.0.LongDyn": "VelControl 40 0.0 1.0 0.0 1 0.0",
        "DrivMan.1.LatDyn": "Step -30 0.0 0.5 abs 1",
        "DrivMan.2.LatDyn": "Step -30 0.0 0 abs 1",
        "Road.Link.0.Friction": "0.5",
    }


def test_a_parameter_fills_the_placeholder_of_its_name(project, cm_samples):
    template = cm_samples / "cm10_SineWithDwell.testrun"
    by_name = changes(template, project, export_one(project, {"speed": 70}, template=template))
    second = export_one(project, {"speed_kph": 70}, template=template, force=True)
    by_place = changes(template, project, second)
    expected = {"DrivMan.0.LongDyn": "Driver 1 0 70", "Driver.Long.CruisingSpeed": "70"}
    assert by_name == by_place == expected


def test_friction_is_inserted_into_a_copy_of_a_road_that_lacks_it(project, cm_samples):
    template = shutil.copy(cm_samples / "cm15_route.testrun", project / "Data/TestRun/route")
    cell = {"mu": 0.6, "speed_kph": 50}
    with pytest.raises(SimlogError, match=r"MKCentral.* is not an \.rd5 file in the project"):
        export_one(project, cell, template="route")
    road = project / "Data/Road" / InfoFile.read(template)["Road.FName"]
    road.parent.mkdir(exist_ok=True)
    road.write_text(text := "#INFOFILE1.1\nnLinks = 2\nLink.0.ID = 0\nLink.1.ID = 9\n")
    name = export_one(project, cell, template="route")
    assert set(changes(template, project, name)) == {"Road.FName", "Driver.Vel.CruisingSpeed"}
    patched = road_of(project, name)
    assert (patched["Link.0.Friction"], patched["Link.1.Friction"]) == ("0.6", "0.6")
    assert road.read_text() == text


@pytest.mark.parametrize(
    ("cell", "sample", "cause"),
    [
        ({"steer_deg": 20}, "cm6_Slalom_18m.testrun", 'no one place for "steer_deg"'),
        ({"wind": 3}, "cm6_SteerStep.testrun", 'no one place for "wind"'),
        ({"maneuver": ["a", "b"]}, "cm6_SteerStep.testrun", "is one maneuver"),
        ({"mu": [0.5, "wet"]}, "cm6_SteerStep.testrun", "not a number"),
        ({"mu": 1}, "OutputQuantities", "not a TestRun"),
        ({"maneuver": "j-turn", "wind": 3}, None, 'does not use "wind"'),
        ({"maneuver": "j-turn", "car": "suv"}, None, "car of the built-in simulator"),
    ],
)
def test_a_tag_that_would_not_be_true_is_refused(project, cm_samples, cell, sample, cause):
    with pytest.raises(SimlogError, match=cause):
        export_one(project, cell, template=sample and cm_samples / sample)
    assert not [path for path in project.rglob("*") if path.is_file()]


def test_a_template_with_two_speeds_is_not_guessed_at(project, cm_samples):
    text = (cm_samples / "cm6_SteerStep.testrun").read_text()
    (project / "two").write_text(text.replace("LongDyn = Manual", "LongDyn = Driver 1 0 30"))
    with pytest.raises(SimlogError, match=r"Write \$speed_kph=DEFAULT"):
        export_one(project, {"speed_kph": 50}, template=project / "two")


def test_maneuvers_without_a_template_of_their_own_are_generated(project, cm_samples):
    grid = {"vary": {"maneuver": ["slalom-18", "j-turn"], "speed_kph": 40}}
    template = [f"Slalom-18={cm_samples / 'cm6_Slalom_18m.testrun'}"]
    made = export_scenarios(grid, "carmaker", project, template=template)
    runs = {path.name[:6]: InfoFile.read(path) for path in made.files if "kph" in path.name}
    assert runs["slalom"]["FileIdent"] == "CarMaker-TestRun 6"
    assert runs["j-turn"]["FileCreator"] == "simlog"


def test_tcl_reads_the_series_values_back(tclsh, project):
    vehicle = "My Cars/{odd [exit] $name"
    made = export_scenarios({"vary": {"maneuver": "j-turn"}}, "carmaker", project, vehicle=vehicle)
    (project / "read.tcl").write_text("puts [lindex [gets stdin] 1]")
    values = InfoFile.read(made.series)["Step.1.Var.0.Param"]
    read = subprocess.check_output(["tclsh", project / "read.tcl"], input=values, text=True)
    assert read.strip() == vehicle


def test_lacking_quantities_are_those_that_the_real_stock_list_lacks(project, cm_samples):
    grid = {"vary": {"maneuver": "j-turn"}}
    assumed = export_scenarios(grid, "carmaker", project)
    assert InfoFile.read(assumed.outputs)["DStore.Quantities.normal"] == list(NEEDED)
    own = shutil.copy(cm_samples / "OutputQuantities", project / "Data/Config")
    found = export_scenarios(grid, "carmaker", project, force=True)
    assert found.lacking == assumed.lacking
    stock = InfoFile.read(own)["DStore.Quantities.normal"]
    assert InfoFile.read(found.outputs)["DStore.Quantities.normal"] == stock + found.lacking


def test_an_edited_file_is_replaced_only_by_force(project):
    cell = {"maneuver": "j-turn"}
    path = project / "Data/TestRun" / export_one(project, cell)
    export_one(project, cell, vehicle="Other", force=True)
    path.write_text(edited := path.read_text().replace("Other", "Mine"))
    before = sorted(project.rglob("*"))
    with pytest.raises(SimlogError, match="nothing was written"):
        export_scenarios([{"vary": cell}, {"vary": cell | {"mu": 0.5}}], "carmaker", project)
    assert (path.read_text(), sorted(project.rglob("*"))) == (edited, before)
    export_one(project, cell, force=True)
    assert "Examples/DemoCar" in path.read_text()


def test_wrong_usage_exits_with_2(cli):
    export = ("scenarios", "export", "lateral-stability", "--out", "x", "--to")
    assert 'Did you mean "carmaker"' in cli(*export, "carmakr", status=2).stderr
    assert "--template" in cli(*export, "carmaker", "--carmaker-version", "6", status=2).stderr
