"""format-1 holds files as that format wrote them. Never rewrite them: they must keep opening."""

import json
import re
import shutil
from pathlib import Path

import pytest

import simlog
from support.manual import ROOT


@pytest.fixture
def kept(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "kept")


def test_a_sealed_run_and_a_journal_open_whole(kept):
    sealed, killed = (simlog.open_run(name, kept / "logs") for name in ("sealed", "killed"))
    assert (sealed.tags, len(sealed.manifest.marks), killed.status) == ({"mu": 0.4}, 1, "recovered")
    seconds = [step / 20 for step in range(41)]
    assert sealed.channels()["x"].to_list() == killed.channels()["x"].to_list() == seconds
    assert (sealed.channels()["y"] * 100).to_list() == pytest.approx(seconds)


def test_a_dataset_opens_whole(kept):
    dataset = simlog.open_dataset(kept / "dataset")
    assert dataset.read()["x"].to_list() == pytest.approx([step / 20 for step in range(3, 39)])
    assert dataset.windows(length=30, normalize=True).shape == (7, 30, 2)


@pytest.mark.parametrize("kind", ["run", "dataset", "model"])
def test_the_specification_names_every_key(kind):
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "formats.md").read_text("utf-8")))
    schema = simlog.json_schema(kind)
    of_mappings = {"Mapping", *simlog.json_schema("mapping")["$defs"]}
    parts = [schema, *(part for name, part in schema["$defs"].items() if name not in of_mappings)]
    assert {key for part in parts for key in part.get("properties", ())} - named == set()


@pytest.mark.parametrize(
    ("manifest", "opener"),
    [("logs/sealed/run.json", simlog.open_run), ("dataset/dataset.json", simlog.open_dataset)],
)
def test_a_newer_version_is_refused_by_name(kept, manifest, opener):
    (kept / manifest).write_text(json.dumps({"format": 2, "shape": "unheard of"}))
    with pytest.raises(simlog.SimlogError, match=rf"{manifest}: format 2 is newer.*\nUpgrade"):
        opener((kept / manifest).parent)
