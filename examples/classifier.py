"""The demo's training job. Run again after any interruption, it carries on exactly."""

from collections.abc import Sequence
from pathlib import Path

import keras
import tensorflow as tf

import tf_databuf as tdb

MAX_SHIFT = 3


def augment_image(image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Shifts and dims at random. Stateless ops make this a function of the row's seed alone."""
    shift_seed, light_seed = tf.unstack(tf.random.split(seed))
    padded = tf.pad(image, [[MAX_SHIFT] * 2, [MAX_SHIFT] * 2, [0, 0]], "SYMMETRIC")
    shifted = tf.image.stateless_random_crop(padded, image.shape, shift_seed)
    return shifted * tf.random.stateless_uniform((), light_seed, 0.7, 1.0)


def augment(batch: dict[str, tf.Tensor], seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    images = tf.cast(batch["image"], tf.float32) / 255
    images = tf.map_fn(
        lambda row: augment_image(*row), (images, seeds), fn_output_signature=tf.float32
    )
    return images, batch["label"]


class BatchLoss(keras.metrics.SparseCategoricalCrossentropy):
    """The last batch's loss. Keras's own `loss` is the mean of the epoch so far."""

    def update_state(self, *args: tf.Tensor, **kwargs: tf.Tensor) -> None:
        self.reset_state()
        super().update_state(*args, **kwargs)


def build_model(image_shape: Sequence[int], classes: int) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input(image_shape),
            keras.layers.Conv2D(16, 5, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dropout(0.25),
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dense(classes, activation="softmax"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(2e-3),
        "sparse_categorical_crossentropy",
        metrics=["accuracy", BatchLoss("batch_loss")],
    )
    return model


def train(
    snapshot_path: str,
    checkpoint_dir: Path,
    *,
    classes: int,
    batch_size: int,
    epochs: int,
    save_every: int,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> keras.Model:
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()

    snapshot = tdb.Snapshot.open(snapshot_path)
    batches = snapshot.dataset(batch_size, shuffle=True, with_seeds=True).map(augment).prefetch(2)
    model = build_model(tuple(snapshot.element_spec["image"].shape), classes)
    tdb.fit(
        model,
        batches,
        checkpoint_dir=checkpoint_dir,
        epochs=epochs,
        save_every=save_every,
        callbacks=list(callbacks),
        verbose=0,
    )
    return model
