"""JAX runs in processes of its own: its threads would not go with the other tests' forks."""

import dataclasses
import importlib.util
import os
import sys

import numpy as np
import pytest

import tf_databuf as tdb
from tests.processes import in_new_process

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")


def described(tree):
    """All that a computation can tell of it."""
    import jax

    def describe(leaf):
        if not isinstance(leaf, jax.Array):
            return type(leaf), np.asarray(leaf).tobytes()
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        data = np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes()
        return str(leaf.dtype), leaf.shape, not is_key and leaf.weak_type, leaf.committed, data

    return jax.tree.structure(tree), list(map(describe, jax.tree.leaves(tree)))


def every_kind(seed):
    import jax
    import jax.numpy as jnp

    bits = np.random.default_rng(seed).integers(256, size=64, dtype=np.uint8)
    dtypes = (jnp.bfloat16, jnp.float16, jnp.float32, jnp.float8_e4m3fn, jnp.complex64, jnp.int8)
    return {
        "bits": [jnp.asarray(bits.view(dtype)) for dtype in dtypes],
        "small": (jnp.asarray([seed, -8], jnp.int4), jnp.asarray(bits > 99), jnp.zeros((0, 3))),
        "keys": [jax.random.key(seed), jax.random.split(jax.random.key(seed, impl="rbg"), (2, 3))],
        "old key": jax.random.PRNGKey(seed),
        "weak": [jnp.asarray(seed), jnp.asarray(-0.0) * seed, jnp.arange(3) * 0.1 * seed],
        "weak array": jnp.full((2, 2), 0.1 * seed),
        "numpy": np.full(2, seed, np.float64),
        "none": None,
    }


@pytest.mark.parametrize("blocking", [True, False])
def test_every_kind_of_array_comes_back_bit_for_bit(tmp_path, blocking):
    def work():
        import jax

        state = every_kind(1)
        assert state["weak array"].weak_type
        tdb.Checkpointer(tmp_path).save(1, blocking=blocking, state=state)
        abstract = jax.eval_shape(lambda: every_kind(2)) | {"numpy": None}
        for like in (every_kind(2), abstract, None):
            assert described(tdb.Checkpointer(tmp_path).restore(like)[1]) == described(state)

    in_new_process(work)


def test_a_registered_class_resumes_though_its_arrays_are_donated(tmp_path):
    def work():
        import jax
        import jax.numpy as jnp

        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class State:
            step: int
            weights: jax.Array
            key: jax.Array
            rate: float = dataclasses.field(default=0.5, metadata={"static": True})

        def update(state):
            key, own = jax.random.split(state.key)
            noise = jax.random.normal(own, state.weights.shape, jnp.bfloat16)
            return State(state.step + 1, state.weights * state.rate + noise, key)

        def run(folder, steps):
            checkpointer = tdb.Checkpointer(folder)
            initial = State(0, jnp.ones(100_000, jnp.bfloat16), jax.random.key(0))
            last, state = checkpointer.restore(initial)
            for step in range(last + 1, steps):
                state, donated = jax.jit(update, donate_argnums=0)(state), state
                checkpointer.save(step, blocking=False, state=state)
            with pytest.raises(TypeError, match=r"state\.weights, which .* donated"):
                checkpointer.save(steps, state=dataclasses.replace(donated, step=0))
            return described(state)

        run(tmp_path / "stopped", 3)
        assert run(tmp_path / "stopped", 6) == run(tmp_path / "unbroken", 6)

    in_new_process(work)


def test_arrays_get_the_sharding_of_the_initial_state(tmp_path):
    def work():
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
        import jax

        def sharded(devices, value):
            mesh = jax.sharding.Mesh(jax.devices()[:devices], "x")
            sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
            keys = jax.random.split(jax.random.key(value), 4)
            return jax.device_put([np.arange(8, dtype=np.float32) * value, keys], sharding)

        tdb.Checkpointer(tmp_path).save(1, state=sharded(4, 1))
        concrete = sharded(2, 0)
        abstract = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding) for x in concrete]
        for like in (concrete, abstract):
            _, state = tdb.Checkpointer(tmp_path).restore(like)
            assert described(state) == described(sharded(2, 1))
            assert [each.sharding for each in state] == [each.sharding for each in concrete]

    in_new_process(work)


def test_what_would_come_back_changed_is_refused(tmp_path):
    def work():
        import jax

        keys, wide = tdb.Checkpointer(tmp_path / "keys"), tdb.Checkpointer(tmp_path / "wide")
        keys.save(1, state=jax.random.key(0, impl="rbg"))
        for like in (jax.random.key(0, impl="unsafe_rbg"), np.zeros(4, np.uint32)):
            with pytest.raises(ValueError, match=r"was saved as uint32\[4\] of rbg keys"):
                keys.restore(like)
        with pytest.raises(TypeError, match="has no values"):
            keys.save(2, state=jax.ShapeDtypeStruct([1], np.float32))
        jax.config.update("jax_enable_x64", True)
        wide.save(1, state=jax.numpy.ones(2, np.float64))
        jax.config.update("jax_enable_x64", False)
        with pytest.raises(ValueError, match="jax_enable_x64"):
            wide.restore(None)

    in_new_process(work)


def test_a_program_without_jax_gets_numpy_arrays(tmp_path):
    def save():
        import jax.numpy as jnp

        tdb.Checkpointer(tmp_path).save(1, state={"w": jnp.arange(3, dtype=jnp.bfloat16)})

    def restore():
        sys.modules["jax"] = None
        weights = tdb.Checkpointer(tmp_path).restore(None)[1]["w"]
        return type(weights), weights.dtype.name, weights.tolist()

    in_new_process(save)
    assert in_new_process(restore) == (np.ndarray, "bfloat16", [0, 1, 2])
