"""What holds of every plan: workers, checkpoints, `start`, `skip` and `fit`."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import assert_resumes_at_every_step, plain
from tests.streams.corpora import EOS, corpus, joined
from tests.training.runs import Crash, CrashAfter

KINDS = ["snapshot", "view", "cut", "whole", "mixture", "mixture of packs"]
ORDER = {"shuffle": True, "seed": 3, "epoch": 0, "num_epochs": 3}


@pytest.fixture(scope="module")
def snap(tmp_path_factory):
    return corpus(tmp_path_factory.mktemp("corpus"), np.arange(101) * 7 % 11)


@pytest.fixture(params=KINDS)
def stream(request, snap):
    numbers = snap.select_columns("number")
    packs = {name: tdb.pack(snap, 12, split=name == "cut", eos=EOS) for name in ("cut", "whole")}
    schedule = {0: {"cut": 1}, 9: {"cut": 1, "whole": 2}}
    return {
        "snapshot": tdb.materialize(np.arange(101), snap.path.rpartition("/")[0]),
        "view": numbers.split({"a": 71, "b": 30})["a"],
        "mixture": tdb.mix({"cut": numbers.select(range(7)), "whole": numbers}, schedule, 101),
        "mixture of packs": tdb.mix(packs, schedule, 101),
        **packs,
    }[request.param]


def rows_of(batches):
    """Each row as text, with its seeds."""
    columns = tf.nest.flatten(joined(list(batches)))
    return [str([column[i].tolist() for column in columns]) for i in range(len(columns[0]))]


def steps_of(workers):
    return [rows_of(step) for step in zip(*workers, strict=True)]


@pytest.mark.parametrize("window", [0, 500])
def test_global_batches_are_the_same_on_any_number_of_workers(stream, window):
    options = {**ORDER, "with_seeds": True, "shuffle_window": window}
    found = [
        steps_of(
            [stream.dataset(12 // n, shard_index=i, num_shards=n, **options) for i in range(n)]
        )
        for n in (1, 3, 12)
    ]
    if window and isinstance(stream, tdb.Snapshot):  # Its workers take turns within a step.
        found = [[sorted(step) for step in steps] for steps in found]
    assert found[0] == found[1] == found[2]


def test_every_step_restores(stream, tmp_path):
    make = lambda: iter(stream.dataset(40, shuffle=True, num_epochs=2, with_seeds=True))  # noqa: E731
    assert_resumes_at_every_step(make, tmp_path)


def test_workers_and_batch_size_may_change_at_every_step(stream, tmp_path):
    random, rows, saved = np.random.default_rng(0), [], None
    while True:
        size, count = random.integers(5, 30), random.integers(1, 4)
        workers = [
            iter(stream.dataset(size, shard_index=i, num_shards=count, **ORDER))
            for i in range(count)
        ]
        for worker in workers if saved else ():
            tf.train.Checkpoint(iterator=worker).read(saved)
        if not (step := [batch for worker in workers for batch in itertools.islice(worker, 1)]):
            break
        rows += rows_of(step)
        saved = tf.train.Checkpoint(iterator=workers[-1]).write(str(tmp_path / "position"))
    assert rows == rows_of(stream.dataset(1000, **ORDER))


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_start_and_skip_pass_over_what_reading_would(stream, drop_remainder):
    options = {**ORDER, "drop_remainder": drop_remainder, "with_seeds": True}
    batches = stream.dataset(16, **options)
    steps = steps_of([batches])
    for done in (1, len(steps) // 3 - 1, len(steps) // 3, len(steps) - 1, len(steps)):
        started = stream.dataset(16, start=sum(map(len, steps[:done])), **options)
        assert steps_of([started]) == steps_of([batches.skip(done)]) == steps[done:]
        assert len(started) == len(steps) - done
    assert not list(batches.skip(len(steps) + 1))
    assert rows_of(stream.dataset(16, start=5, **options))[:20] == rows_of(batches)[5:25]
    with pytest.raises(tf.errors.InvalidArgumentError, match="beyond the end"):
        stream.dataset(16, start=sum(map(len, steps)) + 1, **options)


def test_a_skip_of_two_billion_steps_reads_none_of_them(stream):
    options = {"shuffle": True, "num_epochs": None, "drop_remainder": True}
    skipped = stream.dataset(16, **options).skip(2 * 10**9).take(9)
    assert rows_of(skipped) == rows_of(stream.dataset(16, start=32 * 10**9, **options).take(9))


def test_a_run_that_was_opened_at_a_row_restores_onto_one_that_was_not(snap, tmp_path):
    iterator = iter(snap.dataset(8, start=150, **ORDER))
    next(iterator)
    saved = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "position"))
    restored = iter(snap.dataset(8, **ORDER))
    tf.train.Checkpoint(iterator=restored).read(saved).assert_consumed()
    assert plain(list(restored)) == plain(list(iterator))


class Digester(keras.Model):
    def __init__(self):
        super().__init__()
        self.digest = self.add_weight(shape=[], dtype="int64", initializer="zeros")
        self.compile("sgd")
        self.built = True

    def train_step(self, batch):
        rows, seeds = batch
        self.digest.assign(
            (self.digest * 31 + tf.reduce_sum(rows["ids"]) + seeds[0, 0] % 97) % 999_983
        )
        return {"digest": tf.cast(self.digest, tf.float32)}


def test_fit_resumes_with_a_stage_added_and_refuses_a_rewritten_past(snap, tmp_path):
    packs = {name: tdb.pack(snap, 12, split=name != "whole") for name in ("cut", "whole", "new")}

    def fit(run, weights, *callbacks):
        named = {name for stage in weights.values() for name in stage}
        mixture = tdb.mix({name: packs[name] for name in named}, weights)
        batches, model = mixture.dataset(4, with_seeds=True).prefetch(3), Digester()
        tdb.fit(
            model,
            batches,
            tmp_path / run,
            epochs=2,
            steps_per_epoch=6,
            save_every=1,
            callbacks=callbacks,
            verbose=0,
        )
        return int(model.digest.numpy())

    early, late = {"cut": 1, "whole": 1}, {"cut": 1, "new": 3}
    with pytest.raises(Crash):
        fit("broken", {0: early}, CrashAfter(7))
    with pytest.raises(tf.errors.FailedPreconditionError, match=r"add the stage \{2[48]: "):
        fit("broken", {0: late}, CrashAfter(99))
    assert fit("broken", {0: early, 28: late}, CrashAfter(99)) == fit("whole", {0: early, 28: late})


def test_fit_refuses_another_finite_mixture_between_two_epochs(snap, tmp_path):
    def fit(epochs, eos, weights):
        packs = {"a": tdb.pack(snap, 12, eos=eos), "b": tdb.pack(snap, 12)}
        batches = tdb.mix(packs, weights, num_rows=12).dataset(4, with_seeds=True)
        return tdb.fit(Digester(), batches, tmp_path, epochs=epochs, verbose=0).epoch

    fit(1, EOS, {"a": 1, "b": 0})
    with pytest.raises(ValueError, match="other data"):
        fit(2, 7, {"a": 1, "b": 0})
    assert fit(2, EOS, {0: {"a": 1}, 8: {"b": 1}}) == [0, 1]


def test_fit_goes_on_past_a_bad_batch(snap, tmp_path):
    def fit(epochs, start):
        mixture, model = tdb.mix({"a": tdb.pack(snap, 12)}), Digester()
        batches = mixture.dataset(4, with_seeds=True, start=start)
        tdb.fit(model, batches, tmp_path, epochs, steps_per_epoch=1, allow_new_data=True, verbose=0)
        rows, seeds = next(iter(batches))
        return int(model.digest.numpy()), int(tf.reduce_sum(rows["ids"]) + seeds[0, 0] % 97)

    (before, _), (after, added) = fit(1, start=0), fit(2, start=400)
    assert after == (before * 31 + added) % 999_983
