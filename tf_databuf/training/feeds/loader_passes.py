"""Any pass of a loader or a PyDataset, by its number."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sized
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_databuf.loader import DataLoader, seeding
from tf_databuf.loader.position import Position
from tf_databuf.loader.tf_data import make_dataset
from tf_databuf.pipelines import position
from tf_databuf.training import notices
from tf_databuf.training.feeds.feed import global_seed, length_of
from tf_databuf.training.state import bytecode
from tf_databuf.training.state.callback_state import CallbackStates


class LoaderPasses:
    """A loader has no state but its position, and its workers are its owner's to end.

    Attributes:
        source: what the user has given.
        identity: what tells it from most others, as plain values.
    """

    def __init__(self, loader: DataLoader) -> None:
        self.loader = loader
        self.source: Sized = loader
        self.identity = [type(loader).__name__, length_of(loader)]

    def read(self, number: int, offset: int = 0) -> Iterator[Any]:
        # In this order, since a thread may move the position for as long as its iterator counts.
        batches = iter(self.loader)
        self.loader.deserialize(Position(number, offset).serialize({}))
        return batches

    def as_dataset(self, number: Callable[[], int], steps: int | None) -> tf.data.Dataset:
        """Each pass reads the first `steps` batches of the epoch that `number` then gives."""
        with self.peeking():
            spec = self.loader.as_dataset().element_spec
        dataset = make_dataset(
            lambda: itertools.islice(self.read(number()), steps), spec, self.loader.close
        )
        if (length := length_of(self.loader)) is not None:
            length = min(length, steps or length)
            dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))
        options = tf.data.Options()  # The user's code must not run beside the callbacks.
        options.experimental_optimization.inject_prefetch = False
        return position.on_demand(dataset.with_options(options))

    def peeking(self) -> contextlib.AbstractContextManager[None]:
        """To be put around reads that are no part of a pass."""
        return contextlib.nullcontext()

    def begin(self, number: int) -> None:
        """To be called before a pass, but not before the rest of one."""

    def end(self, number: int) -> None:
        """To be called after a pass."""

    def state(self) -> Any:
        return None

    def put(self, state: Any) -> None:
        """Takes up a `state`."""

    def close(self) -> None:
        """To be called at the end of a run."""


class PyDatasetPasses(LoaderPasses):
    """Reads a PyDataset through a loader, which seeds each batch and runs the workers.

    What its hooks or a callback change in it is saved as a callback's attributes are.

    Args:
        dataset: a PyDataset.
        directory: the run's.
        steps: what counts as a pass, if it has no end.
        shuffle: whether each pass has its batches in another order.
        is_loud: whether to warn of what cannot be saved.
    """

    def __init__(
        self,
        dataset: keras.utils.PyDataset,
        directory: str,
        *,
        steps: int | None,
        shuffle: bool,
        is_loud: bool,
    ) -> None:
        if dataset.num_batches is None and steps is None:
            raise ValueError(
                f"tdb.fit: {type(dataset).__name__} has no end, so pass steps_per_epoch, or "
                "validation_steps for validation data."
            )
        self.source = dataset
        self._batches = _Batches(dataset, steps or 0)
        self._shuffle = shuffle and dataset.num_batches is not None
        self._states = CallbackStates([dataset], directory, set, is_loud)
        self._is_loud = is_loud
        self.identity = [type(dataset).__name__, dataset.num_batches]
        self.use_seed(global_seed())
        if is_loud and _workers_of(dataset) and (names := _set_by_loading(dataset)):
            notices.warn(
                f"{type(dataset).__name__}.__getitem__ sets {', '.join(names)}, which stays in one "
                "worker and is not saved. Let a batch follow from its index, or use workers=1."
            )

    def use_seed(self, seed: int) -> None:
        dataset = self._batches.dataset
        self._seed = seed
        self.loader = DataLoader(
            self._batches,
            shuffle=self._shuffle,
            seed=seed,
            num_workers=_workers_of(dataset),
            collate_fn=operator.itemgetter(0),
        )

    def read(self, number: int, offset: int = 0) -> Iterator[Any]:
        self._batches.go_to_pass(number)
        return super().read(number, offset)

    @contextlib.contextmanager
    def peeking(self) -> Iterator[None]:
        """Undoes their changes. `put` would not, to an attribute that was saved as it began."""
        states = functools.partial(CallbackStates, [self.source], "a peek", set, is_loud=False)
        before = states()
        yield
        before.close()
        states().rewind()

    def begin(self, number: int) -> None:
        self._call_hook("on_epoch_begin", number, index=-1)

    def end(self, number: int) -> None:
        self._call_hook("on_epoch_end", number, index=-2)

    def state(self) -> Any:
        return {"seed": self._seed, "attributes": self._states.get()}

    def put(self, state: Any) -> None:
        if state["seed"] != self._seed:
            self.loader.close()
            self.use_seed(state["seed"])
        self._states.rewind()
        changed = self._states.changed_settings(state["attributes"], unsaved=True)
        if changed and self._is_loud:
            notices.warn(
                f"{', '.join(changed)} differs from what the run began with, so the rest of this "
                "epoch may repeat or leave out rows. If it is drawn at random, call "
                "keras.utils.set_random_seed first."
            )
        self._states.put(state["attributes"])

    def close(self) -> None:
        self.loader.close()
        self._states.close()

    def _call_hook(self, name: str, number: int, index: int) -> None:
        """It is seeded as a batch of that index would be."""
        if hook := getattr(self.source, name, None):  # Early Keras 3 has no on_epoch_begin.
            with seeding.preserved_random_state(()):
                seeding.seeder(self._seed, number)(index)
                hook()


def _workers_of(dataset: keras.utils.PyDataset) -> int:
    """Processes: threads would share NumPy's generator, and so draw in an order that varies."""
    return dataset.workers if dataset.workers > 1 or dataset.use_multiprocessing else 0


def _set_by_loading(dataset: keras.utils.PyDataset) -> list[str]:
    """Keras's own `__getitem__` only counts, and makes an order where there is none."""
    load = type(dataset).__getitem__
    if not hasattr(load, "__code__") or load.__module__.startswith("keras."):
        return []
    return sorted(bytecode.attributes_set_by(load.__code__) & set(vars(dataset)))


class _Batches:
    """A PyDataset's batches, as a loader's samples. Of an endless one, those of one pass."""

    def __init__(self, dataset: keras.utils.PyDataset, steps: int) -> None:
        self.dataset = dataset
        self._steps, self._first = steps, 0

    def go_to_pass(self, number: int) -> None:
        self._first = number * self._steps if self.dataset.num_batches is None else 0

    def __len__(self) -> int:
        length = self.dataset.num_batches
        return self._steps if length is None else length

    def __getitem__(self, index: int) -> Any:
        batch = self.dataset[self._first + index]
        if isinstance(batch, np.ndarray):
            return (batch,)
        if not isinstance(batch, list | tuple):
            return batch
        return tuple(batch[:2] if len(batch) == 3 and batch[2] is None else batch)
