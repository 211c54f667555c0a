"""Programs with a tf.data pipeline or a `train_step` in TensorFlow."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tf_databuf as tdb
from tests.training.programs.portable import ROWS, table


def augmented_folder(fit, root):
    data = keras.utils.image_dataset_from_directory(
        root / "images", batch_size=3, image_size=(6, 6), verbose=False
    )
    flip = layers.RandomFlip()

    def augment(images, labels):
        return tf.image.random_brightness(flip(images) / 255, 0.2), labels

    data = data.apply(tdb.random_map(augment, num_parallel_calls=2)).prefetch(tf.data.AUTOTUNE)
    model = keras.Sequential([keras.Input([6, 6, 3]), layers.Flatten(), layers.Dense(1)])
    model.compile("sgd", "mse")
    fit(model, data, epochs=3)
    return model


def text_classifier(fit, root):
    texts = keras.utils.text_dataset_from_directory(root / "texts", batch_size=3, verbose=False)
    vectorize = layers.TextVectorization(output_sequence_length=6)
    vectorize.adapt(texts.map(lambda text, _: text))
    data = texts.map(lambda text, label: (vectorize(text), label)).cache().prefetch(2)
    model = keras.Sequential(
        [layers.Embedding(12, 2), layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")]
    )
    model.compile("sgd", "binary_crossentropy")
    fit(model, data, epochs=3)
    return model


def forecaster(fit, _):
    series = np.sin(np.arange(ROWS + 3, dtype="float32"))[:, None]
    data = keras.utils.timeseries_dataset_from_array(
        series, series[3:], 3, batch_size=4, shuffle=True
    )
    model = keras.Sequential([keras.Input([3, 1]), layers.SimpleRNN(1)])
    model.compile("sgd", "mae")
    fit(model, data, epochs=3)
    return model


def table_with_lookups(fit, _):
    x, y = table()
    features = {"colour": np.random.choice(["red", "green"], (ROWS, 1)).astype(object), "size": x}
    features["colour"] = tf.constant(features["colour"])
    inputs = {"colour": keras.Input([1], dtype="string"), "size": keras.Input([4])}
    colour = layers.StringLookup(vocabulary=["red", "green"], output_mode="one_hot")
    joined = layers.concatenate([colour(inputs["colour"]), inputs["size"]])
    model = keras.Model(inputs, layers.Dense(1)(joined))
    model.compile("sgd", "mse")
    fit(model, x=features, y=y, batch_size=4, epochs=3)
    return model


class Vae(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = keras.Sequential([keras.Input([4]), layers.Dense(4)])
        self.decoder = keras.Sequential([keras.Input([2]), layers.Dense(4)])
        self.tracker = keras.metrics.Mean("total")

    def loss_of(self, x):
        mean, log_variance = tf.split(self.encoder(x), 2, axis=1)
        z = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
        divergence = tf.reduce_mean(tf.exp(log_variance) + mean**2 - 1 - log_variance) / 2
        return tf.reduce_mean((self.decoder(z) - x) ** 2) + divergence

    def train_step(self, x):
        with tf.GradientTape() as tape:
            loss = self.loss_of(x)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"total": self.tracker(loss)}

    def test_step(self, x):
        return {"total": self.tracker(self.loss_of(x))}


def vae(fit, _):
    model, (x, _) = Vae(), table()
    model.compile("sgd")
    fit(model, x, batch_size=4, epochs=3, validation_data=(x[:4],))
    return model


class Gan(keras.Model):
    def __init__(self):
        super().__init__()
        self.generator = keras.Sequential([keras.Input([2]), layers.Dense(4)])
        self.critic = keras.Sequential([keras.Input([4]), layers.Dense(1)])

    def compile(self, for_generator, for_critic):
        super().compile()
        self.for_generator, self.for_critic = for_generator, for_critic

    def train_step(self, real):
        with tf.GradientTape(persistent=True) as tape:
            fake = self.critic(self.generator(tf.random.normal([tf.shape(real)[0], 2])))
            true = self.critic(real) + tf.random.uniform(tf.shape(fake), maxval=0.05)
            fooled = tf.reduce_mean(tf.nn.softplus(-fake))
            told = tf.reduce_mean(tf.nn.softplus(fake) + tf.nn.softplus(-true))
        for loss, part, optimizer in [
            (fooled, self.generator, self.for_generator),
            (told, self.critic, self.for_critic),
        ]:
            optimizer.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
        return {"generator": fooled, "critic": told}


def gan(fit, _):
    model = Gan()
    model.compile(keras.optimizers.SGD(momentum=0.5), keras.optimizers.SGD(momentum=0.5))
    fit(model, tf.data.Dataset.from_tensor_slices(table()[0]).shuffle(ROWS).batch(4), epochs=3)
    return model


PROGRAMS = [augmented_folder, text_classifier, forecaster, table_with_lookups, vae, gan]
