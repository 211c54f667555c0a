import collections
import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_databuf as tdb
from tests.buffers.rows import SPEC, assert_drawn_in_proportion, ids_of, rows
from tests.processes import in_new_process
from tests.resuming import plain


def filled(count=5, capacity=8, seed=0):
    buffer = tdb.DataBuffer(SPEC, capacity, seed=seed)
    buffer.add_batch(rows(range(count)))
    return buffer


def test_the_newest_rows_stay_and_indices_count_from_the_oldest():
    buffer = filled(100, capacity=256)
    assert isinstance(buffer, tf.Module)
    assert (int(buffer.current_size), buffer.capacity) == (100, 256)
    buffer.add_batch(rows(range(100, 1100)))
    assert int(buffer.current_size) == 256
    assert ids_of(buffer.get_batch_by_indices(tf.range(256))) == list(range(844, 1100))
    buffer.add_batch(tf.nest.map_structure(tf.constant, rows(range(1100, 1200))))
    top = tf.range(buffer.current_size - 100, buffer.current_size)
    assert ids_of(buffer.get_batch_by_indices(top)) == list(range(1100, 1200))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 12), st.lists(st.none() | st.integers(0, 30), max_size=10))
def test_behaves_like_a_deque(capacity, adds_and_clears):
    buffer, model = tdb.DataBuffer(SPEC, capacity, seed=0), collections.deque(maxlen=capacity)
    for step, count in enumerate(adds_and_clears):
        if count is None:
            buffer.clear()
            model.clear()
        else:
            ids = range(100 * step, 100 * step + count)
            buffer.add_batch(rows(ids))
            model.extend(ids)
        assert int(buffer.current_size) == len(model)
        assert ids_of(buffer.get_all()) == list(model)
        assert ids_of(buffer.get_batch_by_indices(np.arange(len(model))[::-1])) == [*model][::-1]
        if model:
            assert set(ids_of(buffer.get_batch(8))) <= set(model)


@pytest.mark.parametrize("count", [37, 130])
def test_samples_are_uniform_and_independent(count):
    buffer = filled(count, capacity=50)
    held = range(max(0, count - 50), count)
    drawn = np.array([buffer.get_batch(500)["id"] for _ in range(40)])
    assert_drawn_in_proportion(drawn, dict.fromkeys(held, 1))
    for earlier, later in [(drawn[:-1], drawn[1:]), (drawn[:, :-1], drawn[:, 1:])]:
        steps = (later - earlier) % len(held)
        assert_drawn_in_proportion(steps, dict.fromkeys(range(len(held)), 1))


def test_the_seed_fixes_the_samples():
    def draw(seed):
        return ids_of(filled(seed=seed).get_batch(64))

    def draw_unseeded(global_seed):
        tf.random.set_seed(global_seed)
        try:
            return draw(None), draw(None)
        finally:
            tf.random.set_seed(None)

    assert draw(1) == draw(1) != draw(-2)
    assert draw_unseeded(None) != draw_unseeded(None)
    first, second = draw_unseeded(2**40)
    assert first != second
    assert (first, second) == draw_unseeded(2**40) != draw_unseeded(4)


def test_holds_any_dtype_and_shape_through_a_checkpoint(tmp_path):
    names = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 half bfloat16 float32 float64"
    values = np.arange(6).reshape(3, 2)
    batch = {name: tf.cast(values, name) for name in [*names.split(), "complex64", "complex128"]}
    batch["float8"] = tf.cast(batch["float32"], tf.dtypes.experimental.float8_e5m2)
    batch["qint8"] = tf.bitcast(batch["int8"], tf.qint8)
    batch["string"] = tf.strings.as_string(values)
    batch["nothing"] = tf.zeros([3, 0, 4])
    spec = {name: tf.TensorSpec(leaf.shape[1:], leaf.dtype) for name, leaf in batch.items()}
    buffer, restored = tdb.DataBuffer(spec, 6), tdb.DataBuffer(spec, 6)
    buffer.add_batch(batch)
    buffer.add_batch({name: leaf.numpy() for name, leaf in batch.items()})
    tf.train.Checkpoint(restored).read(tf.train.Checkpoint(buffer).write(str(tmp_path / "c")))
    for name, leaf in restored.get_all().items():
        assert leaf.dtype == batch[name].dtype
        assert plain(leaf) == 2 * plain(batch[name])


def test_results_have_the_structure_of_the_spec():
    step = collections.namedtuple("Step", ["reward", "extra"])
    scalar = tf.TensorSpec([], tf.float32)
    buffer = tdb.DataBuffer(step(scalar, [scalar, {"b": scalar, "a": scalar}]), 4)
    buffer.add_batch(step([1], ([2], {"a": [3], "b": [4]})))
    assert plain(buffer.get_batch_by_indices(0)) == step(1, [2, {"a": 3, "b": 4}])
    assert buffer.get_batch_by_indices(np.zeros((2, 3), np.uint8)).reward.shape == (2, 3)
    assert buffer.get_batch_by_indices([]).reward.shape == (0,)


def test_a_flat_dict_is_matched_by_key_and_keeps_its_order():
    buffer = tdb.DataBuffer(dict.fromkeys("bca", tf.TensorSpec([], tf.int32)), 4)
    buffer.add_batch({"c": [3], "b": [2], "a": [1]})
    with pytest.raises(ValueError, match='"a" is missing'):
        buffer.add_batch({"c": [3], "b": [2], "z": [1]})
    held = buffer.get_all()
    assert list(held) == ["b", "c", "a"]
    assert plain(held) == {"a": [1], "b": [2], "c": [3]}


def test_takes_text_strided_arrays_and_variables():
    buffer = tdb.DataBuffer((tf.TensorSpec([], tf.string), tf.TensorSpec([2], tf.int32)), 4)
    buffer.add_batch((np.array(["é", "b"]), np.arange(4, dtype=np.int32).reshape(2, 2).T))
    buffer.add_batch((np.array([b"c"]), tf.Variable([[7, 8]])))
    assert plain(buffer.get_all()) == (["é".encode(), b"b", b"c"], [[0, 2], [1, 3], [7, 8]])


@pytest.mark.parametrize("count", [0, 1, 3, 40_000])
@pytest.mark.parametrize("dtype", [tf.float64, tf.bfloat16])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_arrays_of_mixed_widths_arrive_whatever_their_size_and_layout(count, dtype, layout):
    values = np.arange(count * 3).reshape(count, 3) % 101
    batch = values[:, 0] > 3, layout(values.astype(dtype.as_numpy_dtype)), values.astype(np.int16)
    spec = tf.TensorSpec([], tf.bool), tf.TensorSpec([3], dtype), tf.TensorSpec([3], tf.int16)
    buffer = tdb.DataBuffer(spec, 50_000)
    buffer.add_batch(batch)
    tf.nest.map_structure(np.testing.assert_array_equal, buffer.get_all(), batch)


@pytest.mark.parametrize("row", [np.array([1, 255], np.uint8), np.array([1, 255]), [1, 255]])
def test_takes_a_list_of_rows(row):
    buffer = tdb.DataBuffer(tf.TensorSpec([2], tf.uint8), 4)
    buffer.add_batch([row, row])
    buffer.add_batch([tf.constant([3, 4], tf.uint8)])
    assert plain(buffer.get_all()) == [[1, 255], [1, 255], [3, 4]]


@pytest.mark.parametrize("row", [[1, 256], [-1, 1], [1.5, 2.0]])
@pytest.mark.parametrize("kind", [list, np.array, tf.constant])
def test_no_value_in_a_list_of_rows_is_wrapped_or_truncated(row, kind):
    buffer = tdb.DataBuffer({"x": tf.TensorSpec([2], tf.uint8)}, 4)
    with pytest.raises(TypeError, match='"x" is not a dense batch of uint8'):
        buffer.add_batch({"x": [kind(row)]})


def test_rows_and_results_are_copies():
    buffer, batch = tdb.DataBuffer(SPEC, 2), rows([1, 2])
    buffer.add_batch(batch)
    batch["obs"][:] = 0
    before, twin = buffer.get_all(), copy.deepcopy(buffer)
    buffer.add_batch(rows([3, 4]))
    assert ids_of(before) == ids_of(twin.get_all()) == [1, 2]


GOOD = rows([7, 8])


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        ({"id": GOOD["id"], "info": GOOD["info"]}, ValueError, '"obs" is missing'),
        ({**GOOD, "more": GOOD["id"]}, ValueError, '"more" is not in data_spec'),
        ({**GOOD, "info": GOOD["info"][:1]}, ValueError, '"info/1" is missing'),
        (tuple(GOOD.values()), ValueError, '"id" is missing'),
        (GOOD["id"], ValueError, '"id" is missing'),
        ({**GOOD, "obs": {"x": GOOD["obs"]}}, TypeError, '"obs" is not a dense batch'),
        ({**GOOD, "obs": None}, TypeError, '"obs" is not a dense batch'),
        ({**GOOD, "id": tf.ragged.constant([[1], []])}, TypeError, '"id" is not a dense batch'),
        ({**GOOD, "id": [0.5, 1.5]}, TypeError, '"id" is not a dense batch of int64'),
        ({**GOOD, "id": [1, 2**63]}, TypeError, '"id" .* out of range'),
        ({**GOOD, "obs": np.zeros((2, 2, 3))}, TypeError, '"obs" has dtype float64, .* float32'),
        ({**GOOD, "id": tf.constant([7, 8])}, TypeError, '"id" has dtype int32'),
        ({**GOOD, "obs": tf.zeros([2, 6])}, ValueError, r'"obs" .* \(2, 6\), .* \(batch, 2, 3\)'),
        ({**GOOD, "id": np.array(7)}, ValueError, r'"id" has shape \(\).* A single row'),
        ([GOOD], ValueError, '"id" is missing from the batch, a list'),
        ({**GOOD, "obs": GOOD["obs"][:1]}, ValueError, '"obs" has 1 rows, but "id" has 2'),
    ],
)
def test_a_bad_batch_names_its_field_and_changes_nothing(batch, error, message):
    buffer = filled()
    with pytest.raises(error, match=f"DataBuffer.add_batch: {message}"):
        buffer.add_batch(batch)
    assert ids_of(buffer.get_all()) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("shape", "message"),
    [([2, 3, 2], r"shape \(2, 3, 2\)"), ([2, 3], "shape"), ([1, 2, 3], '1 rows, but "id" has 2')],
)
def test_a_shape_that_is_known_only_at_run_time_is_checked_then(shape, message):
    buffer = filled()

    @tf.function(input_signature=[tf.TensorSpec(None)])
    def add(obs):
        buffer.add_batch({**GOOD, "obs": obs})

    with pytest.raises(tf.errors.InvalidArgumentError, match=f'DataBuffer: "obs" has {message}'):
        add(tf.zeros(shape))
    assert ids_of(buffer.get_all()) == [0, 1, 2, 3, 4]


def test_a_refused_read_does_not_move_the_sampler():
    buffer = tdb.DataBuffer(SPEC, 8, seed=0)
    with pytest.raises(tf.errors.FailedPreconditionError, match="empty buffer"):
        buffer.get_batch(1)
    buffer.add_batch(rows(range(5)))
    for index in (5, -1, 2**40):
        with pytest.raises(tf.errors.InvalidArgumentError, match=rf'"indices" has {index}.*0, 5'):
            buffer.get_batch_by_indices([0, index])
    with pytest.raises(TypeError, match="indices must be integers"):
        buffer.get_batch_by_indices([0.0])
    with pytest.raises(TypeError, match="indices must be a tensor, an array or a list"):
        buffer.get_batch_by_indices(slice(2))
    with pytest.raises(TypeError, match="n must be an integer"):
        buffer.get_batch(2.0)
    with pytest.raises(ValueError, match="n must be at least 0"):
        buffer.get_batch(-1)
    for n in (tf.constant(-1), 2**40, tf.constant([1])):
        with pytest.raises(tf.errors.InvalidArgumentError, match='"n"'):
            buffer.get_batch(n)
    assert ids_of(buffer.get_batch(32)) == ids_of(filled().get_batch(32))


@pytest.mark.parametrize(
    ("spec", "capacity", "error", "message"),
    [
        ({"x": tf.TensorSpec([None])}, 4, ValueError, '"x" has shape'),
        ({"x": tf.RaggedTensorSpec([None])}, 4, TypeError, '"x" must be a tf.TensorSpec'),
        ({"x": tf.TensorSpec([], tf.variant)}, 4, ValueError, '"x" has dtype variant'),
        ({"x": tf.TensorSpec([2**20, 2**20])}, 4, ValueError, '"x" takes a row past'),
        ({}, 4, ValueError, "without any value"),
        (SPEC, 0, ValueError, "capacity must be at least 1"),
        (SPEC, 2**60, ValueError, "at most 2"),
        (SPEC, 1e6, TypeError, "capacity must be an integer"),
    ],
)
def test_a_bad_spec_or_capacity_is_refused(spec, capacity, error, message):
    with pytest.raises(error, match=message):
        tdb.DataBuffer(spec, capacity)


def test_in_a_function_calls_keep_their_order_and_shapes_are_static():
    buffer = filled(3)

    @tf.function
    def run(batch, n):
        before = buffer.current_size
        buffer.clear()
        for _ in tf.range(2):
            buffer.add_batch(batch)
        assert buffer.get_batch(4)["obs"].shape == (4, 2, 3)
        assert buffer.get_batch_by_indices([[0], [1]])["info"][0].shape == (2, 1)
        assert buffer.get_batch(n)["obs"].shape.as_list() == [None, 2, 3]
        assert buffer.get_all()["obs"].shape.as_list() == [None, 2, 3]
        return before, buffer.get_all(), buffer.get_batch(n), buffer.get_batch(n)

    before, held, first, second = run(rows([7, 8]), tf.constant(40))
    assert (int(before), ids_of(held)) == (3, [7, 8, 7, 8])
    assert ids_of(first) != ids_of(second)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_no_gradient_flows_through(wrap):
    scalar, weight = tf.TensorSpec([]), tf.Variable(3.0)
    buffer, prioritized = tdb.DataBuffer(scalar, 4), tdb.PrioritizedBuffer(scalar, 4)

    def loss():
        buffer.add_batch(weight[None] * 2)
        prioritized.add_batch(weight[None] * 2, priorities=weight[None])
        batch, _, weights = prioritized.sample(1, beta=weight)
        return weight * (buffer.get_batch(1) + batch * weights)

    with tf.GradientTape() as tape:
        value = wrap(loss)()
    assert float(tape.gradient(value, weight)) == 12


def test_a_dataset_can_write_and_read():
    buffer = tdb.DataBuffer(SPEC, 8)

    def add(batch):
        buffer.add_batch(batch)
        return buffer.current_size

    sizes = tf.data.Dataset.from_tensor_slices(rows(range(10))).batch(3).map(add)
    assert [int(size) for size in sizes] == [3, 6, 8, 8]
    read = tf.data.Dataset.range(8).map(buffer.get_batch_by_indices)
    assert [int(row["id"]) for row in read] == list(range(2, 10))


def test_the_dataset_is_endless_and_draws_each_batch_when_asked():
    buffer = filled(1, capacity=1)
    dataset = buffer.as_dataset(3)
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    assert dataset.element_spec["obs"] == tf.TensorSpec([3, 2, 3])
    for step, batch in zip(range(20), dataset, strict=False):
        assert ids_of(batch) == [step] * 3
        buffer.add_batch(rows([step + 1]))
    del buffer
    assert ids_of(next(iter(dataset))) == [20] * 3


def test_the_dataset_keeps_the_fields_in_a_list_apart():
    scalar, owner = tf.TensorSpec([], tf.int32), tf.Module()
    owner.spec = spec = {"pair": [scalar, scalar]}  # A module wraps the nests that it is given.
    for buffer in (tdb.DataBuffer(spec, 4), tdb.DataBuffer(owner.spec, 4)):
        buffer.add_batch({"pair": [[1], [2]]})
        assert plain(next(iter(buffer.as_dataset(2)))["pair"]) == ([1, 1], [2, 2])


def test_keras_learns_from_the_dataset():
    buffer = tdb.DataBuffer((tf.TensorSpec([1]), tf.TensorSpec([1])), 64, seed=0)
    x = np.linspace(-1, 1, 64, dtype=np.float32)[:, None]
    buffer.add_batch((x, 3 * x))
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile(tf.keras.optimizers.SGD(0.5), "mse")
    model.fit(buffer.as_dataset(16), steps_per_epoch=20, epochs=2, verbose=0, shuffle=False)
    assert model.get_weights()[0].item() == pytest.approx(3, abs=0.01)


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    module, folder = tf.Module(), str(tmp_path_factory.mktemp("model"))
    module.buffer = buffer = filled(11)
    batch_spec = tf.nest.map_structure(lambda s: tf.TensorSpec([None, *s.shape], s.dtype), SPEC)
    module.add = tf.function(lambda batch: buffer.add_batch(batch), input_signature=[batch_spec])
    module.held = tf.function(lambda: buffer.get_all()["id"], input_signature=[])
    module.draw = tf.function(lambda: {"id": buffer.get_batch(16)["id"]}, input_signature=[])
    buffer.get_batch(1)
    tf.saved_model.save(module, folder, signatures=module.draw)
    return folder, [plain(module.draw()) for _ in range(2)]


def test_a_saved_model_carries_rows_and_sampler_to_another_process(saved_model):
    folder, next_draws = saved_model

    def load():
        tdb.load_ops()
        model, other = tf.saved_model.load(folder), tf.saved_model.load(folder)
        draws = [plain(model.draw()) for _ in range(2)]
        model.add(rows([11]))
        return draws, plain(model.held()), plain(other.held())

    assert in_new_process(load) == (next_draws, list(range(4, 12)), list(range(3, 11)))


def test_a_saved_model_keeps_its_buffer_between_the_runs_of_a_session(saved_model):
    folder, next_draws = saved_model
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
        fetches = {"id": signatures["serving_default"].outputs["id"].name}
        assert [plain(session.run(fetches)) for _ in range(2)] == next_draws


@pytest.mark.parametrize("width", [1, 2000])
def test_an_array_may_be_reused_at_once_under_asynchronous_execution(width):
    def aligned(dtype, count=1):  # TensorFlow copies no such array.
        memory = np.zeros(128 + count, dtype)
        start = -memory.ctypes.data % 64 // memory.itemsize
        return memory[start : start + count]

    def add_from_the_same_arrays():
        spec, row, is_last = tf.TensorSpec([width]), aligned(np.float32, width)[None], aligned(bool)
        alone, mixed = tdb.DataBuffer(spec, 300), tdb.TrajectoryBuffer((spec, spec), 1, 300)
        tf.config.experimental.set_synchronous_execution(False)
        for number in range(300):
            row[:], is_last[:] = number, number % 2
            alone.add_batch(row)
            mixed.add_step((row, tf.zeros([1, width])), is_last)
        windows = mixed.get_windows(1000, 2)[0].numpy()[..., -1]
        return alone.get_all().numpy()[:, -1].tolist(), windows, int(mixed.count_windows(2))

    rows, windows, count = in_new_process(add_from_the_same_arrays)
    assert rows == list(range(300))
    assert count == 150
    assert (windows[:, 0] % 2 == 0).all() and (windows[:, 1] == windows[:, 0] + 1).all()


def test_arrays_are_taken_however_they_are_aligned():
    def shifted(values, dtype):
        whole = np.array([0, *values], dtype)
        return whole[1:]

    buffer = tdb.PrioritizedBuffer(tf.TensorSpec([], tf.float32), 4)
    buffer.add_batch(shifted([5, 6, 7], np.float32), shifted([1, 1, 1], np.float32))
    buffer.update_priorities(shifted([0, 2], np.int32), shifted([0, 0], np.float64))
    assert buffer.get_batch_by_indices(shifted([2, 0], np.int64)).numpy().tolist() == [7, 5]
    assert buffer.sample(3, beta=0.5)[0].numpy().tolist() == [6, 6, 6]


def test_threads_never_see_a_row_from_two_adds():
    buffer, start = filled(16, capacity=16), threading.Barrier(6)

    def write(first):
        batches = [rows(range(first + i, first + i + 5)) for i in range(0, 1000, 5)]
        start.wait()
        for batch in batches:
            buffer.add_batch(batch)
        return []

    def sample():
        start.wait()
        return [buffer.get_batch(32) for _ in range(100)]

    with ThreadPoolExecutor(6) as pool:
        jobs = [pool.submit(write, first) for first in (1000, 2000, 3000)]
        jobs += [pool.submit(sample) for _ in range(3)]
    assert sum(len(ids_of(batch)) for job in jobs for batch in job.result()) == 9600


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_bools_and_fractions_are_no_indices_or_ids(wrap):
    buffer = tdb.PrioritizedBuffer(tf.TensorSpec([], tf.int32), 9)
    buffer.add_batch([5, 6, 7])
    for wrong in ([True, False, True], True, np.float64(1.5), [tf.constant(1.5)]):
        with pytest.raises(TypeError, match="indices must be integers"):
            wrap(lambda wrong=wrong: buffer.get_batch_by_indices(wrong))()
    with pytest.raises(TypeError, match=r"ids must be integers.*For a mask"):
        wrap(lambda: buffer.update_priorities([True], [1.0]))()
    for indices, found in [([], []), (2, 7), ([np.uint8(1), 0], [6, 5]), (range(2), [5, 6])]:
        assert plain(wrap(lambda given=indices: buffer.get_batch_by_indices(given))()) == found
