"""Paths as the kernels take them."""

import ctypes
import os
import re
import signal
import sys
import warnings

from tf_databuf import _native
from tf_databuf.cloud import client, kernels, places

PathLike = str | os.PathLike[str]

CLOUD_EXTRA = "Install tf_databuf with its `cloud` extra, or run: pip install obstore"

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_WITH_CREDENTIALS = re.compile(r"(s3|gs|az)://([^/]*:.*@|.*[?&](sig|X-\w+-Signature)=)")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def exists(path: str) -> bool:
    """Raises if that cannot be told, where gfile and os.path would say that it does not."""
    if places.serves(path):
        return client.stat(path) is not None
    if is_url(path):
        import tensorflow as tf

        return tf.io.gfile.exists(path)
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def names_in(folder: str) -> list[str]:
    if places.serves(folder):
        return client.names(folder)
    if is_url(folder):
        import tensorflow as tf

        return [name.rstrip("/") for name in tf.io.gfile.listdir(folder)]
    return os.listdir(folder)


def text_of(path: PathLike) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"A path must be a str or an os.PathLike, not a {type(path).__name__}.")
    return os.fsdecode(path)


def resolve(path: PathLike) -> str:
    """An absolute path, which a later `chdir` cannot move, or a URL whose file system is ready."""
    text = normalize(path)
    scheme = text.partition("://")[0]
    if scheme not in places.SCHEMES:
        return text
    if scheme != "gs" and places.has_tensorflow_io():
        _load_tensorflow_io(scheme)
    if not places.serves(text):
        _require_file_system(scheme)
    elif "tensorflow" in sys.modules:  # Otherwise, loading the kernels will tell them.
        _prepare_kernels(text, scheme)
    return text


def normalize(path: PathLike) -> str:
    text = text_of(path).removeprefix("file://")
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path.")
    if re.match(r"(s3|gs|az):/[^/]", text):
        raise ValueError(f"{text!r} looks like a URL that pathlib has cut. Pass it as a str.")
    if not is_url(text):
        return os.path.abspath(os.path.expanduser(text))
    if _WITH_CREDENTIALS.match(text):
        raise ValueError(
            "A URL must hold no key or signature, because graphs, checkpoints and messages repeat "
            "it. Give those in the environment, or as storage_options."
        )
    url = text.rstrip("/")
    if not is_url(url):
        raise ValueError(f"{text!r} names no bucket or folder.")
    return url


def let_ctrl_c_end_waits() -> None:
    """A program with a handler of its own may mean to go on, so its work is left alone."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        ctypes.PyDLL(str(_native.build()))["tf_databuf_watch_interrupts"]()


def _prepare_kernels(url: str, scheme: str) -> None:
    from tf_databuf import _tf_private

    kernels.add_routes(_native.build(), url)
    kernels.lend_to_tensorflow(_native.build(), scheme)
    let_ctrl_c_end_waits()
    _tf_private.eager.keep_ctrl_c_from_being_garbled()


def _is_registered(scheme: str) -> bool:
    import tensorflow as tf

    return scheme in tf.io.gfile.get_registered_schemes()


def _load_tensorflow_io(scheme: str) -> None:
    import tensorflow as tf

    if _is_registered(scheme):
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About its other plugins.
        import tensorflow_io  # noqa: F401
    # It only warns if its library does not load.
    if not _is_registered(scheme):
        raise ImportError(
            f"The installed tensorflow-io does not load on TensorFlow {tf.__version__}, so "
            f"{scheme}:// paths do not work. Install tensorflow-io 0.37.1, or remove it and use "
            "tf_databuf's `cloud` extra."
        )


def _require_file_system(scheme: str) -> None:
    if not _is_registered(scheme):
        raise ImportError(f"{scheme}:// paths need obstore. {CLOUD_EXTRA}")
