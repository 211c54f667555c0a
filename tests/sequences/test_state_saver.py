import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import plain

v1 = tf.compat.v1
FIRST = -(2**63)
SOON = v1.RunOptions(timeout_in_ms=50)


class Counter:
    """A saver of the sequences `id, id + 1, ...`, whose state is `id` plus the segments seen."""

    def __init__(self, session, batch_size, num_unroll=2, states=True, **options):
        self.session = session
        self.key, self.length = v1.placeholder(tf.string), v1.placeholder(tf.int32)
        self.x, self.id = v1.placeholder(tf.int32, [None]), v1.placeholder(tf.int32, [])
        self.saver = tdb.SequenceQueueingStateSaver(
            batch_size,
            num_unroll,
            self.length,
            self.key,
            {"x": self.x},
            {"id": self.id},
            {"n": self.id} if states else {},
            **options,
        )
        self.batch = self.saver.next_batch
        self.save = self.batch.save_state("n", self.batch.state("n") + 1) if states else tf.no_op()
        self._sizes = [self.saver.barrier.ready_size(), self.saver.barrier.incomplete_size()]

    def insert(self, id, steps=4, length=None, options=None):
        feed = {self.key: f"k{id}", self.id: id, self.x: id + np.arange(steps)}
        feed[self.length] = steps if length is None else length
        self.session.run(self.saver.prefetch_op, feed, options=options)

    def step(self, what=None, feed=None, options=None):
        what = self.batch.context["id"] if what is None else what
        return plain(self.session.run([what, self.save], feed, options=options)[0])

    def sizes(self):
        return tuple(self.session.run(self._sizes))

    def drain(self):
        batches = []
        with pytest.raises(tf.errors.OutOfRangeError):
            while True:
                batches.append(self.step())
        return batches


def test_segments_carry_their_inputs_and_the_states_of_their_predecessors(session):
    seq1, state1 = np.arange(30.0).reshape(6, 5), np.arange(6.0).reshape(2, 3)
    key = v1.placeholder(tf.string)
    saver = tdb.SequenceQueueingStateSaver(
        batch_size=tf.constant(2),
        num_unroll=2,
        input_length=3,
        input_key=key,
        input_sequences={"seq1": seq1, "words": list("abcdef")},
        input_context={"numbers": [3, 4], "title": tf.constant("t")},
        initial_states={"state1": state1, "text": "-"},
        capacity=100,
    )
    batch = saver.next_batch
    assert saver.next_batch is batch
    assert batch.sequences["seq1"].shape.as_list() == [None, 2, 5]
    fetches = {name: value for name, value in vars(batch).items() if not name.startswith("_")}
    fetches["states"] = [batch.state("state1"), batch.state("text")]
    saves = [
        batch.save_state("state1", batch.state("state1") + 1),
        batch.save_state("text", batch.state("text") + batch.sequences["words"][:, 0]),
    ]
    for name in "pq":
        session.run(saver.prefetch_op, {key: name})

    prefixes = [b"00000_of_00003:", b"00001_of_00003:", b"00002_of_00003:", b"STOP:"]
    for i, (length, text) in enumerate([(2, b"-"), (1, b"-a"), (0, b"-ac")]):
        assert plain(session.run([fetches, saves])[0]) == {
            "batch_size": 2,
            "key": [prefixes[i] + b"p", prefixes[i] + b"q"],
            "next_key": [prefixes[i + 1] + b"p", prefixes[i + 1] + b"q"],
            "sequence": [i] * 2,
            "sequence_count": [3] * 2,
            "total_length": [3] * 2,
            "length": [length] * 2,
            "insertion_index": [FIRST, FIRST + 1],
            "sequences": {
                "seq1": [seq1[2 * i : 2 * i + 2].tolist()] * 2,
                "words": [[letter.encode() for letter in "abcdef"[2 * i : 2 * i + 2]]] * 2,
            },
            "context": {"numbers": [[3, 4]] * 2, "title": [b"t"] * 2},
            "states": [[(state1 + i).tolist()] * 2, [text] * 2],
        }
    assert session.run([saver.barrier.ready_size(), saver.barrier.incomplete_size()]) == [0, 0]


@pytest.mark.parametrize("states", [True, False])
def test_the_earliest_sequences_go_first_at_any_batch_size(session, states):
    batch_size = v1.placeholder(tf.int32)
    counter = Counter(session, batch_size, states=states)
    for id in range(16):
        counter.insert(id)  # Without a capacity, batch_size needs no value here.
    spans = [(0, 0), (0, 1), (0, 2), (1, 4), (2, 6), (4, 9), (6, 12), (9, 16), (12, 16)]
    for first, end in spans:
        assert counter.step(feed={batch_size: end - first}) == list(range(first, end))
    assert counter.sizes() == (0, 0)


def test_a_segment_is_ready_once_every_state_of_its_predecessor_is_saved(session):
    saver = tdb.SequenceQueueingStateSaver(1, 1, 0, "k", {"x": [0, 0]}, {}, {"a": 0, "b": 0})
    batch = saver.next_batch
    session.run(saver.prefetch_op)
    index, number, _ = session.run(
        [batch.insertion_index, batch.sequence, batch.save_state("a", [1])]
    )
    with pytest.raises(tf.errors.DeadlineExceededError):
        session.run(batch.key, options=SOON)
    assert session.run(saver.barrier.incomplete_size()) == 1
    session.run(batch.save_state("b", [2]), {batch.insertion_index: index, batch.sequence: number})
    assert plain(session.run([batch.state("a"), batch.state("b"), batch.length])) == [[1], [2], [0]]


def test_an_empty_sequence_has_no_segments_and_a_warning(session, capfd):
    counter = Counter(session, 1)
    counter.insert(0, steps=0)
    assert counter.sizes() == (0, 0)
    assert "has length 0, so it gives no segment" in capfd.readouterr().err


def test_a_sequence_does_not_change_with_the_array_or_variable_it_came_from(session):
    x = v1.Variable([1, 2], use_resource=False)
    saver = tdb.SequenceQueueingStateSaver(1, 2, 2, "k", {"x": x}, {}, {})
    for op in (x.initializer, saver.prefetch_op, x.assign_add([5, 5])):
        session.run(op)
    assert plain(session.run(saver.next_batch.sequences["x"])) == [[1, 2]]


def test_prefetching_waits_while_capacity_sequences_are_in_flight(session):
    counter = Counter(session, 1, capacity=2)
    counter.insert(0)
    counter.insert(1)
    assert counter.step() == [0]
    with pytest.raises(tf.errors.DeadlineExceededError):
        counter.insert(2, options=SOON)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(counter.insert, 2)
        assert counter.step() == [0]
        waiting.result()
    assert counter.sizes() == (2, 0)


@pytest.mark.parametrize(
    ("allow_small_batch", "batches"),
    [(True, [[0, 1], [1, 2], [2], [2]]), (False, [[0, 1], [1, 2]])],
)
def test_close_lets_the_sequences_in_flight_finish(session, allow_small_batch, batches):
    counter = Counter(session, 2, allow_small_batch=allow_small_batch)
    close = counter.saver.close()
    for id in range(3):
        counter.insert(id, steps=2 * (id + 1))
    close.run()
    with pytest.raises(tf.errors.CancelledError, match="closed"):
        counter.insert(3)
    assert counter.drain() == batches


def test_cancelling_ends_at_once_and_drops_a_late_state(session):
    counter = Counter(session, 1, allow_small_batch=True)
    counter.insert(0)
    counter.insert(1)
    with tf.control_dependencies([counter.batch.key]):
        cancel = counter.saver.close(cancel_pending_enqueues=True)
    with tf.control_dependencies([cancel]):
        session.run(counter.batch.save_state("n", [5]))
    assert counter.drain() == []
    assert counter.sizes() == (0, 0)


@pytest.mark.parametrize("cancel", [False, True])
def test_32_inserting_and_100_consuming_threads_keep_states_apart(session, cancel):
    counter = Counter(session, 8, capacity=48, allow_small_batch=True)
    batch, close = counter.batch, counter.saver.close(cancel)
    fetches = [batch.context["id"], batch.sequence, batch.state("n"), batch.sequences["x"]]
    segments = {100 * i: 1 + i % 6 for i in range(32 * 10)}

    def insert(thread):
        for id in list(segments)[thread::32]:
            counter.insert(id, steps=2 * segments[id])

    def consume():
        rows = []
        try:
            while True:
                rows += zip(*counter.step(fetches), strict=True)
        except tf.errors.OutOfRangeError:
            return rows

    counter.insert(-1, steps=0)  # The session prepares both kinds of step once, not per thread.
    with pytest.raises(tf.errors.DeadlineExceededError):
        counter.step(fetches, options=SOON)
    with ThreadPoolExecutor(132) as pool:
        consumers = [pool.submit(consume) for _ in range(100)]
        try:
            list(pool.map(insert, range(32)))
        finally:
            session.run(close)
        rows = sorted(row for consumer in consumers for row in consumer.result())
    expected = [
        (id, i, id + i, [id + 2 * i, id + 2 * i + 1])
        for id in segments
        for i in range(segments[id])
    ]
    if cancel:
        seen = {row[:2] for row in rows}
        expected = [row for row in expected if row[:2] in seen]
        assert len(expected) >= sum(segments.values()) - 48 * 6
    assert rows == expected


def queued_range(count):
    """A saver that a QueueRunner fills with `count` sequences of two segments."""
    id = v1.data.make_one_shot_iterator(tf.data.Dataset.range(count)).get_next()
    saver = tdb.SequenceQueueingStateSaver(
        3, 1, 2, tf.as_string(id), {"x": [id, id]}, {}, {"n": 0}, 4, allow_small_batch=True
    )
    v1.train.add_queue_runner(v1.train.QueueRunner(saver, [saver.prefetch_op] * 3))
    batch = saver.next_batch
    save = batch.save_state("n", batch.state("n") + 1)
    return types.SimpleNamespace(saver=saver, step=[batch.sequences["x"], batch.state("n"), save])


@pytest.mark.parametrize(("count", "steps"), [(10, 1000), (10**9, 5)], ids=["ends", "is_stopped"])
def test_a_queue_runner_drives_it(count, steps):
    rows = []
    with tf.Graph().as_default():
        queued = queued_range(count)
        with v1.train.MonitoredSession() as session:
            for _ in range(steps):
                x, n, _ = session.run(queued.step)
                rows += zip(x[:, 0].tolist(), n.tolist(), strict=True)
    if count == 10:
        assert sorted(rows) == [(id, n) for id in range(10) for n in range(2)]
    else:
        assert len(set(rows)) == 15


def test_a_meta_graph_with_its_queue_runner_can_be_imported():
    with tf.Graph().as_default():
        name = queued_range(1).saver.name
        exported = v1.train.export_meta_graph()
    with tf.Graph().as_default():
        v1.train.import_meta_graph(exported)
        assert [runner.name for runner in v1.get_collection("queue_runners")] == [name]


def test_ops_are_named_under_its_name(session):
    saver = Counter(session, 3, num_unroll=5, name="reader").saver
    assert (saver.name, saver.batch_size, saver.num_unroll) == ("reader", 3, 5)
    assert isinstance(saver.barrier, tdb.Barrier)
    for named in (saver.barrier.barrier_ref, saver.prefetch_op, saver.next_batch.key):
        assert named.name.startswith("reader/")
    assert saver.next_batch.sequences["x"].shape == [3, 5]
    assert saver.close(name="stop").name == "stop"
    assert saver.next_batch.save_state("n", [1, 2, 3], name="keep").name == "keep"
    assert saver.barrier.ready_size(name="ready").op.name == "ready"


def test_a_v1_saver_restores_the_sequences_in_flight(session, tmp_path):
    counter = Counter(session, 1)
    checkpoints = v1.train.Saver({"sequences": counter.saver.barrier})
    counter.insert(10)
    assert counter.step(counter.batch.state("n")) == [10]
    path = checkpoints.save(session, str(tmp_path / "c"))
    with v1.Session() as counter.session:
        checkpoints.restore(counter.session, path)
        assert counter.step([counter.batch.state("n"), counter.batch.sequence]) == [[11], [1]]
