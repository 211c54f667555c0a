"""Whatever takes a path takes the URL of an object store."""

import json
import os
import pickle
import resource
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.cloud import servers
from tests.cloud.rows import (
    EVERY_STORE,
    TWO_STORES,
    apart_from_the_proxy,
    ids_in,
    read_ids,
    start_program,
    write_blocks,
    write_one_file,
)
from tests.processes import DEADLINE_SECONDS, forked, in_new_process
from tests.resuming import plain
from tf_databuf import cli, paths
from tf_databuf.cloud import client, places, stores
from tf_databuf.snapshots.listing import list_snapshots


@EVERY_STORE
def test_keys_and_orders_are_those_of_a_disk(store, tmp_path):
    rows = tf.data.Dataset.range(300).map(lambda i: {"ids": tf.range(i), "s": tf.as_string(i)})
    remote, local = tdb.materialize(rows, store.url), tdb.materialize(rows, tmp_path)
    assert os.path.basename(remote.path) == os.path.basename(local.path)
    assert remote.identity == local.identity
    remote.verify()
    orders = [snap.dataset(7, shuffle=True, shuffle_window=1 << 16) for snap in (remote, local)]
    assert plain(list(orders[0])) == plain(list(orders[1]))
    assert plain(list(rows.apply(tdb.snapshot(store.url)))) == plain(list(rows))
    assert [(each.path, each.state, each.rows) for each in list_snapshots(store.url)] == [
        (remote.path, "finished", 300)
    ]


@EVERY_STORE
def test_parts_views_and_streams(store, tmp_path):
    def use(root):
        for part in (1, 0):
            rows = tf.data.Dataset.range(20 * part + 1, 20 * part + 21)
            rows = rows.map(lambda i: {"ids": tf.range(i), "n": i})
            snap = tdb.materialize(rows, root, key="k", part=part, num_parts=2)
        view = snap.filter(lambda batch: batch["n"] % 2 == 0)
        more = view.with_columns(lambda batch: {"m": batch["n"] * 2}, root).save(root)
        packed = tdb.pack(view, 16, by="ids").dataset(2)
        mixed = tdb.mix({"a": snap, "b": view}, weights={"a": 1, "b": 2})
        return plain([more[:], list(packed), list(mixed.dataset(4, shuffle=False).take(5))])

    assert use(store.url) == use(tmp_path)


@TWO_STORES
def test_a_writing_pass_resumes_and_a_legacy_snapshot_is_reused(store, tmp_path):
    def write_and_resume(url=store.url):
        rows = tf.data.Dataset.range(100).apply(tdb.snapshot(url, key="k"))
        first, second = iter(rows), iter(rows)
        before = [int(next(first)) for _ in range(20)]
        saved = tf.train.Checkpoint(rows=first).write(f"{url}/checkpoint")
        tf.train.Checkpoint(rows=second).read(saved)
        return before, list(map(int, second))

    assert apart_from_the_proxy(store, write_and_resume) == (list(range(20)), list(range(20, 100)))
    assert plain(tdb.Snapshot.open(f"{store.url}/k")[:]) == list(range(100))

    legacy = tf.data.Dataset.range(50).apply(tdb.legacy_snapshot(store.url))
    assert [list(map(int, legacy)) for _ in range(2)] == [list(range(50))] * 2


def test_more_shards_than_open_files(store):
    rows = tf.data.Dataset.range(260)
    rows = rows.apply(tdb.snapshot(store.url, key="k", shard_func=lambda i: i % 130))
    assert list(map(int, rows)) == list(range(260))
    assert plain(tdb.Snapshot.open(f"{store.url}/k")[:]) == list(range(260))


@EVERY_STORE
def test_a_large_file_is_uploaded_in_parts(store):
    snap = write_one_file(store.url, 20)
    assert sorted(r.sent >> 20 for r in store.requests if r.is_a_part) == [4, 8, 8]
    assert read_ids(snap.path) == list(range(len(snap)))


def test_a_writer_waits_for_a_slow_store_and_keeps_no_file(store, tmp_path):
    def write():
        os.environ.update(environment)
        tdb.load_ops()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        with pytest.raises(tf.errors.PermissionDeniedError):
            write_one_file(url, 400, lambda number: (tmp_path / str(number)).touch())

    def refuse_once_the_input_rests(request):
        if request.is_a_part:
            made_mib = set()
            while (made := len(os.listdir(tmp_path))) not in made_mib:
                made_mib.add(made)
                time.sleep(0.5)
            rests.append(made)
            return 403

    url, environment, rests = store.url, store.environment, []
    store.rule = refuse_once_the_input_rests
    in_new_process(write)
    assert rests[0] < 200  # Five parts, and the 128 MiB of blocks that may queue before them.


@pytest.mark.parametrize(
    "files", ["", "/*", "/**/*.parquet", "/year=202[34]", "/year=2024/a.parquet"]
)
def test_parquet_files_are_found_as_on_a_disk(files, store, tmp_path):
    names = ["year=2023/a.parquet", "year=2024/a.parquet", "year=2024/b.parquet", "_tmp/c.parquet"]
    for number, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"x": np.arange(5) + 10 * number}), tmp_path / name)
        store.client.upload_file(tmp_path / name, store.bucket, f"my data/{name}")
    expected = plain(tdb.from_parquet(f"{tmp_path}{files}", tmp_path / "out")[:])
    made = [tdb.from_parquet(f"{store.url}{files}", f"{store.url}/out") for _ in range(2)]
    assert made[0].path == made[1].path
    assert plain(made[0][:]) == expected


@pytest.mark.parametrize("piece", [100_000, 17 << 20])
def test_gfile_reads_what_it_wrote_in_few_requests(piece, store):
    contents, name = np.random.default_rng(0).bytes(40 << 20), f"{paths.resolve(store.url)}/a/b"
    tf.io.write_file(name, contents)  # GFile.write keeps the GIL, which the proxy needs.
    store.requests = []
    with tf.io.gfile.GFile(name, "rb") as file:
        assert b"".join(iter(lambda: file.read(piece), b"")) == contents
        assert len(store.requests) <= 10
        file.seek(5)
        assert file.read(9) == contents[5:14]
    assert tf.io.read_file(name).numpy() == contents
    assert tf.io.gfile.glob(f"{store.url}/*/[bc]") == [name]


@TWO_STORES
def test_a_log_shows_what_was_flushed_and_is_uploaded_only_then(store):
    name = f"{paths.resolve(store.url)}/log"
    for mode, expected in (("w", b""), ("a", b"one two ")):
        with tf.io.gfile.GFile(name, mode) as file:
            for word in ("one ", "two "):
                file.write(word)
                file.flush()
                expected += word.encode()
                assert client.read(name, 100) == expected
            store.requests = []
            file.flush()
        assert not store.requests


def test_stock_data_is_imported_within_the_store(store):
    tf.data.Dataset.range(20).save(f"{paths.resolve(store.url)}/stock")
    assert plain(tdb.import_snapshot(f"{store.url}/stock", store.url)[:]) == list(range(20))


@EVERY_STORE
def test_the_command(store, capsys):
    snap = write_blocks(store.url, 1)
    for words in (["ls", store.url], ["verify", snap.path], ["gc", store.url]):
        assert not cli.main(words)
    assert "finished" in capsys.readouterr().out
    assert not cli.main(["gc", store.url, "--older-than", "0s"])
    assert client.walk(store.url) == {}


@pytest.mark.parametrize("files", ["in", "in/*.parquet", "in/a.parquet", "stock"])
def test_the_command_tells_parquet_from_stock_data(files, store, tmp_path, capsys):
    pq.write_table(pa.table({"x": np.arange(7)}), tmp_path / "a")
    store.client.upload_file(tmp_path / "a", store.bucket, "my data/in/a.parquet")
    store.client.put_object(Bucket=store.bucket, Key="my data/in/_SUCCESS", Body=b"{}")
    tf.data.Dataset.range(7).save(f"{paths.resolve(store.url)}/stock")
    assert not cli.main(["import", f"{store.url}/{files}", f"{store.url}/out"])
    assert capsys.readouterr().out.endswith(": 7 rows\n")


@TWO_STORES
def test_a_checkpointer_keeps_the_newest(store):
    counter = tf.Variable(0)
    saver = tdb.Checkpointer(store.url, max_to_keep=2, counter=counter)
    for step in range(4):
        counter.assign(10 * step)
        saver.save(step)
    counter.assign(40)
    saver.save(4, blocking=False)
    saver.wait()
    url = store.url

    def load():
        loader = tdb.Checkpointer(url, counter=(restored := tf.Variable(-1)))
        return loader.load(), int(restored), [each.step for each in loader.checkpoints()]

    assert apart_from_the_proxy(store, load) == (4, 40, [4, 3])


@TWO_STORES
def test_fit_resumes_with_the_same_weights(store):
    import keras

    def weights_after(folder, *epochs):
        for count in epochs:
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
            model.compile("adam", "mse")
            data = tdb.Snapshot.open(path).dataset(8, shuffle=True)
            tdb.fit(model, data, epochs=count, checkpoint_dir=folder, verbose=0)
        loaded = keras.models.clone_model(model)
        tdb.load_weights(loaded, folder)
        assert plain(loaded.get_weights()) == plain(model.get_weights())
        return plain(model.get_weights())

    x = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
    path = tdb.materialize((x, x.sum(1)), store.url).path
    url = store.url
    resumed, unbroken = apart_from_the_proxy(
        store, lambda: (weights_after(f"{url}/a", 1, 2), weights_after(f"{url}/b", 2))
    )
    assert any(r.method == "GET" and "/a/" in r.path and ".data-" in r.path for r in store.requests)
    assert resumed == unbroken


def use_options(store, monkeypatch):
    """The environment then has a wrong endpoint on this machine, and wrong keys."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{store.endpoint}/wrong")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "wrong")
    keys = {"access_key_id": servers.USER, "secret_access_key": servers.SECRET}
    return {"endpoint": store.endpoint, **keys}


def test_options_win_and_reach_nothing_that_is_stored(store, monkeypatch, tmp_path, capfd):
    options = use_options(store, monkeypatch)
    tdb.configure_storage(store.url, storage_options=options)
    path = write_blocks(store.url, 1).path
    snap = tdb.Snapshot.open(path, cache_dir=tmp_path / "cache", storage_options=options)
    batches = iter(dataset := snap.dataset(8))
    assert ids_in([next(batches)]) == list(range(8))
    tf.train.Checkpoint(batches=batches).write(tmp_path / "checkpoint")
    keys = [each["Key"] for each in store.client.list_objects_v2(Bucket=store.bucket)["Contents"]]
    kept = [
        *(store.client.get_object(Bucket=store.bucket, Key=key)["Body"].read() for key in keys),
        *(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()),
        pickle.dumps(snap),
        dataset._as_serialized_graph().numpy(),
        "".join((*keys, repr(snap), *capfd.readouterr())).encode(),
    ]
    for secret in (servers.USER, servers.SECRET):
        assert not any(secret.encode() in each for each in kept)


@pytest.mark.parametrize("url", ["s3://me:hid/den@{}/a", "az://{}/a?sv=1&sig=hidden"])
def test_a_url_with_credentials_is_refused_and_not_repeated(url, store):
    with pytest.raises(ValueError, match="no key or signature") as caught:
        tdb.Snapshot.open(url.format(store.bucket))
    assert "hid" not in str(caught.value)
    assert not store.requests
    assert paths.normalize(name := f"{store.url}/12:30/me@home?") == name


def test_a_key_does_not_follow_the_credentials(store, tmp_path):
    def folders():
        snap = tdb.Snapshot.open(path)
        rows = tf.data.Dataset.range(4).batch(2).map(snap.gather)
        made = tdb.materialize(rows, tmp_path), snap.select([1]).save(tmp_path)
        snap.with_columns(lambda batch: {"n": batch[:, 0] + len(snap)}, tmp_path)
        return [each.path for each in made], sorted(os.listdir(tmp_path))

    path = write_blocks(store.url, 1).path
    before = folders()
    keys = {"access_key_id": servers.USER, "secret_access_key": servers.SECRET}
    tdb.configure_storage(store.url, storage_options=keys)
    assert folders() == before


def test_the_released_endpoint_variable_serves(store, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "")
    monkeypatch.setenv("S3_ENDPOINT", store.endpoint)
    settings = places.route(store.url)["settings"]
    assert stores.variables_of(settings)[1]["AWS_ENDPOINT"] == store.endpoint
    assert read_ids(write_blocks(store.url, 1).path) == list(range(64))


def test_a_timeout_leaves_the_keys_alone_and_keys_the_retries(store, monkeypatch):
    options = use_options(store, monkeypatch)
    tdb.configure_storage(store.url, storage_options=options | {"max_retries": 1})
    path = write_blocks(store.url, 1).path
    assert len(tdb.Snapshot.open(path, storage_options={"timeout": 30})) == 64
    store.requests, store.rule = [], lambda request: 503
    with pytest.raises(tf.errors.UnavailableError):
        tdb.Snapshot.open(path, storage_options=options)
    assert len(store.requests) == 2


@pytest.mark.parametrize(
    ("more", "endpoint"),
    [
        ("EndpointSuffix=core.windows.net", None),
        ("EndpointSuffix=core.example", "https://me.blob.core.example"),
        ("EndpointSuffix=core.example;BlobEndpoint=http://127.0.0.1", "http://127.0.0.1"),
    ],
)
def test_a_connection_string_names_its_cloud(more, endpoint):
    given = {"AZURE_STORAGE_CONNECTION_STRING": f"AccountName=me;AccountKey=a2V5==;{more};"}
    found = stores.variables_of(json.dumps({"options": {}, "environment": given}))[1]
    assert found["AZURE_STORAGE_ACCOUNT_KEY"] == "a2V5=="
    assert found.get("AZURE_STORAGE_ENDPOINT") == endpoint


def test_loader_workers_take_the_options(store, monkeypatch):
    tdb.configure_storage(store.url, storage_options=use_options(store, monkeypatch))
    snap = write_blocks(store.url, 1)

    class Rows(tdb.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            assert not any(
                servers.SECRET in os.environ[name] for name in os.environ if "TF_" in name
            )
            return snap[index].numpy()

    with tdb.DataLoader(Rows(), batch_size=4, num_workers=1) as loader:
        assert ids_in(loader) == list(range(8))


def test_a_forked_child_has_a_gateway_of_its_own(store):
    path = write_blocks(store.url, 1).path
    assert paths.exists(path)
    assert forked(lambda: paths.names_in(store.url)) == ["k"]
    assert read_ids(path) == list(range(64))


def test_a_service_worker_needs_only_load_ops(store):
    snap = write_blocks(store.url, 1)
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    program = """
import tensorflow as tf
tdb.load_ops()
service = tf.data.experimental.service
service.WorkerServer(service.WorkerConfig(sys.argv[1], "127.0.0.1:%port%")).join()
"""
    address = dispatcher.target.replace("localhost", "127.0.0.1")
    with start_program(program, address.removeprefix("grpc://")) as worker:
        try:
            served = snap.dataset(8).apply(service.distribute("distributed_epoch", address))
            assert sorted(ids_in(served)) == list(range(64))
        finally:
            worker.kill()
            worker.wait(DEADLINE_SECONDS)
