"""Mutated journals, manifests and Parquet give a run or a clear error."""

import json
import shutil
import zlib

import numpy as np
import pyarrow as pa
import pytest

import simlog
from simlog.logger.store import journal
from support.fuzzing import fuzz, mutate
from support.runs import drive

ODD = [None, -1, 2**63, 1e300, "", "../../x", "s", [], [0, 0], [7], {}, {"a": 1}, True]


@pytest.fixture
def recorded(tmp_path):
    """The folder that a killed recorder leaves, and the same run once sealed."""
    with simlog.Recorder(tmp_path / "logs", tags={"mu": 0.4}) as recorder:
        table = pa.table(dict(drive(0, seconds=1)))
        for start in range(0, 100, 20):
            recorder.write("s", table.slice(start, 20))
            recorder.write("notes", pa.table({"t_ns": [start], "text": ["é"], "all": [[1.0, 2]]}))
        with recorder._live.edit():
            recorder._live._save()
        dead = shutil.copytree(
            recorder.run.folder,
            tmp_path / "dead",
            ignore=lambda _, names: [name for name in names if name[0] == "."],
        )
    recorder.run.mark(0.1, 0.2)
    return dead, recorder.run.folder


def reading(original, name):
    def read(data, folder):
        shutil.copytree(original, folder / "run")
        (folder / "run" / name).write_bytes(data)
        json.dumps(simlog.list_runs(folder).summary())
        run = simlog.open_run("run", folder)
        for stream in run.manifest.streams:
            run.reader.read(stream).validate(full=True)
        run.channels()
        assert run.clock and [path.name for path in folder.iterdir()] == ["run"]

    return read


def test_a_mutated_journal(recorded):
    data = (recorded[0] / "000000.journal").read_bytes()
    records = [(kind, name, bytes(body)) for _, kind, name, body in journal._records(data)]

    def change(data, rng):
        """Half keep their checksums right, so that the damage reaches Arrow."""
        if rng.random() < 0.5:
            return mutate(data, rng)
        chosen, made = rng.randrange(len(records)), b""
        for number, (kind, name, body) in enumerate(records):
            body = mutate(body, rng) if number == chosen else body
            fields = journal._FIELDS.pack(journal._MAGIC, kind, len(name), len(body))
            made += fields + zlib.crc32(fields + name + body).to_bytes(4, "little") + name + body
        return made

    fuzz(reading(recorded[0], "000000.journal"), [data], 100, change=change)


def test_a_journal_of_false_headers_is_given_up_quickly(tmp_path, monkeypatch):
    false = journal._FIELDS.pack(journal._MAGIC, 2, 0, 2**19) + bytes(4)
    (tmp_path / "journal").write_bytes(false * (2**20 // len(false)))
    sizes, crc32 = [], zlib.crc32
    monkeypatch.setattr(
        journal, "crc32", lambda *given: sizes.append(len(given[0])) or crc32(*given)
    )
    assert not journal.read_journal(tmp_path / "journal").tables
    assert sum(sizes) < 100 * 2**20


@pytest.mark.parametrize("sealed", [False, True])
def test_a_mutated_manifest(recorded, sealed):
    def change(data, rng):
        """Most stay JSON, and have one odd value."""
        if rng.random() < 0.3:
            return mutate(data, rng)
        holder = manifest = json.loads(data)
        while True:
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list)) or rng.random() < 0.1:
                holder[key] = rng.choice(ODD)
                return json.dumps(manifest).encode()
            holder = holder[key]

    folder = recorded[sealed]
    fuzz(reading(folder, "run.json"), [(folder / "run.json").read_bytes()], 100, change=change)


def test_a_mutated_part_is_refused_or_gives_the_same_numbers(recorded):
    folder = recorded[1]
    part = next(folder.glob("streams/s-*/*.parquet"))
    read_all, right = reading(folder, part.relative_to(folder)), simlog.Run(folder).channels()
    right = {name: right[name].to_numpy() for name in right.columns}

    def read(data, place):
        read_all(data, place)
        found = simlog.Run(place / "run").channels()
        assert all(np.array_equal(found[name], values) for name, values in right.items())

    fuzz(read, [part.read_bytes()], 100)
