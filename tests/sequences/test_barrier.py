import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import DEADLINE_SECONDS, in_new_process
from tests.resuming import assert_resumes_at_every_step, assert_saves_asynchronously, plain

v1 = tf.compat.v1
FIRST = -(2**63)


def make():
    return tdb.Barrier([tf.float32, tf.string], shapes=[(2,), ()])


def fill(barrier):
    """Leaves "c" and "a" complete, in that order, and "b" incomplete."""
    barrier.insert_many(0, ["c", "b"], [[1.0, 2.0], [3.0, 4.0]])
    barrier.insert_many(1, ["a"], ["A"])
    barrier.insert_many(0, ["a"], [[5.0, 6.0]])
    barrier.insert_many(1, ["c"], ["C"])
    return barrier


TAKEN = ([FIRST, FIRST + 1], [b"c", b"a"], [[[1, 2], [5, 6]], [b"C", b"A"]])


def sizes(barrier):
    return int(barrier.ready_size()), int(barrier.incomplete_size())


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_takes_the_earliest_inserted_complete_tuples(wrap):
    barrier = make()
    assert plain(wrap(lambda: fill(barrier).take_many(2))()) == TAKEN
    assert sizes(barrier) == (0, 1)


def test_works_in_a_session_and_knows_its_static_shapes():
    with tf.Graph().as_default(), v1.Session() as session:
        barrier, other = make(), make()
        session.run(barrier.insert_many(0, ["a"], [[1.0, 2.0]]))
        session.run(barrier.insert_many(1, ["a"], ["A"]))
        assert session.run([barrier.ready_size(), other.ready_size()]) == [1, 0]
        taken = barrier.take_many(1)
        assert [t.shape for t in tf.nest.flatten(taken)] == [[1], [1], [1, 2], [1]]
        assert barrier.take_many(1, allow_small_batch=True)[2][0].shape.as_list() == [None, 2]
        assert plain(session.run(taken)) == ([FIRST], [b"a"], [[[1, 2]], [b"A"]])
        assert (barrier.name, barrier.barrier_ref.dtype) == ("barrier", tf.resource)


def test_only_a_shared_name_makes_two_barriers_one():
    first, second = (tdb.Barrier(tf.int32, (), shared_name="both") for _ in range(2))
    first.insert_many(0, ["a"], [1])
    assert sizes(second) == (1, 0)
    assert sizes(fill(make())) != sizes(make())
    with pytest.raises(tf.errors.InvalidArgumentError, match='shared barrier "both" has'):
        tdb.Barrier(tf.int64, (), shared_name="both")


def test_a_take_waits_for_another_threads_insert():
    barrier = fill(make())
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(barrier.take_many, 3)
        barrier.insert_many(1, ["b"], ["B"])
        assert plain(taken.result()[1]) == [b"c", b"b", b"a"]


def test_close_lets_incomplete_tuples_finish():
    barrier = fill(make())
    barrier.close()
    assert barrier.is_closed()
    with pytest.raises(tf.errors.CancelledError, match="is closed"):
        barrier.insert_many(1, ["b", "new"], ["B", "N"])
    with pytest.raises(tf.errors.OutOfRangeError, match=r"requested 4, total size 3"):
        barrier.take_many(4)
    assert plain(barrier.take_many(4, allow_small_batch=True)) == TAKEN
    barrier.insert_many(1, ["b"], ["B"])
    assert plain(barrier.take_many(1)[1]) == [b"b"]
    with pytest.raises(tf.errors.OutOfRangeError):
        barrier.take_many(1, allow_small_batch=True)


def test_an_insert_of_no_keys_is_refused_only_once_cancelled():
    barrier = tdb.Barrier([tf.float32], shapes=[()])
    barrier.close()
    barrier.insert_many(0, [], [])
    barrier.close(cancel_pending_enqueues=True)
    with pytest.raises(tf.errors.CancelledError, match="is closed"):
        barrier.insert_many(0, [], [])


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (tf.int32, np.array([1.7])),
        (tf.int32, np.array([np.nan])),
        (tf.int32, [2**40 + 1]),
        (tf.uint8, np.array([-1])),
        (tf.bool, np.array([0.3])),
    ],
)
def test_a_value_that_its_component_cannot_hold_is_refused(dtype, values):
    barrier = tdb.Barrier([dtype])
    with pytest.raises(ValueError, match=f"{dtype.name}, which cannot hold"):
        barrier.insert_many(0, ["a"], values)
    barrier.insert_many(0, ["a"], np.array([1.0]))
    assert plain(barrier.take_many(1)[2]) == [[1]]


def test_cancelling_ends_a_wait_and_drops_incomplete_tuples():
    barrier = fill(make())
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(barrier.take_many, 3)
        barrier.close(cancel_pending_enqueues=True)
        assert isinstance(taken.exception(), tf.errors.OutOfRangeError)
    assert sizes(barrier) == (2, 0)


@pytest.mark.parametrize("timeout", [0, 150])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_a_wait_that_times_out_takes_nothing(wrap, timeout):
    barrier = fill(make())
    with pytest.raises(tf.errors.DeadlineExceededError):
        wrap(lambda: barrier.take_many(3, timeout=timeout))()
    assert plain(barrier.take_many(2)) == TAKEN


def test_waiting_ops_hold_no_executor_thread():
    config = v1.ConfigProto(inter_op_parallelism_threads=1, use_per_session_threads=True)
    config.operation_timeout_in_ms = 120_000
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        barrier = tdb.Barrier(tf.int32, ())
        takes = [barrier.take_many(1)[2][0] for _ in range(20)]
        with tf.control_dependencies([barrier.ready_size()]):
            insert = barrier.insert_many(0, [str(i) for i in range(20)], list(range(20)))
        taken, _ = session.run([takes, insert])
        assert sorted(np.concatenate(taken)) == list(range(20))


def test_a_wait_ends_on_session_timeout_on_a_failed_step_and_on_session_close():
    with tf.Graph().as_default(), v1.Session() as session, ThreadPoolExecutor() as pool:
        barrier = tdb.Barrier(tf.int32, ())
        take = barrier.take_many(1)
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(take, options=v1.RunOptions(timeout_in_ms=50))
        with pytest.raises(tf.errors.InvalidArgumentError, match="must not be negative"):
            session.run([take, barrier.take_many(-1)])
        session.run(barrier.insert_many(0, ["a"], [7]))
        assert plain(session.run(take)[2]) == [[7]]

        running = threading.Event()
        waiting = pool.submit(session.run, [take, v1.py_func(running.set, [], [])])
        assert running.wait(DEADLINE_SECONDS)
        session.close()
        assert isinstance(waiting.exception(), tf.errors.CancelledError)


def interrupt_a_wait(mode, handler):
    """Sends SIGINT until a wait ends; gives its exception, and what the barrier then holds."""
    ended = threading.Event()
    signal.signal(signal.SIGINT, handler)
    if mode == "session":
        v1.disable_eager_execution()
    barrier = tdb.Barrier(tf.int32, ())
    insert = barrier.insert_many(0, ["a"], [1])
    if mode == "session":
        session, take, size = v1.Session(), barrier.take_many(2), barrier.ready_size()
        session.run(insert)
        wait, held = lambda: session.run(take), lambda: session.run(size)
    else:
        wait, held = lambda: barrier.take_many(2), barrier.ready_size
        if mode == "function":
            wait = tf.function(wait).get_concrete_function()

    def press_ctrl_c():
        while not ended.wait(0.3):
            frame = sys._current_frames()[threading.main_thread().ident]
            if frame.f_code.co_name in ENTER_THE_RUNTIME:
                os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press_ctrl_c).start()
    try:
        with pytest.raises((KeyboardInterrupt, RuntimeError)) as raised:
            wait()
    finally:
        ended.set()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return raised.value, int(held())


ENTER_THE_RUNTIME = {"databuf_barrier_take_within", "quick_execute", "_call_tf_sessionrun"}


@pytest.mark.parametrize("mode", ["eager", "function", "session"])
def test_ctrl_c_ends_a_wait(mode):
    error, held = in_new_process(interrupt_a_wait, mode, signal.default_int_handler)
    # TensorFlow's bindings wrap an interrupt that coincides with an op's error.
    wrapped = mode != "eager" and "KeyboardInterrupt" in str(error)
    assert isinstance(error, KeyboardInterrupt) or wrapped
    assert held == 1


def test_a_programs_own_signal_handler_runs_during_an_eager_wait():
    def handler(*_):
        raise KeyboardInterrupt

    error, held = in_new_process(interrupt_a_wait, "eager", handler)
    assert isinstance(error, KeyboardInterrupt) and held == 1


@pytest.mark.parametrize(
    ("component", "keys", "values", "message"),
    [
        (0, ["new", "b"], [[0.0, 0.0]] * 2, 'key "b" already has a value for component 0'),
        (1, [b"\xff", b"\xff"], ["x", "y"], r'key "\\xff" already has a value'),
        (0, ["new"], [[0.0]], r"shape \[1\], but \[2\] was declared"),
        (1, ["new"], ["x", "y"], "one row for each of 1 keys"),
        (1, ["new"], "x", "one row for each of 1 keys"),
        (1, "new", ["x"], "keys must be a vector"),
    ],
)
def test_a_refused_insert_leaves_nothing_behind(component, keys, values, message):
    barrier = fill(make())
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        barrier.insert_many(component, keys, values)
    assert sizes(barrier) == (2, 1)


def test_values_of_different_shapes_are_not_batched_and_not_lost():
    barrier = tdb.Barrier([tf.int32])
    barrier.insert_many(0, ["a"], [[1]])
    barrier.insert_many(0, ["a"], [[2, 3]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot be in one batch"):
        barrier.take_many(2)
    assert [plain(barrier.take_many(n)[2][0]) for n in (0, 1, 1)] == [[], [[1]], [[2, 3]]]


def test_resumes_at_every_step(tmp_path):
    def drain(barrier):
        while barrier.ready_size() or barrier.incomplete_size():
            if not barrier.ready_size():
                barrier.insert_many(1, ["d", "b"], ["D", "B"])
                barrier.insert_many(0, ["d"], [[7.0, 8.0]])
                barrier.close()
            yield barrier.take_many(1), barrier.is_closed()

    taken = assert_resumes_at_every_step(lambda: fill(make()), tmp_path, outputs=drain)
    assert [keys for (_, keys, _), _ in taken] == [[b"c"], [b"a"], [b"b"], [b"d"]]


def test_an_asynchronous_save_holds_the_moment_of_its_call(tmp_path, monkeypatch):
    names = iter("abcd")

    def filled():
        barrier = tdb.Barrier(tf.int32, (), shared_name=f"asynchronous-{next(names)}")
        barrier.insert_many(0, list("wxyz"), [1, 2, 3, 4])
        return barrier

    assert_saves_asynchronously(filled, tmp_path, monkeypatch, lambda b: plain(b.take_many(1)))


def test_values_of_unknown_rank_are_restored(tmp_path):
    saved, restored = tdb.Barrier(tf.int32), tdb.Barrier(tf.int32)
    saved.insert_many(0, ["a"], [[1, 2]])
    path = tf.train.Checkpoint(barrier=saved).write(str(tmp_path / "c"))
    tf.train.Checkpoint(barrier=restored).read(path)
    assert plain(restored.take_many(1)[2]) == [[[1, 2]]]


def test_a_checkpoint_of_other_components_is_refused(tmp_path):
    path = tf.train.Checkpoint(barrier=fill(make())).write(str(tmp_path / "c"))
    other = tdb.Barrier([tf.float32, tf.string], shapes=[(3,), ()])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Saved: .*\[2\].*Expected: .*\[3\]"):
        tf.train.Checkpoint(barrier=other).read(path)


def test_a_saved_model_keeps_the_contents(tmp_path):
    module = tf.Module()
    module.barrier = fill(make())
    module.take = tf.function(lambda: module.barrier.take_many(2), input_signature=[])
    tf.saved_model.save(module, str(tmp_path))
    first, second = (tf.saved_model.load(str(tmp_path)) for _ in range(2))
    assert plain(first.take()) == plain(second.take()) == plain(module.take()) == TAKEN
