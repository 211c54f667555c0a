"""Trains a small translation model on bucketed sentence pairs. Stop it, and it resumes.

    python -m examples.translate [--language de] [--epochs 20] [--folder runs/translate]

The pairs are the English messages of Django (BSD licence) and the work of its translators.
`--source FILE --target FILE` takes your own, a sentence a line.
"""

import argparse
import gettext
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np

import tf_databuf as tdb
from tf_databuf.buckets import PreparedData, Vocabulary

MAX_LEN = 24
BATCH_WORDS = 256
WIDTH = 96


def django_pairs(language: str) -> Iterator[tuple[str, str]]:
    import django

    for path in sorted(Path(django.__file__).parent.rglob(f"{language}/LC_MESSAGES/*.mo")):
        with open(path, "rb") as file:
            catalogue = gettext.GNUTranslations(file)._catalog  # gettext cannot list its messages.
        for english, translation in catalogue.items():
            if isinstance(english, str) and english:  # Neither a plural form nor the header.
                yield english.rpartition("\x04")[2], translation


def tokenize(sentence: str) -> str:
    return " ".join(re.findall(r"%\(\w+\)\w|\w+|\S", sentence.lower()))


def write_django_text(language: str, folder: Path) -> list[Path]:
    pairs = list(django_pairs(language))
    if not pairs:
        raise ValueError(f"Django has no translations into {language!r}. Try de or fr.")
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / "source.txt", folder / "target.txt"]
    for path, sentences in zip(paths, zip(*pairs, strict=True), strict=True):
        path.write_text("".join(f"{tokenize(line)}\n" for line in sentences), encoding="utf-8")
    return paths


def build_model(data: PreparedData) -> keras.Model:
    """A GRU encoder and decoder with attention."""
    layers = keras.layers
    source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
    source_words = layers.Embedding(len(data.source_vocabulary), WIDTH)(source)
    target_words = layers.Embedding(len(data.target_vocabulary), WIDTH)(target)
    is_word = keras.ops.not_equal(source, Vocabulary.PAD)
    encoder = layers.GRU(WIDTH, return_sequences=True, return_state=True)
    encoded, state = encoder(source_words)
    decoded = layers.GRU(WIDTH, return_sequences=True)(target_words, initial_state=state)
    context = layers.Attention()([decoded, encoded], mask=[None, is_word])
    features = layers.Dropout(0.1)(layers.Concatenate()([decoded, context]))
    model = keras.Model((source, target), layers.Dense(len(data.target_vocabulary))(features))
    model.compile(
        keras.optimizers.Adam(0.01),
        keras.losses.SparseCategoricalCrossentropy(
            from_logits=True, reduction="mean_with_sample_weight"
        ),
        weighted_metrics=["accuracy"],
    )
    return model


def translate(model: keras.Model, source: np.ndarray) -> np.ndarray:
    """Greedy decoding of a batch of sources."""
    target = np.full((len(source), MAX_LEN), Vocabulary.START, np.int32)
    for position in range(MAX_LEN - 1):
        target[:, position + 1] = model.predict_on_batch((source, target))[:, position].argmax(-1)
    return target


def prepare(args: argparse.Namespace) -> PreparedData:
    output = args.folder / "prepared"
    if output.exists():
        print(f"Using the pairs in {output}. For other text, name another --folder.")
        return PreparedData.open(output)
    texts = (
        [args.source, args.target] if args.source else write_django_text(args.language, args.folder)
    )
    lengths = {"max_seq_len_source": MAX_LEN, "max_seq_len_target": MAX_LEN, "bucket_width": 6}
    return tdb.buckets.prepare(*texts, output, **lengths, num_words=8000, pairs_per_shard=100_000)


def main(argv: Sequence[str] | None = None) -> dict[str, list[float]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--language", default="de")
    parser.add_argument("--source", type=Path)
    parser.add_argument("--target", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--folder", type=Path, default=Path("runs/translate"))
    args = parser.parse_args(argv)
    if (args.source is None) != (args.target is None):
        parser.error("--source and --target go together.")
    try:
        data = prepare(args)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    print(data)

    keras.utils.set_random_seed(0)
    model = build_model(data)
    batches = data.iterator(BATCH_WORDS, batch_by_words=True)
    history = tdb.fit(
        model, batches, checkpoint_dir=args.folder / "checkpoints", epochs=args.epochs, verbose=2
    )

    print("\nSome of the training sentences, as the model translates them:")
    sources = data.iterator(batch_size=5).next().source
    for source, target in zip(sources, translate(model, sources), strict=True):
        print(
            f"{data.source_vocabulary.decode(source)}  ->  {data.target_vocabulary.decode(target)}"
        )
    return history.history


if __name__ == "__main__":
    main()
