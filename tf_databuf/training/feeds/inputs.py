"""The arguments of `model.fit` that say what the data is."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf._tf_private.checkpoints import Trackable
from tf_databuf.batches.iterable import Batches
from tf_databuf.checks import boolean, real
from tf_databuf.loader import DataLoader
from tf_databuf.loader.data_loader import Batches as LoaderBatches
from tf_databuf.pipelines.stages import is_endless
from tf_databuf.training.feeds.array_feed import ArrayFeed
from tf_databuf.training.feeds.dataset_feed import DatasetFeed
from tf_databuf.training.feeds.feed import Feed
from tf_databuf.training.feeds.iterable_feed import IterableFeed
from tf_databuf.training.feeds.loader_passes import PyDatasetPasses
from tf_databuf.training.feeds.py_dataset_feed import PyDatasetFeed

OF_KERAS = ("sample_weight", "class_weight", "shuffle", "validation_split", "validation_data")


@dataclasses.dataclass
class Inputs:
    """After `feed`, `class_weight` is what is left for the step to apply."""

    data: Any
    y: Any
    batch_size: int | None
    steps_per_epoch: int | None
    initial_epoch: int
    sample_weight: Any = None
    class_weight: Mapping[int, float] | None = None
    shuffle: Any = True
    validation_split: float | None = 0.0
    validation_data: Any = None

    def __post_init__(self) -> None:
        self.data, self.validation_data = _source_of(self.data), _source_of(self.validation_data)

    def feed(self, directory: str, exact: bool) -> Feed:
        """It also splits off the validation data."""
        data = self.data
        if data is self.validation_data and isinstance(data, DataLoader):
            raise ValueError(
                "tdb.fit: one loader cannot be both data and validation_data, since it has one "
                "position. Make a second."
            )
        if _are_arrays(data):
            return self._of_arrays()
        for name in ("y", "sample_weight", "validation_split"):
            value = getattr(self, name)
            if value is not None and not (name == "validation_split" and value == 0):
                raise TypeError(
                    f"tdb.fit takes {name} only with arrays, and data is a {type(data).__name__}."
                )
        if isinstance(data, tf.data.Dataset):
            if self.steps_per_epoch is None and is_endless(data):
                raise ValueError("tdb.fit: the dataset has no end, so pass steps_per_epoch.")
            return DatasetFeed(data)
        if isinstance(data, keras.utils.PyDataset) and not isinstance(data, Trackable):
            shuffle, weights, self.class_weight = self._shuffles(), self.class_weight, None
            passes = PyDatasetPasses(
                data, directory, steps=self.steps_per_epoch, shuffle=shuffle, is_loud=exact
            )
            return PyDatasetFeed(passes, class_weight=weights, shuffle=shuffle)
        # A bare tf.data iterator hides its pipeline, and loses the epoch of a shuffle.
        if _keeps_its_position(data) and not isinstance(data, tf.data.Iterator):
            return IterableFeed(data)
        raise TypeError(
            f"tdb.fit cannot save its position in a {type(data).__name__}. Pass arrays, a "
            "tf.data.Dataset (not an iterator or a distributed one), a PyDataset, a tdb.DataLoader "
            "or a bucket iterator. A Snapshot gives one with dataset(batch_size), and a generator "
            "with tdb.DataLoader.from_generator."
        )

    def _of_arrays(self) -> Feed:
        arrays = self.data, self.y, self.sample_weight
        if not _tf_private.models.are_arrays(arrays):
            raise TypeError("tdb.fit: data is arrays, so y and sample_weight must be arrays too.")
        split = real("tdb.fit: validation_split", self.validation_split or 0, 0, 1)
        if split and self.validation_data is None:
            arrays, self.validation_data = _tf_private.models.split_arrays(arrays, split)
        weights, self.class_weight = self.class_weight, None
        return ArrayFeed(
            arrays,
            class_weight=weights,
            batch_size=self.batch_size,
            steps_per_epoch=self.steps_per_epoch,
            shuffle=self._shuffles(),
            first_pass=self.initial_epoch,
        )

    def _shuffles(self) -> bool:
        """Under "batch", Keras leaves each row in its batch."""
        is_in_batches = isinstance(self.shuffle, str) and self.shuffle == "batch"
        return not is_in_batches and boolean("tdb.fit: shuffle", self.shuffle)


def _source_of(data: Any) -> Any:
    """What `.batches` reads from. A step gets arrays or tensors as its backend wants them."""
    if isinstance(data, Batches):
        return data.as_dataset()
    return data.loader if isinstance(data, LoaderBatches) else data


def _keeps_its_position(data: Any) -> bool:
    return isinstance(data, Trackable) and isinstance(data, Iterable) and not tf.is_tensor(data)


def _are_arrays(data: Any) -> bool:
    has_leaves = any(leaf is not None for leaf in tf.nest.flatten(data))
    return has_leaves and not _keeps_its_position(data) and _tf_private.models.are_arrays(data)
