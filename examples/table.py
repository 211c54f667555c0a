"""Trains Keras on Parquet tables with strings, nulls and a list column, which grow day by day.

`python -m examples.table [FOLDER]`

It splits the cars that it has and trains. Then it appends another day's, adds a feature, and trains
on. No stored value is written twice, and no car changes from held out to trained on.

It tells where a car of the 1970s was built. The 406 cars are those that Ernesto Ramos and David
Donoho collected for the 1983 ASA Data Exposition, from the vega_datasets package.
"""

import json
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf
import vega_datasets

import tf_databuf as tdb

ORIGINS = ["Europe", "Japan", "USA"]
NUMBERS = ["Miles_per_Gallon", "Cylinders", "Horsepower", "Weight_in_lbs", "Acceleration"]
ADDED = "Power_to_weight"
WORD_BINS = 1024

Batch = dict[str, tf.Tensor]


def write_parquet(folder: Path) -> None:
    """Stands for the job that makes your tables. Every third car comes a day later."""
    cars = pa.Table.from_pylist(json.loads(vega_datasets.data.cars.raw()))
    cars = cars.append_column("Words", pc.utf8_split_whitespace(cars["Name"]))
    for day, is_late in (("monday", False), ("tuesday", True)):
        rows = [(row % 3 == 0) == is_late for row in range(len(cars))]
        pq.write_table(cars.filter(rows), folder / f"{day}.parquet")


def store(folder: Path, day: str) -> tdb.Snapshot:
    return tdb.from_parquet(
        folder / f"{day}.parquet",
        folder / "snapshots",
        columns=[*NUMBERS, "Name", "Words", "Origin"],
        fill={"Horsepower": 100},  # A null integer needs a value. A null float becomes NaN.
        metadata={"classes": ORIGINS},
        name=f"cars, {day}",
    )


def power_to_weight(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {ADDED: batch["Horsepower"] / batch["Weight_in_lbs"]}


def batches(snap: tdb.Snapshot, figures: dict, shuffle: bool) -> tf.data.Dataset:
    def scaled(batch: Batch, name: str) -> tf.Tensor:
        if name not in batch:  # The model has an input ready for it.
            return tf.zeros(tf.shape(batch["Origin"]))
        low, mean, high = (figures[name][figure] for figure in ("min", "mean", "max"))
        values = (tf.cast(batch[name], tf.float32) - mean) / (high - low)
        return tf.where(tf.math.is_nan(values), 0.0, values)

    def prepare(batch: Batch) -> tuple[Batch, tf.Tensor]:
        words = tf.strings.to_hash_bucket_fast(batch["Words"], WORD_BINS - 1) + 1
        features = {
            "numbers": tf.stack([scaled(batch, name) for name in (*NUMBERS, ADDED)], axis=1),
            "words": tf.where(batch["Words"] == "", tf.zeros_like(words), words),  # The padding.
        }
        return features, tf.argmax(batch["Origin"][:, None] == snap.metadata["classes"], axis=1)

    return snap.dataset(batch_size=32, shuffle=shuffle).map(prepare)


def build_model() -> keras.Model:
    numbers = keras.Input([len(NUMBERS) + 1], name="numbers")
    words = keras.Input([None], dtype="int64", name="words")
    embedded = keras.layers.Embedding(WORD_BINS, 8, mask_zero=True)(words)
    joined = keras.layers.concatenate([numbers, keras.layers.GlobalAveragePooling1D()(embedded)])
    scores = keras.layers.Dense(len(ORIGINS), "softmax")(keras.layers.Dense(32, "relu")(joined))
    model = keras.Model({"numbers": numbers, "words": words}, scores)
    model.compile(
        keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def main(folder: Path) -> list[float]:
    """Gives the accuracy on the cars that were held out, after each day."""
    keras.utils.set_random_seed(0)
    write_parquet(folder)
    model, accuracies = build_model(), []

    def train(cars: tdb.Snapshot, figures: dict, run: str) -> None:
        parts = cars.split({"train": 0.8, "validation": 0.2}, by="Name")  # Models come in years.
        tdb.fit(
            model, batches(parts["train"], figures, shuffle=True), folder / run, epochs=8, verbose=0
        )
        _, accuracy = model.evaluate(
            batches(parts["validation"], figures, shuffle=False), verbose=0
        )
        trained, held_out = map(len, parts.values())
        print(f"From {trained} cars, it is right about {accuracy:.0%} of {held_out} others.")
        accuracies.append(accuracy)

    monday = store(folder, "monday")
    print(figures := monday.describe())
    train(monday, figures, "run-monday")

    cars = tdb.concat([monday, store(folder, "tuesday")])
    cars = cars.with_columns(power_to_weight, folder / "features", ["Horsepower", "Weight_in_lbs"])
    train(cars, figures | cars.describe(ADDED), "run-tuesday")
    return accuracies


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = Path(sys.argv[1] if sys.argv[1:] else scratch)
        chosen.mkdir(parents=True, exist_ok=True)
        main(chosen)
