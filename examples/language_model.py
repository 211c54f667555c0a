"""Trains a small transformer on prose and code, is killed, and goes on with other weights.

    python -m examples.language_model [FOLDER]

The prose is the Python language reference, and the code is the standard library's. Both are by the
Python Software Foundation, and come with Python. The loss of each is plotted in FOLDER/losses.png.
"""

import argparse
import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import keras
import matplotlib.figure
import numpy as np
import sentencepiece
import tensorflow as tf

import tf_databuf as tdb

LENGTH, BATCH_SIZE, VOCABULARY, WIDTH = 64, 16, 1024, 64
EOS = 2  # As SentencePiece numbers it.
SAVE_EVERY = 10
EARLY, LATE = {"prose": 9, "code": 1}, {"prose": 1, "code": 3}


def corpora(folder: Path) -> dict[str, tdb.Snapshot]:
    """Documents as text, with their tokens in a column that is computed once."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-d]*.py"))
    texts = {
        "prose": [part for text in topics.values() for part in text.split("\n\n\n")],
        "code": [part for file in modules for part in file.read_text("utf-8").split("\n\n\n")],
    }
    if not (file := folder / "tokenizer.model").exists():
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*texts["prose"], *texts["code"]]),
            model_prefix=file.with_suffix(""),
            model_type="bpe",
            vocab_size=VOCABULARY,
            minloglevel=2,
        )
    tokenizer = sentencepiece.SentencePieceProcessor(str(file))

    def tokenize(batch: dict[str, np.ndarray]) -> dict[str, list[np.ndarray]]:
        return {
            "ids": [np.array(ids, np.int32) for ids in tokenizer.encode(batch["text"].tolist())]
        }

    stored = {
        name: tdb.materialize({"text": text}, folder / "data") for name, text in texts.items()
    }
    return {name: snap.with_columns(tokenize, folder / "data") for name, snap in stored.items()}


def build_model() -> keras.Model:
    """A token attends to the earlier ones of its own document."""
    layers = keras.layers
    inputs = {
        name: keras.Input([LENGTH], dtype="int32", name=name)
        for name in ("ids", "positions", "segment_ids")
    }
    segments = inputs["segment_ids"]
    same_document = keras.ops.equal(segments[:, :, None], segments[:, None, :])
    x = layers.Embedding(VOCABULARY, WIDTH)(inputs["ids"])
    x += layers.Embedding(LENGTH, WIDTH)(inputs["positions"])
    normed = layers.LayerNormalization()(x)
    attention = layers.MultiHeadAttention(4, WIDTH // 4)
    x += attention(normed, normed, attention_mask=same_document, use_causal_mask=True)
    x += layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(inputs, layers.Dense(VOCABULARY)(layers.LayerNormalization()(x)))


def train(folder: Path, steps: int, weights: dict, killed_at: int | None = None) -> np.ndarray:
    """Gives each step's loss for each source, or NaN where its batch had none of it."""
    keras.utils.set_random_seed(0)
    packed = {name: tdb.pack(snap, LENGTH, eos=EOS) for name, snap in corpora(folder).items()}
    mixture = tdb.mix(packed, weights)
    print(mixture.summary(steps * BATCH_SIZE), flush=True)
    batches = iter(mixture.dataset(BATCH_SIZE, with_sources=True))
    model, optimizer = build_model(), keras.optimizers.Adam(3e-3)
    optimizer.build(model.trainable_variables)
    losses = tf.Variable(tf.zeros([steps, len(packed)]))

    @tf.function
    def take_step(step: tf.Tensor) -> None:
        batch, sources = next(batches)
        segments = batch["segment_ids"]
        counts = tf.cast((segments[:, 1:] == segments[:, :-1]) & (segments[:, 1:] > 0), tf.float32)
        with tf.GradientTape() as tape:
            logits = model(batch)[:, :-1]
            nats = counts * tf.nn.sparse_softmax_cross_entropy_with_logits(
                batch["ids"][:, 1:], logits
            )
            loss = tf.reduce_sum(nats) / tf.reduce_sum(counts)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        total, count = (
            tf.math.unsorted_segment_sum(tf.reduce_sum(each, 1), sources, len(packed))
            for each in (nats, counts)
        )
        losses[step].assign(total / count)

    variables = [variable.value for variable in (*model.variables, *optimizer.variables)]
    checkpointer = tdb.Checkpointer(
        folder / "run", batches=batches, variables=variables, losses=losses
    )
    for step in range(checkpointer.load() + 1, steps):
        if step == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        take_step(tf.constant(step))
        if (step + 1) % SAVE_EVERY == 0:
            checkpointer.save(step)
    return losses.numpy()


def main(folder: Path, steps: int) -> np.ndarray:
    folder.mkdir(parents=True, exist_ok=True)
    change = steps // 2 // SAVE_EVERY * SAVE_EVERY
    arguments = [str(folder), f"--steps={steps}", f"--killed-at={change + SAVE_EVERY // 2}"]
    first = subprocess.run([sys.executable, "-m", "examples.language_model", *arguments])
    if first.returncode != -signal.SIGKILL:
        first.check_returncode()
    print(
        f"The first run ended with {first.returncode}. The second has more code from step {change}."
    )
    losses = train(folder, steps, {0: EARLY, change * BATCH_SIZE: LATE})

    figure = matplotlib.figure.Figure()
    axes = figure.subplots(subplot_kw={"xlabel": "step", "ylabel": "nats a token"})
    axes.plot(losses, label=list(EARLY))
    axes.axvline(change, color="gray", linestyle=":", label="killed, and other weights")
    axes.legend()
    figure.savefig(folder / "losses.png")
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("language_model"))
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--killed-at", type=int, help="be the first run, and die at this step")
    options = parser.parse_args()
    if options.killed_at is None:
        main(options.folder, options.steps)
    else:
        train(options.folder, options.steps, EARLY, options.killed_at)
