"""The `tf-databuf` command, on real snapshots."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import Child
from tests.resuming import plain
from tf_databuf.cli import main
from tf_databuf.snapshots import listing

Dataset = tf.data.Dataset
COMMANDS = ("ls", "info", "verify", "why", "gc", "import", "prepare", "build")


@pytest.fixture
def command(capsys):
    """Runs the command, checks its exit code, and gives what it printed."""

    def run(*arguments, code=0):
        capsys.readouterr()
        try:
            found = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            found = stop.code
        out, err = capsys.readouterr()
        assert found == code, out + err
        return json.loads(out) if "--json" in arguments else out + err

    return run


def stored(path, key="done", rows=5):
    return Path(tdb.materialize(Dataset.range(rows), path, key=key).path)


def writing(path, key):
    rows = iter(Dataset.range(100_000).apply(tdb.snapshot(path, key=key)))
    next(rows)
    return rows


def killed_while_writing(path, key, checkpoint=None):
    def write():
        rows = writing(path, key)
        if checkpoint:
            tf.train.Checkpoint(rows=rows).write(checkpoint)
        os.kill(os.getpid(), 9)

    with Child(write) as child:
        assert child.exit_code() == -9


def data_file(folder):
    return max(folder.rglob("*.snapshot"), key=lambda file: file.stat().st_size)


def tree(path):
    return sorted(str(file.relative_to(path)) for file in path.rglob("*"))


def test_ls_gives_each_state_and_leaves_out_what_is_not_ours(tmp_path, command):
    stored(tmp_path)
    data_file(stored(tmp_path, "cut")).write_bytes(b"")
    (stored(tmp_path, "garbled") / "snapshot.metadata").write_text("[" * 100_000)
    newer = stored(tmp_path, "newer") / "snapshot.metadata"
    newer.write_text(json.dumps(json.loads(newer.read_text()) | {"version": 99}))
    killed_while_writing(tmp_path, "killed")
    live = writing(tmp_path, "live")
    named = iter(Dataset.range(100_000).apply(tdb.legacy_snapshot(tmp_path, snapshot_name="x")))
    next(named)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "mine" / "custom").mkdir(parents=True)
    list(Dataset.range(2).snapshot(str(tmp_path)))

    assert {e["key"]: (e["state"], e["rows"]) for e in command("ls", tmp_path, "--json")} == {
        "done": ("finished", 5),
        "cut": ("damaged", 5),
        "garbled": ("damaged", None),
        "newer": ("newer", None),
        "killed": ("unfinished", None),
        "live": ("writing", None),
        "custom-x": ("writing", None),
    }
    header, row = command("ls", tmp_path / "done").splitlines()
    assert header.split() == ["KEY", "STATE", "ROWS", "SIZE", "AGE", "NAME"]
    assert row.split()[:3] == ["done", "finished", "5"]
    del live, named


def test_ls_and_the_kernels_agree_on_the_format(tmp_path):
    metadata = json.loads((stored(tmp_path) / listing.METADATA).read_text())
    assert (metadata["format"], metadata["version"]) == (listing._FORMAT, listing._FORMAT_VERSION)


def test_ls_and_help_import_no_tensorflow(tmp_path):
    stored(tmp_path)
    for arguments, word in [(["ls", str(tmp_path)], "finished"), (["--help"], "verify")]:
        program = [sys.executable, "-X", "importtime", "-m", "tf_databuf", *arguments]
        done = subprocess.run(program, capture_output=True, text=True, check=True)
        assert word in done.stdout
        assert "tf_databuf.cli" in done.stderr
        assert "tensorflow" not in done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_json(name, command):
    assert "--json" in command(name, "--help")


def test_info_shows_columns_sources_and_rows_with_control_characters_escaped(tmp_path, command):
    source = tmp_path / "in\x1b.txt"
    source.write_bytes("é\x1b[2J\x9b\u202e\n".encode() * 50)
    extras = {"n\x07": np.int64(7), "image": np.zeros([3, 4], np.float32), "bad": np.float32("nan")}
    rows = tf.data.TextLineDataset(str(source)).map(lambda line: {"text": line, **extras})
    tdb.materialize(rows, tmp_path / "s", compression="GZIP")

    data = command("info", tmp_path / "s", "--json", "--rows", 1)
    image = {"shape": [3, 4], "first": [0.0] * 8}
    text = "é\x1b[2J\x9b\u202e"
    assert data["first_rows"] == [{"text": text, "n\x07": 7, "image": image, "bad": "nan"}]
    assert list(data["sources"].values()) == [source.stat().st_size]
    (column,) = (column for column in data["columns"] if column["name"] == "image")
    assert (column["dtype"], column["shape"], column["codecs"]) == ("float32", "[3,4]", ["zlib"])
    assert 0 < column["bytes"] < 50 * 48

    shown = command("info", tmp_path / "s")
    assert all(word in shown for word in ("50 rows", "TensorSpec", "zlib", "in\\x1b.txt", "é"))
    assert shown.replace("\n", "").isprintable()


def test_info_shows_composite_rows(tmp_path, command):
    optional = tf.experimental.Optional.from_value(1.5)
    row = (tf.ragged.constant([[1], [2]]), tf.sparse.from_dense([0, 3]), optional, None)
    tdb.materialize(Dataset.from_tensors(row), tmp_path)
    expected = [{"ragged": [1, 2]}, {"sparse": [3]}, 1.5, None]
    assert command("info", tmp_path, "--json")["first_rows"] == [expected]


def test_verify_finds_one_flipped_byte(tmp_path, command):
    stored(tmp_path, "good")
    file = data_file(stored(tmp_path, "bad", rows=1000))
    assert command("verify", tmp_path).count(": ok") == 2
    content = bytearray(file.read_bytes())
    content[10] ^= 1
    file.write_bytes(content)
    good, bad = command("verify", tmp_path, "--json", code=1)
    assert good["ok"]
    assert bad["error"].startswith("Snapshot ")
    assert file.name in bad["error"]


def test_why_names_the_variable(tmp_path, command):
    scale = tf.Variable(np.int64(1), name="scale")
    rows = Dataset.range(3).map(lambda x: x * scale)
    first = tdb.materialize(rows, tmp_path).path
    scale.assign(2)
    second = tdb.materialize(rows, tmp_path).path
    assert command("why", first, second) == "variable scale changed\n"
    assert command("why", first, first, "--json") == {"difference": "", "same_rows": True}
    assert "only one of the two has a computed key" in command("why", first, stored(tmp_path))


def test_gc_removes_dead_and_losing_runs_only(tmp_path, command):
    path = tmp_path / "s"
    killed_while_writing(path, "dead")
    killed_while_writing(path, "saved", str(tmp_path / "checkpoint"))
    loser = writing(path, "raced")
    stored(path, "raced", rows=100_000)
    assert command("gc", path, "--json")["removed"][0]["key"] == "dead"
    assert len(list(path.glob("raced/run-*"))) == 2
    assert next(loser) == 1
    tf.train.Checkpoint(rows=loser).write(str(tmp_path / "loser"))
    del loser

    before = tree(path)
    planned = command("gc", path, "--dry-run", "--json")["removed"]
    assert [(run["key"], run["state"]) for run in planned] == [("raced", "lost")]
    assert tree(path) == before
    assert "Removed 1 run," in command("gc", path)
    assert sorted(folder.name for folder in path.iterdir()) == ["raced", "saved"]
    assert len(list(path.glob("raced/run-*"))) == 1
    command("verify", path)


def test_gc_by_age_spares_live_writers_and_files_that_are_not_ours(tmp_path, command):
    stored(tmp_path, "old")
    strays = [data_file(stored(tmp_path, "shared")).with_name("notes.txt"), tmp_path / "notes.txt"]
    for stray in strays:
        stray.write_text("mine")
    live = writing(tmp_path, "live")
    assert command("gc", tmp_path, "--older-than", "1h", "--json")["removed"] == []
    removed = command("gc", tmp_path, "--older-than", "0s", "--json")["removed"]
    assert [run["key"] for run in removed] == ["old", "shared"]
    assert not (tmp_path / "old").exists()
    assert [stray.read_text() for stray in strays] == ["mine"] * 2
    assert not list((tmp_path / "shared").rglob("*.snapshot"))
    assert list(tmp_path.glob("live/run-*"))
    del live


def test_gc_removes_metadata_that_was_never_published_unless_a_writer_lives(tmp_path, command):
    stored(tmp_path)
    killed_while_writing(tmp_path, "dead")
    live = writing(tmp_path, "live")
    draft, mine = f"snapshot.metadata-tmp-{'0a' * 8}", "snapshot.metadata-tmp-copy"
    for name in (f"done/{draft}", f"dead/{draft}", f"live/{draft}", f"done/{mine}"):
        (tmp_path / name).write_text("{")
    before = tree(tmp_path)
    command("gc", tmp_path, "--dry-run")
    assert tree(tmp_path) == before
    command("gc", tmp_path)
    assert [name for name in tree(tmp_path) if "-tmp-" in name] == [f"done/{mine}", f"live/{draft}"]
    assert not (tmp_path / "dead").exists()
    del live


def test_gc_by_age_leaves_nothing_of_parts_and_legacy_snapshots(tmp_path, command):
    def write(part):
        return tdb.materialize(Dataset.range(part, part + 1), tmp_path, None, "parts", part, 2)

    assert write(0) is None
    list(Dataset.range(3).apply(tdb.legacy_snapshot(tmp_path)))
    assert command("gc", tmp_path, "--json")["removed"] == []
    command("gc", tmp_path, "--older-than", "0s")
    assert tree(tmp_path) == []
    assert write(1) is None
    assert plain(write(0)[:]) == [0, 1]


def test_gc_leaves_a_snapshot_whose_metadata_it_cannot_read(tmp_path, command):
    (stored(tmp_path) / "snapshot.metadata").write_text("{")
    before = tree(tmp_path)
    assert "snapshot.metadata" in command("gc", tmp_path, "--older-than", "0s", code=1)
    assert tree(tmp_path) == before


def test_mistakes_get_a_message_and_exit_code_2(tmp_path, command):
    stored(tmp_path / "two", "a"), stored(tmp_path / "two", "b")
    for name in ("ls", "info", "verify", "gc"):
        assert "No such file" in command(name, tmp_path / "missing", code=2)
        assert "Not a directory" in command(name, __file__, code=2)
    assert "holds 2 snapshots" in command("info", tmp_path / "two", code=2)
    assert "no snapshot" in command("verify", tmp_path, "--json", code=2)["error"]
    assert "not an age" in command("gc", tmp_path, "--older-than", "30", code=2)
    assert "missing" in command("prepare", "missing", "missing", tmp_path / "out", code=2)
    assert "missing" in command("import", tmp_path / "missing", tmp_path / "out", code=2)


def test_prepare_reports_what_it_kept(tmp_path, command):
    texts = [tmp_path / "en.txt", tmp_path / "de.txt"]
    texts[0].write_text("a b\na b c d\n\n")
    texts[1].write_text("x\ny\nz\n")
    data = command("prepare", *texts, tmp_path / "out", "--max-seq-len-source", 4, "--json")
    assert (data["kept"], data["dropped_too_long"], data["dropped_empty"]) == (1, 1, 1)
    command("prepare", *texts, tmp_path / "out", code=2)
    assert "2" in command("prepare", *texts, tmp_path / "out", "--overwrite")


def test_import_converts_a_saved_dataset(tmp_path, command):
    Dataset.range(4).save(str(tmp_path / "saved"))
    data = command("import", tmp_path / "saved", tmp_path / "s", "--json")
    assert [int(row) for row in tdb.Snapshot.open(data["path"])] == [0, 1, 2, 3]


@pytest.mark.parametrize("names", [("label:", "ids:"), ("", "")])
def test_import_takes_the_columns_of_a_stock_snapshot(tmp_path, command, names):
    rows = Dataset.range(3).map(lambda i: (i, tf.range(i)))
    rows = rows.map(lambda label, ids: {"label": label, "ids": ids}) if names[0] else rows
    list(rows.snapshot(str(tmp_path / "stock")))
    folders = (tmp_path / "stock", tmp_path / "s")
    assert "one --column" in command("import", *folders, code=2)
    columns = [f"--column={names[0]}int64[]", f"--column={names[1]}int64[?]"]
    snap = tdb.Snapshot.open(command("import", *folders, *columns, "--json")["path"])
    assert [plain(row) for row in snap] == [plain(row) for row in rows]


def test_build_gives_the_library(command):
    assert Path(command("build", "--json")["library"]).is_file()
