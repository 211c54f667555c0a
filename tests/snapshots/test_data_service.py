"""A snapshot's dataset under tf.data service, with a dispatcher and two worker processes."""

import collections
import contextlib

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import Child, wait_until

service = tf.data.experimental.service
ROWS = 1000


def work(dispatcher, ready):
    tdb.load_ops()
    config = service.WorkerConfig(dispatcher, "127.0.0.1:%port%", heartbeat_interval_ms=100)
    worker = service.WorkerServer(config)
    ready.touch()
    worker.join()


@pytest.fixture(scope="module")
def distribute(tmp_path_factory):
    tdb.load_ops()
    folder = tmp_path_factory.mktemp("service")

    def dispatch():
        tdb.load_ops()  # It builds the dataset in order to deal out its splits.
        server = service.DispatchServer()
        (folder / "port").write_text(server.target.rpartition(":")[2])
        (folder / "port").rename(folder / "dispatcher")
        server.join()

    with contextlib.ExitStack() as stack:
        stack.enter_context(Child(dispatch))
        wait_until((folder / "dispatcher").exists, "the dispatcher is up")
        address = f"127.0.0.1:{(folder / 'dispatcher').read_text()}"
        for name in ("first", "second"):
            stack.enter_context(Child(work, address, folder / name))
        wait_until(lambda: len(list(folder.iterdir())) == 3, "the workers are up")
        yield service.distribute(
            service.ShardingPolicy.DYNAMIC, f"grpc://{address}", data_transfer_protocol="grpc"
        )


@pytest.fixture(scope="module")
def snap(tmp_path_factory):
    rows = tf.data.Dataset.range(ROWS).map(lambda i: {"id": i, "ids": tf.fill([i % 3], i)})
    return tdb.materialize(rows, tmp_path_factory.mktemp("snapshots"))


def ids_of(dataset):
    return [row for batch in dataset for row in batch["id"].numpy().reshape(-1).tolist()]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"batch_size": 32},
        {"batch_size": 32, "shuffle": True, "ragged": True},
        {"batch_size": 32, "shuffle": True, "shuffle_window": 1000},
        {"batch_size": 7, "shuffle": True, "num_epochs": 3},
    ],
    ids=str,
)
def test_dynamic_sharding_yields_each_row_once(arguments, snap, distribute):
    counts = collections.Counter(ids_of(snap.dataset(**arguments).apply(distribute)))
    assert counts == dict.fromkeys(range(ROWS), arguments.get("num_epochs", 1))


def test_the_batches_are_those_of_a_local_pass(snap, distribute):
    def batches(dataset):
        return sorted((batch["id"].numpy().tolist(), batch["ids"].to_list()) for batch in dataset)

    dataset = snap.dataset(batch_size=32, shuffle=True, seed=5, epoch=2, ragged=True)
    assert batches(dataset.apply(distribute)) == batches(dataset)


def test_both_workers_take_a_share(snap, distribute):
    # Each worker numbers the batches that it makes from 0. `enumerate` would count across both.
    numbered = snap.dataset(batch_size=10, num_epochs=None).scan(0, lambda n, _: (n + 1, n))
    numbers, seen = iter(numbered.apply(distribute)), collections.Counter()

    def both_have_begun():
        seen[int(next(numbers))] += 1
        return seen[0] == 2

    wait_until(both_have_begun, "both workers have yielded a batch")


def test_a_writing_pass_is_refused(distribute, tmp_path):
    rows = tf.data.Dataset.range(ROWS).apply(tdb.snapshot(tmp_path)).apply(distribute)
    with pytest.raises(tf.errors.OpError, match=r"tdb\.materialize"):
        list(rows)
    assert not list(tmp_path.iterdir())


def test_views_and_packed_mixtures_are_dealt_out_too(snap, distribute):
    view = tdb.concat([snap.filter(lambda batch: batch["id"] % 3 > 0), snap.select([9, 2])])
    mixture = tdb.mix({"a": tdb.pack(view, 7), "b": tdb.pack(snap, 7, split=False)}, num_rows=99)
    for batches in (view.dataset(16, start=700, num_epochs=2), mixture.dataset(16, epoch=0)):
        found, expected = (
            sorted(batch["ids"].numpy().tolist() for batch in each)
            for each in (batches.apply(distribute), batches)
        )
        assert found == expected
