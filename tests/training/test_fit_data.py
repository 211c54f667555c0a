"""Every kind of data resumes at every step, and hands the model the right rows."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.training.runs import (
    Counting,
    Crash,
    CrashAfter,
    Listener,
    Range,
    assert_resumes_from_every_save,
    train,
)
from tf_databuf.pipelines.hazards import obstacle_to_writing
from tf_databuf.pipelines.position import has_ended_input, state_of
from tf_databuf.pipelines.stages import stages_of


def shuffled(rows=5, seed=1):
    return Range(rows).shuffle(rows, seed=seed)


FINITE = {
    "plain": lambda: Range(5).batch(2),
    "shuffle": lambda: shuffled().batch(2),
    "prefetch": lambda: shuffled().map(tf.identity, num_parallel_calls=2).batch(2).prefetch(9),
    "unknown length": lambda: shuffled(7).filter(lambda x: x < 5).batch(2),
    "two shuffles": lambda: shuffled().interleave(lambda x: Range(x, x + 1)).shuffle(9, 2).batch(2),
    "shuffle, cache": lambda: shuffled().cache().batch(2),
    "cache, shuffle": lambda: shuffled().cache().shuffle(3, seed=2).batch(2),
    "compat.v1": lambda: tf.compat.v1.data.Dataset.range(5).shuffle(5, seed=1).batch(2),
    "concatenate": lambda: shuffled(3).concatenate(shuffled(2).map(lambda x: x + 3)).batch(2),
}


@pytest.mark.parametrize("name", FINITE)
def test_a_finite_dataset(tmp_path, name):
    model = Listener()
    assert_resumes_from_every_save(model, FINITE[name], tmp_path)
    epochs = np.reshape(model.numbers(), (3, 5)).tolist()
    assert [sorted(epoch) for epoch in epochs] == [[0, 1, 2, 3, 4]] * 3
    assert (epochs[0] == epochs[1] == epochs[2]) == (name in ("plain", "shuffle, cache"))


@pytest.mark.parametrize("reader", [tf.data.TextLineDataset, tf.data.TFRecordDataset])
def test_a_reader_of_shuffled_files(tmp_path, reader):
    for number in range(4):
        path = tmp_path / f"{number}.rows"
        if reader is tf.data.TextLineDataset:
            path.write_text(str(number))
        else:
            with tf.io.TFRecordWriter(str(path)) as writer:
                writer.write(str(number))

    def make(pattern="*.rows", **options):
        files = tf.data.Dataset.list_files(str(tmp_path / pattern), seed=1)
        return reader(files, **options).map(tf.strings.to_number).batch(3)

    assert_resumes_from_every_save(Listener(), make, tmp_path)
    for other in (make("[012].rows"), make(num_parallel_reads=2)):
        with pytest.raises(ValueError, match="other data"):
            train(Listener(), other, tmp_path / "run")


@pytest.mark.filterwarnings("error:tdb.fit")
@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize("in_a_function", [False, True])
def test_a_csv_file_loses_no_row(tmp_path, has_header, in_a_function):
    path = tmp_path / "rows.csv"
    path.write_text("number\n" * has_header + "".join(f"{number}\n" for number in range(40)))

    def read(name):
        return tf.data.experimental.CsvDataset(name, [tf.int64], header=has_header)

    def make():
        names = tf.data.Dataset.from_tensors(str(path))
        return (names.flat_map(read) if in_a_function else read(str(path))).batch(8)

    assert_resumes_from_every_save(Listener(), make, tmp_path, epochs=1)
    assert ("header" in obstacle_to_writing(stages_of(make()))) == has_header


def repeated_in_a_function(seed):
    return Range(1).flat_map(lambda _: shuffled(3, seed).batch(2).repeat(3))


@pytest.mark.filterwarnings("error:tdb.fit")
def test_a_shuffle_that_a_function_repeats(tmp_path):
    assert_resumes_from_every_save(
        Listener(), lambda: repeated_in_a_function(seed=1), tmp_path, epochs=2
    )


def test_reading_again_through_a_functions_shuffle_without_a_seed_is_reported(tmp_path):
    tf.random.set_seed(None)
    with pytest.raises(Crash):
        train(Listener(), repeated_in_a_function(seed=None), tmp_path, [CrashAfter(2)])
    with pytest.warns(UserWarning, match="have to be read again.*without a seed"):
        train(Listener(), repeated_in_a_function(seed=None), tmp_path)


def test_a_cached_shuffle_that_validation_shares_runs_with_a_warning(tmp_path):
    class Validated(Listener):
        def test_step(self, data):
            return {"first": data[0]}

    made = []

    def make():
        made.append(shuffled().batch(2).cache())
        return made[-1]

    # The data comes before the other arguments.
    with pytest.warns(UserWarning, match="is used in two places"):
        assert_resumes_from_every_save(
            Validated(), make, tmp_path, lambda: {"validation_data": made[-1]}, epochs=2
        )


@pytest.mark.parametrize("reader", ["validation", "callback"])
def test_a_shuffle_that_is_also_read_between_the_passes(tmp_path, reader):
    class Validated(Listener):
        test_step = Listener.train_step

    made = []

    def make():
        made.append(Range(9).shuffle(9, seed=1).batch(3))
        return made[-1].take(2)

    def more():
        rest = made[-1].skip(2)
        if reader == "validation":
            return {"validation_data": rest}
        return {"callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: list(rest))]}

    assert_resumes_from_every_save(Validated(), make, tmp_path, more)


def test_a_mix_of_datasets_of_which_one_ends_first(tmp_path):
    def make():
        return tf.data.Dataset.sample_from_datasets([Range(1), Range(1, 6)], seed=1).batch(1)

    # Checked first, because restoring a state that was misjudged would never return.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    iterator = iter(make().with_options(options))
    spent = [has_ended_input(state_of(iterator)) for _ in iterator]
    assert (spent[0], spent[-1]) == (False, True)
    assert_resumes_from_every_save(Listener(), make, tmp_path, epochs=2)


PASS_AFTER_PASS = {
    "batch, repeat": lambda: shuffled().batch(2).repeat().prefetch(1),
    "repeat, batch": lambda: shuffled().repeat().batch(2),
    "two shuffles": lambda: shuffled().shuffle(9, seed=2).batch(2).repeat(),
    "finite": lambda: shuffled().batch(2),
}


@pytest.mark.parametrize("name", PASS_AFTER_PASS)
def test_steps_per_epoch(tmp_path, name):
    model = Listener()
    run = assert_resumes_from_every_save(model, PASS_AFTER_PASS[name], tmp_path, steps_per_epoch=4)
    assert [batch for batch, _ in run["steps"]] == [0, 1, 2, 3] * 3
    passes = np.reshape(model.numbers()[:20], (4, 5)).tolist()
    assert [sorted(numbers) for numbers in passes] == [[0, 1, 2, 3, 4]] * 4
    assert len(set(map(tuple, passes))) > 2


@pytest.mark.parametrize(("steps_per_epoch", "ends"), [(None, [2, 3]), (5, [2, 4])])
def test_steps_per_execution_need_not_divide_the_epoch(tmp_path, steps_per_epoch, ends):
    model = Listener(steps_per_execution=3)
    run = assert_resumes_from_every_save(
        model, lambda: shuffled(7).batch(2), tmp_path, steps_per_epoch=steps_per_epoch
    )
    assert [batch for batch, _ in run["steps"]] == ends * 3
    assert sorted(model.numbers()[:21]) == sorted([*range(7)] * 3)


@pytest.mark.parametrize("name", ["shuffle", "two shuffles"])
@pytest.mark.parametrize("reuses_dataset", [False, True])
def test_a_crash_after_every_single_step(tmp_path, name, reuses_dataset):
    unbroken, _ = train(Listener(), FINITE[name](), tmp_path / "unbroken")
    model, dataset = Listener(), FINITE[name]()
    for _ in range(8):
        with pytest.raises(Crash):
            train(model, dataset, tmp_path / "broken", [CrashAfter(1)])
        dataset = dataset if reuses_dataset else FINITE[name]()
    assert train(model, dataset, tmp_path / "broken") == (unbroken, 1)


def test_a_resume_reads_nothing_twice(tmp_path):
    read = []

    def note(x):
        read.append(int(x))
        return x

    def make():
        noted = Range(100).map(lambda x: tf.numpy_function(note, [x], tf.int64, stateful=False))
        return noted.map(lambda x: tf.ensure_shape(x, [])).shuffle(2, seed=1).batch(10)

    model = Listener()
    with pytest.raises(Crash):
        train(model, make(), tmp_path, [CrashAfter(4)], epochs=1)
    read.clear()
    train(model, make(), tmp_path, epochs=1)
    assert min(read) >= 40
    assert sorted(model.numbers()) == list(range(100))


def test_a_generator_is_run_forward_when_an_inexact_resume_is_accepted(tmp_path):
    def make():
        spec = tf.TensorSpec([], tf.int64)
        return tf.data.Dataset.from_generator(lambda: range(5), output_signature=spec).batch(2)

    model = Listener()
    assert_resumes_from_every_save(model, make, tmp_path, exact=False, epochs=2)
    assert model.numbers() == [0, 1, 2, 3, 4] * 2


@pytest.mark.parametrize("steps_per_epoch", [None, 3])
@pytest.mark.parametrize("ends_at_iter", [False, True])
def test_any_trackable_iterable(tmp_path, ends_at_iter, steps_per_epoch):
    model = Listener()
    assert_resumes_from_every_save(
        model, lambda: Counting(ends_at_iter), tmp_path, steps_per_epoch=steps_per_epoch, epochs=2
    )
    assert model.numbers() == list(range(6))


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_batches_of_changing_shapes_with_ragged_sparse_and_missing_fields(
    tmp_path, steps_per_execution
):
    def fields(x):
        ragged = tf.ragged.range(x)
        return {"a": x, "b": ragged, "c": ragged.to_sparse(), "d": ragged.to_tensor(), "e": None}

    model = Listener(steps_per_execution=steps_per_execution)
    assert_resumes_from_every_save(model, lambda: Range(5).batch(2).map(fields), tmp_path, epochs=2)
    assert model.numbers() == [0, 1, 2, 3, 4] * 2


def test_empty_data_is_an_error(tmp_path):
    for steps_per_epoch in (None, 2):
        with pytest.raises(ValueError, match="empty"):
            tdb.fit(Listener(), Range(0).batch(2), tmp_path, steps_per_epoch=steps_per_epoch)
