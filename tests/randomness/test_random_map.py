"""`random_map` draws as the user's function would, from the seed, the epoch and the position."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.processes import in_new_process
from tests.resuming import assert_resumes_at_every_step, plain
from tests.training.runs import Listener, Range, assert_resumes_from_every_save, train

IMAGE = np.linspace(0, 1, 8 * 8 * 3, dtype=np.float32).reshape(8, 8, 3)
layers = keras.layers


def noise(x):
    return x * 1000 + tf.random.uniform([], 0, 1000, tf.int64)


def drawn(function, count=4, seed=0, **options):
    return Range(count).apply(tdb.random_map(lambda _: function(), seed, **options))


def listed(dataset):
    return [plain(element) for element in dataset]


def turns_of_a_loop(draw):
    return tf.map_fn(lambda _: draw(), tf.zeros(3))


def uniform():
    return tf.random.uniform([])


def of_layer(layer):
    return lambda: layer(IMAGE[None], training=True)


def of_generator(generator):
    return lambda: generator.normal([2])


def traced_before():
    function = tf.function(uniform)
    function()
    return function


FUNCTIONS = {
    "uniform": lambda: uniform,
    "integers": lambda: lambda: tf.random.uniform([4], 0, 99, tf.int32),
    "normal": lambda: lambda: tf.random.normal([2], dtype=tf.float64, seed=3),
    "truncated": lambda: lambda: tf.random.truncated_normal([2]),
    "shuffle": lambda: lambda: tf.random.shuffle(tf.constant(list("abcdefghijkl"))),
    "categorical": lambda: lambda: tf.random.categorical([[0.0] * 9], 9),
    "gamma": lambda: lambda: tf.random.gamma([2], [1.0, 2.0, 3.0]),
    "poisson": lambda: lambda: tf.random.poisson([3], [50.0, 70.0], tf.int32),
    "dropout": lambda: lambda: tf.nn.dropout(IMAGE, 0.5),
    "tf.image": lambda: (
        lambda: tf.image.random_crop(
            tf.image.random_hue(tf.image.random_flip_left_right(IMAGE), 0.2), [4, 4, 3]
        )
    ),
    "box": lambda: (
        lambda: tuple(
            tf.image.sample_distorted_bounding_box([999, 999, 3], [[[0.0, 0.0, 1.0, 1.0]]])
        )
    ),
    "layers": lambda: of_layer(
        keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.3), layers.Dropout(0.1)])
    ),
    "keras.random": lambda: lambda: keras.random.normal([2]),
    "generator": lambda: of_generator(tf.random.Generator.from_non_deterministic_state()),
    "branch": lambda: lambda: tf.cond(uniform() < 0.5, uniform, lambda: tf.random.normal([])),
    "case": lambda: (
        lambda: tf.switch_case(tf.random.uniform([], 0, 2, tf.int32), [uniform, uniform])
    ),
    "loop": lambda: lambda: turns_of_a_loop(uniform),
    "tf.function": traced_before,
    "layer in a tf.function": lambda: tf.function(of_layer(layers.GaussianNoise(1.0))),
    "xla": lambda: tf.function(uniform, jit_compile=True),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_draws_differ_by_element_epoch_and_seed_and_by_nothing_else(name):
    data = drawn(FUNCTIONS[name]())
    epochs = listed(data) + listed(data)
    other_seed = listed(drawn(FUNCTIONS[name](), seed=1))
    assert len(set(map(repr, epochs + other_seed))) == 12

    again = drawn(FUNCTIONS[name](), num_parallel_calls=3).repeat(2).prefetch(5)
    assert listed(again) == epochs
    function = FUNCTIONS[name]()
    stock = Range(1).map(lambda _: function())
    assert data.element_spec == stock.element_spec
    assert repr(tf.nest.map_structure(np.shape, next(iter(data)))) == repr(
        tf.nest.map_structure(np.shape, next(iter(stock)))
    )


@pytest.mark.parametrize(
    ("function", "mean", "deviation"),
    [
        (lambda: tf.random.uniform([50], 2, 4), 3, 3**-0.5),
        (lambda: tf.random.normal([50], 1, 2), 1, 2),
        (lambda: tf.random.gamma([25], [4.0, 4.0]), 4, 2),
        (lambda: tf.random.poisson([50], 9.0), 9, 3),
        (lambda: keras.random.normal([50]), 0, 1),
    ],
)
def test_draws_have_their_distribution(function, mean, deviation):
    values = np.ravel(listed(drawn(function, 200)))
    assert abs(values.mean() - mean) < 4 * deviation / 100
    assert values.std() == pytest.approx(deviation, rel=0.05)


@pytest.mark.parametrize("global_seed", [None, 5])
def test_the_draws_within_one_call_are_independent(global_seed):
    tf.random.set_seed(global_seed)
    inner, generator = tf.function(uniform), keras.random.SeedGenerator()

    def from_generator():
        return keras.random.uniform([], seed=generator)

    def function():
        single = [uniform(), uniform(), tf.random.uniform([], seed=1), inner(), inner()]
        single += [from_generator(), from_generator()]
        return tf.concat([single, turns_of_a_loop(uniform), turns_of_a_loop(from_generator)], 0)

    correlations = np.corrcoef(np.array(listed(drawn(function, 1000))).T)
    assert np.abs(correlations - np.eye(13)).max() < 0.15


def test_ops_and_layers_with_one_seed_treat_an_image_and_its_mask_alike():
    first, second, other = (layers.RandomRotation(0.4, seed=seed) for seed in (7, 7, 8))

    def function():
        turned = [layer(IMAGE) for layer in (first, second, other)]
        return *turned, *(tf.image.random_brightness(IMAGE, 0.5, seed) for seed in (1, 1, 2))

    for a, b, c, d, e, f in listed(drawn(function)):
        assert a == b != c
        assert d == e != f


def test_generators_draw_alike_only_where_their_states_are_equal():
    seeded, keyed = tf.random.Generator.from_seed, tf.random.Generator.from_key_counter
    generators = [seeded(1), seeded(1), *seeded(1).split(2)]
    generators += [keyed(key, [0, 0], "philox") for key in (1, 2)]

    for first, second, *others in listed(drawn(lambda: tuple(g.normal([]) for g in generators))):
        assert first == second
        assert len({first, *others}) == 5


def test_the_draws_are_the_same_in_every_process_and_release():
    def first_draws(global_seed, is_deterministic=False):
        if global_seed is not None:
            keras.utils.set_random_seed(global_seed)
        if is_deterministic:
            tf.config.experimental.enable_op_determinism()
        dropout = layers.Dropout(0.5)
        kept = drawn(lambda: tf.math.count_nonzero(dropout(tf.ones(999), training=True)), 3)
        return listed(Range(3).apply(tdb.random_map(noise))), listed(kept)

    pinned = [875, 1280, 2551], [484, 524, 518]
    assert in_new_process(first_draws, None) == in_new_process(first_draws, 3) == pinned
    assert in_new_process(first_draws, 1, True) == in_new_process(first_draws, 2, True)


def test_elements_of_any_structure_and_captured_state_pass_as_in_map():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
    scale, large = tf.Variable(2), tf.range(1000)
    ragged = tf.ragged.constant([[[1], [2, 3]], [[], [4]]])
    rows = tf.data.Dataset.from_tensor_slices(({"ids": ragged, "word": ["a", "b"]}, [1, 2]))

    def function(features, label):
        if label > 1:
            label = large[label] + tf.random.uniform([], 0, 1, tf.int32)
        label = tf.numpy_function(np.negative, [label], tf.int32, stateful=False)
        return features["ids"] * scale, {"word": table.lookup(features["word"])}, label, features

    data = rows.apply(tdb.random_map(function))
    scale.assign(3)
    assert data.element_spec == rows.map(function).element_spec
    assert data.cardinality() == 2
    assert listed(data) == listed(rows.map(function))


def test_an_assertion_in_the_function_still_runs():
    def function(x):
        tf.debugging.assert_less(x, tf.constant(2, tf.int64))
        return noise(x)

    with pytest.raises(tf.errors.InvalidArgumentError, match="Condition x < y"):
        list(Range(4).apply(tdb.random_map(function)))


PIPELINES = {
    "alone": lambda rows: rows.repeat(3),
    "batched": lambda rows: rows.batch(2).repeat(3).prefetch(2),
    "nested": lambda rows: rows.batch(2).repeat(2).repeat(2),
}


@pytest.mark.parametrize(
    ("name", "is_symbolic"), [("alone", False), ("batched", True), ("nested", False)]
)
def test_a_plain_checkpoint_resumes_at_every_step(tmp_path, name, is_symbolic):
    def make():
        options = tf.data.Options()
        options.experimental_symbolic_checkpoint = is_symbolic
        # So a function with any state left in it is not saved.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.FAIL
        layer = layers.GaussianNoise(1.0)

        def function(x):
            return tf.cond(x > 0, uniform, uniform) + layer(tf.zeros([]), training=True)

        rows = Range(3).apply(tdb.random_map(function, num_parallel_calls=2))
        return iter(PIPELINES[name](rows).with_options(options))

    outputs = assert_resumes_at_every_step(make, tmp_path)
    assert len(set(map(repr, outputs))) == len(outputs)


def test_a_checkpoint_of_another_seed_is_refused(tmp_path):
    path = tf.train.Checkpoint(iter(drawn(uniform))).write(tmp_path / "saved")
    with pytest.raises(tf.errors.OpError, match="has the seed 0, and this dataset has 1"):
        tf.train.Checkpoint(iter(drawn(uniform, seed=1))).read(path)


@pytest.mark.filterwarnings("error:tdb.fit")
@pytest.mark.parametrize("is_stored", [False, True])
def test_fit_resumes_at_every_step(tmp_path, is_stored):
    snapshot = tdb.materialize(Range(5), tmp_path / "data")

    def make(seed=0):
        if is_stored:
            return snapshot.dataset(2, shuffle=True).apply(tdb.random_map(noise, seed)).prefetch(2)
        return Range(5).shuffle(5, seed=1).apply(tdb.random_map(noise, seed, 2)).batch(2)

    model = Listener()
    assert_resumes_from_every_save(model, make, tmp_path)
    assert len(set(model.numbers())) == 15
    with pytest.raises(ValueError, match="DatabufRandomKeys have changed"):
        train(model, make(seed=1), tmp_path / "run")


def test_a_snapshot_of_it_is_found_again_by_its_seed(tmp_path):
    def path(seed):
        return tdb.materialize(drawn(of_layer(layers.RandomFlip()), seed=seed), tmp_path).path

    assert path(0) == path(0) != path(1)


def test_what_cannot_be_seeded_is_refused():
    with pytest.raises(ValueError, match="cannot seed UniformCandidateSampler"):
        drawn(lambda: tf.random.uniform_candidate_sampler([[1]], 1, 2, True, 9)[0])
    with pytest.raises(ValueError, match="cannot seed RandomUniformInt"):
        drawn(lambda: Range(2).map(noise))
    with pytest.raises(ValueError, match="would repeat its draws"):
        Range(2).interleave(lambda _: drawn(uniform))
    with pytest.raises(TypeError, match=r"dataset.apply\(tdb.random_map\(function"):
        Range(2).apply(tdb.random_map)
    with pytest.raises(TypeError, match="seed must be an integer"):
        tdb.random_map(noise, seed=None)


def test_giving_it_to_map_is_told_to_use_apply():
    with pytest.raises(TypeError, match=r"dataset\.apply.*not with map"):
        tf.data.Dataset.range(3).map(tdb.random_map(lambda x: x))
