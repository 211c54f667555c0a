"""Trains double DQN on CartPole, and resumes with its replay buffer after being killed.

    python -m examples.dqn --directory /tmp/dqn --kill_after 120
    python -m examples.dqn --directory /tmp/dqn

The second run ends with the same weights as a run that was never killed.
"""

import argparse
import os
import signal
from pathlib import Path

import gymnasium
import keras
import numpy as np
import tensorflow as tf

import tf_databuf as tdb

TRANSITION = {
    "obs": tf.TensorSpec([4], tf.float32),
    "action": tf.TensorSpec([], tf.int32),
    "reward": tf.TensorSpec([], tf.float32),
    "next_obs": tf.TensorSpec([4], tf.float32),
    "terminated": tf.TensorSpec([], tf.bool),
}
BATCH_SIZE = 128
DISCOUNT = 0.99
TARGET_RATE = 0.02
EXPLORING_EPISODES = 150


def q_network() -> keras.Model:
    hidden = [keras.layers.Dense(64, activation="relu") for _ in range(2)]
    return keras.Sequential([keras.Input([4]), *hidden, keras.layers.Dense(2)])


class Agent:
    def __init__(self) -> None:
        keras.utils.set_random_seed(0)
        self.buffer = tdb.DataBuffer(TRANSITION, capacity=50_000, seed=0)
        self.online, self.target = q_network(), q_network()
        self.target.set_weights(self.online.get_weights())
        self.optimizer = keras.optimizers.Adam(1e-3)
        self.optimizer.build(self.online.trainable_variables)

    @tf.function
    def act(self, obs: tf.Tensor) -> tf.Tensor:
        return tf.argmax(self.online(obs[None])[0])

    @tf.function
    def learn(self, updates: tf.Tensor) -> None:
        for _ in tf.range(updates):
            self._update(self.buffer.get_batch(BATCH_SIZE))

    def _update(self, batch: dict[str, tf.Tensor]) -> None:
        best = tf.argmax(self.online(batch["next_obs"]), axis=1)
        future = tf.gather(self.target(batch["next_obs"]), best, batch_dims=1)
        goal = batch["reward"] + DISCOUNT * tf.where(batch["terminated"], 0.0, future)
        with tf.GradientTape() as tape:
            value = tf.gather(self.online(batch["obs"]), batch["action"], batch_dims=1)
            loss = tf.reduce_mean(tf.square(goal - value))
        self.optimizer.apply(tape.gradient(loss, self.online.trainable_variables))
        for slow, fast in zip(self.target.weights, self.online.weights, strict=True):
            slow.assign_add(TARGET_RATE * (fast - slow))


def play(agent: Agent, env: gymnasium.Env, episode: int) -> int:
    """Plays one episode into the buffer, and gives its length, which is also its return."""
    # All randomness here follows from the episode's number, so none of it needs saving.
    random = np.random.default_rng([1, episode])
    obs, _ = env.reset(seed=episode)
    epsilon = max(0.02, 1 - episode / EXPLORING_EPISODES)
    length, terminated, truncated = 0, False, False
    while not (terminated or truncated):
        action = int(random.integers(2) if random.random() < epsilon else agent.act(obs))
        next_obs, reward, terminated, truncated, _ = env.step(action)
        agent.buffer.add_batch(
            {
                "obs": obs[None],
                "action": [action],
                "reward": [reward],
                "next_obs": next_obs[None],
                "terminated": [terminated],
            }
        )
        obs, length = next_obs, length + 1
    return length


def train(directory: Path, episodes: int, save_every: int, kill_after: int | None = None) -> Agent:
    agent, env = Agent(), gymnasium.make("CartPole-v1")
    checkpointer = tdb.Checkpointer(
        directory,
        buffer=agent.buffer,
        online=agent.online,
        target=agent.target,
        optimizer=agent.optimizer,
    )
    done = max(checkpointer.load(), 0)
    print(f"Starting after episode {done} with {int(agent.buffer.current_size)} transitions.")
    returns = []
    for episode in range(done + 1, episodes + 1):
        returns.append(play(agent, env, episode))
        agent.learn(tf.constant(returns[-1]))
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
    train(**vars(parser.parse_args()), save_every=25)


if __name__ == "__main__":
    main()
