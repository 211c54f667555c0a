"""Programs that name no backend."""

import keras
import numpy as np
import pandas as pd
from keras import layers, ops

ROWS = 16


def table(columns=4):
    x = np.random.normal(size=(ROWS, columns)).astype("float32")
    return x, (x[:, 0] > 0).astype("int32")


def small_network(*middle):
    return keras.Sequential([keras.Input([4]), layers.Dense(4, "relu"), *middle, layers.Dense(1)])


def image_classifier(fit, _):
    x, y = np.random.randint(0, 256, (20, 6, 6, 1), "uint8"), np.arange(20) % 3
    model = keras.Sequential(
        [
            keras.Input([6, 6, 1]),
            layers.RandomFlip("horizontal"),
            layers.Rescaling(1 / 255),
            layers.Conv2D(2, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(3, "softmax"),
        ]
    )
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    best = keras.callbacks.EarlyStopping(patience=9, restore_best_weights=True)
    fit(model, x, y, batch_size=4, epochs=3, validation_split=0.2, callbacks=[best])
    return model


def transfer_learning(fit, _):
    x, y = table()
    base = keras.Sequential([keras.Input([4]), layers.Dense(3), layers.BatchNormalization()])
    base.trainable = False
    model = keras.Sequential([base, layers.Dropout(0.2), layers.Dense(1)])
    model.compile(keras.optimizers.SGD(momentum=0.9), "mse")
    fit(model, x, y, batch_size=4, epochs=1)
    base.trainable = True
    model.compile(keras.optimizers.SGD(1e-3, momentum=0.9), "mse")
    fit(model, x, y, batch_size=4, epochs=3, initial_epoch=1)
    return model


def imbalanced_table(fit, _):
    x, y = table()
    frame = pd.DataFrame(x, columns=list("abcd"))
    normalization = layers.Normalization()
    normalization.adapt(x)
    model = keras.Sequential([keras.Input([4]), normalization, layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy", metrics=["accuracy"], steps_per_execution=5)
    slower = keras.callbacks.ReduceLROnPlateau("loss", patience=1, min_delta=1.0)
    fit(model, frame, pd.Series(y), 1, 3, class_weight={0: 1.0, 1: 4.0}, callbacks=[slower])
    return model


class Segments(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.images = np.random.rand(ROWS, 4, 4, 1).astype("float32")

    def __len__(self):
        return ROWS // 4

    def __getitem__(self, index):
        images = self.images[4 * index : 4 * index + 4]
        images = images[:, ::-1] if np.random.rand() < 0.5 else images
        return images, (images > 0.5).astype("float32")

    def on_epoch_end(self):
        np.random.shuffle(self.images)


def segmentation(fit, _):
    model = keras.Sequential([keras.Input([4, 4, 1]), layers.Conv2D(1, 3, padding="same")])
    model.compile("sgd", "mse")
    fit(model, Segments(), epochs=3, validation_data=Segments())
    return model


class Distiller(keras.Model):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = small_network(layers.Dropout(0.2)), small_network()
        self.teacher.trainable = False

    def call(self, x, training=False):
        return self.student(x, training=training)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        soft = ops.mean(ops.square(self.teacher(x) - y_pred))
        return soft + super().compute_loss(x, y, y_pred, sample_weight)


def distillation(fit, _):
    model = Distiller()
    model.compile("sgd", "mse", jit_compile=True)
    fit(model, *table(), batch_size=4, epochs=3)
    return model


def mixed_precision(fit, _):
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = keras.Sequential([keras.Input([4]), layers.Dense(1), layers.Identity(dtype="float32")])
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 2.0**18, 3), "mse")
    fit(model, *table(), batch_size=4, epochs=3)
    return model


def gradient_accumulation(fit, _):
    model = keras.Sequential([keras.Input([4]), layers.Dense(1)])
    rate = keras.optimizers.schedules.CosineDecay(0.1, 4)
    model.compile(keras.optimizers.SGD(rate, 0.9, gradient_accumulation_steps=3), "mse")
    fit(model, *table(), batch_size=4, epochs=3)
    return model


PROGRAMS = [
    *(image_classifier, transfer_learning, imbalanced_table, segmentation, distillation),
    *(mixed_precision, gradient_accumulation),
]
