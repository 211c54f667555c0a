"""Stores that fail, stall, refuse, or are raced for."""

import collections
import concurrent.futures
import itertools
import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.cloud import servers
from tests.cloud.proxy import CUT, DROPPED, LOST
from tests.cloud.rows import (
    EVERY_STORE,
    TWO_STORES,
    ids_in,
    read_ids,
    start_program,
    write_blocks,
    write_one_file,
)
from tests.processes import DEADLINE_SECONDS, wait_until
from tests.resuming import plain
from tf_databuf import paths
from tf_databuf.snapshots.listing import list_snapshots


@pytest.fixture
def stall():
    """A rule's way never to answer."""
    over = threading.Event()
    yield lambda: over.wait(DEADLINE_SECONDS) and DROPPED
    over.set()


def once_each(fault):
    seen = collections.Counter()

    def rule(request):
        seen[key := (request.method, request.path, request.query)] += 1
        return fault(request) if seen[key] == 1 else None

    return rule


@pytest.mark.parametrize("fault", [500, 503, 429, LOST, DROPPED])
def test_every_request_is_tried_again(fault, store):
    store.rule = once_each(lambda request: fault)
    assert read_ids(write_blocks(store.url, 2).path) == list(range(128))


@TWO_STORES
@pytest.mark.parametrize("fault", [503, LOST, DROPPED])
def test_the_parts_of_an_upload_are_tried_again(fault, store):
    store.rule = once_each(
        lambda request: fault if re.search("upload|block", request.query) else None
    )
    assert read_ids(write_one_file(store.url, 10).path) == list(range(640))
    assert sum(request.is_a_part for request in store.requests) == 2 * 2


def test_an_upload_that_the_store_has_dropped_is_not_taken_for_an_older_object(store):
    name = f"{paths.resolve(store.url)}/file"
    tf.io.write_file(name, bytes(9 << 20))
    store.rule = lambda r: 404 if r.method == "POST" and "uploadId" in r.query else None
    with pytest.raises(tf.errors.NotFoundError, match=name):
        tf.io.write_file(name, b"x" * (9 << 20))


@pytest.mark.parametrize("kind", ["cut", "timeout"])
def test_a_read_that_breaks_off_is_tried_again(kind, store, stall):
    path = write_blocks(store.url, 2).path
    tdb.configure_storage(path, storage_options={"timeout": 2})
    fault = stall if kind == "timeout" else lambda: CUT
    store.rule = once_each(lambda request: fault() if request.method == "GET" else None)
    assert read_ids(path) == list(range(128))


def test_tries_are_spaced_out_and_counted(store):
    path, times = write_blocks(store.url, 1).path, []
    store.rule = lambda request: times.append(time.monotonic()) or 503
    with pytest.raises(tf.errors.UnavailableError):
        tdb.Snapshot.open(path, storage_options={"max_retries": 4})
    assert len(times) == 5
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) >= 0.1


@pytest.mark.parametrize(("fault", "cause"), [(503, "503"), (CUT, "body"), (DROPPED, "HTTP error")])
def test_an_outage_names_the_url_and_the_cause_and_the_iterator_goes_on(fault, cause, store):
    path = write_blocks(store.url, 3).path
    snap = tdb.Snapshot.open(path, storage_options={"max_retries": 1})
    batches = iter(snap.dataset(32, shuffle=True, epoch=0))
    store.rule = lambda request: fault if request.reads_rows else None
    with pytest.raises(tf.errors.UnavailableError, match=f"{path}/.*snapshot: .*{cause}") as caught:
        next(batches)
    assert servers.USER not in str(caught.value)
    store.rule = lambda request: None
    assert ids_in(batches) == read_ids(path, shuffle=True, epoch=0)


@pytest.mark.parametrize("part", ["uploads", "partNumber=1", "snapshot.metadata"])
def test_an_outage_while_writing_commits_nothing_and_the_next_call_writes_all(part, store):
    def rule(request):
        if request.commits if part == "snapshot.metadata" else part in request.query:
            return 503

    tdb.configure_storage(store.url, storage_options={"max_retries": 1})
    store.rule = rule
    with pytest.raises(tf.errors.UnavailableError, match=f"{store.url}/k/.*503"):
        write_one_file(store.url, 10)
    assert not paths.exists(f"{store.url}/k/snapshot.metadata")
    store.rule = lambda request: None
    assert read_ids(write_one_file(store.url, 10).path) == list(range(640))


@TWO_STORES
def test_a_missing_bucket_fails_at_once(store):
    url = store.url.replace(store.bucket, "no-such-bucket")
    message = f"{url}.*(NoSuchBucket|ContainerNotFound)"
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        tdb.Snapshot.open(url)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        write_blocks(url, 1)
    with pytest.raises(OSError, match=message):
        list_snapshots(url)
    assert len(store.requests) <= 6
    with pytest.raises(tf.errors.NotFoundError, match="no snapshot"):
        tdb.Snapshot.open(store.url)


@EVERY_STORE
def test_a_denied_key_fails_at_once_and_is_not_shown(store, monkeypatch):
    if store.url.startswith("az"):
        text = f"AccountName=a;SharedAccessSignature=sig=hidden;BlobEndpoint={store.endpoint}/a"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    store.rule = lambda request: 403
    with pytest.raises(tf.errors.PermissionDeniedError, match=f"{store.url}.*403") as denied:
        tdb.Snapshot.open(store.url)
    with pytest.raises(PermissionError, match=f"{store.url}.*403") as unlisted:
        list_snapshots(store.url)
    assert len(store.requests) == 2
    for secret in (servers.USER, servers.SECRET, "hidden"):
        assert secret not in f"{denied.value} {unlisted.value}"


def test_a_password_in_the_endpoint_is_not_shown(store):
    store.rule = lambda request: 403
    options = {"endpoint": store.endpoint.replace("://", "://me:hidden@")}
    with pytest.raises(tf.errors.PermissionDeniedError, match=store.endpoint) as denied:
        tdb.Snapshot.open(store.url, storage_options=options)
    assert "hidden" not in str(denied.value)


def test_bad_options_are_named_without_their_values(store):
    with pytest.raises(tf.errors.InvalidArgumentError, match="pasword") as caught:
        tdb.Snapshot.open(store.url, storage_options={"pasword": "hidden"})
    assert "hidden" not in str(caught.value)
    with pytest.raises(TypeError, match="not a list"):
        tdb.Snapshot.open(store.url, storage_options={"token": ["hidden"]})
    with pytest.raises(ValueError, match="cache_bytes"):
        tdb.Snapshot.open(store.url, cache_bytes=-1)
    with pytest.raises(ValueError, match="local folder"):
        tdb.Snapshot.open(store.url, cache_dir=store.url)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        *(("timeout", value, "seconds") for value in ("30s", 0, float("inf"), float("nan"))),
        ("retry_timeout", -1, "seconds"),
        ("max_retries", -1, "0"),
        ("endpoint", "127.0.0.1:9", "http://"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:9", "http://"),
    ],
)
def test_a_bad_timeout_or_endpoint_is_refused_when_it_is_given(name, value, message, store):
    with pytest.raises((TypeError, ValueError), match=f"'{name.lower()}'.*{message}"):
        tdb.configure_storage(store.url, storage_options={name: value})


def test_damage_names_the_file(store):
    path = write_blocks(store.url, 1).path
    listed = store.client.list_objects_v2(Bucket=store.bucket)["Contents"]
    (key,) = (each["Key"] for each in listed if each["Key"].endswith(".snapshot"))
    store.client.put_object(Bucket=store.bucket, Key=key, Body=b"short")
    with pytest.raises(tf.errors.DataLossError, match=r"\.snapshot has 5 bytes"):
        read_ids(path)
    store.client.delete_object(Bucket=store.bucket, Key=key)
    with pytest.raises(tf.errors.DataLossError, match=r"\.snapshot is missing"):
        read_ids(path)


@EVERY_STORE
def test_a_commit_that_comes_late_replaces_nothing(store):
    def write(first):
        rows = tf.data.Dataset.range(first, first + 9).apply(tdb.snapshot(store.url, key="k"))
        return list(map(int, rows))

    def hold_the_first(request):
        if request.commits and not held.is_set():
            held.set()
            release.wait(DEADLINE_SECONDS)

    held, release = threading.Event(), threading.Event()
    store.rule = hold_the_first
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        late = pool.submit(write, 0)
        assert held.wait(DEADLINE_SECONDS)
        try:
            assert write(100) == list(range(100, 109))
        finally:
            release.set()
        assert late.result() == list(range(9))
    assert plain(tdb.Snapshot.open(f"{store.url}/k")[:]) == list(range(100, 109))


def test_a_store_without_put_if_absent_still_commits(store):
    tdb.configure_storage(store.url, storage_options={"conditional_put": "disabled"})
    assert read_ids(write_blocks(store.url, 1).path) == list(range(64))


def gateways_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in text_of(each).split()]
    return [each for each in children if "cloud.gateway" in text_of(f"/proc/{each}/cmdline")]


def text_of(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def test_a_gateway_that_dies_is_replaced(store):
    path = write_blocks(store.url, 1).path
    list_snapshots(path)
    gateways = gateways_of(os.getpid())
    assert gateways
    for pid in gateways:
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert read_ids(path) == list(range(64))
    assert len(list_snapshots(path)) == 1


def test_a_listing_outlasts_sigterm_to_its_gateway(store):
    def terminate(request):
        store.rule = lambda request: None
        for pid in gateways_of(os.getpid()):
            os.kill(pid, signal.SIGTERM)
        return DROPPED

    path = write_blocks(store.url, 1).path
    store.rule = terminate
    assert len(list_snapshots(path)) == 1


def test_ctrl_c_ends_each_wait_and_the_exit_waits_for_nothing(store, stall):
    program = """
import signal, time
import tensorflow as tf
signal.signal(signal.SIGINT, signal.default_int_handler)
snap = tdb.Snapshot.open(sys.argv[1], storage_options={"timeout": 3600})
for wait in (
    lambda: next(iter(snap.dataset(32, shuffle=True))),
    lambda: tdb.Snapshot.open(f"{snap.path}/stalls"),
    lambda: tdb.materialize(tf.data.Dataset.range(3), f"{snap.path}/upload", key="k"),
):
    try:
        wait()
    except KeyboardInterrupt:
        print("interrupted", flush=True)
time.sleep(0.5)
options = tf.data.Options()
options.experimental_warm_start = True
left_waiting = iter(snap.dataset(32).prefetch(2).with_options(options))
time.sleep(0.5)
"""

    def rule(request):
        is_upload = request.method == "PUT" and "upload" in request.path
        for number, stalls in enumerate(
            (request.reads_a_block, "stalls" in request.path, is_upload)
        ):
            if stalls:
                stalled[number].set()
                return stall()

    path = write_blocks(store.url, 80).path
    stalled, store.rule = [threading.Event() for _ in range(3)], rule
    with start_program(program, path) as child:
        try:
            for event in stalled:
                assert event.wait(DEADLINE_SECONDS)
                gateways = gateways_of(child.pid)
                for pid in (child.pid, *gateways):  # As a terminal does.
                    os.kill(pid, signal.SIGINT)
                assert child.stdout.readline() == "interrupted\n", child.communicate()[1]
            assert "Traceback" not in child.communicate(timeout=DEADLINE_SECONDS / 2)[1]
        finally:
            child.kill()
    assert child.returncode == 0
    assert gateways
    wait_until(lambda: not any(text_of(f"/proc/{p}/cmdline") for p in gateways), "gateways end")
