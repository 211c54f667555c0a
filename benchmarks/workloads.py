"""Three seeded pipelines that stand for small, variable and large rows."""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Workload:
    build: Callable[[int], tf.data.Dataset]
    rows: int
    batch_size: int
    padded: bool = False

    def dataset(self, scale: float = 1.0) -> tf.data.Dataset:
        return self.build(round(self.rows * scale))

    def batched(self, rows: tf.data.Dataset) -> tf.data.Dataset:
        return (rows.padded_batch if self.padded else rows.batch)(self.batch_size)


def click_log(rows: int) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices(click_columns(rows))


def click_columns(rows: int) -> dict[str, np.ndarray]:
    """Six skewed ids, 13 dense features and a label: 104 bytes a row."""
    random = np.random.default_rng(0)
    ids = {f"id{i}": random.zipf(1.3, rows) % (100 * 10**i) for i in range(6)}
    dense = random.standard_normal((rows, 13), np.float32)
    label = random.integers(2, size=rows, dtype=np.int32)
    return {**ids, "dense": dense, "label": label}


def wide_columns(rows: int) -> dict[str, np.ndarray]:
    """300 columns of float32."""
    random = np.random.default_rng(3)
    return {f"f{i}": random.standard_normal(rows, np.float32) for i in range(300)}


def sentences(rows: int) -> tf.data.Dataset:
    """Token ids below 32,000 as int32, in sentences of 4 to 512 with a median of 100."""
    random = np.random.default_rng(1)
    lengths = random.lognormal(np.log(100), 0.6, rows).clip(4, 512).astype(np.int64)
    corpus = tf.constant((random.zipf(1.2, lengths.sum()) % 32_000).astype(np.int32))
    ends = lengths.cumsum()
    labels = random.integers(2, size=rows, dtype=np.int32)
    spans = tf.data.Dataset.from_tensor_slices((ends - lengths, ends, labels))
    return spans.map(lambda start, end, label: {"ids": corpus[start:end], "label": label})


def photo_crops(rows: int) -> tf.data.Dataset:
    """224 x 224 RGB crops of scikit-learn's two sample photographs: 147 KiB a row."""
    from sklearn.datasets import load_sample_images

    photos = tf.constant(np.stack(load_sample_images().images))
    random = np.random.default_rng(2)
    places = tuple(random.integers(limit, size=rows) for limit in (2, 200, 400))

    def crop(which: tf.Tensor, y: tf.Tensor, x: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels = photos[which, y : y + 224, x : x + 224]
        return {"image": tf.ensure_shape(pixels, [224, 224, 3]), "label": which}

    return tf.data.Dataset.from_tensor_slices(places).map(crop)


WORKLOADS = {
    "tabular": Workload(click_log, rows=1_000_000, batch_size=256),
    "tokens": Workload(sentences, rows=200_000, batch_size=64, padded=True),
    "images": Workload(photo_crops, rows=4_000, batch_size=32),
}


def untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """For one with nothing to tune. Ending the autotuner can take as long as it has run."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def drain(dataset: tf.data.Dataset) -> int:
    """Counts the elements inside TensorFlow, so that Python's cost per element stays out."""
    return int(dataset.reduce(tf.constant(0, tf.int64), lambda count, _: count + 1))
