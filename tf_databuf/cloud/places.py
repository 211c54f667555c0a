"""Which URLs go through obstore, and with what settings.

Settings belong to the process and to a prefix of URLs. No snapshot, dataset or checkpoint holds
them, so none can give a credential away.
"""

import importlib.util
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

SCHEMES = ("s3", "gs", "az")
DEFAULT_CACHE_BYTES = 10 << 30
DEFAULT_PATIENCE = {"timeout": 60, "connect_timeout": 5, "retry_timeout": 180, "max_retries": 10}
NEWEST_WITH_TENSORFLOW_IO = (2, 17)

_INHERITED = "TF_DATABUF_PLACES"
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from tf_databuf.cloud.gateway import main; main()"
)

# By prefix, which ends in a slash.
_places: dict[str, dict[str, Any]] = json.loads(os.environ.pop(_INHERITED, "{}"))


def update(url: str, settings: Mapping[str, Any]) -> None:
    _places[f"{url}/"] = {**_places.get(f"{url}/", {}), **settings}


def for_a_worker() -> dict[str, str]:
    """The variable that gives a new process these settings. It removes it from its environment."""
    return {_INHERITED: json.dumps(_places)} if _places else {}


def prefixes() -> list[str]:
    """Those of all URLs that go through obstore."""
    if not is_installed("obstore"):
        return []
    schemes = ["gs"] if has_tensorflow_io() else SCHEMES
    return [*(f"{scheme}://" for scheme in schemes), *_places]


def serves(url: str) -> bool:
    return url.partition("://")[0] in SCHEMES and f"{url}/".startswith(tuple(prefixes()))


def route(url: str) -> dict[str, Any]:
    """What kernels/core/cloud/routes.h calls so, but for its prefix."""
    found: dict[str, Any] = {}
    for prefix in sorted(filter(f"{url}/".startswith, list(_places))):
        found |= _places[prefix]
    settings = {
        "options": found.get("options", {}),
        "patience": {name: found.get(name, usual) for name, usual in DEFAULT_PATIENCE.items()},
        "environment": {name: value for name, value in os.environ.items() if is_read(name)},
    }
    folder = found.get("cache_dir") or os.environ.get("TF_DATABUF_CACHE_DIR")
    return {
        "command": command(),
        "settings": json.dumps(settings),
        "cache_dir": os.path.abspath(os.path.expanduser(folder)) if folder else "",
        "cache_bytes": found["cache_bytes"] if "cache_bytes" in found else _cache_bytes(),
    }


def command() -> list[str]:
    """What starts a gateway."""
    package_root = Path(__file__).absolute().parents[2]
    return [sys.executable, "-c", _PROGRAM, *map(str, (*sys.path, package_root))]


def is_read(variable: str) -> bool:
    """Whether the environment variable bears on how a store is reached."""
    prefixes = ("AWS_", "S3_", "GOOGLE_", "AZURE_", "AZURITE_", "IDENTITY_")
    return variable.startswith(prefixes) or variable.lower().endswith("_proxy")


def is_installed(module: str) -> bool:
    if module in sys.modules:
        return sys.modules[module] is not None
    return importlib.util.find_spec(module) is not None


def has_tensorflow_io() -> bool:
    """Where it loads, s3:// and az:// are its own: it has other credentials and Azure URLs."""
    if not is_installed("tensorflow_io"):
        return False
    import tensorflow as tf

    return tuple(map(int, tf.__version__.split(".")[:2])) <= NEWEST_WITH_TENSORFLOW_IO


def _cache_bytes() -> int:
    text = os.environ.get("TF_DATABUF_CACHE_BYTES") or str(DEFAULT_CACHE_BYTES)
    if not text.isdecimal() or int(text) >= 2**63:
        raise ValueError(f"TF_DATABUF_CACHE_BYTES must be a number of bytes, not {text!r}.")
    return int(text)
