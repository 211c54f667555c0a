"""`describe`, the notebook's view, and the command's `head`, `info --stats`, `ls` and `import`."""

import base64
import html.parser
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.snapshots.on_disk import data_files
from tf_databuf import cli
from tf_databuf.tables import display

HOSTILE = "<script>alert(1)</script>&\x1b[2J\u202e\n"


def run(capsys, *arguments, code=0):
    assert cli.main(list(map(str, arguments))) == code
    captured = capsys.readouterr()
    return captured.err if code else captured.out


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.images = set(), "", []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            png = base64.b64decode(dict(attributes)["src"].partition(",")[2])
            self.images.append(tf.io.decode_png(png).numpy())

    def handle_data(self, data):
        self.text += data


def test_describe_agrees_with_numpy(store, small_batches, tmp_path):
    rng = np.random.default_rng(0)
    floats = np.where(rng.random((30, 2)) < 0.2, np.nan, rng.normal(size=(30, 2))).astype(
        np.float16
    )
    lists = [rng.integers(-9, 9, size) for size in rng.integers(0, 6, 30)]
    data = {
        "floats": floats,
        "big": np.uint64(2**64 - 1) - np.arange(30, dtype=np.uint64),
        "lists": lists,
        "nested": {"text": ["é" * i for i in range(30)]},
        "nothing": np.full(30, np.nan),
        "sparse": tf.sparse.eye(30),
    }
    figures = store(data).describe()

    def of(name, *wanted):
        return [figures[name][figure] for figure in wanted]

    wide, flat, lengths = floats.astype(float), np.concatenate(lists), list(map(len, lists))
    assert of("floats", "min", "max", "nans") == [
        np.nanmin(wide),
        np.nanmax(wide),
        np.isnan(wide).sum(),
    ]
    assert of("floats", "mean", "mean_length") == [pytest.approx(np.nanmean(wide)), None]
    assert of("big", "min", "max", "nans") == [2**64 - 30, 2**64 - 1, None]
    assert of("lists", "dtype", "shape", "min", "mean") == ["int64", "[?]", flat.min(), flat.mean()]
    assert of("lists", "min_length", "max_length") == [min(lengths), max(lengths)]
    assert of("nested/text", "min", "max_length", "mean_length") == [None, 58, 29]
    assert of("nothing", "mean", "nans") == [None, 30]
    assert of("floats", "bytes") == [120]
    total = sum(file.stat().st_size for file in data_files(tmp_path))
    assert 0 < total - sum(column["bytes"] for column in figures.values()) < 500
    assert repr(figures).splitlines()[0].split()[:4] == ["COLUMN", "DTYPE", "SHAPE", "MIN"]
    assert list(store(data).describe(["nested", "sparse"])) == ["nested/text", "sparse"]
    assert store(np.zeros(0)).describe()[""]["mean"] is None


def test_a_notebook_shows_columns_rows_and_thumbnails(store):
    photo = np.zeros((7, 200, 100, 3), np.uint8) + np.uint8([255, 0, 9])
    data = {
        "a": photo,
        "b": photo[..., :1] / 255,
        "c": [tf.io.encode_png(photo[0, :9, :9]).numpy()] * 7,
        "d": [b"\x89PNG\r\n\x1a\nbroken"] * 7,
        "label": np.arange(7) + 1000,
    }
    page = Page(store(data, name="Photos")._repr_html_())
    assert [image.shape for image in page.images] == [(96, 48, 3), (96, 48, 1), (9, 9, 3)] * 5
    assert [image[0, 0].tolist() for image in page.images[:3]] == [[255, 0, 9], [255], [255, 0, 9]]
    assert all(text in page.text for text in ("Photos: 7 rows", "a uint8[200,100,3]", "1004"))
    assert "1005" not in page.text


@pytest.mark.parametrize("count", [display.MAX_COLUMNS_SHOWN, display.MAX_COLUMNS_SHOWN + 1])
def test_a_notebook_shows_the_first_of_many_columns(store, count):
    text = Page(store({f"c{i:02}": [i] for i in range(count)})._repr_html_()).text
    assert f"{count} columns" in text
    assert text.count("int64") == display.MAX_COLUMNS_SHOWN


def test_text_stays_text(store, capsys):
    snap = store({HOSTILE: [HOSTILE], "l": [[HOSTILE]]}, name=HOSTILE, metadata=HOSTILE)
    for markup in (snap._repr_html_(), snap.describe()._repr_html_()):
        page = Page(markup)
        assert page.tags <= {"p", "code", "table", "thead", "tbody", "tr", "th", "td"}
        assert "<script>alert(1)</script>&" in page.text
        assert page.text.isprintable()
    commands = (["ls"], ["head"], ["info", "--stats"])
    for text in (repr(snap.describe()), *(run(capsys, *each, snap.path) for each in commands)):
        assert "<script>alert(1)</script>&\\x1b[2J\\u202e\\n" in text
        assert text.replace("\n", "").isprintable()


def test_head_prints_rows(store, capsys):
    snap = store({"city": ["Oslo", "Lima"] * 6, "n": range(12), "x": np.ones((12, 3, 4), np.int8)})
    lines = run(capsys, "head", snap.path).splitlines()
    assert (lines[0].split(), len(lines)) == (["city", "n", "x"], 11)
    assert lines[2] == "1  Lima  1  [1, 1, 1, 1, 1, 1, 1, 1, ...] of 3x4"
    shown = run(capsys, "head", snap.path, "-n", 1, "--json", "--columns", "n", "city")
    assert json.loads(shown) == [{"city": "Oslo", "n": 0}]
    assert "has the columns" in run(capsys, "head", snap.path, "--columns", "y", code=2)


def test_info_has_statistics_as_strict_json(store, capsys):
    snap = store({"x": [1.0, np.inf]}, metadata={"unit": "m"})
    data = json.loads(
        run(capsys, "info", snap.path, "--stats", "--json"), parse_constant=pytest.fail
    )
    assert (data["stats"]["x"]["min"], data["stats"]["x"]["max"]) == (1, "inf")
    assert data["metadata"] == {"unit": "m"}


def test_ls_shows_the_name_of_a_snapshot_pass(tmp_path, capsys):
    list(tf.data.Dataset.range(3).apply(tdb.snapshot(tmp_path, name="numbers")))
    assert run(capsys, "ls", tmp_path).splitlines()[1].endswith("  numbers")


@pytest.mark.parametrize("source", ["data", "data/a", "data/*"])
def test_import_takes_parquet(tmp_path, capsys, source):
    (tmp_path / "data").mkdir()
    table = pa.table({"n": [None, 1], "zip": [None, "1"], "tags": [None, ["a"]], "other": [1, 2]})
    pq.write_table(table, tmp_path / "data/a")
    command = ["import", tmp_path / source, tmp_path / "s", "--columns", "n", "zip", "tags"]
    assert '"n" has a null in row 0' in run(capsys, *command, code=2)
    fills = ["--fill=n=-1", "--fill=zip=007", "--fill=tags=[]"]
    path = json.loads(run(capsys, *command, *fills, "--name=day 1", "--json"))["path"]
    assert tdb.Snapshot.open(path).to_arrow().to_pylist()[0] == {"n": -1, "zip": "007", "tags": []}
    assert run(capsys, "ls", tmp_path / "s").splitlines()[1].endswith("  day 1")
