"""Every way in gives the same rows, finds them again by their content, and survives a kill."""

import collections
import os
import signal

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from tensorflow.python.data.experimental.ops.testing import sleep

import tf_databuf as tdb
from tests.processes import Child, in_new_process
from tests.snapshots.on_disk import data_files, visible
from tests.tables import rows
from tests.tables.rows import plain, rows_in
from tf_databuf.snapshots.writing import materializing, progress
from tf_databuf.tables import source
from tf_databuf.tables.fills import Fills
from tf_databuf.tables.nests import NestSource
from tf_databuf.tables.parquet import ParquetSource
from tf_databuf.tables.streams import StreamSource


def dataset(count, start=0):
    data = rows.columns(count, start)
    data["tokens"] = tf.ragged.constant(data["tokens"], tf.int32)
    return tf.data.Dataset.from_tensor_slices(data).map(lambda row: row)


def loader(count, start=0):
    return tdb.DataLoader(tdb.ArrayDataset(**rows.columns(count, start)), batch_size=4)


# By name: the data of `count` rows from `start` on, and further arguments.
WAYS = {
    "dataset": (dataset, {}),
    "batches": (lambda *size: dataset(*size).ragged_batch(4), {"batched": True}),
    "arrays": (rows.columns, {}),
    "table": (rows.table, {}),
    "stream": (lambda *size: rows.stream(rows.table(*size)), {}),
    "loader": (loader, {}),
}


def write(way, path, count=30, part=0, num_parts=1, **more):
    if way == "parquet":
        if not (file := path.with_name(f"{count}.parquet")).exists():
            pq.write_table(rows.table(count), file, row_group_size=7)
        return tdb.from_parquet(file, path, part=part, num_parts=num_parts, **more)
    make, arguments = WAYS[way]
    start, stop = (count * each // num_parts for each in (part, part + 1))
    key = "parts" if num_parts > 1 else more.pop("key", None)
    data = make(stop - start, start)
    return tdb.materialize(data, path, key=key, part=part, num_parts=num_parts, **arguments, **more)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return write("dataset", tmp_path_factory.mktemp("expected"))


@pytest.mark.parametrize("num_parts", [1, 3])
@pytest.mark.parametrize("way", [*WAYS, "parquet"])
def test_the_same_rows_have_one_identity(tmp_path, expected, small_batches, way, num_parts):
    *early, snap = (
        write(way, tmp_path / "s", 30, part, num_parts) for part in reversed(range(num_parts))
    )
    assert early == [None] * (num_parts - 1)
    assert (snap.identity, snap.element_spec) == (expected.identity, expected.element_spec)
    assert rows_in(snap) == rows_in(expected)
    snap.verify()


def test_lists_of_lists_have_one_identity_too(store):
    lists = [[[1], []], [], [[2, 3]]]
    ragged = tf.ragged.constant(lists, tf.int64)
    slices = tf.data.Dataset.from_tensor_slices({"x": ragged})
    ways = [store(slices), store(slices.batch(2), batched=True), store({"x": ragged})]
    assert {snap.identity for snap in ways} == {store(pa.table({"x": lists})).identity}


@pytest.mark.parametrize("way", [*WAYS, "parquet"])
def test_equal_data_is_reused_in_another_process(tmp_path, way):
    path = tmp_path / "s"
    first = write(way, path).path
    stamps = [(file, file.stat().st_mtime_ns) for file in data_files(path)]
    assert in_new_process(lambda: write(way, path).path) == first
    assert [(file, file.stat().st_mtime_ns) for file in data_files(path)] == stamps
    assert len(list(path.iterdir())) == 1
    assert write(way, path, count=31).path != first


def test_chunks_slices_and_streams_do_not_change_the_key(store):
    table = rows.table(5000)
    chunked = pa.concat_tables([rows.table(7), rows.table(4993, 7)])
    others = [chunked, rows.table(5010, -3).slice(3, 5000), rows.stream(table, 999)]
    assert {store(other).path for other in others} == {store(table).path}


def test_any_change_gives_another_key(store):
    base = {"n": [1, 2], "s": ["ab", "c"], "l": [[1], [2, 3]]}
    changes = [{}, {"n": [1, 3]}, {"s": ["a", "bc"]}, {"s": [b"ab", b"c"]}, {"l": [[1, 2], [3]]}]
    tables = [pa.table(base | change) for change in changes]
    tables += [tables[0].rename_columns(["m", "s", "l"]), tables[0].select(["s", "n", "l"])]
    tables.append(tables[0].set_column(0, "n", pa.array([1, 2], pa.timestamp("s"))))
    assert len({store(table).path for table in tables}) == len(tables)

    array = np.zeros(10_000, np.uint8)
    paths = {store(array).path, store(array.reshape(-1, 2)).path}
    for place in (0, 4095, 4096, 9999):
        array[place] = 1
        paths.add(store(array).path)
    assert len(paths) == 6


@pytest.mark.parametrize("rows_over", [0, 1])
def test_batches_of_the_real_size(store, rows_over):
    for array in (
        np.arange(source.BATCH_ROWS + rows_over),
        np.random.default_rng(0).random((16 + rows_over, source.BATCH_BYTES // 128)),
    ):
        np.testing.assert_array_equal(store(array)[:].numpy(), array)


def test_a_named_key_reads_no_stream_again_and_checks_the_spec(store):
    snap = store(rows.stream(rows.table(5)), key="day")
    unread = rows.stream(rows.table(9))
    assert store(unread, key="day").identity == snap.identity
    assert len(unread.read_all()) == 9
    with pytest.raises(ValueError, match="element spec"):
        store(np.arange(3), key="day")
    with pytest.warns(UserWarning, match="read before"):
        assert len(store(unread)) == 0


def test_the_first_argument_has_two_names(tmp_path):
    assert len(tdb.materialize(data=np.arange(3), path=tmp_path)) == 3
    assert len(tdb.materialize(dataset=np.arange(4), path=tmp_path)) == 4


def with_bars(monkeypatch, on_update):
    """Gives the arguments of each progress bar, as they appear."""
    shown = []

    class Bar(progress.tqdm):
        def __init__(self, **arguments):
            super().__init__(initial=arguments["initial"], disable=True)
            shown.append(self)
            self.arguments = arguments

        def update(self, count):
            self.n += count
            if self.arguments["desc"] == "Writing":
                on_update(self.n)

    monkeypatch.setattr(progress, "tqdm", Bar)
    monkeypatch.setattr(materializing, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(source, "BATCH_ROWS", 4)
    return shown


@pytest.mark.parametrize("key", [None, "named"])
@pytest.mark.parametrize("way", ["arrays", "table", "parquet", "loader", "stream"])
def test_a_killed_call_is_continued_where_the_source_seeks(
    tmp_path, monkeypatch, expected, way, key
):
    def die():
        with_bars(pytest.MonkeyPatch(), lambda n: n >= 12 and os.kill(os.getpid(), signal.SIGKILL))
        write(way, tmp_path / "s", key=key)

    with Child(die) as child:
        assert child.exit_code() == -signal.SIGKILL
    bars = with_bars(monkeypatch, lambda n: None)
    snap = write(way, tmp_path / "s", key=key)
    assert snap.identity == expected.identity
    assert rows_in(snap) == rows_in(expected)
    started, total = bars[-1].arguments["initial"], bars[-1].arguments["total"]
    assert (started, total) == (0, None) if way == "stream" else started >= 12 and total == 30
    assert bars[-1].n == 30
    (folder,) = (tmp_path / "s").iterdir()
    assert len(list(folder.iterdir())) == 2


def interrupt(rows_done):
    if rows_done >= 12:
        raise KeyboardInterrupt


def test_a_stopped_dataset_of_batches_is_continued(store, monkeypatch):
    slow = tf.data.Dataset.range(400).batch(4).apply(sleep(2000))
    with_bars(monkeypatch, lambda n: n >= 100 and interrupt(n))
    with pytest.raises(KeyboardInterrupt):
        store(slow, batched=True)
    bars = with_bars(monkeypatch, lambda n: None)
    assert plain(store(slow, batched=True)[:]) == list(range(400))
    assert bars[-1].arguments["initial"] > 0


def test_under_a_name_another_source_starts_over(store, monkeypatch, caplog):
    with_bars(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        store(tdb.DataLoader(range(30), batch_size=4), key="k")
    with_bars(monkeypatch, lambda n: None)
    assert plain(store(tdb.DataLoader(range(30), batch_size=5), key="k")[:]) == list(range(30))
    assert "starts over" in caplog.text


def test_an_array_that_changes_meanwhile_is_not_kept(store, tmp_path, monkeypatch):
    array = np.arange(30)
    with_bars(monkeypatch, lambda n: np.copyto(array[-1:], -1))
    with pytest.raises(tf.errors.FailedPreconditionError, match="changed while"):
        store(array)
    assert not data_files(tmp_path)
    with_bars(monkeypatch, lambda n: None)
    assert plain(store(np.arange(30))[:]) == list(range(30))


@pytest.mark.parametrize("way", ["table", "stream"])
def test_a_writer_that_is_overtaken_opens_the_winner(tmp_path, monkeypatch, expected, way):
    rivals = [lambda: write("table", tmp_path / "s")]
    with_bars(monkeypatch, lambda n: rivals and rivals.pop()())
    assert write(way, tmp_path / "s").identity == expected.identity
    assert len(visible(tmp_path / "s")) == 1


@pytest.mark.parametrize("way", ["stream", "parquet", "memory map"])
def test_memory_stays_flat(tmp_path, way):
    def peaks():
        def anonymous_mib():
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) for line in status if "RssAnon" in line) >> 10

        rng, shape = np.random.default_rng(0), (4096, 1024)
        pieces = (
            pa.record_batch(
                {
                    "x": pa.FixedSizeListArray.from_arrays(
                        rng.random(shape, np.float32).ravel(), 1024
                    )
                }
            )
            for _ in range(40)
        )
        schema = pa.schema({"x": pa.list_(pa.float32(), 1024)})
        data = pa.RecordBatchReader.from_batches(schema, pieces)
        if way == "parquet":  # In one row group.
            options = {"compression": None, "use_dictionary": False, "write_statistics": False}
            pq.write_table(data.read_all(), tmp_path / "big", 2**20, **options)
            pa.default_memory_pool().release_unused()
        elif way == "memory map":
            data = np.memmap(tmp_path / "big", ">f4", "w+", shape=(40 * 4096, 1024))
        tdb.materialize(np.arange(3), tmp_path / "s")
        seen, before = [], anonymous_mib()
        with_bars(pytest.MonkeyPatch(), lambda n: seen.append(anonymous_mib() - before))
        source.BATCH_ROWS, materializing.SAVE_EVERY_SECONDS = 1 << 16, 60
        if way == "parquet":
            return len(tdb.from_parquet(tmp_path / "big", tmp_path / "s")), max(seen)
        return len(tdb.materialize(data, tmp_path / "s")), max(seen)

    count, mib = in_new_process(peaks)
    assert count == 40 * 4096  # 640 MiB.
    assert mib < 250


def test_batches_of_any_kind_of_tensor(store):
    Row = collections.namedtuple("Row", "padded sparse nothing")
    each = tf.data.Dataset.range(5).map(
        lambda i: Row(tf.fill([i // 2 + 1], "a"), tf.sparse.from_dense(tf.one_hot(i, 5)), None)
    )
    snap = store(each.batch(2), batched=True)
    assert type(snap[0]) is Row
    assert [plain(row[:2]) for row in snap] == [plain(row[:2]) for row in each]
    assert len(store(each.batch(2))) == 3


def test_batches_must_have_rows(store):
    with pytest.raises(ValueError, match="batched is for a dataset"):
        store(np.zeros((2, 3)), batched=True)
    with pytest.raises(ValueError, match='"x" has no dimension of rows'):
        store(tf.data.Dataset.from_tensors({"x": 1}), batched=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match='"x" does not have the 3 rows'):
        store(tf.data.Dataset.from_tensors({"x": [1, 2], "y": [1, 2, 3]}), batched=True)


def test_an_image_folder(store, tmp_path):
    for i in range(7):
        (folder := tmp_path / "images" / ("cat", "dog")[i // 4]).mkdir(parents=True, exist_ok=True)
        tf.io.write_file(
            str(folder / f"{i}.png"), tf.io.encode_png(np.full((9, 9, 3), i, np.uint8))
        )

    def stored():
        images = keras.utils.image_dataset_from_directory(
            tmp_path / "images", image_size=(8, 8), batch_size=3, shuffle=False, verbose=False
        )
        return store(images, batched=True, metadata={"classes": images.class_names})

    snap = stored()
    images, labels = snap[:]
    assert (plain(images[:, 0, 0, 0]), plain(labels)) == (list(range(7)), [0] * 4 + [1] * 3)
    assert tdb.Snapshot.open(snap.path).metadata == {"classes": ["cat", "dog"]}
    assert stored().path == snap.path
    tf.io.write_file(str(folder / "6.png"), tf.io.encode_png(np.zeros((9, 9, 3), np.uint8)))
    assert stored().path != snap.path


@pytest.mark.parametrize("way", ["dataset", "table", "stream", "parquet"])
def test_name_and_metadata_are_kept_and_replaced_without_writing(tmp_path, way):
    metadata = {"classes": ["ü", "\udc80"], "big": 2**70, "mean": np.float32([0.5]), "none": None}
    snap = write(way, tmp_path / "s", name="día 1", metadata=metadata)
    files = data_files(tmp_path)
    for opened in (snap, tdb.Snapshot.open(snap.path), write(way, tmp_path / "s")):
        assert (opened.name, opened.metadata) == ("día 1", metadata | {"mean": [0.5]})
    again = write(way, tmp_path / "s", metadata=[])
    assert (again.name, again.metadata, tdb.Snapshot.open(snap.path).metadata) == ("día 1", [], [])
    assert data_files(tmp_path) == files
    assert snap.to_arrow().equals(again.to_arrow())


def test_any_part_may_give_the_labels(tmp_path):
    write("table", tmp_path, part=1, num_parts=2, name="both")
    assert write("table", tmp_path, part=0, num_parts=2).name == "both"


@pytest.mark.parametrize(
    "arguments",
    [{"name": 5}, {"name": "x" * 201}, {"metadata": {1, 2}}, {"metadata": "x" * (64 << 20)}],
    ids=["name", "long name", "metadata", "large metadata"],
)
def test_labels_have_limits(store, arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        store(np.arange(2), **arguments)
    assert store(np.arange(2), name="x" * 200, metadata="x" * (1 << 20)).name == "x" * 200


@pytest.mark.parametrize("form", [dict, pa.table])
@pytest.mark.parametrize(
    ("first", "second"),
    [(np.array([1], "M8[s]"), np.array([1], "M8[ms]")), (["a"], [b"\xff"])],
    ids=["units", "text and bytes"],
)
def test_parts_must_agree_on_what_a_column_means(store, form, first, second):
    store({"x": first}, key="k", part=0, num_parts=2)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r'"x" holds .* in one part'):
        store(form({"x": second}), key="k", part=1, num_parts=2)
    assert len(store(form({"x": first}), key="k", part=1, num_parts=2)) == 2


def test_batches_are_cut_by_their_own_decoded_size(tmp_path):
    def sizes(source):
        return [batch.rows for batch in source.batches(0)]

    large = pa.table({"x": np.zeros(2 * source.BATCH_BYTES // 8)})
    assert sizes(StreamSource(large.slice(0, 5000).to_reader(100), Fills(None))) == [5000]
    repeated = pa.table({"x": pa.DictionaryArray.from_arrays([0] * 4000, ["x" * 16_000])})
    assert sizes(NestSource(repeated, Fills(None)))[0] == 1024
    pq.write_table(repeated, file := str(tmp_path / "file"), store_schema=False)
    records = ParquetSource([file], str(tmp_path), None, Fills(None), 0, 1).records(0)
    assert [len(record) for record in records] == [1024, 1024, 1024, 928]
