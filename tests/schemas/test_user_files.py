import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

import simlog
from simlog.schemas.mapping import load_mapping
from simlog.schemas.tags import parse_tags, tag_value

ROOT = Path(__file__).parents[2]
MAPPING = """# Prüfstand
[time]
from = "Zeit"
unit = "ms"

[channels]
ay = { from = "Querbeschl. (m/s²)", unit = "g", sign = -1, gravity = true }
vx = { from = ["/wheels:l", "/wheels:r"], combine = "mean" }
yaw_rate = "Gierrate °/s"
roll = false
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_means_the_same_however_it_was_saved(tmp_path, encoding, newline):
    typed = (
        MAPPING.replace("[channels]", "[Channels]").replace("ay =", "AY =").replace("unit", "Unit")
    )
    (tmp_path / "m.toml").write_bytes(typed.replace("\n", newline).encode(encoding))
    assert load_mapping(tmp_path / "m.toml") == load_mapping(tomli.loads(MAPPING))


def test_ascii_files_and_the_shipped_ones_are_read_without_ftfy(tmp_path):
    (tmp_path / "m.toml").write_text("[time]\nrate_hz = 10\n")
    shipped = [path for top in ("logger", "scenarios") for path in (ROOT / top).rglob("*.toml")]
    program = (
        "import pathlib, sys\n"
        "from simlog.schemas.userfiles import read_toml\n"
        "assert all(read_toml(pathlib.Path(name)) for name in sys.argv[1:])\n"
        "assert 'ftfy' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "m.toml", *shipped], check=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[chanels]", 'm.toml: unknown key "chanels". Did you mean "channels"'),
        ('[channels]\nay = { from = "a", scale = 0,5 }', r"(?s)line 2.*scale = 0,5.*with a point"),
        ('[channels]\nay = { from = "a", sign = 2 }', "channels.ay.sign: .*found 2"),
        ("[time]\nunit = 's'", "time: name the time with from"),
        ("a = " + "[" * 100_000, "not valid TOML"),
    ],
    ids=range(5),
)
def test_a_fault_gets_its_place(tmp_path, text, message):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(simlog.SimlogError, match=message):
        load_mapping(tmp_path / "m.toml")


def test_json_schemas_accept_the_shipped_files_and_refuse_a_mistyped_key(cli):
    files = {
        "recipe": ROOT.glob("logger/dataset/presets/*.toml"),
        "grid": ROOT.glob("scenarios/grid/presets/*.toml"),
        "car": ROOT.glob("scenarios/cars/*.toml"),
    }
    examples = {kind: [tomli.loads(p.read_text()) for p in paths] for kind, paths in files.items()}
    for kind, documents in (examples | {"mapping": [tomli.loads(MAPPING)]}).items():
        schema = simlog.json_schema(kind)
        assert documents
        for document in documents:
            jsonschema.validate(document, schema)
            with pytest.raises(jsonschema.ValidationError):
                jsonschema.validate(document | {"mistyped": 1}, schema)
    assert json.loads(cli("schema", "run").stdout)["title"] == "RunManifest"


def test_a_tag_has_one_type_and_spelling():
    typed = ["MU=0.40", "a=50.0", "b=TRUE", "c=007", "d=0,4", "e=1,234", "f= x=y ", "g=nan"]
    assert json.dumps(parse_tags(typed)) == json.dumps(
        {"mu": 0.4, "a": 50, "b": True, "c": "007", "d": 0.4, "e": "1,234", "f": "x=y", "g": "nan"}
    )
    assert tag_value(0.1 * 7) == 0.7


@given(
    st.floats(-1e9, 1e9).filter(lambda x: abs(x) > 1e-9) | st.integers() | st.text() | st.booleans()
)
def test_a_tag_survives_being_printed_and_typed_again(value):
    once = tag_value(value)
    assert repr(tag_value(str(once))) == repr(once)


def test_every_public_name_loads():
    assert all(getattr(simlog, name) is not None for name in simlog.__all__)


def test_a_tag_is_the_same_however_its_accents_are_encoded():
    assert parse_tags(["ho\u0308he=Nu\u0308rburgring"]) == {"höhe": "Nürburgring"}
