"""The public face of the loader: its arguments, and what Python and TensorFlow expect of it."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_databuf._tf_private.checkpoints import PythonState
from tf_databuf.batches.states import Positioned
from tf_databuf.checks import boolean, integer, real
from tf_databuf.loader.dataset import check_dataset
from tf_databuf.loader.epoch import Epoch
from tf_databuf.loader.feed import Feed, Runner
from tf_databuf.loader.in_process import InProcess
from tf_databuf.loader.plans import DatasetPlan, GeneratorPlan
from tf_databuf.loader.pool import Pool
from tf_databuf.loader.sources import Collate, DatasetSource, GeneratorSource, Source, WorkerInit
from tf_databuf.loader.tensors import device_of
from tf_databuf.loader.tf_data import infer_spec, make_dataset

Places = str | Sequence[str] | None

_MAX_WORKERS = 1024
_BATCHES_FOR_SPEC = 4


class DataLoader(Positioned, PythonState):
    """Batches of `tf.Tensor`s from a Python dataset, the same for any number of workers.

    Each iteration is one epoch. After `set_state`, or a restore from a checkpoint, the next
    iteration is the rest of the epoch that was saved. `batches` gives NumPy arrays instead.

    >>> pairs = [(np.full(3, i, np.float32), i) for i in range(5)]
    >>> with tdb.DataLoader(pairs, batch_size=2, num_workers=2) as loader:
    ...     for features, labels in loader:
    ...         print(features.shape, labels.numpy())
    (2, 3) [0 1]
    (2, 3) [2 3]
    (1, 3) [4]

    Args:
        dataset: anything with `__len__` and `__getitem__`, whose samples are nests of arrays,
            numbers and strings. `ArrayDataset` pairs the rows of arrays.
        batch_size: the number of samples in one shard's batch.
        shuffle: whether each epoch has another order, the one of `Snapshot.dataset`.
        seed: decides the order, and what `np.random`, `random` and the generator objects in the
            dataset give to each sample.
        drop_last: whether to leave out an epoch's last step if it is short.
        num_workers: the number of worker processes. With 0, the caller's thread does the work.
        places: the name of the device for the tensors, or a list of one name.
        collate_fn: makes a nest of arrays from a list of samples. By default they are stacked.
        prefetch: how many batches each worker may be ahead.
        timeout: the most seconds that a worker may spend on one sample.
        shard_index: which slice of each step's `batch_size * num_shards` samples to load.
        num_shards: the number of loaders that share the dataset.
        worker_init_fn: is called with the worker's number, in each worker that has got a new copy
            of the dataset. Without workers it isn't called.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        num_workers: int = 0,
        places: Places = None,
        *,
        collate_fn: Collate | None = None,
        prefetch: int = 3,
        timeout: float | None = None,
        shard_index: int = 0,
        num_shards: int = 1,
        worker_init_fn: WorkerInit | None = None,
    ) -> None:
        check_dataset(dataset)
        _check_functions(collate_fn=collate_fn, worker_init_fn=worker_init_fn)
        num_workers = integer("num_workers", num_workers, 0, _MAX_WORKERS)
        self._set_up(seed, num_workers, integer("prefetch", prefetch, 1), timeout)
        num_shards = integer("num_shards", num_shards, 1)
        plan = DatasetPlan(
            DatasetSource(dataset, self._seed, collate_fn, worker_init_fn),
            integer("batch_size", batch_size, 1),
            boolean("shuffle", shuffle),
            boolean("drop_last", drop_last),
            integer("shard_index", shard_index, 0, num_shards - 1),
            num_shards,
        )
        self._feed.use(plan, device_of(places))

    @staticmethod
    def from_generator(
        capacity: int,
        use_multiprocess: bool = True,
        *,
        seed: int = 0,
        timeout: float | None = None,
        worker_init_fn: WorkerInit | None = None,
    ) -> "GeneratorLoader":
        """A loader that awaits `set_batch_generator` or `set_sample_generator`.

        >>> loader = tdb.DataLoader.from_generator(capacity=4)
        >>> loader = loader.set_sample_generator(lambda: range(5), batch_size=2, drop_last=True)
        >>> [batch.numpy().tolist() for batch in loader()]
        [[0, 1], [2, 3]]
        >>> loader.close()

        Args:
            capacity: how many batches the generator may be ahead.
            use_multiprocess: whether it runs in a worker, rather than in the caller's thread.
            seed: decides what `np.random` and `random` give to the generator in each epoch.
            timeout: the most seconds that the worker may take to yield one item.
            worker_init_fn: is called with 0 in the worker, when it has got a new copy of the
                generator's function.
        """
        if callable(capacity):
            raise TypeError(
                "DataLoader.from_generator takes a capacity, not the function. Pass that to the "
                "result's set_batch_generator or set_sample_generator."
            )
        return GeneratorLoader(capacity, use_multiprocess, seed, timeout, worker_init_fn)

    @property
    def epoch(self) -> int:
        """The number of the epoch that is under way or, between epochs, of the next one."""
        return self._feed.position.epoch

    def __iter__(self) -> Epoch:
        """Starts an epoch, and so ends any earlier iterator's."""
        return Epoch(self._feed, as_numpy=False)

    def __call__(self) -> Iterator[Any]:
        return iter(self)

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        return self._feed.plan.num_batches() or 0

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """Ends the workers. Batches stay valid, and another iteration starts new workers."""
        self._feed.close()

    def __enter__(self) -> "DataLoader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def batches(self) -> "Batches":
        """The same epochs as nests of writable NumPy arrays. It shares the loader's position.

        >>> list(tdb.DataLoader(range(3), batch_size=2).batches())
        [array([0, 1]), array([2])]
        """
        return Batches(self)

    def as_dataset(self, element_spec: Any = None) -> tf.data.Dataset:
        """A `tf.data.Dataset` of which each pass is one of this loader's epochs.

        To resume, restore the loader before this call.

        Args:
            element_spec: a nest of `tf.TensorSpec`s for a batch. By default the first few batches
                are loaded to find it.
        """
        feed = self._feed
        feed.skip_spent_epoch()
        if element_spec is None:
            element_spec = infer_spec(feed.peek(_BATCHES_FOR_SPEC))
        length = None if feed.position.is_resuming else feed.plan.num_batches()

        def epoch() -> Iterator[Any]:
            feed.skip_spent_epoch()
            if length is not None and feed.position.is_resuming:
                raise ValueError(
                    f"DataLoader: this dataset has promised {length} batches, but the loader was "
                    "restored to the middle of an epoch since. Call as_dataset() after restoring."
                )
            return iter(self)

        dataset = make_dataset(epoch, element_spec, feed.close)
        if length is None:
            return dataset
        return dataset.apply(tf.data.experimental.assert_cardinality(length))

    def serialize(self) -> str:
        """The position, as `tf.train.Checkpoint` saves it."""
        return self._feed.save()

    def deserialize(self, string_value: str) -> None:
        """Goes to a position that `serialize` gave."""
        self._feed.restore(string_value)

    def _set_up(self, seed: int, num_workers: int, prefetch: int, timeout: float | None) -> None:
        if timeout is not None and (timeout := real("timeout", timeout)) <= 0:
            raise ValueError(f"DataLoader: timeout must be above 0, or None, not {timeout!r}.")
        make_runner: Callable[[Source], Runner] = InProcess
        if num_workers:
            make_runner = functools.partial(
                Pool, num_workers=num_workers, prefetch=prefetch, timeout=timeout
            )
        self._seed = integer("seed", seed)
        self._feed = Feed(self._seed, make_runner)


class GeneratorLoader(DataLoader):
    """What `DataLoader.from_generator` returns."""

    def __init__(
        self,
        capacity: int,
        use_multiprocess: bool,
        seed: int,
        timeout: float | None,
        worker_init_fn: WorkerInit | None = None,
    ) -> None:
        _check_functions(worker_init_fn=worker_init_fn)
        self._worker_init_fn = worker_init_fn
        num_workers = int(boolean("use_multiprocess", use_multiprocess))
        self._set_up(seed, num_workers, integer("capacity", capacity, 1), timeout)

    def set_batch_generator(
        self, function: Callable[[], Iterable[Any]], places: Places = None
    ) -> "GeneratorLoader":
        """Has each epoch call `function`, which yields whole batches. Returns the loader."""
        return self._set_generator(function, None, False, places)

    def set_sample_generator(
        self,
        function: Callable[[], Iterable[Any]],
        batch_size: int,
        drop_last: bool = False,
        places: Places = None,
    ) -> "GeneratorLoader":
        """Has each epoch call `function`, and stack the samples it yields. Returns the loader."""
        batch_size = integer("batch_size", batch_size, 1)
        return self._set_generator(function, batch_size, boolean("drop_last", drop_last), places)

    def __len__(self) -> int:
        raise TypeError("DataLoader: the length of a generator isn't known.")

    def _set_generator(
        self, function: Any, batch_size: int | None, drop_last: bool, places: Places
    ) -> "GeneratorLoader":
        if not callable(function):
            raise TypeError(
                "DataLoader: each epoch starts the generator anew, so pass the function that "
                f"makes it, not a {type(function).__name__}."
            )
        source = GeneratorSource(function, self._seed, batch_size, drop_last, self._worker_init_fn)
        self._feed.use(GeneratorPlan(source), device_of(places))
        return self


class Batches(Positioned):
    """What `DataLoader.batches` returns. Each iteration is one of the loader's epochs."""

    def __init__(self, loader: DataLoader) -> None:
        self.loader = loader

    def __iter__(self) -> Epoch:
        return Epoch(feed_of(self.loader), as_numpy=True)

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        return True

    def serialize(self) -> str:
        return self.loader.serialize()

    def deserialize(self, string_value: str) -> None:
        self.loader.deserialize(string_value)


def feed_of(loader: DataLoader) -> Feed:
    return loader._feed


def _check_functions(**functions: Any) -> None:
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(f"DataLoader: {name} must be a function, not {function!r}.")
