"""Trains double DQN on CartPole, and resumes with its replay buffer after being killed.

    python -m examples.dqn --directory /tmp/dqn --kill_after 120
    python -m examples.dqn --directory /tmp/dqn

The second run ends with the same weights as a run that was never killed. The options turn it into a
small Ape-X, whose actors are other processes. That resumes too, but no two such runs are alike:

    python -m examples.dqn --directory /tmp/apex --n_step 3 --priorities --actors 2
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf

import tf_databuf as tdb

STEP = {
    "obs": tf.TensorSpec([4], tf.float32),
    "action": tf.TensorSpec([], tf.int32),
    "reward": tf.TensorSpec([], tf.float32),
}
BATCH_SIZE = 128
DISCOUNT = 0.99
TARGET_RATE = 0.02
EXPLORING_EPISODES = 150
# With actors: one update for each step that they add.
RATE_LIMIT = tdb.RateLimit(min_size=64, samples_per_insert=BATCH_SIZE)
UPDATES_BETWEEN_WEIGHTS = 16


def q_network() -> keras.Model:
    hidden = [keras.layers.Dense(64, activation="relu") for _ in range(2)]
    return keras.Sequential([keras.Input([4]), *hidden, keras.layers.Dense(2)])


def greedy(network: keras.Model) -> Callable[[np.ndarray], tf.Tensor]:
    return tf.function(lambda obs: tf.argmax(network(obs[None])[0]))


def replay_buffer(priorities: bool, actors: int, server: str | None = None) -> tdb.TrajectoryBuffer:
    """The learner and its actors make the same call, and only the actors name a server."""
    envs, alpha = max(actors, 1), 0.6 if priorities else None
    shared: dict[str, Any] = {"shared_name": "replay", "server": server, "rate_limit": RATE_LIMIT}
    options = {**shared, "timeout": 300} if actors else {}
    return tdb.TrajectoryBuffer(STEP, envs, 50_000 // envs, seed=0, alpha=alpha, **options)


def weights_buffer(network: keras.Model, server: str | None = None) -> tdb.DataBuffer:
    """A buffer of one row, which carries the newest weights to the actors."""
    spec = [tf.TensorSpec(weight.shape) for weight in network.weights]
    return tdb.DataBuffer(spec, capacity=1, shared_name="weights", server=server)


class Agent:
    def __init__(self, n_step: int, priorities: bool, actors: int) -> None:
        keras.utils.set_random_seed(0)
        self.n_step, self.priorities = n_step, priorities
        self.buffer = replay_buffer(priorities, actors)
        self.online, self.target = q_network(), q_network()
        self.target.set_weights(self.online.get_weights())
        self.optimizer = keras.optimizers.Adam(1e-3)
        self.optimizer.build(self.online.trainable_variables)

    @tf.function
    def learn(self, updates: tf.Tensor) -> None:
        beta = 0.5 if self.priorities else None
        for _ in tf.range(updates):
            self._update(self.buffer.get_transitions(BATCH_SIZE, self.n_step, DISCOUNT, beta=beta))

    def _update(self, drawn: Any) -> None:
        best = tf.argmax(self.online(drawn.next_step["obs"]), axis=1)
        future = tf.gather(self.target(drawn.next_step["obs"]), best, batch_dims=1)
        goal = drawn.reward + drawn.discount * future
        with tf.GradientTape() as tape:
            value = tf.gather(self.online(drawn.step["obs"]), drawn.step["action"], batch_dims=1)
            errors = goal - value
            loss = tf.reduce_mean(tf.square(errors) * (drawn.weights if self.priorities else 1))
        self.optimizer.apply(tape.gradient(loss, self.online.trainable_variables))
        if self.priorities:
            self.buffer.update_priorities(drawn.ids, tf.abs(errors) + 0.01)
        for slow, fast in zip(self.target.weights, self.online.weights, strict=True):
            slow.assign_add(TARGET_RATE * (fast - slow))


def play(act: Callable[..., Any], buffer: tdb.TrajectoryBuffer, env_id: int, episode: int) -> int:
    """Plays one episode into the buffer, and gives its length, which is also its return."""

    def add(obs: np.ndarray, action: int, reward: Any, is_last: bool, is_terminal: bool) -> None:
        step = {"obs": obs[None], "action": [action], "reward": [reward]}
        buffer.add_step(step, [is_last], [is_terminal], env_ids=[env_id])

    # All randomness here follows from the episode's number, so none of it needs saving.
    env, random = gymnasium.make("CartPole-v1"), np.random.default_rng([1, episode])
    obs, _ = env.reset(seed=episode)
    epsilon = max(0.02, 1 - episode / EXPLORING_EPISODES)
    length, terminated, truncated = 0, False, False
    while not (terminated or truncated):
        action = int(random.integers(2) if random.random() < epsilon else act(obs))
        next_obs, reward, terminated, truncated, _ = env.step(action)
        add(obs, action, reward, False, False)
        obs, length = next_obs, length + 1
    add(obs, 0, 0.0, True, terminated)  # The final observation, whose action and reward are unused.
    return length


def learn_alone(agent: Agent, first: int) -> Generator[int, None, None]:
    """Gives the return of each episode from `first` on."""
    act = greedy(agent.online)
    for episode in itertools.count(first):
        length = play(act, agent.buffer, 0, episode)
        agent.learn(tf.constant(length))
        yield length


def actor(server: str, priorities: bool, index: int, actors: int, first: int, returns: Any) -> None:
    learner: Any = multiprocessing.parent_process()
    threading.Thread(target=lambda: (learner.join(), os._exit(0)), daemon=True).start()
    network = q_network()
    buffer, weights = replay_buffer(priorities, actors, server), weights_buffer(network, server)
    buffer.end_episodes([index])  # That which a checkpoint, or an earlier actor, left open.
    act = greedy(network)
    for episode in itertools.count(first + index, actors):
        network.set_weights(weights.get_batch_by_indices(0))
        returns.put(play(act, buffer, index, episode))


def learn_from_actors(agent: Agent, first: int) -> Generator[int, None, None]:
    """As `learn_alone`. The buffer's rate limit keeps both sides at one pace."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    server, weights = tf.distribute.Server({"learner": [address]}), weights_buffer(agent.online)
    weights.add_batch([weight[None] for weight in agent.online.get_weights()])
    context, actors = multiprocessing.get_context("spawn"), agent.buffer.num_envs
    returns = context.SimpleQueue()
    with contextlib.ExitStack() as stack:
        for index in range(actors):
            arguments = server.target, agent.priorities, index, actors, first, returns
            process = context.Process(target=actor, args=arguments)
            process.start()
            stack.callback(process.kill)
        while True:
            agent.learn(tf.constant(UPDATES_BETWEEN_WEIGHTS))
            weights.add_batch([weight[None] for weight in agent.online.get_weights()])
            while not returns.empty():
                yield returns.get()


def train(
    directory: Path,
    episodes: int,
    save_every: int,
    kill_after: int | None = None,
    n_step: int = 1,
    priorities: bool = False,
    actors: int = 0,
) -> Agent:
    agent = Agent(n_step, priorities, actors)
    checkpointer = tdb.Checkpointer(
        directory,
        buffer=agent.buffer,
        online=agent.online,
        target=agent.target,
        optimizer=agent.optimizer,
    )
    done = max(checkpointer.load(), 0)
    print(f"Starting after episode {done} with {int(agent.buffer.current_size)} steps.")
    returns = []
    learn = learn_from_actors if actors else learn_alone
    with contextlib.closing(learn(agent, done + 1)) as played:
        for episode in range(done + 1, episodes + 1):
            returns.append(next(played))
            if episode == kill_after:
                os.kill(os.getpid(), signal.SIGKILL)
            if episode % save_every == 0 or episode == episodes:
                checkpointer.save(episode)
                print(f"Episode {episode}: mean return {np.mean(returns):.0f}", flush=True)
                returns.clear()
    return agent


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--directory", type=Path, required=True, help="for the checkpoints")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--kill_after", type=int, help="sends itself SIGKILL after this episode")
    parser.add_argument("--n_step", type=int, default=1, help="the rewards in a return")
    parser.add_argument("--priorities", action="store_true", help="replays surprises more often")
    parser.add_argument("--actors", type=int, default=0, help="processes that play for the learner")
    train(**vars(parser.parse_args()), save_every=25)


if __name__ == "__main__":
    main()
