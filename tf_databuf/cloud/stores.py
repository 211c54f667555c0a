"""Makes obstore's client for a bucket from the environment and `storage_options`."""

import datetime
import functools
import json
import os
import threading
from typing import Any

from obstore.store import AzureStore, GCSStore, S3Store

from tf_databuf.cloud import places

_STORES: dict[str, Any] = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}
_OF_THE_CLIENT = ("allow_", "http1_", "http2_", "pool_", "proxy_", "root_cert", "user_agent")
_S3_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_PUBLIC_AZURE = "core.windows.net"
_IN_A_CONNECTION_STRING = {
    "AccountName": "AZURE_STORAGE_ACCOUNT_NAME",
    "AccountKey": "AZURE_STORAGE_ACCOUNT_KEY",
    "BlobEndpoint": "AZURE_STORAGE_ENDPOINT",
    "SharedAccessSignature": "AZURE_STORAGE_SAS_KEY",
}

_environment_lock = threading.Lock()


def find(url: str, settings: str) -> tuple[Any, str]:
    """The client for the URL's bucket, and the URL's key in it."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    with _environment_lock:
        return _store(scheme, bucket, settings), key.strip("/")


def variables_of(settings: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The options, and the environment in the terms that obstore knows."""
    given = json.loads(settings)
    options, environment = given["options"], given["environment"]
    environment = _named_in(environment.pop("AZURE_STORAGE_CONNECTION_STRING", "")) | environment

    endpoints = [environment.pop(name, None) for name in (*_S3_ENDPOINTS, "S3_ENDPOINT")]
    if endpoint := next(filter(None, endpoints), None):
        scheme = "http" if environment.get("S3_USE_HTTPS") == "0" else "https"
        environment["AWS_ENDPOINT"] = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
    if any(name.endswith("access_key_id") for name in options):
        environment.pop("AWS_SESSION_TOKEN", None)  # It goes with another key.
    return options, environment


def _named_in(connection_string: str) -> dict[str, str]:
    parts = dict(part.partition("=")[::2] for part in connection_string.split(";"))
    if (suffix := parts.get("EndpointSuffix", _PUBLIC_AZURE)) != _PUBLIC_AZURE:
        parts.setdefault("BlobEndpoint", f"https://{parts.get('AccountName')}.blob.{suffix}")
    return {ours: parts[name] for name, ours in _IN_A_CONNECTION_STRING.items() if name in parts}


@functools.lru_cache(maxsize=256)
def _store(scheme: str, bucket: str, settings: str) -> Any:
    options, environment = variables_of(settings)
    for name in filter(places.is_read, list(os.environ)):
        del os.environ[name]
    os.environ.update(environment)

    patience = json.loads(settings)["patience"]
    retries = patience.pop("max_retries")
    seconds = {name: datetime.timedelta(seconds=value) for name, value in patience.items()}
    client = {name: options.pop(name) for name in list(options) if name.startswith(_OF_THE_CLIENT)}
    endpoints = [value for name, value in environment.items() if "ENDPOINT" in name]
    if any(str(value).startswith("http://") for value in (*options.values(), *endpoints)):
        client.setdefault("allow_http", True)
    return _STORES[scheme](
        bucket,
        config=options,
        client_options={name: seconds[name] for name in ("timeout", "connect_timeout")} | client,
        retry_config={"max_retries": retries, "retry_timeout": seconds["retry_timeout"]},
    )
