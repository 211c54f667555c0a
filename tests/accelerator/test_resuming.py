"""Every part resumes where TensorFlow has an accelerator to place ops and variables on."""

import json
import os
import runpy
import shutil
import signal
import types
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.snapshots.test_crashes import dying_once_saved, save_at_every_chance
from tests.training.runs import Crash, CrashAfter, train

RELEASE = Path(__file__).parents[1] / "released/0.1"
Range = tf.data.Dataset.range


def program_in(folder):
    """The program that uses every part, in a copy of its files."""
    os.chdir(shutil.copytree(RELEASE / "files", folder))
    return types.SimpleNamespace(**runpy.run_path(str(RELEASE / "program.py")))


def test_every_trackable_resumes_with_the_outputs_that_it_has_on_a_cpu(accelerator, tmp_path):
    """Snapshots, buckets, the three buffers, the barrier, segments, CarryState and loaders."""

    def check():
        program = program_in(tmp_path / "files")
        before, after = program.STEPS_BEFORE_SAVING, program.STEPS_AFTER_SAVING
        for name in ("snapshot_writing", "legacy_writing"):
            shutil.rmtree(name)
        found = {}
        for name, make in program.RESUMABLE.items():
            first, outputs = make()
            found[name] = program.take(outputs, before)
            tdb.Checkpointer(f"saved/{name}", state=first).save(before)
            del first, outputs
            second, outputs = make()
            assert tdb.Checkpointer(f"saved/{name}", state=second).load() == before
            found[name] += program.take(outputs, after)
        return found

    found = accelerator.run(check)
    expected = json.loads((RELEASE / "files/unbroken.json").read_text())
    assert len(found) == 17
    assert found == {name: expected[name] for name in found}


def test_materialize_continues_after_a_kill(accelerator, tmp_path):
    def write():
        save_at_every_chance()
        work = dying_once_saved(tmp_path, made := [])
        rows = Range(500).map(lambda i: tf.numpy_function(work, [i], tf.int64, stateful=False))
        return [int(row) for row in tdb.materialize(rows, tmp_path / "s", key="k").dataset()], made

    with pytest.raises(AssertionError, match=f"died with code {-signal.SIGKILL}"):
        accelerator.run(write)
    rows, made = accelerator.run(write)
    assert rows == [*range(500)]
    assert 0 < min(made) < 500


def test_a_state_saver_resumes(accelerator, tmp_path):
    def check():
        program = program_in(tmp_path / "files")
        with program.state_saver() as (session, saver, insert, step):
            session.run(insert)
            sums = [session.run(step)[0][2].item()]
            path = saver.save(session, "state_saver", write_meta_graph=False)
        with program.state_saver() as (session, saver, _, step):
            saver.restore(session, path)
            return sums + [session.run(step)[0][2].item() for _ in range(3)]

    assert accelerator.run(check) == [3, 10, 21, 36]


def test_buffers_work_inside_a_function(accelerator):
    def check():
        spec = {"x": tf.TensorSpec([2]), "word": tf.TensorSpec([], tf.string)}
        uniform, prioritized = (
            tdb.DataBuffer(spec, 4, seed=1),
            tdb.PrioritizedBuffer(spec, 4, seed=1),
        )
        trajectories = tdb.TrajectoryBuffer(spec, num_envs=1, max_length=4, seed=1)

        @tf.function
        def step(rows):
            for _ in range(2):
                uniform.add_batch(rows)
                prioritized.add_batch(rows, [1.0])
                trajectories.add_step(rows, is_last=[False])
            return (
                uniform.get_batch(1),
                prioritized.sample(1, 1.0)[0],
                trajectories.get_windows(1, 2),
            )

        drawn = step({"x": tf.identity([[1.0, 2.0]]), "word": tf.constant(["a"])})
        return [each["x"].numpy().ravel().tolist() for each in drawn]

    assert accelerator.run(check) == [[1, 2], [1, 2], [1, 2, 1, 2]]


def test_fit_resumes_from_every_kind_of_data(accelerator, tmp_path):
    x = np.random.default_rng(0).normal(size=(3000, 2)).astype(np.float32)

    def pairs():
        return tf.data.Dataset.from_tensor_slices((x, x[:, 0]))

    def bucketed():
        snap = tdb.materialize(Range(8).map(lambda n: tf.ones([n + 1, 2])), tmp_path / "data")
        batches = tdb.bucketed(snap, None, batch_tokens=12, seed=1)
        return batches.map(lambda rows: (rows[:, 0], tf.reduce_sum(rows, [1, 2])))

    sources = {
        "a large shuffle": lambda: pairs().shuffle(2000, seed=1).batch(1000).prefetch(1),
        "a reader": lambda: tdb.materialize(pairs(), tmp_path / "data").dataset(1000, True, seed=1),
        "a snapshot": lambda: pairs().apply(tdb.snapshot(tmp_path / "passes")).batch(1000),
        "a loader": lambda: tdb.DataLoader(
            list(zip(x, x[:, 0], strict=True))[:9], batch_size=3, shuffle=True, seed=1
        ),
        "buckets": bucketed,
    }

    def run(name, folder, *callbacks):
        keras.utils.set_random_seed(0)
        with accelerator.for_models():
            model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
            model.compile(
                "sgd",
                "mse",
                jit_compile=accelerator.kind == "GPU" and "auto",
                steps_per_execution=2 if name == "a reader" else 1,
            )
            model.optimizer.build(model.trainable_variables)
        validation = pairs().take(4).shuffle(4, seed=1).batch(2).take(1)
        data = sources[name]()
        return train(
            model, data, tmp_path / folder / name, callbacks, epochs=2, validation_data=validation
        )

    def check():
        for name in sources:
            with pytest.raises(Crash):
                run(name, "broken", CrashAfter(1))
            (resumed, left), (unbroken, steps) = run(name, "broken"), run(name, "unbroken")
            assert (resumed, left) == (unbroken, steps - 1), name

    accelerator.run(check)


def test_a_checkpointer_restores_variables_on_the_device(accelerator, tmp_path):
    def check():
        tdb.Checkpointer(tmp_path, weights=tf.Variable([1.0, 2.0])).save(3)
        weights = tf.Variable([0.0, 0.0])
        assert accelerator.kind in weights.device
        return tdb.Checkpointer(tmp_path, weights=weights).load(), weights.numpy().tolist()

    assert accelerator.run(check) == (3, [1, 2])
