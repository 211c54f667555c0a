"""`tdb.configure_storage`."""

import re
from collections.abc import Mapping
from typing import Any

from tf_databuf import paths
from tf_databuf.checks import integer, real
from tf_databuf.cloud import places

StorageOptions = Mapping[str, str | bool | int | float] | None

_ENDPOINT = re.compile("(aws_|azure_|azure_storage_)?endpoint(_url)?")
_MIN_SECONDS, _MAX_SECONDS = 0.001, 10**9


def configure_storage(
    url: paths.PathLike,
    cache_dir: paths.PathLike | None = None,
    cache_bytes: int | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Sets how this process, and its loaders' workers, reach everything at or below `url`.

    What is left out stays as it was, comes from a shorter URL, or else from the environment. For a
    path outside S3, Google Cloud Storage and Azure nothing happens, so one program serves both.

    Args:
        url: such as "s3://bucket" or "az://container/snapshots".
        cache_dir: a local folder that keeps what is read of snapshots; by default
            `$TF_DATABUF_CACHE_DIR`, or none.
        cache_bytes: the most that it holds; by default `$TF_DATABUF_CACHE_BYTES`, or 10 GiB.
        storage_options: credentials, region, endpoint and timeouts, by obstore's names. Each
            timeout, and `max_retries`, replaces only itself. The others replace all earlier ones.
    """
    settings: dict[str, Any] = {}
    if cache_dir is not None:
        settings["cache_dir"] = paths.normalize(cache_dir)
        if paths.is_url(settings["cache_dir"]):
            raise ValueError(f"cache_dir must be a local folder, not {cache_dir}.")
    if cache_bytes is not None:
        settings["cache_bytes"] = integer("cache_bytes", cache_bytes, 0)
    if storage_options is not None:
        options = _checked(storage_options)
        patience = {name: options.pop(name) for name in places.DEFAULT_PATIENCE if name in options}
        settings |= patience
        if options or not patience:  # As a whole, so that no key meets another's endpoint.
            settings["options"] = options
    place = paths.normalize(url)
    if settings and place.partition("://")[0] in places.SCHEMES:
        if not places.is_installed("obstore"):
            raise ImportError(f"A cache and storage_options need obstore. {paths.CLOUD_EXTRA}")
        places.update(place, settings)
        paths.resolve(place)


def _checked(options: Any) -> dict[str, Any]:
    """Its messages show no value that may be a secret."""
    if not isinstance(options, Mapping):
        raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}.")
    for name, value in options.items():
        if not isinstance(name, str) or not isinstance(value, str | int | float | None):
            raise TypeError(
                f"storage_options[{name!r}] must be a text, a number or a bool, not a "
                f"{type(value).__name__}."
            )
    given = {name.lower(): value for name, value in options.items() if value is not None}
    for name, value in given.items():
        label = f"storage_options[{name!r}]"
        if name == "max_retries":
            given[name] = integer(label, value, 0)
        elif name in places.DEFAULT_PATIENCE:
            given[name] = real(f"{label}, in seconds,", value, _MIN_SECONDS, _MAX_SECONDS)
        elif _ENDPOINT.fullmatch(name) and not re.match("https?://", str(value)):
            raise ValueError(f"{label} must begin with https:// or http://.")
    return given
