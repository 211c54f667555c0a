"""The time of a state saver's step, against the stock barrier and against the load on it."""

import contextlib
import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import data_flow_ops

import tf_databuf as tdb
from benchmarks.measure import median_seconds, print_table

v1 = tf.compat.v1

ROWS, NUM_UNROLL, FEATURES, STATE = 64, 20, 64, 256
STEPS, ROUNDS = 20, 21
SEGMENTS = STEPS * (ROUNDS + 1)  # The sequences last through the warm-up and every round.


def repeated(step: Callable[[], object]) -> Callable[[], None]:
    def work() -> None:
        for _ in range(STEPS):
            step()

    return work


def stock_step(session: v1.Session) -> Callable[[], object]:
    """Inserts and takes one batch in a single run, with nothing fed and nothing fetched."""
    shapes = [(NUM_UNROLL, FEATURES), (STATE,)]
    barrier = data_flow_ops.Barrier([tf.float32] * 2, shapes)
    keys = [str(row) for row in range(ROWS)]
    inserts = [
        barrier.insert_many(i, keys, np.ones((ROWS, *shape), np.float32))
        for i, shape in enumerate(shapes)
    ]
    with tf.control_dependencies(inserts):
        return session.make_callable(barrier.take_many(ROWS)[0].op)


def stock_step_from_python(session: v1.Session) -> Callable[[], object]:
    """Feeds each component in a run of its own, and fetches the batch in a third."""
    shapes = [(NUM_UNROLL, FEATURES), (STATE,)]
    barrier = data_flow_ops.Barrier([tf.float32] * 2, shapes)
    keys = [str(row) for row in range(ROWS)]
    inserts = []
    for i, shape in enumerate(shapes):
        fed = v1.placeholder(tf.float32, (ROWS, *shape))
        inserts.append((barrier.insert_many(i, keys, fed), {fed: np.ones(fed.shape, np.float32)}))
    values = barrier.take_many(ROWS)[2]

    def step() -> None:
        for insert, feed in inserts:
            session.run(insert, feed)
        session.run(values)

    return step


def saver_step(
    session: v1.Session, segments: int, waiting: int = 0, fetch: bool = False, rows: int = ROWS
) -> Callable[[], object]:
    """Takes a batch and saves its state, with `waiting` more sequences in line."""
    key, steps = v1.placeholder(tf.string, []), v1.placeholder(tf.int32, [])
    sequences = {"x": tf.ones([steps, FEATURES])}
    saver = tdb.SequenceQueueingStateSaver(
        rows, NUM_UNROLL, steps, key, sequences, {}, {"h": tf.zeros([STATE])}
    )
    for number, size in enumerate([segments] * rows + [1] * waiting):
        session.run(saver.prefetch_op, {key: str(number), steps: size * NUM_UNROLL})
    batch = saver.next_batch
    save = batch.save_state("h", batch.state("h") + 1)
    if fetch:
        return lambda: session.run([batch.sequences["x"], batch.state("h"), save])
    return session.make_callable(save)


def iterator_step() -> Callable[[], object]:
    """The same step in a `tf.function`, with the sequences from a dataset."""
    dataset = tf.data.Dataset.from_tensors({"x": tf.ones([SEGMENTS * NUM_UNROLL, FEATURES])})
    states = {"h": tf.zeros([STATE])}
    batches = tdb.batch_sequences_with_states(dataset.repeat(), states, NUM_UNROLL, ROWS)

    @tf.function
    def step() -> None:
        batch = next(batches)
        batch.save_state("h", batch.state("h") + 1)

    return step


def main() -> None:
    with contextlib.ExitStack() as sessions:

        def in_session(build: Callable[..., Callable[[], object]], *sizes: int) -> Callable:
            with tf.Graph().as_default():
                session = sessions.enter_context(contextlib.closing(v1.Session()))
                return build(session, *sizes)

        steps = {
            "stock": in_session(stock_step),
            "saver": in_session(saver_step, SEGMENTS),
            "stock from Python": in_session(stock_step_from_python),
            "saver from Python": in_session(saver_step, SEGMENTS, 0, True),
            "iterator": iterator_step(),
            "a session run of no op": in_session(lambda session: session.make_callable(tf.no_op())),
            "a step of one row": in_session(functools.partial(saver_step, rows=1), SEGMENTS),
            "10,000 more sequences wait": in_session(saver_step, SEGMENTS, 10_000),
            "sequences are 4 times as long": in_session(saver_step, 4 * SEGMENTS),
        }
        times = median_seconds({name: repeated(step) for name, step in steps.items()}, ROUNDS)

    def micros(name: str) -> str:
        return f"{times[name] / STEPS * 1e6:,.0f} µs"

    def compare(label: str, ours: str, peer: str, goal: str) -> list[str]:
        return [label, micros(ours), micros(peer), f"{times[peer] / times[ours]:.2f}x", goal]

    print_table(
        f"A step with {ROWS} rows of ({NUM_UNROLL}, {FEATURES}) floats and a state of {STATE}",
        ["Take and save state", "Ours", "Stock barrier, insert and take", "Speed ratio", "Goal"],
        [
            compare("State saver, data stays in the session", "saver", "stock", "4x"),
            compare(
                "State saver, driven from Python", "saver from Python", "stock from Python", "4x"
            ),
            compare("batch_sequences_with_states, in tf.function", "iterator", "stock", "none"),
        ],
    )
    print_table(
        "The state saver's step under load",
        ["Load", "With it", "Without", "Speed ratio", "Goal"],
        [compare(load, load, "saver", "1x") for load in list(steps)[-2:]],
    )
    print_table(
        "What a step costs before its rows do",
        ["Work", "Time"],
        [[name, micros(name)] for name in list(steps)[-4:-2]],
    )


if __name__ == "__main__":
    main()
