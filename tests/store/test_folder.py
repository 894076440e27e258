import os
import random
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from recorded import trial
from user_files import run

import explorer
from explorer.errors import InputError
from explorer.results import compaction, parts, store
from explorer.results.compaction import compact
from explorer.results.schema import FORMAT, SCHEMA, to_table
from explorer.results.store import TrialWriter, read_rows

FOLDER = Path("results")


def stored(folder, count):
    rows = [trial(number) for number in range(count)]
    with TrialWriter(Path(folder)) as writer:
        writer.add(*rows)
    return rows


def part(rows):
    return parts.write_part(FOLDER, to_table(rows))


def test_folders_merge_by_copying_even_twice_or_as_a_subfolder():
    rows = stored("a", 3) + stored("b", 4) + stored("c", 5)
    shutil.copytree("a", FOLDER)
    shutil.copytree("b", FOLDER, dirs_exist_ok=True)
    shutil.copytree("c", FOLDER / "c")
    compact(FOLDER)
    shutil.copytree("a", FOLDER, dirs_exist_ok=True)
    assert read_rows(FOLDER) == rows
    compact(FOLDER)
    assert sorted(pandas.read_parquet(FOLDER).trial_id) == sorted(row.trial_id for row in rows)


@pytest.mark.parametrize("seed", range(5))
def test_compaction_keeps_each_trial_once_whatever_the_parts_overlap(seed, monkeypatch):
    monkeypatch.setattr(compaction, "SMALL_BYTES", 16_000)
    monkeypatch.setattr(compaction, "_BATCH_BYTES", 50_000)
    rng = random.Random(seed)
    rows = [trial(number, phase=rng.choice(["search", "runoff"])) for number in range(400)]
    large = part(rows[:380])
    assert large.stat().st_size > compaction.SMALL_BYTES
    for row in rows[380:]:
        part([replace(each) for each in [row, *rng.sample(rows, 2)] if each.phase == row.phase])
    compact(FOLDER)
    assert read_rows(FOLDER) == rows and len(pandas.read_parquet(FOLDER)) == 400
    assert large.exists() and len(list(FOLDER.iterdir())) < 10


def test_a_reader_misses_nothing_while_writers_compact(monkeypatch):
    monkeypatch.setattr(store, "FLUSH_SECONDS", 0.001)
    monkeypatch.setattr(store, "PARTS_PER_COMPACTION", 2)
    flushed = []

    def write():
        with TrialWriter(FOLDER) as writer:
            for _ in range(25):
                writer.add(row := trial())
                writer.flush()
                flushed.append(row.trial_id)

    writers = [threading.Thread(target=write) for _ in range(2)]
    for each in writers:
        each.start()
    while any(each.is_alive() for each in writers):
        before = set(flushed)
        assert before <= set(store.read_table(FOLDER)["trial_id"].to_pylist())
    compact(FOLDER)
    assert sorted(pandas.read_parquet(FOLDER).trial_id) == sorted(flushed) and len(flushed) == 50


def flip(content):
    """One bit of a time, which leaves a file that is still well formed."""
    column = pq.read_metadata(pa.py_buffer(content)).row_group(0).column(SCHEMA.names.index("time_us"))
    place = column.data_page_offset - 1
    return content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-100], lambda _: b"PAR1 text PAR1", flip])
def test_a_damaged_part_is_named_and_set_aside(damage, capsys):
    good, bad = stored(FOLDER, 3), part([trial()])
    bad.write_bytes(content := damage(bad.read_bytes()))
    assert read_rows(FOLDER) == good and bad.name in capsys.readouterr().err
    stored(FOLDER, 1)
    assert (FOLDER / f"_damaged-{bad.name}").read_bytes() == content and len(pandas.read_parquet(FOLDER)) == 4


def test_damage_anywhere_never_changes_a_time_or_ends_in_a_traceback():
    rows = [trial(number, time_us=number + 1.5) for number in range(20)]
    content, rng = parts.parquet_bytes(to_table(rows)), random.Random(0)
    FOLDER.mkdir()
    for place in rng.sample(range(len(content) - 8), 60):
        (FOLDER / f"part-{'0' * 32}.parquet").write_bytes(content[:place] + rng.randbytes(8) + content[place + 8 :])
        assert read_rows(FOLDER) in (rows, []), place


def test_a_part_that_was_read_while_it_was_being_copied_comes_back():
    rows = [trial()]
    content = parts.parquet_bytes(to_table(rows))
    FOLDER.mkdir()
    with (FOLDER / "copied.parquet").open("wb", buffering=0) as copy:
        copy.write(content[:500])
        assert read_rows(FOLDER) == []
        copy.write(content[500:])
    compact(FOLDER)
    assert read_rows(FOLDER) == rows


def test_files_that_are_not_ours_stay_where_they_are():
    FOLDER.mkdir()
    pq.write_table(pa.table({"price": [1]}), FOLDER / "prices.parquet")
    with pytest.raises(InputError, match=r"prices\.parquet is not a file of trials"):
        read_rows(FOLDER)
    Path("named.parquet").write_text("text")
    with pytest.raises(InputError, match=r"named\.parquet is damaged, or is not Parquet"):
        explorer.load("named.parquet")
    compact(FOLDER)
    assert Path("named.parquet").exists() and (FOLDER / "prices.parquet").exists()


@pytest.mark.parametrize("where", ["marker", "part"])
def test_a_newer_format_is_refused_and_left_alone(where):
    stored(FOLDER, 1)
    if where == "marker":
        (FOLDER / "_format").write_text(f"{FORMAT + 1}\n")
    else:
        pq.write_table(pa.table({"format": [FORMAT + 1], "other": [1]}), FOLDER / f"part-{'0' * 32}.parquet")
    before = {path: path.read_bytes() for path in FOLDER.iterdir()}
    code, _, err = run("best", "--results", FOLDER)
    assert code == 2 and f"has format {FORMAT + 1}" in err and "upgrade" in err
    with pytest.raises(InputError, match="upgrade"):
        stored(FOLDER, 0)
    assert {path: path.read_bytes() for path in FOLDER.iterdir()} == before


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS"])
def test_a_file_past_the_limit_is_refused(limit, monkeypatch):
    stored(FOLDER, 3)
    monkeypatch.setattr(parts, limit, 2)
    with pytest.raises(InputError, match="over the limit"):
        read_rows(FOLDER)


def test_a_type_that_asks_for_unpickling_runs_nothing():
    payload = b"cos\nmkdir\n(S'ran'\ntR."
    table = to_table([trial()])
    marked = {b"ARROW:extension:name": b"arrow.py_extension_type", b"ARROW:extension:metadata": payload}
    schema = table.schema.set(1, table.schema.field(1).with_metadata(marked))
    FOLDER.mkdir()
    pq.write_table(pa.Table.from_arrays(table.columns, schema=schema), FOLDER / "theirs.parquet")
    assert len(explorer.load(FOLDER)) == 1 and not Path("ran").exists()


def test_only_abandoned_temporary_files_are_removed():
    stored(FOLDER, 1)
    old, recent = FOLDER / f"_{'a' * 32}.tmp", FOLDER / f"_{'b' * 32}.tmp"
    old.touch(), recent.touch(), os.utime(old, (0, 0))
    compact(FOLDER)
    assert not old.exists() and recent.exists()
