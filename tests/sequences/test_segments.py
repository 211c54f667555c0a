import re

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import assert_resumes_at_every_step, plain
from tests.sequences.sequences import dataset_of, random_sequences
from tf_databuf._tf_private.datasets import iterator_state, set_iterator_state


def model_batches(sequences, num_unroll, batch_size):
    waiting = [(id, sequence.tolist()) for id, sequence in enumerate(sequences) if len(sequence)]
    rows = [(0, [])] * batch_size
    while waiting or any(steps for _, steps in rows):
        batch = {"id": [], "x": [], "start": [], "mask": []}
        for row in range(batch_size):
            start = bool(waiting) and not rows[row][1]
            id, steps = waiting.pop(0) if start else rows[row]
            batch["id"].append(id if steps else 0)
            batch["x"].append((steps + [[0, 0]] * num_unroll)[:num_unroll])
            batch["start"].append(start)
            batch["mask"].append([i < len(steps) for i in range(num_unroll)])
            rows[row] = (id, steps[num_unroll:])
        yield batch


@pytest.mark.parametrize("seed", range(8))
def test_each_sequence_stays_in_one_row_which_is_refilled_when_it_ends(seed):
    generator = np.random.default_rng(seed)
    sequences = random_sequences(generator.integers(0, 10, size=generator.integers(1, 12)))
    num_unroll, batch_size = generator.integers(1, 6, size=2)
    segments = dataset_of(sequences).apply(tdb.segment(num_unroll, batch_size))
    assert plain(list(segments)) == list(model_batches(sequences, num_unroll, batch_size))
    assert segments.element_spec["x"].shape == [batch_size, num_unroll, 2]


@pytest.mark.parametrize(
    ("targets", "weights"),
    [
        (([1, 2, 3],), [[[1, 1]], [[1, 0]]]),
        (([1, 2, 3], [0.5, 2.0, 4.0]), [[[0.5, 2]], [[4, 0]]]),
        (([1, 2, 3], 0.5), [[[0.5, 0.5]], [[0.5, 0]]]),
        ((1,), [[0], [1]]),
        (
            ({"each": [1, 2, 3], "all": 1},),
            [{"each": [[1, 1]], "all": [0]}, {"each": [[1, 0]], "all": [1]}],
        ),
    ],
)
def test_sample_weights_count_each_target_once(targets, weights):
    dataset = tf.data.Dataset.from_tensors((["a", "b", "c"], *targets))
    batches = plain(list(dataset.apply(tdb.segment(2, 1))))
    assert [features["inputs"] for features, _, _ in batches] == [[[b"a", b"b"]], [[b"c", b""]]]
    assert [weight for _, _, weight in batches] == weights


@pytest.mark.parametrize("symbolic", [False, True])
def test_resumes_at_every_step(tmp_path, symbolic):
    options = tf.data.Options()
    options.experimental_symbolic_checkpoint = symbolic

    def make():
        sequences = dataset_of(random_sequences([4, 1, 0, 8])).shuffle(4, seed=1)
        return iter(sequences.apply(tdb.segment(3, 2)).repeat(2).with_options(options))

    assert_resumes_at_every_step(make, tmp_path)


@pytest.mark.parametrize(("sizes", "text"), [((4, 2), "num_unroll 3"), ((3, 4), "batch_size 2")])
def test_a_checkpoint_of_other_sizes_is_refused(tmp_path, sizes, text):
    def checkpoint(*sizes):
        return tf.train.Checkpoint(
            it=iter(dataset_of(random_sequences()).apply(tdb.segment(*sizes)))
        )

    path = checkpoint(3, 2).write(str(tmp_path / "c"))
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"the checkpoint has {text}"):
        checkpoint(*sizes).read(path)


def test_a_checkpoint_of_a_newer_format_is_refused():
    dataset = dataset_of(random_sequences()).apply(tdb.segment(3, 2))
    saved, batches = iter(dataset), iter(dataset)
    next(saved)
    state = tf.io.serialize_tensor(iterator_state(saved)).numpy()
    # Values are compressed, but their names are not.
    newer = state.replace(b"format_version@@num_unroll", b"num_unroll@@format_version")
    with pytest.raises(tf.errors.UnimplementedError, match="version 3, so a newer tf_databuf"):
        set_iterator_state(batches, tf.io.parse_tensor(newer, tf.variant))


def test_cardinality_is_known_for_empty_and_endless_inputs():
    one = tf.data.Dataset.from_tensors([1, 2])
    counts = [int(one.repeat(n).apply(tdb.segment(1, 1)).cardinality()) for n in (0, 1, -1)]
    assert counts == [0, tf.data.UNKNOWN_CARDINALITY, tf.data.INFINITE_CARDINALITY]


@pytest.mark.parametrize(
    ("shapes", "text"),
    [
        (lambda i: (tf.zeros([2]), tf.zeros([2 + i])), "have 2 and 3 steps"),
        (lambda i: tf.zeros([2, 1 + i % 2]), r"shapes \[2,1\] and \[2,2\] cannot be in one batch"),
    ],
)
def test_a_sequence_that_does_not_fit_is_an_error_and_the_others_go_on(shapes, text):
    batches = iter(tf.data.Dataset.range(2).map(shapes).apply(tdb.segment(2, 2)))
    with pytest.raises(tf.errors.InvalidArgumentError, match=text):
        next(batches)
    assert len(list(batches)) == 1


@pytest.mark.parametrize(
    ("element", "text"),
    [
        (1, "only scalars"),
        (([1],) * 4, "got 4 parts"),
        ({"mask": [1]}, r"adds the features \['mask'\] itself"),
        (([1], 1, [1.0]), "one sample weight per sequence"),
    ],
)
def test_elements_of_other_forms_are_refused(element, text):
    with pytest.raises(ValueError, match=text):
        tf.data.Dataset.from_tensors(element).apply(tdb.segment(2, 2))


@pytest.mark.parametrize(("empty", "counts"), [(0, []), (9, ["1"]), (100, ["1", "10", "100"])])
@pytest.mark.parametrize(
    "cut",
    [tdb.segment(2, 2), lambda sequences: tdb.batch_sequences_with_states(sequences, {}, 2, 2)],
    ids=["segment", "batch_sequences_with_states"],
)
def test_empty_sequences_are_counted_in_warnings(cut, empty, counts, capfd):
    sequences = tf.data.Dataset.from_tensor_slices([0] * empty + [3]).map(tf.range)
    assert len(list(cut(sequences))) == 2
    assert re.findall(r"has length 0.*\((\d+) so far", capfd.readouterr().err) == counts
