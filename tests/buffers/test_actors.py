"""One buffer on a server in another process, which actors in yet others reach by its name."""

import contextlib
import copy
import itertools
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.buffers import episodes
from tests.buffers.rows import SPEC, ids_of, rows
from tests.buffers.test_copies import KINDS, advance
from tests.buffers.test_rate_limit import ROW, interrupted
from tests.processes import DEADLINE_SECONDS, Child, forked, in_new_process, wait_until
from tests.resuming import plain


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def start_server(address):
    tdb.load_ops()
    # A task of its cluster that is down must not matter.
    return tf.distribute.Server({"absent": [free_address()], "replay": [address]}, "replay")


def serve(address):
    start_server(address).join()


@pytest.fixture(scope="module")
def server():
    address = free_address()
    with Child(serve, address):
        yield address


@pytest.fixture
def there(server, request):
    """The arguments that name this test's buffer."""
    return {"shared_name": request.node.name, "server": server, "timeout": DEADLINE_SECONDS}


@pytest.mark.parametrize("kind", range(3), ids=["uniform", "prioritized", "trajectory"])
def test_a_buffer_on_a_server_does_what_a_local_one_does(kind, there, tmp_path):
    def make(**where):
        return [
            lambda: tdb.DataBuffer(SPEC, 11, seed=1, **where),
            lambda: tdb.PrioritizedBuffer(SPEC, 11, seed=1, **where),
            lambda: tdb.TrajectoryBuffer(SPEC, 8, 3, seed=1, alpha=0.5, **where),
        ][kind]()

    local, remote, run = make(), make(**there), KINDS[kind][1]
    assert advance(remote, run) == advance(local, run)
    checkpointer = tdb.Checkpointer(tmp_path, buffer=remote)
    checkpointer.save(1)
    expected = advance(remote, run)
    assert tdb.Checkpointer(tmp_path, buffer=local).load() == checkpointer.load() == 1
    assert advance(pickle.loads(pickle.dumps(remote)), run) == advance(local, run) == expected


def test_functions_and_datasets_reach_the_server(there):
    def outputs(buffer):
        @tf.function
        def step(batch):
            buffer.add_step(batch, [False, False, True], env_ids=[1, 1, 1])
            drawn = buffer.get_transitions(4, stack={"obs": 2})
            assert drawn.step["obs"].shape == (4, 2, 2)
            buffer.update_priorities(drawn.ids, drawn.reward)
            return drawn, buffer.current_size

        drawn = [step(episodes.steps([first, first + 1, first + 2])) for first in (1, 4)]
        return plain((drawn, next(iter(buffer.as_dataset(3, 4, pad=True)))))

    arguments = {"data_spec": episodes.SPEC, "num_envs": 2, "max_length": 9, "seed": 0, "alpha": 1}
    remote, local = tdb.TrajectoryBuffer(**arguments, **there), tdb.TrajectoryBuffer(**arguments)
    assert outputs(remote) == outputs(local)


def test_a_killed_actor_leaves_whole_calls_and_joins_again(there):
    def join():
        return tdb.TrajectoryBuffer(SPEC, num_envs=2, max_length=10**7, **there)

    def act(env, first, calls):
        buffer = join()
        buffer.end_episodes([env])
        for start in itertools.islice(itertools.count(first, 64), calls):
            buffer.add_step(rows(range(start, start + 64)), [False] * 64, env_ids=[env] * 64)

    learner, life = join(), 10**6
    with Child(act, 0, life, 50) as steady:
        for first in (2 * life, 3 * life):
            with Child(act, 1, first, None) as doomed:
                wait_until(
                    lambda first=first: (
                        doomed.done() or np.any(learner.get_all()["id"] > first + 500)
                    ),
                    "the actor has added",
                )
                assert not doomed.done(), doomed.result()
        steady.result()
    held = np.array(ids_of(learner.get_all()))
    for first in (life, 2 * life, 3 * life):
        own = held[held // life == first // life].tolist()
        assert len(own) % 64 == 0 and own == list(range(first, first + len(own)))
    assert np.sum(held < 2 * life) == 50 * 64
    assert int(learner.count_windows(2)) == int(learner.current_size) - 3


def test_a_learner_that_runs_the_server_paces_its_actors(tmp_path):
    address, limit = free_address(), tdb.RateLimit(8, samples_per_insert=2, tolerance=0)
    options = {"shared_name": "replay", "rate_limit": limit, "timeout": DEADLINE_SECONDS}

    def act():
        buffer = tdb.DataBuffer(ROW, 1000, server=address, **options)
        for calls in itertools.count():
            try:
                buffer.add_batch(np.arange(4))
            except tf.errors.CancelledError:
                return calls

    def learn():
        server, buffer = start_server(address), tdb.DataBuffer(ROW, 1000, **options)
        for draws in range(1, 61):
            buffer.get_batch(8)
            assert draws + 1 <= int(buffer.current_size) // 4 <= draws + 3
        buffer.cancel_waits()
        wait_until((tmp_path / "actors ended").exists, "the actors have ended")
        return int(buffer.current_size), server.target

    with Child(learn) as learner, Child(act) as one, Child(act) as two:
        wait_until(lambda: learner.done() or (one.done() and two.done()), "one side ends")
        (tmp_path / "actors ended").touch()
        assert learner.result()[0] == 4 * (one.result() + two.result()) == 4 * 63


def test_a_wait_on_a_server_ends_by_rows_by_its_timeout_or_by_ctrl_c(there, monkeypatch):
    def join(timeout):
        return tdb.DataBuffer(ROW, 9, rate_limit=tdb.RateLimit(2), **there | {"timeout": timeout})

    def wait(press_soon):
        buffer = join(float("inf"))
        press_soon()
        buffer.get_batch(1)

    monkeypatch.setattr("tf_databuf.buffers.remote._WAIT_SLICE_MS", 200)
    buffer = join(DEADLINE_SECONDS)
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(buffer.get_batch, 1)
        try:
            for timeout in (0, 0.05, 0.5):  # Less and more than one slice of a wait.
                with pytest.raises(tf.errors.DeadlineExceededError, match="min_size is 2"):
                    join(timeout).get_batch(1)
            assert in_new_process(interrupted, wait)
        finally:
            buffer.add_batch([3, 3])
        assert plain(job.result()) == [3]


def test_one_connection_cancels_the_waits_of_another(there):
    def join():
        return tdb.DataBuffer(ROW, 9, rate_limit=tdb.RateLimit(2), **there)

    waiting, other = join(), join()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(waiting.get_batch, 1)
        other.cancel_waits()
        with pytest.raises(tf.errors.CancelledError, match="cancelled by cancel_waits"):
            job.result()
        other.allow_waits()
        job = pool.submit(waiting.get_batch, 1)
        other.add_batch([3, 3])
        assert plain(job.result()) == [3]


def test_an_error_comes_from_the_call_that_caused_it(there):
    buffer = tdb.PrioritizedBuffer(ROW, 9, **there)
    message = r'^"test_an_error.* on grpc://127.*"priorities" has -1 .* to 1e\+60.$'
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        buffer.add_batch([1], priorities=[-1.0])
    buffer.add_batch([2])
    assert plain(buffer.get_all()) == [2]
    with pytest.raises(ValueError, match=r"with capacity 9, alpha 0.6, not a .* capacity 8"):
        tdb.PrioritizedBuffer(ROW, 8, **there)
    assert "FailedPrecondition" in forked(lambda: buffer.add_batch(np.int64([3])))
    with pytest.raises(ValueError, match="needs a shared_name"):
        tdb.DataBuffer(ROW, 8, server=there["server"])


def test_a_call_too_large_for_a_message_is_refused(there, monkeypatch):
    monkeypatch.setattr("tf_databuf.buffers.connection._MAX_MESSAGE_BYTES", 800)
    buffer = tdb.DataBuffer(ROW, 900, **there)
    buffer.add_batch(np.arange(100))
    assert len(buffer.get_batch(100)) == 100
    for call in (lambda: buffer.add_batch(np.arange(101)), lambda: buffer.get_batch(101)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="at most 2 GB"):
            call()


def test_a_lost_server_is_an_error_and_a_new_one_is_found(monkeypatch):
    def join(timeout):
        return tdb.DataBuffer(ROW, 9, shared_name="replay", server=address, timeout=timeout)

    def joins_in_haste():
        with contextlib.suppress(tf.errors.UnavailableError):
            hasty.append(join(DEADLINE_SECONDS))
        return hasty

    address, hasty = free_address(), []
    monkeypatch.setattr("tf_databuf.buffers.connection._LEAST_PATIENCE_SECONDS", 1)
    with pytest.raises(tf.errors.UnavailableError, match=f"{address}: no server has answered"):
        join(timeout=0)
    with Child(serve, address):
        patient = join(DEADLINE_SECONDS)
        patient.add_batch([1])
        monkeypatch.setattr("tf_databuf.buffers.connection._MOST_PATIENCE_SECONDS", 2)
        wait_until(joins_in_haste, "the server answers within two seconds")
    with pytest.raises(tf.errors.UnavailableError, match="the server is lost"):
        _ = hasty.pop().current_size
    with Child(serve, address):
        with pytest.raises(tf.errors.UnavailableError, match="the server is lost"):
            patient.add_batch([2])
        patient.add_batch([3])
        assert plain(patient.get_all()) == [3]
        del patient


def test_a_name_joins_buffers_in_one_process_but_not_their_copies():
    first = tdb.DataBuffer(ROW, 9, shared_name="test_a_name_joins")
    first.add_batch([1])
    twin = copy.deepcopy(first)
    del first
    second = tdb.DataBuffer(ROW, 9, shared_name="test_a_name_joins")
    second.add_batch([2])
    assert (plain(second.get_all()), plain(twin.get_all())) == ([1, 2], [1])
