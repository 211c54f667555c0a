"""TensorFlow 1's `batch_sequences_with_states`: a state saver that a queue runner fills."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_databuf.checks import boolean, integer
from tf_databuf.sequences import arguments, sparse
from tf_databuf.sequences.segment_batch import SegmentBatch
from tf_databuf.sequences.state_saver import SequenceQueueingStateSaver

v1 = tf.compat.v1


def batch_sequences_with_states(
    input_key: Any,
    input_sequences: Mapping[str, Any],
    input_context: Mapping[str, Any] | None,
    input_length: Any,
    initial_states: Mapping[str, Any],
    num_unroll: int,
    batch_size: Any,
    num_threads: int = 3,
    capacity: int | None = 1000,
    allow_small_batch: bool = True,
    pad: bool = True,
    make_keys_unique: bool = False,
    make_keys_unique_seed: int | None = None,
    name: str | None = None,
) -> SegmentBatch:
    """Adds a queue runner that evaluates the inputs again and again, and gives the next batch.

    Start the graph's queue runners, and save every state in each step that uses the batch. Once
    the inputs have raised OutOfRangeError and the sequences have ended, so does the batch.

    >>> with tf.Graph().as_default():
    ...     n = tf.compat.v1.data.make_one_shot_iterator(tf.data.Dataset.range(3, 4)).get_next()
    ...     batch = tdb.batch_sequences_with_states(
    ...         tf.as_string(n), {"x": tf.ones([n], tf.int32)}, {}, None, {"sum": 0}, 2, 1
    ...     )
    ...     total = batch.state("sum") + tf.reduce_sum(batch.sequences["x"], axis=1)
    ...     save = batch.save_state("sum", total)
    ...     with tf.compat.v1.train.MonitoredSession() as session:
    ...         while not session.should_stop():
    ...             print(session.run([total, save])[0])
    [2]
    [3]

    Args:
        input_key: a string that no other sequence in flight has, unless `make_keys_unique`.
        input_sequences: by name, dense or sparse values with time first, of at least one step.
        input_context: by name, dense or sparse values that every segment of the sequence gets.
        input_length: the true length of the sequence; None for that of `input_sequences`.
        initial_states: by name, the states of the first segment, without a batch axis.
        num_unroll: the steps in a segment.
        batch_size: an int or a scalar tensor.
        num_threads: how many threads evaluate the inputs. With one, sequences keep their order.
        capacity: the threads wait while this many sequences are in flight.
        allow_small_batch: at the end, give smaller batches, and so finish every sequence.
        pad: pad the sequences with zeros to a multiple of `num_unroll`, or else insist on one.
        make_keys_unique: append a random number to each key.
        make_keys_unique_seed: the seed of those numbers.
        name: the scope of the ops.
    """
    if tf.executing_eagerly() or tf.inside_function():
        raise RuntimeError(
            "With TensorFlow 1's arguments, batch_sequences_with_states builds ops for a "
            "tf.compat.v1.Session. Eagerly and in tf.function, give it a tf.data.Dataset: "
            "batch_sequences_with_states(dataset, initial_states, num_unroll, batch_size)."
        )
    num_unroll = integer("num_unroll", num_unroll, 1, arguments.INT32_MAX)
    num_threads = integer("num_threads", num_threads, 1)
    given = tf.nest.flatten([input_key, input_sequences, input_context], expand_composites=True)
    tensors = [value for value in given if tf.is_symbolic_tensor(value)]
    with v1.name_scope(name, "batch_sequences_with_states", tensors):
        dense, sparse_sequences = _dense_and_sparse("input_sequences", input_sequences)
        context, sparse_context = _dense_and_sparse("input_context", input_context or {})
        arguments.check_time_axes({**dense, **sparse_sequences})
        length = _length(dense, sparse_sequences)
        padding = _padding(length, num_unroll, boolean("pad", pad))

        sequences = {key: _padded(value, padding) for key, value in dense.items()}
        for key, value in sparse_sequences.items():
            sequences[key] = sparse.pack_steps(value, length + padding)
        context |= {key: sparse.pack(value) for key, value in sparse_context.items()}
        if boolean("make_keys_unique", make_keys_unique):
            input_key = _with_random_suffix(input_key, make_keys_unique_seed)
        saver = SequenceQueueingStateSaver(
            batch_size,
            num_unroll,
            length if input_length is None else input_length,
            input_key,
            sequences,
            context,
            initial_states,
            capacity,
            allow_small_batch,
        )

        ends = (tf.errors.OutOfRangeError, tf.errors.CancelledError)
        inserts = [saver.prefetch_op] * num_threads
        v1.train.add_queue_runner(
            v1.train.QueueRunner(saver, inserts, queue_closed_exception_types=ends)
        )
        ready = tf.cast(saver.barrier.ready_size(), tf.float32)
        v1.summary.scalar(f"queue/{saver.barrier.name}/ready_segment_batches_", ready)

        batch = saver.next_batch
        for key, value in sparse_sequences.items():
            batch.sequences[key] = sparse.unpack_steps(batch.sequences[key], value)
        for key, value in sparse_context.items():
            batch.context[key] = sparse.unpack(batch.context[key], value)
        return batch


def _dense_and_sparse(
    name: str, values: Any
) -> tuple[dict[str, tf.Tensor], dict[str, tf.SparseTensor]]:
    arguments.check_names(name, values)
    sparse_values = {
        key: tf.SparseTensor.from_value(value)
        for key, value in values.items()
        if isinstance(value, tf.SparseTensor | v1.SparseTensorValue)
    }
    dense = {key: value for key, value in values.items() if key not in sparse_values}
    return arguments.named_tensors(name, dense), sparse_values


def _length(dense: dict[str, tf.Tensor], sparse_values: dict[str, tf.SparseTensor]) -> tf.Tensor:
    """That of the dense sequences, or else of the longest sparse one, which may end early."""
    if not dense:
        return tf.reduce_max([value.dense_shape[0] for value in sparse_values.values()])
    lengths = tf.stack([tf.shape(value, tf.int64)[0] for value in dense.values()])
    problem = ["All sequence lengths must match, but received lengths: ", lengths, *dense]
    with tf.control_dependencies(
        [tf.Assert(tf.reduce_all(tf.equal(lengths, lengths[0])), problem)]
    ):
        return tf.identity(lengths[0])


def _padding(length: tf.Tensor, num_unroll: int, pad: bool) -> tf.Tensor:
    padding = -length % num_unroll
    checks = [tf.Assert(length > 0, ["A sequence has length 0. Filter out empty sequences."])]
    if not pad:
        problem = tf.strings.format(  # Programs match on this wording.
            f"The sequences' first dimension should be a multiple of: {num_unroll}, "
            "but saw value: {}. Consider setting pad=True.",
            length,
        )
        checks.append(tf.Assert(tf.equal(padding, 0), [problem]))
    with tf.control_dependencies(checks):
        return tf.identity(padding)


def _padded(value: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    zeros = tf.zeros(tf.concat([[steps], tf.shape(value, tf.int64)[1:]], 0), value.dtype)
    padded = tf.concat([value, zeros], 0)
    padded.set_shape(tf.TensorShape([None]).concatenate(value.shape[1:]))
    return padded


def _with_random_suffix(key: Any, seed: int | None) -> tf.Tensor:
    seed = None if seed is None else integer("make_keys_unique_seed", seed)
    # So wide a range that two sequences in flight never draw the same.
    suffix = tf.random.uniform([], 0, tf.int64.max, tf.int64, seed=seed)
    return tf.strings.join([key, tf.as_string(suffix)])
