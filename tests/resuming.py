"""The check that every resumable object passes: stop anywhere, restore, and nothing changes."""

import itertools
import threading

import numpy as np
import tensorflow as tf


def plain(element):
    """A nest of tensors as lists and numbers, which `==` compares whole."""

    def convert(leaf):
        if isinstance(leaf, tf.RaggedTensor):
            return leaf.to_list()
        return np.asarray(leaf).tolist()

    return tf.nest.map_structure(convert, element)


def assert_resumes_at_every_step(make, folder, *, steps=None, outputs=iter):
    """Saves a run before each of its steps, and compares each restored run with the rest of it.

    Args:
        make: gives a new trackable object in its initial state.
        folder: where the checkpoints go.
        steps: how many outputs to compare; by default, all.
        outputs: gives an iterator over what the object produces from its current state on.

    Returns:
        The outputs of the unbroken run.
    """
    unbroken = [plain(output) for output in itertools.islice(outputs(make()), steps)]
    assert unbroken, "the run is empty"

    original = make()
    running, saved = outputs(original), []
    for step in range(len(unbroken) + 1):
        saved.append(tf.train.Checkpoint(state=original).write(str(folder / f"step-{step}")))
        if step < len(unbroken):
            assert plain(next(running)) == unbroken[step], f"saving changed step {step}"

    for step, path in enumerate(saved):
        restored = make()
        tf.train.Checkpoint(state=restored).read(path).assert_consumed()
        left = None if steps is None else steps - step
        rest = [plain(output) for output in itertools.islice(outputs(restored), left)]
        assert rest == unbroken[step:], f"the run restored at step {step} differs"
    return unbroken


def assert_saves_asynchronously(make, folder, monkeypatch, advance):
    """A checkpoint holds the state of its call, though it is written after `advance` has run."""
    original, moved_on = make(), threading.Event()
    save = tf.train.Checkpoint.save

    def save_late(*arguments):
        assert threading.current_thread() is threading.main_thread() or moved_on.wait(60)
        return save(*arguments)

    monkeypatch.setattr(tf.train.Checkpoint, "save", save_late)
    checkpoint = tf.train.Checkpoint(state=original)
    for _ in range(3):
        moved_on.clear()
        path = checkpoint.save(folder / "ckpt", tf.train.CheckpointOptions(enable_async=True))
        unseen = advance(original)
        moved_on.set()
        checkpoint.sync()
        restored = make()
        tf.train.Checkpoint(state=restored).restore(path).assert_consumed()
        assert advance(restored) == unseen
