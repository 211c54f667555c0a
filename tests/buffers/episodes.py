"""A plain Python model of a trajectory buffer, and a buffer that is driven together with it."""

import collections
import dataclasses

import numpy as np
import tensorflow as tf

import tf_databuf as tdb

SPEC = {
    "id": tf.TensorSpec([], tf.int64),
    "obs": tf.TensorSpec([2], tf.int32),
    "reward": tf.TensorSpec([], tf.float32),
    "text": tf.TensorSpec([], tf.string),
}


def steps(ids):
    """Every field tells which step it belongs to. The id 0 is that of padding."""
    ids = np.asarray(ids, np.int64)
    text = np.array([b"s%d" % i if i else b"" for i in ids.flat], object).reshape(ids.shape)
    obs = np.stack([ids, -ids], -1).astype(np.int32)
    return {"id": ids, "obs": obs, "reward": (ids % 7).astype(np.float32), "text": text}


@dataclasses.dataclass
class Step:
    id: int
    env: int
    episode: list  # All its episode's steps, overwritten ones too.
    position: int
    priority: float
    is_last: bool
    is_terminal: bool


class Model:
    def __init__(self, num_envs, max_length):
        self.held = [collections.deque(maxlen=max_length) for _ in range(num_envs)]
        self.open = [[] for _ in range(num_envs)]
        self.by_id, self.highest = {}, 1.0

    def add(self, env, is_last, is_terminal, priority=None):
        priority = self.highest if priority is None else priority
        self.highest = max(self.highest, priority)
        episode, number = self.open[env], len(self.by_id) + 1
        step = Step(number, env, episode, len(episode), priority, is_last, is_terminal)
        self.by_id[number] = step
        episode.append(step)
        self.held[env].append(step)
        if is_last:
            self.open[env] = []
        return number

    def end_episode(self, env):
        if self.open[env]:
            self.open[env][-1].is_last, self.open[env] = True, []

    def clear(self):
        for env, held in enumerate(self.held):
            held.clear()
            self.open[env] = []
        self.highest = 1.0

    def update(self, number, priority):
        if self.holds([number]):
            self.by_id[number].priority = priority
            self.highest = max(self.highest, priority)

    def holds(self, ids):
        found = [self.by_id[number] for number in ids if number]
        return all(self.held[step.env] and self.held[step.env][0].id <= step.id for step in found)

    def all_ids(self):
        longest = max(map(len, self.held))
        return [held[age].id for age in range(longest) for held in self.held if age < len(held)]

    def transitions(self, n_step, discount, depth):
        """By the first step's id: both stacks' ids, the reward and the discount."""
        found = {}
        for step in map(self.by_id.get, self.all_ids()):
            passed = step.episode[step.position : step.position + n_step + 1]
            if step.is_last or not (len(passed) > n_step or passed[-1].is_last):
                continue
            stacks = [
                [step.episode[max(0, each.position - back)].id for back in range(depth)][::-1]
                for each in (step, passed[-1])
            ]
            if self.holds(stacks[0]):
                reward = sum(discount**k * (each.id % 7) for k, each in enumerate(passed[:-1]))
                factor = 0 if passed[-1].is_terminal else discount ** (len(passed) - 1)
                found[step.id] = (*stacks, reward, factor)
        return found

    def windows(self, length, pad):
        """By the id of the step that names it: the window's ids."""
        found = {}
        for step in map(self.by_id.get, self.all_ids()):
            first = max(0, step.position - length + 1) if pad == "start" else step.position
            end = step.position + 1 if pad == "start" else first + length
            ids = [each.id for each in step.episode[first:end]]
            padding = [0] * (length - len(ids))
            may_pad = pad == "start" or (pad and step.episode[-1].is_last)
            if self.holds(ids) and (may_pad or not padding):
                found[step.id] = padding + ids if pad == "start" else ids + padding
        return found


class Pair:
    """A buffer and its model."""

    def __init__(self, num_envs, max_length, alpha=None, seed=0):
        self.arguments = {"num_envs": num_envs, "max_length": max_length, "alpha": alpha}
        self.buffer = tdb.TrajectoryBuffer(SPEC, **self.arguments, seed=seed)
        self.model = Model(num_envs, max_length)

    def add_random(self, random, env_ids=None, end_chance=0.2, priorities=None):
        envs = range(self.buffer.num_envs) if env_ids is None else env_ids
        is_last = random.random(len(envs)) < end_chance
        is_terminal = is_last & (random.random(len(envs)) < 0.5)
        if random.random() < 0.3:
            is_terminal = None
        given = [None] * len(envs) if priorities is None else priorities
        metadata = envs, is_last, is_last if is_terminal is None else is_terminal, given
        ids = [self.model.add(*each) for each in zip(*metadata, strict=True)]
        self.buffer.add_step(steps(ids), is_last, is_terminal, env_ids, priorities)
