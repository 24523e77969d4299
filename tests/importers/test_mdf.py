"""What the MDF standard allows and asammdf reads wrongly, or leaves to its caller."""

import struct

import numpy as np
import pytest

from simlog.logger.importers import mdf
from simlog.logger.importers.importing import import_paths
from simlog.schemas.errors import SimlogError

asammdf = pytest.importorskip("asammdf")
TIME = np.arange(1000) / 100
RAMP = np.arange(1000.0)
COUNTERS, LAST_BLOCK, LAST_LIST = 1, 4, 16  # What a logger that was cut off has left to update.


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(mdf, "BATCH_BYTES", 4096)


@pytest.fixture
def save(tmp_path):
    def save(*signals, version="4.10", edit=None, compression=0):
        file = asammdf.MDF(version=version)
        file.configure(write_fragment_size=1024)
        file.append(list(signals), common_timebase=True)
        if edit:
            edit(file.groups[0].channels)
        return file.save(tmp_path / "a.mf4", compression=compression)

    return save


def signal(values=RAMP, name="a", **options):
    return asammdf.Signal(np.asarray(values), TIME[: len(values)], name=name, **options)


def imported(path, logs):
    return import_paths(path, logs).check().runs[0]


def patch(path, block, offset, layout, *values, nth=0):
    data = bytearray(path.read_bytes())
    start = [at for at in range(0, len(data), 8) if data.startswith(block, at)][nth]
    struct.pack_into(layout, data, start + offset, *values)
    path.write_bytes(data)


def unfinish(path, flags):
    patch(path, b"MDF ", 60, "<H", flags)
    patch(path, b"MDF ", 0, "8s", b"UnFinMF ")


@pytest.mark.parametrize("nth", [1, 4, 7])
def test_a_block_that_does_not_decompress_gives_no_made_up_values(save, logs, nth):
    path = save(signal(), compression=1)
    patch(path, b"##DZ", 48, "16s", bytes(16), nth=nth)
    with pytest.raises(SimlogError, match=r"damaged.*records of group0"):
        imported(path, logs)


def test_a_channels_own_unit_overrides_its_conversions(save, logs):
    scaled = signal(unit="km/h", conversion={"a": 3.6, "b": 0, "unit": "m/s"})
    other = signal(name="b", conversion={"a": 2, "b": 0, "unit": "deg"})
    run = imported(save(scaled, other), logs)
    assert run.manifest.streams["group0"].units == {"a": "km/h", "b": "deg"}


@pytest.mark.parametrize("other_has_bits", [False, True])
def test_a_channel_that_is_flagged_all_invalid_is_null(save, logs, other_has_bits):
    other = signal(name="b", invalidation_bits=RAMP % 2 == 1 if other_has_bits else None)
    path = save(signal(), other, edit=lambda channels: setattr(channels[1], "flags", 1))
    table = imported(path, logs).stream("group0")
    assert (table["a"].null_count(), table["b"].null_count()) == (1000, 500 * other_has_bits)


@pytest.mark.parametrize("invalid", [[0], [70], [200], [999], range(1000)])
def test_invalid_samples_are_null_wherever_they_lie(save, logs, invalid):
    path = save(signal(invalidation_bits=np.isin(RAMP, invalid)))
    assert imported(path, logs).stream("group0")["a"].is_null().arg_true().to_list() == [*invalid]


@pytest.mark.parametrize(
    ("version", "encoding"),
    [
        *(("4.10", name) for name in ("utf-8", "latin-1", "utf-16-le", "utf-16-be")),
        ("3.30", "latin-1"),
    ],
)
def test_text_is_whole_and_in_its_own_encoding(save, logs, version, encoding):
    texts = ["a"] * 100 + ["", "glätte", "a much longer remark"] * 300
    encoded = [text.encode(encoding) for text in texts]
    path = save(signal(encoded, encoding=encoding), version=version)
    assert imported(path, logs).stream("group0")["a"].to_list() == texts


def test_a_virtual_master_and_channel_count_records_across_batches(save, logs):
    def edit(channels):
        for channel, kind in zip(channels, (3, 6), strict=False):
            channel.channel_type, channel.data_type, channel.bit_count = kind, 0, 0
            channel.conversion = asammdf.blocks.conversion_utils.from_dict({"a": 0.01, "b": 0})

    table = imported(save(signal(), signal(name="b"), edit=edit), logs).stream("group0")
    assert np.allclose(table["t_source_ns"] / 1e9, TIME)
    assert np.allclose(table["a"], TIME)


def test_columns_that_are_stored_apart_share_their_masters_time(tmp_path, logs):
    file = asammdf.MDF(version="4.20")
    file.append([signal()])
    file.append([signal(-RAMP, "b")])
    second = file.groups[1]
    del second.channels[0], second.channel_dependencies[0], second.signal_data[0]
    second.channel_group.flags |= 8  # Its master is in another group.
    second.channel_group.cg_master_index, second.channel_group.cg_master_addr = 0, 0
    second.channel_group.block_len += 8
    second.channel_group.links_nr += 1
    run = imported(file.save(tmp_path / "a.mf4"), logs)
    (table,) = map(run.stream, run.manifest.streams)
    assert np.allclose(table["t_source_ns"] / 1e9, TIME)
    assert (table["a"][999], table["b"][999]) == (999, -999)


def test_channels_of_one_name_keep_their_own_labels(save, logs):
    tables = ({"val_0": 0, "text_0": text} for text in ("off", "park"))
    run = imported(save(*(signal(np.zeros(9, "u1"), conversion=table) for table in tables)), logs)
    labels = run.manifest.streams["group0"].details["labels"]
    assert labels == {"a": {"0": "off"}, "a#2": {"0": "park"}}


def test_complex_numbers_are_kept_as_pairs(save, logs):
    assert imported(save(signal(RAMP + 2j)), logs).stream("group0")["a"][5].to_list() == [5, 2]


def test_arrays_and_structures_keep_every_value(save, logs):
    matrix = np.rec.fromarrays([np.arange(6000.0).reshape(-1, 2, 3)], [("m", "f8", (2, 3))])
    pair = np.rec.fromarrays([RAMP, -RAMP], names=["x", "y"])
    table = imported(save(signal(matrix, "m"), signal(pair, "pair")), logs).stream("group0")
    assert table["m"][999].to_list() == [*range(5994, 6000)]
    assert (table["x"][999], table["y"][999]) == (999, -999)


def test_an_unfinished_group_is_counted_again(save, logs):
    path = save(signal())
    patch(path, b"##CG", 80, "<Q", 0)
    unfinish(path, COUNTERS)
    assert imported(path, logs).stream("group0")["a"].to_list() == RAMP.tolist()


@pytest.mark.parametrize("flags", [LAST_BLOCK, LAST_LIST])
def test_an_unfinished_file_with_chained_lists_is_refused_and_does_not_hang(save, logs, flags):
    data = (path := save(signal())).read_bytes()
    start = data.index(b"##DL")
    data += bytes(-len(data) % 8)
    path.write_bytes(data + data[start : start + struct.unpack_from("<Q", data, start + 8)[0]])
    patch(path, b"##DL", 24, "<Q", len(data))
    unfinish(path, flags)
    with pytest.raises(SimlogError, match="never closed"):
        imported(path, logs)


@pytest.mark.parametrize("version", ["3.30", "4.10"])
@pytest.mark.parametrize(
    ("conversion", "expected"),
    [
        ({"a": 100, "b": -1}, [-1, 499, 24999]),
        ({"P1": 1, "P2": 0, "P3": 1, "P4": 0, "P5": 0, "P6": 2}, [0.5, 13, 31250.5]),
        ({"formula": "X * X - 1"}, [-1, 24, 62499]),
        ({"raw_0": 0, "phys_0": 0, "raw_1": 10, "phys_1": 1, "interpolation": True}, [0, 0.5, 1]),
    ],
)
def test_a_conversion_of_bytes_does_not_overflow(save, logs, version, conversion, expected):
    path = save(signal(np.array([0, 5, 250], "u1"), conversion=dict(conversion)), version=version)
    assert imported(path, logs).stream("group0")["a"].to_list() == expected


@pytest.mark.parametrize("repeats", [1, 100])  # asammdf converts short arrays in another way.
@pytest.mark.parametrize("kind", ["phys", "text"])
def test_a_range_of_integers_includes_both_ends(save, logs, kind, repeats):
    table = {"lower_0": 0, "upper_0": 9, "lower_1": 10, "upper_1": 19}
    if kind == "phys":
        table |= {"phys_0": 1, "phys_1": 2, "default": -1}
    else:
        table |= {"text_0": {"a": 0, "b": 1}, "text_1": {"a": 0, "b": 2}}
        table |= {"default_addr": {"a": 0, "b": -1}}
    raw = np.array([0, 5, 9, 10, 19, 20] * repeats, "u1")
    values = imported(save(signal(raw, conversion=table)), logs).stream("group0")["a"]
    assert values.to_list() == [1, 1, 1, 2, 2, -1] * repeats


@pytest.mark.parametrize("version", ["3.30", "4.10"])
def test_a_formula_neither_overflows_nor_runs_for_ever(save, logs, version):
    expected = {
        "X * 100000": 6e9,
        "pow(X, 2) / X1": 60000,
        "((X >> 4) & 0xF) << 40": 6 * 2**40,
        "(X > 5) * -asin(1)": -np.pi / 2,
        "5": 5,
        "9**9**9": np.inf,
    }
    raw = np.array([60000, 1], "u2")
    signals = [signal(raw, text, conversion={"formula": text}) for text in expected]
    row = imported(save(*signals, version=version), logs).stream("group0").row(0)
    assert row[1:] == pytest.approx(tuple(expected.values()))


@pytest.mark.parametrize("repeats", [1, 200])
def test_the_formula_of_a_master_or_in_a_table_does_not_overflow_either(save, logs, repeats):
    def edit(channels):
        formula = {"formula": "X + 1 / 9**9**9 + 7"}
        channels[0].conversion = asammdf.blocks.conversion_utils.from_dict(formula)

    table = {"val_0": 1, "text_0": b"off", "default_addr": {"formula": "X * X"}}
    path = save(signal(np.array([60000, 2] * repeats, "u2"), conversion=table), edit=edit)
    assert imported(path, logs).stream("group0").row(0)[:2] == (7 * 10**9, 3.6e9)


@pytest.mark.parametrize("version", ["3.30", "4.10"])
@pytest.mark.parametrize("formula", ["X + len('abc')", "X^2", "X > 5 && X < 9", "sqrt(X, X)"])
def test_a_formula_is_never_run_as_python_or_guessed_at(save, logs, version, formula):
    python = signal(unit="m", conversion={"formula": formula})
    arithmetic = signal(name="b", conversion={"formula": "sqrt(X) * 1.5e+1"})
    run = imported(save(python, arithmetic, version=version), logs)
    assert run.stream("group0").row(4, named=True).items() >= {"a.raw": 4, "b": 30}.items()
    assert not run.manifest.streams["group0"].units
    assert "cannot evaluate the formula of a" in " ".join(run.manifest.notes)
