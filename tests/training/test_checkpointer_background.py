"""Saves that don't block, through `Checkpointer` and through `fit`."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import DEADLINE_SECONDS, Child, forked, in_new_process, wait_until
from tests.training.cluster import results_of_job
from tests.training.runs import Crash, Listener, Range
from tests.training.test_checkpointer import Job, steps_in
from tf_databuf import _tf_private
from tf_databuf._tf_private.checkpoints import SavedTensors


@contextlib.contextmanager
def before_each_write(action):
    """Calls `action(path)` in the thread that is about to write a checkpoint's tensors."""
    write = tf.raw_ops.SaveV2

    def act_and_write(**arguments):
        action(arguments["prefix"])
        return write(**arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tf.raw_ops, "SaveV2", act_and_write)
        yield


@contextlib.contextmanager
def slow_disk():
    """Nothing is written before the block ends, or sets the event that it gets."""
    go = threading.Event()
    with before_each_write(lambda _: go.wait(DEADLINE_SECONDS)):
        try:
            yield go
        finally:
            go.set()


def full_disk(name):
    def fail(path):
        if name in path:
            raise OSError("the disk is full")

    return before_each_write(fail)


def is_waiting_for_a_save():
    frame = sys._current_frames()[threading.main_thread().ident]
    while frame and frame.f_code.co_name not in ("settle", "_shutdown"):
        frame = frame.f_back
    return frame is not None


def hold_until_awaited(_):
    wait_until(is_waiting_for_a_save, "the main thread waits for the save")


@pytest.mark.parametrize("size", [3, 16_383, 16_384, 100_001])
def test_what_changes_during_the_write_is_not_in_the_checkpoint(tmp_path, size):
    class OverAnArray(SavedTensors):
        def __init__(self):
            memory = np.zeros(size + 16, np.float32)
            self.array = memory[-memory.ctypes.data % 64 // 4 :][:size]

        def export(self):
            return {"value": tf.experimental.dlpack.from_dlpack(self.array.__dlpack__())}

        def accept(self, tensors):
            self.array[:] = tensors["value"]

    def make():
        kinds = (tf.float32, tf.bfloat16, tf.int8, tf.complex64, tf.bool)
        return {
            "dense": [tf.Variable(tf.cast(tf.zeros(size), kind)) for kind in kinds],
            "sparse": tf.Variable(tf.zeros(size)),
            "text": tf.Variable("0"),
            "table": tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, -1, -2),
            "own": OverAnArray(),
            "numbers": iter(Range(9).shuffle(9, seed=1)),
            "buffer": tdb.DataBuffer(tf.TensorSpec([], tf.int32), 4),
        }

    def move_to(objects, number):
        for each in objects["dense"]:
            each.assign(tf.cast(tf.fill([size], number % 2), each.dtype))
        objects["sparse"].scatter_add(tf.IndexedSlices([1.0], [2]))
        objects["text"].assign(str(number))
        objects["table"].insert(np.int64([7]), np.int64([number]))
        objects["own"].array += 1
        objects["buffer"].add_batch([number])
        return int(next(objects["numbers"]))

    saved, loaded, metadata = make(), make(), {"notes": [1]}
    checkpointer = tdb.Checkpointer(tmp_path, **saved)
    move_to(saved, 1)
    with slow_disk():
        path = checkpointer.save(1, metadata, blocking=False)
        following = move_to(saved, 2)
        metadata["notes"].append(2)
        assert not list(tmp_path.glob("*.json"))
    checkpointer.wait()

    assert os.path.exists(f"{path}.json")
    assert next(checkpointer.checkpoints()).metadata == {"notes": [1]}
    assert tdb.Checkpointer(tmp_path, **loaded).load() == 1
    assert all((each.numpy() == 1).all() for each in loaded["dense"])
    assert (loaded["own"].array == 1).all()
    assert float(loaded["sparse"][2]) == int(loaded["text"].numpy()) == 1
    assert int(loaded["table"].lookup(np.int64(7))) == 1
    assert loaded["buffer"].get_all().numpy().tolist() == [1]
    assert int(next(loaded["numbers"])) == following


def test_the_state_may_grow_and_shrink_between_saves(tmp_path):
    values = [tf.Variable(tf.zeros(0, kind), shape=[None]) for kind in (tf.uint8, tf.float64)]
    checkpointer = tdb.Checkpointer(tmp_path, max_to_keep=None, values=values)
    sizes = [70_001, 70_003, 78_000, 200_000, 120_000, 70_000, 0, 70_000]
    for size in sizes:
        for each in values:
            each.assign(tf.cast(tf.range(size, 2 * size) % 251, each.dtype))
        checkpointer.save(size, blocking=False)
    for checkpoint, size in zip(checkpointer.checkpoints(), reversed(sizes), strict=True):
        checkpointer.load(checkpoint)
        for each in values:
            np.testing.assert_array_equal(each, np.arange(size, 2 * size) % 251)


@pytest.mark.parametrize(
    "use",
    [
        lambda job: job.checkpointer.wait(),
        lambda job: job.save(2, blocking=False),
        lambda job: job.save(2),
        lambda job: job.load(),
        lambda job: next(job.checkpointer.checkpoints()),
    ],
)
def test_every_use_of_the_folder_waits_for_the_save_in_flight(tmp_path, use):
    other = Job(tmp_path)
    with before_each_write(lambda path: "step-1-" in path and hold_until_awaited(path)):
        path = Job(tmp_path).save(1, blocking=False)
        use(other)
        assert os.path.exists(f"{path}.json")
    other.checkpointer.wait()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_other_folders_and_forks_do_not_wait(tmp_path):
    def in_a_fork():
        job.checkpointer.wait()
        return signal.getsignal(signal.SIGTERM)

    job = Job(tmp_path / "slow")
    with slow_disk():
        job.save(1, blocking=False)
        assert Job(tmp_path / "other").load() == -1
        assert forked(in_a_fork) is signal.SIG_DFL
        assert not list(tmp_path.glob("slow/*.json"))
    job.checkpointer.wait()


@pytest.mark.parametrize("use", [lambda job: job.checkpointer.wait(), lambda job: job.save(3)])
def test_a_failure_is_logged_and_then_raised_once(tmp_path, use, caplog):
    job = Job(tmp_path, max_to_keep=1)
    with full_disk("step-2-"):
        job.save(1, 2, blocking=False)
        assert job.load() == 1
    assert "the disk is full" in caplog.text
    with pytest.raises(OSError, match="the disk is full"):
        use(job)
    job.save(4, blocking=False)
    job.checkpointer.wait()
    assert steps_in(tmp_path) == [4]


def test_exit_waits_and_so_does_a_save_during_the_exit(tmp_path):
    program = f"from {__name__} import exit_during_a_save as run; run({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=DEADLINE_SECONDS)
    assert steps_in(tmp_path) == [2, 1]


def exit_during_a_save(folder):
    job, stack = Job(folder), contextlib.ExitStack()
    atexit.register(job.save, 2, blocking=False)
    atexit.register(stack.close)
    stack.enter_context(before_each_write(hold_until_awaited))
    job.save(1, blocking=False)


@pytest.mark.parametrize(("signals", "saved"), [(1, [1]), (2, [])])
def test_sigterm_waits_unless_it_comes_twice(tmp_path, signals, saved):
    def hold(path):
        hold_until_awaited(path)
        if signals == 2:
            signal.raise_signal(signal.SIGTERM)

    def work():
        with before_each_write(hold):
            Job(tmp_path).save(1, blocking=False)
            signal.raise_signal(signal.SIGTERM)

    with Child(work) as child:
        assert child.exit_code() == -signal.SIGTERM
    assert steps_in(tmp_path) == saved


def test_a_programs_own_handler_stays(tmp_path):
    before = signal.signal(signal.SIGTERM, print)
    try:
        (job := Job(tmp_path)).save(1, blocking=False)
        assert signal.getsignal(signal.SIGTERM) is print
        job.checkpointer.wait()
    finally:
        assert signal.signal(signal.SIGTERM, before) is print


def test_an_object_that_writes_its_own_files_is_saved_at_once(tmp_path):
    def work():
        from tensorflow.python.saved_model import registration

        class Own(tf.Module):
            pass

        def restore(trackables, merged_prefix):
            restored.append(list(trackables))

        threads, restored = [], []
        registration.register_checkpoint_saver(
            name="own",
            predicate=lambda each: isinstance(each, Own),
            save_fn=lambda trackables, file_prefix: threads.append(threading.current_thread()),
            restore_fn=restore,
        )
        checkpointer = tdb.Checkpointer(tmp_path, own=Own())
        checkpointer.save(5, blocking=False)
        return threads == [threading.current_thread()], checkpointer.load(), restored

    with Child(work) as child:
        assert child.result() == (True, 5, [["own"]])


def fit(folder, at_step=lambda step: None, model=None, at_the_end=None, data=None):
    """Five steps, with saves after the second, the fourth and the epoch."""

    class Hooks(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            at_step(batch + 1)

        def on_train_end(self, logs):
            if at_the_end:
                at_the_end()

    model = model or Listener()
    data = Range(5).batch(1) if data is None else data
    tdb.fit(model, data, folder, save_every=2, exact=False, callbacks=[Hooks()], verbose=0)
    return model.numbers()


def test_fit_trains_on_during_a_save_and_has_saved_before_it_ends(tmp_path):
    def note():
        seen.append(sorted(path.stem for path in tmp_path.glob("*.json")))

    seen = []
    with before_each_write(hold_until_awaited):
        fit(tmp_path, lambda step: step == 4 and note(), at_the_end=note)
    assert seen == [[], ["step-2-1", "step-4-2", "step-5-3"]]
    assert tdb.load_weights(model := Listener(), tmp_path, step=2) == 2
    assert model.numbers() == [0, 1]


@pytest.mark.parametrize(("failing", "last", "saved"), [(2, 4, []), (5, 5, [4, 2])])
def test_fit_raises_a_failure_at_the_next_save_or_at_its_end(tmp_path, failing, last, saved):
    steps = []
    with full_disk(f"step-{failing}-"), pytest.raises(OSError, match="the disk is full"):
        fit(tmp_path, steps.append)
    assert (steps[-1], steps_in(tmp_path)) == (last, saved)
    assert fit(tmp_path) == [0, 1, 2, 3, 4]


def test_another_error_of_fit_waits_for_the_save_and_is_not_hidden_by_it(tmp_path):
    def crash(step):
        if step == 3:
            raise Crash

    with full_disk("step-2-"), pytest.raises(Crash):
        fit(tmp_path, crash)
    with before_each_write(hold_until_awaited), pytest.raises(Crash):
        fit(tmp_path, crash)
    assert (tmp_path / "step-2-1.json").exists()


@pytest.mark.parametrize(("step", "saved"), [(3, [3, 2]), ("end", [5, 4, 2])])
def test_sigterm_ends_fit_after_the_saves(tmp_path, step, saved):
    def work():
        def hold(path):
            hold_until_awaited(path)
            if step == "end" and "step-5-" in path:
                os.kill(os.getpid(), signal.SIGTERM)

        with before_each_write(hold):
            fit(tmp_path, lambda now: now == step and signal.raise_signal(signal.SIGTERM))

    with Child(work) as child:
        assert child.exit_code() == -signal.SIGTERM
    assert steps_in(tmp_path) == saved


def test_workers_keep_in_step_when_one_cannot_save_or_finds_damage(tmp_path):
    def work(strategy, index):
        def run():
            with strategy.scope():
                model = Listener()
                model.large = tf.Variable(tf.ones(20_000))
            steps = []
            fit(tmp_path, steps.append, model, data=Range(10).shard(2, index).batch(1))
            return steps

        folder, outcomes = tmp_path / f"worker-{index}-of-2", []
        error = OSError if index == 1 else tf.errors.AbortedError
        with full_disk("worker-1-of-2/step-2-"), pytest.raises(error, match=r"full|worker 1"):
            run()
        outcomes += [steps_in(folder), run()]
        if index == 1:
            (data,) = folder.glob("step-5-*.data-*")
            data.write_bytes(bytes(data.stat().st_size))
        with pytest.warns(RuntimeWarning) if index == 1 else contextlib.nullcontext():
            return [*outcomes, run()]

    whole = [1, 2, 3, 4, 5]
    assert results_of_job(2, work) == [[[2], whole, [5]], [[], whole, [5]]]


def test_a_thread_that_finishes_a_save_leaves_one_that_draws_batches_alone():
    """Each draw makes and frees an executor. Waiting for that one too would crash the process."""

    def run():
        batches, is_done, waits = iter(Range(20_000)), threading.Event(), []

        def finish_saves():
            while not is_done.is_set():
                waits.append(_tf_private.eager.finish_pending_ops())

        threads = [threading.Thread(target=finish_saves) for _ in range(2)]
        for thread in threads:
            thread.start()
        count = sum(1 for _ in batches)
        is_done.set()
        for thread in threads:
            thread.join()
        return count, bool(waits)

    assert in_new_process(run) == (20_000, True)
