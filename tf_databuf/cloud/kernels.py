"""Tells the kernels, and TensorFlow, how object stores are reached."""

import atexit
import ctypes
import functools
import json
import threading
from pathlib import Path

from tf_databuf.cloud import places

_told: dict[str, str] = {}
_lock = threading.Lock()


def add_routes(library: Path, url: str = "") -> None:
    """Brings the routes that bear on `url` up to date with the settings and the environment."""
    for prefix in places.prefixes():
        if not (prefix.startswith(url) or f"{url}/".startswith(prefix)):
            continue
        route = json.dumps({"prefix": prefix, **places.route(prefix)})
        if _told.get(prefix) != route:
            _calls(library).tf_databuf_add_route(route.encode())
            _told[prefix] = route


def lend_to_tensorflow(library: Path, scheme: str) -> None:
    """Has tf.train.Checkpoint and tf.io.gfile take the scheme too, unless they do."""
    import tensorflow as tf

    if scheme in tf.io.gfile.get_registered_schemes():
        return
    with _lock:
        if scheme not in tf.io.gfile.get_registered_schemes():
            _calls(library).tf_databuf_offer_scheme(scheme.encode())
            tf.experimental.register_filesystem_plugin(str(library))


@functools.cache
def _calls(library: Path) -> ctypes.CDLL:
    calls = ctypes.PyDLL(str(library))
    # An iterator that is destroyed waits for its threads, which may be waiting for a store.
    atexit.register(calls.tf_databuf_give_up_on_rows)
    return calls
