"""`concat` and `save`."""

import json
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.resuming import plain
from tests.snapshots.on_disk import data_files


def test_shapes_widen_whatever_the_order(tmp_path):
    members = [tdb.materialize({"x": np.full((2, size, 3), size)}, tmp_path) for size in (1, 2)]
    for order in (members, members[::-1]):
        assert tdb.concat(order).element_spec["x"].shape == tf.TensorShape([None, 3])
    both = tdb.concat(member.path for member in members)
    assert plain(both.gather([0, 3])["x"]) == [[[1] * 3, [0] * 3], [[2] * 3] * 2]
    assert [len(batch["x"]) for batch in tdb.bucketed(both, "x", 2, boundaries=[1, 2])].count(
        2
    ) == 1


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            {"x": [1], "t": np.array([1], "M8[s]"), "y": [1]},
            '"y" is in member 2 but not in member 0',
        ),
        ({"x": [1]}, '"t" is in member 0 but not in member 2'),
        (
            {"x": [1.0], "t": np.array([1], "M8[s]")},
            r'"x" is int64\[\] in member 0, but float64\[\] in member 2',
        ),
        (
            {"x": [[1]], "t": np.array([1], "M8[s]")},
            r'"x" is int64\[\] in member 0, but int64\[1\]',
        ),
        (
            {"x": [1], "t": np.array([1], "M8[D]")},
            r'"t" holds datetime64\[s\] .* but datetime64\[D\] in member 2',
        ),
    ],
)
def test_the_column_where_members_disagree_is_named(tmp_path, other, message):
    first = tdb.materialize({"x": [1], "t": np.array([1], "M8[s]")}, tmp_path)
    with pytest.raises(ValueError, match=message):
        tdb.concat([first, first, tdb.materialize(other, tmp_path)])


def test_zones_and_ordered_categories_have_to_agree(tmp_path):
    noon, ordered = pd.to_datetime(["2026-01-01 12:00"]), {"ordered": True}
    for first, second, message in [
        (noon.tz_localize("Asia/Tokyo"), noon, "in a time zone in member 0"),
        (
            pd.Categorical(["a"], ["a", "c"], **ordered),
            pd.Categorical(["a"], ["a", "b", "c"], **ordered),
            "ordered",
        ),
    ]:
        members = [tdb.materialize(pd.DataFrame({"x": x}), tmp_path) for x in (first, second)]
        with pytest.raises(ValueError, match=message):
            tdb.concat(members)


def test_concat_takes_a_list_of_snapshots(tmp_path):
    snap = tdb.materialize([1], tmp_path)
    with pytest.raises(TypeError, match="a list of snapshots"):
        tdb.concat(snap)
    with pytest.raises(TypeError, match="takes a Snapshot"):
        tdb.concat([snap, snap.dataset()])
    with pytest.raises(ValueError, match="at least one"):
        tdb.concat([])
    assert tdb.concat([snap.select([]), snap]).identity == snap.identity


def test_ten_years_of_days_need_no_descriptor_each(tmp_path):
    days = [tdb.materialize(np.arange(3) + 3 * day, tmp_path / "first").path for day in range(2)]
    for day in range(3650):
        shutil.copytree(days[day % 2], tmp_path / str(day), copy_function=os.link)

    def read():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        view = tdb.concat(tmp_path / str(day) for day in range(3650))
        rows = np.concatenate(list(view.dataset(512, shuffle=True)))
        return np.bincount(rows).tolist(), len(Path("/proc/self/maps").read_text().splitlines())

    counts, mappings = in_new_process(read)
    assert counts == [1825] * 6 and mappings < 20_000


def test_members_share_one_cache(tmp_path):
    """Each has 100 MiB to uncompress, which is under a cache's 256 MiB."""
    zeros = np.zeros((100, 1 << 20), np.uint8)
    members = [tdb.materialize(zeros + i, tmp_path, "SNAPPY") for i in range(3)]
    loaded = tdb.load_ops().databuf_bytes_loaded

    def loads_again(view):
        for _ in range(2):
            before = int(loaded())
            for start in range(0, len(view), 20):
                view.gather(range(start, start + 20))
        return int(loaded()) > before

    assert not loads_again(tdb.concat(members[:2])) and loads_again(tdb.concat(members))


def test_a_member_that_is_damaged_or_replaced_is_named(tmp_path):
    first, second = (tdb.materialize([i], tmp_path / str(i), key="k") for i in range(2))
    view = tdb.concat([first, second])
    (file,) = data_files(tmp_path / "1")
    file.write_bytes(bytes(file.stat().st_size))
    for read in (view.verify, lambda: view[1]):
        with pytest.raises(tf.errors.DataLossError, match=second.path):
            read()
    assert view[0] == 0
    shutil.rmtree(second.path)
    tdb.materialize([7], tmp_path / "1", key="k")
    with pytest.raises(tf.errors.FailedPreconditionError, match="other rows"):
        list(view.dataset(2))


def test_save_is_keyed_by_the_view_and_keeps_every_kind_of_column(tmp_path):
    def row(i):
        return {
            "image": tf.fill([i, i % 3, 2], i),
            "any_rank": tf.ensure_shape(tf.ones(tf.ones([i % 3], tf.int64)), None),
            "ragged": tf.RaggedTensor.from_row_lengths(tf.range(i), [i, 0]),
            "sparse": tf.sparse.from_dense([i, 0]),
            "words": tf.fill([i], "word"),
        }

    def text(snap):
        return [str(tf.nest.map_structure(np.asarray, row, expand_composites=True)) for row in snap]

    snap = tdb.materialize(tf.data.Dataset.range(6).map(row), tmp_path, metadata={"a": 1})
    for view in (snap.select([5, 0, 1]), snap.select([4, 2, 3]).drop_columns("any_rank")):
        saved = view.save(tmp_path / "saved")
        assert text(saved) == text(view) and saved.metadata == {"a": 1}
        assert view.save(tmp_path / "saved").path == saved.path
    assert len(os.listdir(tmp_path / "saved")) == 2


def version_of(snap):
    return json.loads(Path(snap.path, "snapshot.metadata").read_text())["version"]


def test_save_rewrites_many_small_files_and_version_1(tmp_path):
    for part in range(40):
        scattered = tdb.materialize(
            [part], tmp_path / "scattered", key="k", part=part, num_parts=40
        )
    assert scattered.save(tmp_path / "compact").identity == scattered.identity
    assert (
        len(data_files(tmp_path / "scattered")) == 40 and len(data_files(tmp_path / "compact")) == 1
    )

    released = Path(__file__).parents[1] / "released/0.1/files"
    for name in ("AUTO", "SNAPPY"):
        old = tdb.Snapshot.open(released / "snapshots" / name)
        new = old.save(tmp_path / name)
        assert new.identity == old.identity
        assert (version_of(old), version_of(new)) == (1, 2)
