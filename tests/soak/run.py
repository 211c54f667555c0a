"""What the soak test needs to know of the thing that it runs."""

import shutil

import tensorflow as tf

import tf_databuf as tdb


class Run:
    """An endless series of outputs that is the same in any process.

    Args:
        folder: belongs to this run and to those that take its place.
        chance: `chance(p)` is true with probability p, and never in the unbroken run. It is for
            mishaps of the run's own, which must not change the outputs.
    """

    steps_between_saves = 40  # At most.

    def __init__(self, folder, chance):
        self.folder, self.chance = folder, chance
        self._checkpointer = tdb.Checkpointer(folder / "checkpoints", **self.build())

    def build(self):
        """Makes the run's objects, and gives by name those to save."""
        return {}

    def outputs(self, start):
        """Yields nests of tensors from step `start` on. It is called anew after each restore."""
        raise NotImplementedError

    def save(self, step):
        self._checkpointer.save(step)

    def restore(self):
        """Gives the step to go on from."""
        return max(self._checkpointer.load(), 0)


class DatasetRun(Run):
    """The elements of an endless `dataset()`."""

    def build(self):
        self.iterator = iter(self.dataset())
        return {"iterator": self.iterator}

    def outputs(self, start):
        return self.iterator


def remove(folders):
    """A kill leaves each of the folders whole, or under a name that starts with "removed"."""
    for folder in sorted(folders, key=lambda folder: folder.name != "removed"):
        shutil.rmtree(folder.rename(folder.with_name("removed")))


def job_folder(parent, number):
    """For a run whose every step is a job that saves by itself. Earlier jobs' folders go."""
    folder = parent / f"job-{number}"
    remove({*parent.glob("job-*"), *parent.glob("removed")} - {folder})
    return folder


def endless():
    """0, 1, 2 and so on. TensorFlow leaks 50 KB for each `Dataset.counter()` that is built."""
    return tf.data.Dataset.range(2**50)
