"""Atari replay against cpprb, and against Flashbax where it is installed.

Each library holds 200,000 frames in a process of its own. Together they need 12 GB of memory.
"""

import contextlib
import importlib.util
import multiprocessing
import os
import statistics
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import psutil

from benchmarks.measure import print_table, seconds

STEPS, EPISODE, FRAME = 200_000, 1000, (84, 84)
BATCH, STACK, N_STEP, DISCOUNT, ALPHA, BETA = 32, 4, 3, 0.99, 0.6, 0.4
LARGE_BATCH, CALLS, ROUNDS = 256, 40, 15

Draw = Callable[..., object]
PRIORITIES = np.random.default_rng(0).random(BATCH, np.float32) + 0.01
IS_LAST = np.arange(EPISODE) == EPISODE - 1


def episodes(steps: int = STEPS) -> Iterator[dict[str, np.ndarray]]:
    random = np.random.default_rng(0)
    frames = random.integers(256, size=(EPISODE, *FRAME), dtype=np.uint8)
    for _ in range(steps // EPISODE):
        actions = random.integers(18, size=EPISODE, dtype=np.int32)
        yield {"obs": frames, "action": actions, "reward": random.random(EPISODE, np.float32)}


def ours(steps: int) -> Draw:
    import tensorflow as tf

    import tf_databuf as tdb

    spec = {
        "obs": tf.TensorSpec(FRAME, tf.uint8),
        "action": tf.TensorSpec([], tf.int32),
        "reward": tf.TensorSpec([], tf.float32),
    }
    buffer = tdb.TrajectoryBuffer(spec, num_envs=1, max_length=steps, alpha=ALPHA)
    for episode in episodes(steps):
        buffer.add_step(episode, IS_LAST, env_ids=np.zeros(EPISODE, np.int32))

    priorities = {BATCH: PRIORITIES, LARGE_BATCH: np.resize(PRIORITIES, LARGE_BATCH)}

    def draw(n: int = BATCH) -> object:
        drawn: Any = buffer.get_transitions(n, N_STEP, DISCOUNT, {"obs": STACK}, beta=BETA)
        buffer.update_priorities(drawn.ids, priorities[n])
        return drawn

    return draw


def ours_on_one_cpu(steps: int) -> Draw:
    """As cpprb runs. With more CPUs, threads share the writing of a large batch's stacks."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return ours(steps)


def _cpprb(steps: int, stacked: list[str], **options: Any) -> Draw:
    import cpprb

    obs = {"shape": (*FRAME, STACK), "dtype": np.uint8}
    named = {"act": {"dtype": np.int32}, "rew": {}, "done": {}}
    buffer = cpprb.PrioritizedReplayBuffer(
        steps, named | dict.fromkeys(stacked, obs), alpha=ALPHA, **options
    )
    stacks = None
    for episode in episodes(steps):
        if stacks is None:
            frames = np.concatenate([episode["obs"][[0] * (STACK - 1)], episode["obs"]])
            stacks = np.lib.stride_tricks.sliding_window_view(frames, STACK, axis=0)
        for first in range(0, EPISODE - 1, 111):
            now, after = slice(first, first + 111), slice(first + 1, first + 112)
            rest = {"act": episode["action"][now], "rew": episode["reward"][now]}
            buffer.add(obs=stacks[now], next_obs=stacks[after], done=IS_LAST[after], **rest)
        buffer.on_episode_end()

    def draw() -> object:
        drawn = buffer.sample(BATCH, beta=BETA)
        buffer.update_priorities(drawn["indexes"], PRIORITIES)
        return drawn

    return draw


def cpprb_n_step(steps: int) -> Draw:
    """`next_of` does not go with `Nstep`, so the frames are stored twice."""
    n_step = {"size": N_STEP, "gamma": DISCOUNT, "rew": "rew", "next": "next_obs"}
    return _cpprb(steps, ["obs", "next_obs"], Nstep=n_step, stack_compress=["obs", "next_obs"])


def cpprb_one_step(steps: int) -> Draw:
    return _cpprb(steps, ["obs"], next_of="obs", stack_compress="obs")


def cpprb_whole_stacks(steps: int) -> Draw:
    """cpprb's quickest way. An eighth of the steps take the memory that ours takes for all."""
    n_step = {"size": N_STEP, "gamma": DISCOUNT, "rew": "rew", "next": "next_obs"}
    return _cpprb(max(steps // 8, EPISODE), ["obs", "next_obs"], Nstep=n_step)


def flashbax(steps: int) -> Draw:
    """Sequences of seven steps, in one compiled function. It does not look at episodes' ends."""
    import flashbax as fbx
    import jax
    import jax.numpy as jnp

    length = STACK + N_STEP
    buffer = fbx.make_prioritised_trajectory_buffer(
        1, BATCH, length, 1, length, max_length_time_axis=steps, priority_exponent=ALPHA
    )
    first = next(episodes())
    state = jax.jit(buffer.init)({name: values[0] for name, values in first.items()})
    add = jax.jit(buffer.add, donate_argnums=0)
    for episode in episodes(steps):
        state = jax.block_until_ready(add(state, jax.tree.map(lambda x: x[None], episode)))

    def step(state: Any, key: Any) -> Any:
        key, own = jax.random.split(key)
        drawn = buffer.sample(state, own)
        frames = jnp.moveaxis(drawn.experience["obs"], 1, -1)
        reward = drawn.experience["reward"][:, STACK - 1 : -1] @ DISCOUNT ** jnp.arange(N_STEP)
        outputs = frames[..., :STACK], frames[..., N_STEP:], reward, drawn.probabilities**-BETA
        return buffer.set_priorities(state, drawn.indices, PRIORITIES), key, outputs

    compiled, key = jax.jit(step, donate_argnums=0), jax.random.key(0)

    def draw() -> object:
        nonlocal state, key
        state, key, outputs = compiled(state, key)
        return jax.block_until_ready(outputs)

    return draw


CONTENDERS = {
    "ours": ("tensorflow", ours),
    "ours, on one CPU": ("tensorflow", ours_on_one_cpu),
    "cpprb, `Nstep` and `stack_compress`": ("cpprb", cpprb_n_step),
    "cpprb, `next_of` and `stack_compress`: 1-step only": ("cpprb", cpprb_one_step),
    "cpprb, `Nstep` with whole stacks: 25,000 steps only": ("cpprb", cpprb_whole_stacks),
    "Flashbax": ("flashbax", flashbax),
}


def contend(make: Callable[[int], Draw], pipe: Connection) -> None:
    """Sends the memory that its buffer takes, and then a call's time for any arguments sent."""
    make(2 * EPISODE)()  # So that the library's own memory does not count.
    before = psutil.Process().memory_info().rss
    draw = make(STEPS)
    draw()
    pipe.send(psutil.Process().memory_info().rss - before)

    def calls() -> None:
        for _ in range(CALLS):
            draw(*arguments)

    while True:
        arguments = pipe.recv()
        pipe.send(seconds(calls) / CALLS)


def median_times(pipes: dict[str, Connection], *arguments: int) -> dict[str, float]:
    laps: dict[str, list[float]] = {name: [] for name in pipes}
    for _ in range(ROUNDS):
        for name, pipe in pipes.items():
            pipe.send(arguments)
            laps[name].append(pipe.recv())
    return {name: statistics.median(each) for name, each in laps.items()}


def main() -> None:
    context, pipes, memory = multiprocessing.get_context("spawn"), {}, {}
    with contextlib.ExitStack() as stack:
        for name, (package, make) in CONTENDERS.items():
            if importlib.util.find_spec(package):
                pipes[name], theirs = context.Pipe()
                process = context.Process(target=contend, args=(make, theirs))
                process.start()
                stack.callback(process.kill)
                theirs.close()
        for name, pipe in pipes.items():
            memory[name] = pipe.recv() / (STEPS * np.prod(FRAME))
        times = median_times(pipes)
        large = median_times({name: pipes[name] for name in pipes if "ours" in name}, LARGE_BATCH)
    print_table(
        "Drawing 32 Atari transitions by priority, and updating them",
        ["library", "memory, in 200,000 frames' bytes", "time", "our speed-up"],
        [
            [name, f"{memory[name]:.3f}x", f"{time * 1e6:,.0f} µs", f"{time / times['ours']:.2f}x"]
            for name, time in times.items()
        ],
    )
    print_table(
        "The same with 256 transitions, whose stacks threads write",
        ["library", "time"],
        [[name, f"{time * 1e6:,.0f} µs"] for name, time in large.items()],
    )


if __name__ == "__main__":
    main()
