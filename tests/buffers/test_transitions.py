"""Transitions, padded windows, priorities and environments at their own pace."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.buffers.episodes import SPEC, Pair, steps
from tests.buffers.rows import assert_drawn_in_proportion
from tests.resuming import assert_resumes_at_every_step, plain

DRAWS = 700


def check_draw(pair, expected, draw, anchors_of):
    """Everything that may be drawn is, with the right weight, and nothing else."""
    alpha, by_id = pair.arguments["alpha"], pair.model.by_id
    masses = {key: by_id[key].priority ** (alpha or 0) for key in expected if by_id[key].priority}
    if not masses:
        with pytest.raises(tf.errors.FailedPreconditionError, match="cannot sample"):
            draw()
        return None, []
    drawn = draw()
    anchors = anchors_of(drawn).numpy().tolist()
    assert set(anchors) == set(masses)
    if alpha is not None:
        weights = [(min(masses.values()) / masses[key]) ** 0.5 for key in anchors]
        np.testing.assert_allclose(drawn.weights, weights, rtol=1e-5)
        pair.ids.update(zip(anchors, drawn.ids.numpy().tolist(), strict=True))
    return drawn, [expected[key] for key in anchors]


def check_transitions(pair, n_step, depth, beta):
    stack = {"obs": depth, "text": depth}
    expected = pair.model.transitions(n_step, 0.9, depth)
    assert int(pair.buffer.count_transitions(n_step, stack)) == len(expected)
    drawn, rows = check_draw(
        pair,
        expected,
        lambda: pair.buffer.get_transitions(DRAWS, n_step, 0.9, stack, beta=beta),
        lambda drawn: drawn.step["id"],
    )
    if rows:
        first, second, reward, discount = map(np.array, zip(*rows, strict=True))
        for step, ids in [(drawn.step, first), (drawn.next_step, second)]:
            frames = steps(ids)
            stacks = {"obs": frames["obs"].transpose(0, 2, 1), "text": frames["text"]}
            assert plain(step) == plain({**steps(ids[:, -1]), **stacks})
        np.testing.assert_allclose(drawn.reward, reward, rtol=1e-6)
        np.testing.assert_allclose(drawn.discount, discount, rtol=1e-6)


def check_windows(pair, length, pad, beta):
    expected = pair.model.windows(length, pad)
    assert int(pair.buffer.count_windows(length, pad)) == len(expected)
    drawn, rows = check_draw(
        pair,
        expected,
        lambda: pair.buffer.get_windows(DRAWS, length, pad, beta),
        lambda drawn: getattr(drawn, "steps", drawn)["id"][:, -1 if pad == "start" else 0],
    )
    if rows:
        assert plain(getattr(drawn, "steps", drawn)) == plain(steps(rows))
    if rows and (pad or beta):
        assert np.array_equal(drawn.mask, np.array(rows) > 0)


@pytest.mark.parametrize("alpha", [None, 0.5])
@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_a_plain_model_under_random_calls(seed, alpha, tmp_path):
    random = np.random.default_rng(seed)
    num_envs, beta = int(random.integers(1, 4)), alpha and 0.5
    pair = Pair(num_envs, int(random.integers(1, 9)), alpha)
    pair.ids, model = {}, pair.model
    # Few enough that their masses are kept and brought up to date, or for odd seeds too many.
    forms = random.integers(1, 5, (6 if seed % 2 else 2, 2)).tolist()
    pads = random.choice([False, "start", "end"], len(forms)).tolist()
    for _ in range(70):
        action, buffer = random.random(), pair.buffer
        envs = random.integers(num_envs, size=random.choice([0, 1, 2, 3, 12]))
        if action < 0.3:
            pair.add_random(random)
        elif action < 0.6:
            priorities = random.choice([0, 1, 2.0, 3], len(envs)) if alpha and seed % 3 else None
            pair.add_random(random, envs, priorities=priorities)
        elif action < 0.68:
            buffer.end_episodes(None if action < 0.63 else envs)
            for env in range(num_envs) if action < 0.63 else envs:
                model.end_episode(env)
        elif action < 0.7:
            buffer.clear()
            model.clear()
        elif action < 0.76:
            path = tf.train.Checkpoint(buffer).write(str(tmp_path / "saved"))
            pair.buffer = tdb.TrajectoryBuffer(SPEC, **pair.arguments)
            tf.train.Checkpoint(pair.buffer).read(path).assert_consumed()
        elif pair.ids:
            chosen = random.choice(list(pair.ids), 4).tolist()
            priorities = random.choice([0, 1, 2.0, 4], 4)
            buffer.update_priorities([pair.ids[key] for key in chosen], priorities)
            for key, priority in zip(chosen, priorities, strict=True):
                model.update(key, priority)

        held = model.all_ids()
        assert plain(pair.buffer.get_all()["id"]) == held
        assert plain(pair.buffer.get_batch_by_indices(range(len(held)))["id"]) == held
        which = random.integers(len(forms))
        if random.random() < 0.3:
            check_transitions(pair, *forms[which], beta)
        elif random.random() < 0.4:
            pad = pads[which] != "False" and pads[which]
            check_windows(pair, forms[which][0], pad, beta)


def uneven_pair(alpha):
    pair, random = Pair(4, 40, alpha), np.random.default_rng(0)
    for _ in range(30):
        envs = random.choice(4, 8, p=[0.55, 0.3, 0.1, 0.05])
        pair.add_random(random, envs, priorities=alpha and random.uniform(0.5, 9, 8))
    return pair


# Without priorities, a large draw chooses from a list and a small one guesses.
@pytest.mark.parametrize(("alpha", "n"), [(None, 3), (None, 6000), (0.7, 6000)])
@pytest.mark.parametrize("form", ["transitions", False, "start", "end"])
def test_draws_follow_the_priorities_or_are_uniform(form, alpha, n):
    pair = uneven_pair(alpha)

    def draw():
        if form == "transitions":
            return pair.buffer.get_transitions(n, 3, stack={"obs": 4}).step["id"]
        drawn = pair.buffer.get_windows(n, 4, pad=form)
        return getattr(drawn, "steps", drawn)["id"][:, -1 if form == "start" else 0]

    model = pair.model
    anchors = model.transitions(3, 1, 4) if form == "transitions" else model.windows(4, form)
    shares = {key: model.by_id[key].priority ** (alpha or 0) for key in anchors}
    assert_drawn_in_proportion([draw() for _ in range(1 + 2400 // n)], shares)


@pytest.mark.parametrize("alpha", [None, 0.6])
def test_a_run_at_an_uneven_pace_resumes_exactly_at_every_step(alpha, tmp_path):
    def run(buffer):
        while True:
            first = max(plain(buffer.get_all()["id"]), default=0) + 1
            ids = np.arange(first, first + 6)
            buffer.add_step(steps(ids), ids % 5 == 0, ids % 10 == 0, env_ids=ids**2 % 7 % 3)
            drawn = buffer.get_transitions(5, 1 + first % 4 // 2, stack={"obs": 2})
            if alpha:
                buffer.update_priorities(drawn.ids, drawn.reward + 0.1)
            yield drawn, buffer.get_windows(3, 3, pad="start")

    def make():
        return tdb.TrajectoryBuffer(SPEC, 3, 7, seed=1, alpha=alpha)

    assert_resumes_at_every_step(make, tmp_path, steps=8, outputs=run)


def test_a_checkpoint_restores_with_and_without_priorities_and_into_a_shorter_buffer(tmp_path):
    for saved_alpha, alpha in [(None, 0.5), (0.5, None)]:
        pair = uneven_pair(saved_alpha)
        path = tf.train.Checkpoint(pair.buffer).write(str(tmp_path / "saved"))
        pair.arguments.update(max_length=6, alpha=alpha)
        pair.buffer, pair.ids = tdb.TrajectoryBuffer(SPEC, **pair.arguments), {}
        tf.train.Checkpoint(pair.buffer).read(path).assert_consumed()
        pair.model.held = [list(held)[-6:] for held in pair.model.held]
        check_transitions(pair, 2, 3, alpha and 0.5)


def test_an_episode_end_decides_the_discount():
    buffer = tdb.TrajectoryBuffer(SPEC, num_envs=3, max_length=9)
    for t in range(3):
        is_last = np.array([t == 2, t == 2, False])
        buffer.add_step(steps(t + np.array([1, 11, 21])), is_last, is_last & [True, False, False])

    def transitions():
        drawn = buffer.get_transitions(200, n_step=5, discount=0.5)
        columns = drawn.step["id"], drawn.next_step["id"], drawn.reward, drawn.discount
        return set(zip(*plain(columns), strict=True))

    ended = {(1, 3, 2.0, 0), (2, 3, 2.0, 0), (11, 13, 6.5, 0.25), (12, 13, 5.0, 0.5)}
    assert transitions() == ended
    buffer.end_episodes()
    assert transitions() == {*ended, (21, 23, 0.5, 0.25), (22, 23, 1.0, 0.5)}


def test_the_transitions_of_a_gymnasium_vector_environment_are_those_that_it_made():
    envs = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync", max_episode_steps=14)
    spec = {"obs": tf.TensorSpec([4]), "reward": tf.TensorSpec([], tf.float64)}
    buffer, made = tdb.TrajectoryBuffer(spec, 3, 100, seed=0), set()
    obs, _ = envs.reset(seed=0)
    is_last = is_terminal = np.zeros(3, bool)
    for action in np.random.default_rng(0).integers(2, size=(80, 3)):
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        buffer.add_step({"obs": obs, "reward": reward}, is_last, is_terminal)
        for i in np.flatnonzero(~is_last):
            made.add((obs[i, 0], next_obs[i, 0], reward[i], 0.0 if terminated[i] else 0.5))
        obs, is_last, is_terminal = next_obs, terminated | truncated, terminated
    drawn = buffer.get_transitions(5000, discount=0.5)
    columns = drawn.step["obs"][:, 0], drawn.next_step["obs"][:, 0], drawn.reward, drawn.discount
    found = set(zip(*(column.numpy() for column in columns), strict=True))
    assert found == {each for each in made if each[1] not in obs[:, 0]}
    assert {each[3] for each in found} == {0, 0.5}


@pytest.mark.parametrize("depth", [1, 2, 3, 4, 5, 8])
@pytest.mark.parametrize("dtype", [tf.uint8, tf.half, tf.float32, tf.int64, tf.complex128])
def test_frames_of_any_width_are_stacked(dtype, depth):
    spec = {"a": {"odd": tf.TensorSpec([], tf.bool), "obs": tf.TensorSpec([7, 11], dtype)}}
    buffer = tdb.TrajectoryBuffer({**spec, "r": tf.TensorSpec([2], tf.int8)}, 1, 20)
    frames = np.random.default_rng(0).integers(250, size=(9, 7, 11)).astype(dtype.as_numpy_dtype)
    rows = {"a": {"odd": [True] * 9, "obs": frames}, "r": [[1, -2]] * 9}
    buffer.add_step(rows, [False] * 9, env_ids=[0] * 9)
    drawn = buffer.get_transitions(1, n_step=8, discount=1, stack={"a/obs": depth}, reward="r")
    assert np.array_equal(drawn.step["a"]["obs"][0], np.stack([frames[0]] * depth, -1))
    assert np.array_equal(drawn.next_step["a"]["obs"][0], np.stack(frames[-depth:], -1))
    assert (drawn.reward.dtype, plain(drawn.reward)) == (tf.float32, [[8, -16]])


@pytest.mark.parametrize("n", [0, 1, 33, 148, 149])  # From 149 on, threads share the work.
def test_atari_frames_are_stacked(n):
    spec = {"obs": tf.TensorSpec([84, 84], tf.uint8), "reward": tf.TensorSpec([], tf.int32)}
    frames = np.random.default_rng(0).integers(256, size=(700, 84, 84), dtype=np.uint8)
    buffer = tdb.TrajectoryBuffer(spec, 1, 650)
    buffer.add_step({"obs": frames, "reward": range(700)}, [False] * 700, env_ids=[0] * 700)
    drawn = buffer.get_transitions(n, n_step=3, stack={"obs": 4})
    for step in drawn[:2]:
        latest = step["reward"].numpy()[:, None] + np.arange(-3, 1)
        assert np.array_equal(step["obs"], frames[latest].transpose(0, 2, 3, 1))


def test_a_frame_is_stored_once_and_one_kernel_builds_the_transitions(tmp_path):
    spec = {"obs": tf.TensorSpec([84, 84], tf.uint8), "reward": tf.TensorSpec([])}
    frames, buffer = np.ones((200, 84, 84), np.uint8), tdb.TrajectoryBuffer(spec, 1, 200, alpha=1)
    buffer.add_step({"obs": frames, "reward": [1.0] * 200}, [False] * 200, env_ids=[0] * 200)

    draw = tf.function(lambda: buffer.get_transitions(32, 3, stack={"obs": 4}, beta=0.4))
    assert draw().next_step["obs"].shape == (32, 84, 84, 4)
    ops = [op.type for op in draw.get_concrete_function().graph.get_operations()]
    idle = {"Const", "Placeholder", "Identity", "StopGradient", "NoOp"}
    assert [op for op in ops if op not in idle] == ["DatabufBufferDrawTransitions"]

    tf.train.Checkpoint(buffer).write(str(tmp_path / "saved"))
    assert 1 < sum(file.stat().st_size for file in tmp_path.iterdir()) / frames.nbytes < 1.01


def test_functions_and_datasets_know_the_shapes_and_draw_the_same():
    buffer, beta = uneven_pair(0.5).buffer, tf.Variable(0.4)
    options = {"n_step": 2, "stack": {"obs": 3}, "beta": beta}

    def draws(buffer):
        drawn = buffer.get_transitions(4, **options), buffer.get_windows(4, 5, True, beta)
        transitions, windows = tf.nest.map_structure(lambda each: each.shape, drawn)
        assert transitions.step["obs"] == transitions.next_step["obs"] == (4, 2, 3)
        assert (windows.steps["obs"], windows.mask) == ((4, 5, 2), (4, 5))
        assert {tuple(shape) for shape in (*transitions[2:], *windows[2:])} == {(4,)}
        return drawn

    traced, streamed = copy.deepcopy(buffer), pickle.loads(pickle.dumps(buffer))
    expected = plain(draws(buffer))
    assert plain(tf.function(lambda: draws(traced))()) == expected
    datasets = streamed.transitions_dataset(4, **options), streamed.as_dataset(4, 5, True, beta)
    assert plain(tuple(next(iter(dataset)) for dataset in datasets)) == expected


INVALID = tf.errors.InvalidArgumentError
ONE = steps([1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: b.add_step(ONE, [False], env_ids=[4]), INVALID, r'"env_ids" has 4.*\[0, 4\)'),
        (lambda b: b.add_step(ONE, [False], env_ids=[0, 1]), INVALID, '"env_ids" has shape'),
        (lambda b: b.add_step(ONE, [False], env_ids=[True]), TypeError, "env_ids must be integers"),
        (lambda b: b.add_step(ONE, [False], [True], [0]), INVALID, '"is_last" is not'),
        (lambda b: b.add_step(ONE, [False], None, [0], [1.0]), INVALID, "no priorities"),
        (lambda b: b.end_episodes([0, -1]), INVALID, '"env_ids" has -1'),
        (lambda b: b.update_priorities([0], [1.0]), INVALID, "Make it with alpha"),
        (lambda b: b.get_transitions(1, beta=0.5), ValueError, "beta is for priorities"),
        (lambda b: b.get_windows(1, 1, beta=0.5), ValueError, "beta is for priorities"),
        (lambda b: b.get_windows(1, 1, pad="both"), ValueError, "pad must be"),
        (lambda b: b.get_transitions(1, n_step=0), ValueError, "n_step must be at least 1"),
        (lambda b: b.get_transitions(1, discount=1.5), INVALID, '"discount" is 1.5'),
        (lambda b: b.get_transitions(1, discount=np.nan), INVALID, '"discount" is nan'),
        (lambda b: b.get_transitions(1, reward="r"), ValueError, "reward names 'r', but data_spec"),
        (lambda b: b.get_transitions(1, reward="text"), TypeError, "must be real numbers"),
        (lambda b: b.get_transitions(1, stack=4), TypeError, "stack must be a dict"),
        (lambda b: b.get_transitions(1, stack={"o": 4}), ValueError, "stack names 'o'"),
        (lambda b: b.get_transitions(1, stack={"obs": 0}), ValueError, "at least 1"),
        (lambda b: b.get_transitions(1, stack={"obs": 2**40}), INVALID, "at most 2"),
        (lambda b: b.get_transitions(2**20, stack={"obs": 2**20}), INVALID, "at most 2"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(call, error, message):
    buffer = uneven_pair(None).buffer
    twin = copy.deepcopy(buffer)
    with pytest.raises(error, match=message):
        call(buffer)
    assert plain(buffer.get_transitions(99, 9)) == plain(twin.get_transitions(99, 9))
    assert plain(buffer.get_all()) == plain(twin.get_all())


def test_bad_priorities_and_ids_are_refused():
    buffer = tdb.TrajectoryBuffer(SPEC, 2, 5, alpha=1)
    buffer.add_step(steps([1, 2]), [False, False], env_ids=[0, 0], priorities=[0, 0])
    with pytest.raises(tf.errors.FailedPreconditionError, match="has priority 0"):
        buffer.get_transitions(1)
    with pytest.raises(INVALID, match='"priorities" has nan'):
        buffer.add_step(steps([3, 4]), [False, False], priorities=[1, np.nan])
    with pytest.raises(INVALID, match="no step has had that id"):
        buffer.update_priorities([0, 1], [1.0, 1.0])
    with pytest.raises(ValueError, match="num_envs is 16777217"):
        tdb.TrajectoryBuffer(SPEC, 2**24 + 1, 1)
