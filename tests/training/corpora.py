"""Tiny folders of files, as Keras's loaders read them."""

import wave

import numpy as np
import tensorflow as tf

FILES_PER_CLASS = 5
_WORDS = ["a", "fine", "dull", "film", "plot", "great", "poor", "cast"]


def _image(path, random):
    path.with_suffix(".png").write_bytes(
        tf.io.encode_png(random.integers(0, 256, (10, 10, 3), np.uint8)).numpy()
    )


def _text(path, random):
    path.with_suffix(".txt").write_text(" ".join(random.choice(_WORDS, random.integers(4, 9))))


def _audio(path, random):
    with wave.open(str(path.with_suffix(".wav")), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(random.integers(-9000, 9000, random.integers(20, 40), np.int16).tobytes())


def write(root):
    """Fills `root` with images/, texts/ and sounds/, each with a folder for each of two classes."""
    random = np.random.default_rng(0)
    for kind, make in {"images": _image, "texts": _text, "sounds": _audio}.items():
        for label in ("no", "yes"):
            (root / kind / label).mkdir(parents=True)
            for number in range(FILES_PER_CLASS):
                make(root / kind / label / str(number), random)
    return root
