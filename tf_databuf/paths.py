"""Paths as the kernels take them."""

import os
import re
import warnings

PathLike = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_NEWEST_WITH_S3 = (2, 17)


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def exists(path: str) -> bool:
    """Raises if that cannot be told, where gfile and os.path would say that it does not."""
    if is_url(path):
        import tensorflow as tf

        return tf.io.gfile.exists(path)
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def text_of(path: PathLike) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"A path must be a str or an os.PathLike, not a {type(path).__name__}.")
    return os.fsdecode(path)


def resolve(path: PathLike) -> str:
    """An absolute path, which a later `chdir` cannot move, or a URL whose file system is ready."""
    text = text_of(path).removeprefix("file://")
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path.")
    if re.match(r"(s3|gs):/[^/]", text):
        raise ValueError(f"{text!r} looks like a URL that pathlib has cut. Pass it as a str.")
    if not is_url(text):
        return os.path.abspath(os.path.expanduser(text))
    url = text.rstrip("/")
    if not is_url(url):
        raise ValueError(f"{text!r} names no bucket or folder.")
    if url.startswith("s3://"):
        _register_s3()
    return url


def _register_s3() -> None:
    import tensorflow as tf

    if "s3" in tf.io.gfile.get_registered_schemes():
        return
    if tuple(int(part) for part in tf.__version__.split(".")[:2]) > _NEWEST_WITH_S3:
        raise ImportError(
            "s3:// paths need tensorflow-io, which loads only up to TensorFlow 2.17, and this is "
            f"{tf.__version__}. Use TensorFlow 2.16 or 2.17, mount the bucket as a folder, or copy "
            "the snapshot to a local disk: it can be read wherever it is moved."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About its other plugins.
            import tensorflow_io  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "s3:// paths need tensorflow-io. Install tf_databuf with its `io` extra."
        ) from error
    # It only warns if its library does not load.
    if "s3" not in tf.io.gfile.get_registered_schemes():
        raise ImportError(
            f"The installed tensorflow-io does not load on TensorFlow {tf.__version__}, so s3:// "
            "paths do not work. Install tensorflow-io 0.37.1."
        )
