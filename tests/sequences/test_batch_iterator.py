import keras
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import assert_resumes_at_every_step, assert_saves_asynchronously, plain
from tests.sequences.sequences import (
    LENGTHS,
    assert_equal_to_whole_passes,
    dataset_of,
    random_sequences,
)

STATES = {"sum": tf.zeros([2]), "steps": 0}


def make(dataset=None, **options):
    dataset = dataset_of(random_sequences()) if dataset is None else dataset
    options = {"num_unroll": 3, "batch_size": 2, **options}
    return tdb.batch_sequences_with_states(dataset, STATES, **options)


def step(batch):
    total = batch.state("sum") + tf.reduce_sum(batch.sequences["x"], axis=1)
    batch.save_state("sum", total)
    batch.save_state("steps", batch.state("steps") + batch.length)
    return batch.key, batch.insertion_index, batch.state("steps"), total


@pytest.mark.parametrize("mode", ["eager", "batch_as_argument", "next_in_function"])
def test_outputs_over_segments_equal_one_pass_over_each_sequence(mode):
    sequences = random_sequences()
    lstm = keras.layers.LSTM(4, return_sequences=True, return_state=True)
    lstm.build((None, None, 2))
    states = {"h": tf.zeros([4]), "c": tf.zeros([4])}
    batches = tdb.batch_sequences_with_states(dataset_of(sequences), states, 3, batch_size=2)

    def run(batch):
        initial = [batch.state("h"), batch.state("c")]
        outputs, h, c = lstm(batch.sequences["x"], initial_state=initial)
        batch.save_state("h", h)
        batch.save_state("c", c)
        return batch.context["id"], batch.length, outputs

    if mode == "next_in_function":
        results, function = [], tf.function(lambda: run(next(batches)))
        with pytest.raises(tf.errors.OutOfRangeError):
            while True:
                results.append(function())
    elif mode == "batch_as_argument":
        function = tf.function(run)
        results = [function(batch) for batch in batches]
        assert function.experimental_get_tracing_count() == 2  # Two rows, and one.
    else:
        results = [run(batch) for batch in batches]
    rows = [row for result in results for row in zip(*plain(result), strict=True)]
    assert_equal_to_whole_passes(lstm, sequences, [(id, out[:length]) for id, length, out in rows])


def test_a_for_loop_in_a_function_runs_to_the_end():
    @tf.function
    def count(batches):
        steps = 0
        for batch in batches:
            step(batch)
            steps += tf.reduce_sum(batch.length)
        return steps

    assert count(make()) == sum(LENGTHS)
    with pytest.raises(RuntimeError, match="next"):
        tf.function(lambda batches: list(batches), autograph=False)(make())


def test_an_iterator_for_each_epoch_brings_no_warning(caplog):
    for _ in range(5):
        next(make())
    assert "retracing" not in caplog.text


def test_names_keys_context_and_padding():
    element = {"words": ["a", "b", "c"], "name": "doc", "topic": [1, 2]}
    dataset = tf.data.Dataset.from_tensors({name: tf.constant(v) for name, v in element.items()})
    _, last = tdb.batch_sequences_with_states(dataset, {}, 2, 4, context=["topic"], key="name")
    assert plain(last.sequences) == {"words": [[b"c", b""]]}
    assert plain(last.context) == {"name": [b"doc"], "topic": [[1, 2]]}
    assert plain([last.key, last.next_key]) == [[b"00001_of_00002:doc"], [b"STOP:doc"]]

    for unnamed in (tf.range(2), (tf.range(2), 7)):
        (batch,) = tdb.batch_sequences_with_states(tf.data.Dataset.from_tensors(unnamed), {}, 3, 1)
        assert plain([batch.key, batch.sequences]) == [[b"00000_of_00001:0"], {0: [[0, 1, 0]]}]


def test_without_small_batches_it_ends_at_the_first_that_is_not_full():
    everything = [plain(step(batch)) for batch in make()]
    full = [plain(step(batch)) for batch in make(allow_small_batch=False)]
    assert full == [batch for batch in everything if len(batch[0]) == 2] != everything


def test_resumes_at_every_step(tmp_path):
    def shuffled():
        return make(dataset_of(random_sequences([4, 1, 0, 5])).shuffle(4, seed=1).repeat(2))

    assert_resumes_at_every_step(shuffled, tmp_path, outputs=lambda batches: map(step, batches))


def test_an_asynchronous_save_holds_the_moment_of_its_call(tmp_path, monkeypatch):
    assert_saves_asynchronously(make, tmp_path, monkeypatch, lambda it: plain(step(next(it))))


def test_a_checkpoint_within_a_step_repeats_that_step(tmp_path):
    expected = [plain(step(batch)) for batch in make()]
    batches = make()
    step(next(batches))
    next(batches).save_state("steps", [100, 100])  # One of these rows is a last segment.
    path = tf.train.Checkpoint(batches=batches).write(str(tmp_path / "c"))
    restored = make()
    tf.train.Checkpoint(batches=restored).read(path).assert_consumed()
    assert [plain(step(batch)) for batch in restored] == expected[1:]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"num_unroll 3.*num_unroll 4"):
        tf.train.Checkpoint(batches=make(num_unroll=4)).read(path)


def test_a_newer_format_is_refused_and_changes_nothing(tmp_path, monkeypatch):
    saved, batches = make(), make()
    step(next(saved))
    with monkeypatch.context() as patch:
        patch.setattr("tf_databuf.sequences.batch_iterator._FORMAT_VERSION", 2)
        path = tf.train.Checkpoint(batches=saved).write(str(tmp_path / "c"))
    with pytest.raises(ValueError, match="version 2, so a newer tf_databuf wrote it"):
        tf.train.Checkpoint(batches=batches).read(path)
    assert [plain(step(batch)) for batch in batches] == [plain(step(batch)) for batch in make()]


@pytest.mark.parametrize("num_unroll", [3, 100], ids=["first_segments", "last_segments"])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_an_unsaved_state_is_an_error_that_names_it(wrap, num_unroll):
    batches = make(num_unroll=num_unroll)
    advance = wrap(lambda: next(batches).length)
    batch = next(batches)
    batch.save_state("sum", batch.state("sum"))
    with pytest.raises(tf.errors.FailedPreconditionError, match=r'not saved the state "steps"\.'):
        advance()
    with pytest.raises(tf.errors.InvalidArgumentError, match=r'"sum" .* was saved already'):
        batch.save_state("sum", batch.state("sum"))
    batch.save_state("steps", batch.length)
    assert len(advance()) == 2


def test_components_of_different_lengths_are_an_error():
    dataset = tf.data.Dataset.from_tensors({"x": tf.zeros([4, 2]), "y": tf.zeros([5])})
    with pytest.raises(tf.errors.InvalidArgumentError, match="y should be: 4, shape received: 5"):
        next(make(dataset))


@pytest.mark.parametrize(
    ("element", "options", "error", "text"),
    [
        (1, {}, ValueError, "only scalars"),
        ({"x": {"y": tf.range(2)}}, {}, TypeError, "'x' is nested"),
        ({"x": tf.ragged.constant([[1]])}, {}, TypeError, "dense tensors only"),
        ({"x": tf.range(2)}, {"context": ["y"]}, ValueError, "no component 'y'"),
        ({"x": tf.range(2)}, {"context": ["x"]}, ValueError, "no component is left"),
        ({"x": tf.range(2)}, {"key": "x"}, TypeError, "must be a scalar string"),
        ({"x": tf.range(2)}, {"batch_size": 0}, ValueError, "batch_size must be at least 1"),
    ],
)
def test_bad_arguments_are_refused(element, options, error, text):
    with pytest.raises(error, match=text):
        make(tf.data.Dataset.from_tensors(element), **options)


def test_no_flag_or_state_is_misread():
    sequences = tf.data.Dataset.from_tensors([1, 2])
    with pytest.raises(TypeError, match="allow_small_batch must be True or False"):
        tdb.batch_sequences_with_states(sequences, {}, 1, 1, allow_small_batch="no")
    batch = next(tdb.batch_sequences_with_states(sequences, {"h": 0}, 1, 1))
    with pytest.raises(ValueError, match="h has dtype int32, which cannot hold"):
        batch.save_state("h", [2**40 + 1])
