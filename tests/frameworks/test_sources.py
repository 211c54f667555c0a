"""Snapshots under PyTorch's DataLoader and Grain."""

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process

SIZE = 24


def view_in(folder):
    """Its ids are 23, 22, ... 0, and its batches are large enough for the kernels' threads."""
    ids = np.arange(2 * SIZE)
    images = np.broadcast_to(ids[:, None].astype(np.float32), (2 * SIZE, 1 << 17))
    snap = tdb.materialize({"id": ids, "image": images, "name": [f"n{i}" for i in ids]}, folder)
    halves = [
        snap.select(range(SIZE // 2, SIZE)),
        snap.filter(lambda batch: batch["id"] < SIZE // 2),
    ]
    return tdb.concat(halves).select((np.arange(SIZE)[::-1] + SIZE // 2) % SIZE)


def ids_in(batches):
    ids = []
    for batch in batches:
        ids += batch["id"].tolist()
        assert (batch["image"] == batch["id"][:, None]).all()
        assert list(batch["name"]) == [b"n%d" % i for i in batch["id"].tolist()]
    return ids


@pytest.mark.parametrize("method", [None, "fork", "spawn"])
def test_pytorch_loads_a_view(tmp_path, method):
    pytest.importorskip("torch")

    def work():
        import torch

        view = view_in(tmp_path)
        view.__getitems__(range(SIZE))  # A child inherits a reader whose threads have started.
        tf.matmul(tf.ones([300, 300]), tf.ones([300, 300]))
        workers = {None: 0, "fork": 2, "spawn": 1}[method]
        loader = torch.utils.data.DataLoader(
            view, 10, num_workers=workers, multiprocessing_context=method
        )
        batches = list(loader)
        assert batches[0]["image"].dtype == torch.float32 and batches[0]["id"].dtype == torch.int64
        return ids_in(batches)

    assert in_new_process(work) == [*range(SIZE)][::-1]


def test_pytorchs_own_datasets_and_collate_functions_compose_with_a_snapshot(tmp_path):
    torch = pytest.importorskip("torch")
    data = torch.utils.data
    snap = tdb.materialize({"ids": [np.arange(1, 2 + i % 3) for i in range(6)]}, tmp_path)

    def pad(rows):
        tensors = [torch.from_numpy(row["ids"]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True).tolist()

    def batches(dataset):
        return list(data.DataLoader(dataset, 2, collate_fn=pad))

    assert batches(data.Subset(snap, torch.tensor([2, 0, 1]))) == [[[1, 2, 3], [1, 0, 0]], [[1, 2]]]
    assert batches(data.ConcatDataset([snap.numpy_rows()] * 2)) == batches(snap) * 2


@pytest.mark.parametrize("as_source", [lambda snap: snap, tdb.Snapshot.numpy_rows])
def test_grain_reads_a_view_on_threads_and_a_checkpointer_resumes_it(tmp_path, as_source):
    grain = pytest.importorskip("grain")
    source = as_source(view_in(tmp_path / "rows"))

    def batches():
        return iter(grain.MapDataset.source(source).shuffle(1).batch(5).to_iter_dataset())

    saved, restored = batches(), batches()
    first = ids_in([next(saved)])
    tdb.Checkpointer(tmp_path / "run", batches=saved).save(1)
    assert tdb.Checkpointer(tmp_path / "run", batches=restored).load() == 1
    rest = ids_in(restored)
    assert rest == ids_in(saved) and sorted(first + rest) == [*range(SIZE)]


def test_grain_reads_a_view_in_a_process_of_its_own(tmp_path):
    grain = pytest.importorskip("grain")
    view = view_in(tmp_path)
    rows = grain.MapDataset.concatenate(
        [grain.MapDataset.source(view), grain.MapDataset.source(view.numpy_rows())]
    )
    batches = rows.batch(6).to_iter_dataset().mp_prefetch(grain.MultiprocessingOptions(1))
    assert ids_in(batches) == [*range(SIZE)][::-1] * 2


def test_grain_refuses_the_state_of_another_view(tmp_path):
    grain = pytest.importorskip("grain")
    snap = tdb.materialize(np.arange(8), tmp_path)

    def batches(rows):
        sampler = grain.samplers.IndexSampler(4, grain.sharding.NoSharding(), num_epochs=1)
        source = snap.select(rows).numpy_rows()
        return iter(grain.DataLoader(data_source=source, sampler=sampler))

    saved, restored = batches(range(4)), batches(range(4))
    assert next(saved) == 0
    restored.set_state(saved.get_state())
    assert list(restored) == [1, 2, 3]
    with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
        batches(range(4, 8)).set_state(saved.get_state())
