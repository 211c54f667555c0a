"""The per-user folder of what was built on this machine."""

import contextlib
import os
import time
from collections import defaultdict
from pathlib import Path

KEEP_UNUSED_SECONDS = 30 * 24 * 3600


def cache_folder() -> Path:
    """Where builds for the installed TensorFlow are kept."""
    import tensorflow as tf

    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "tf_databuf", f"tensorflow-{tf.__version__}").absolute()


def mark_used(file: Path) -> None:
    """Keeps `file` from being pruned. A read-only cache is fine: nothing prunes it."""
    with contextlib.suppress(OSError):
        os.utime(file)


def prune() -> None:
    """Deletes the builds, for any TensorFlow, that have not been used for a month."""
    # Files that differ only in their suffixes, such as an object and its lock, go together.
    # Taking a lock renews its time.
    builds = defaultdict(list)
    for folder, _, names in os.walk(cache_folder().parent):
        for name in names:
            builds[folder, name.partition(".")[0]].append(Path(folder, name))
    oldest_kept = time.time() - KEEP_UNUSED_SECONDS
    for files in builds.values():
        with contextlib.suppress(OSError):  # Another process may be at work on them.
            if all(file.stat().st_mtime < oldest_kept for file in files):
                for file in files:
                    file.unlink()
