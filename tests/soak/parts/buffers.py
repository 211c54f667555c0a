import itertools

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from tests.soak.run import Run

SPEC = {"obs": tf.TensorSpec([64], tf.float32), "text": tf.TensorSpec([], tf.string)}
CAPACITY = 256


def rows(step, count=8):
    obs = np.random.default_rng(step).random((count, 64), np.float32)
    return {"obs": obs, "text": [f"{step} {row} " * 9 for row in range(count)]}


class Uniform(Run):
    def build(self):
        self.buffer = tdb.DataBuffer(SPEC, CAPACITY, seed=1)
        return {"buffer": self.buffer}

    def outputs(self, start):
        for step in itertools.count(start):
            if step % 1000 == 999:
                self.buffer.clear()
            self.buffer.add_batch(rows(step, 1 + step % 31))
            yield self.buffer.get_batch(16), self.buffer.current_size


class Prioritized(Run):
    def build(self):
        self.buffer = tdb.PrioritizedBuffer(SPEC, CAPACITY, seed=1)
        return {"buffer": self.buffer}

    def outputs(self, start):
        for step in itertools.count(start):
            self.buffer.add_batch(rows(step))
            batch, ids, weights = self.buffer.sample(16, beta=0.5)
            self.buffer.update_priorities(ids, batch["obs"].numpy()[:, step % 64] + 0.01)
            yield batch, ids, weights


class Trajectory(Run):
    def build(self):
        self.buffer = tdb.TrajectoryBuffer(SPEC, num_envs=8, max_length=CAPACITY // 8, seed=1)
        return {"buffer": self.buffer}

    def outputs(self, start):
        for step in itertools.count(start):
            self.buffer.add_step(rows(step), is_last=step % np.arange(5, 13) == 4)
            yield self.buffer.get_windows(4, min(step + 1, 5)), self.buffer.count_windows(3)


class Transitions(Run):
    """Environments at their own pace, in a buffer that is large enough to be saved in chunks."""

    def build(self):
        spec = {**SPEC, "reward": tf.TensorSpec([]), "frame": tf.TensorSpec([24_000], tf.uint8)}
        self.buffer = tdb.TrajectoryBuffer(spec, 4, CAPACITY // 4, seed=1, alpha=0.6)
        return {"buffer": self.buffer}

    def add(self, step):
        numbers, batch = 8 * step + np.arange(8), rows(step)
        frames = np.repeat(numbers.astype(np.uint8)[:, None], 24_000, axis=1)
        batch |= {"reward": batch["obs"][:, 0], "frame": frames}
        ends = numbers % 26 == 25, numbers % 52 == 25
        priorities = batch["obs"][:, 1] + 0.01 if step % 2 else None
        self.buffer.add_step(batch, *ends, env_ids=numbers % 7 % 4, priorities=priorities)

    def go_round(self):
        for step in range(CAPACITY // 4):
            self.add(step)

    def outputs(self, start):
        if start == 0:  # Even the first save has chunks.
            self.go_round()
        for step in itertools.count(start):
            self.add(step)
            if step % 97 == 96:
                self.buffer.end_episodes()
            drawn = self.buffer.get_transitions(4, 1 + step % 3, stack={"obs": 4}, beta=0.5)
            self.buffer.update_priorities(drawn.ids, drawn.reward + 0.01)
            steps, *rest = self.buffer.get_windows(2, 6, ("start", "end")[step % 2], beta=0.5)
            frames = drawn.next_step["frame"][:, ::6000]
            yield drawn.step["obs"], frames, *drawn[2:], steps["text"], *rest

    def save(self, step):
        if not self.chance(0.3):
            return super().save(step)
        # Rows are overwritten while they are saved, and the checkpoint brings them back.
        self._checkpointer.save(step, blocking=False)
        self.go_round()
        assert self.restore() == step


RUNS = [Uniform, Prioritized, Trajectory, Transitions]
