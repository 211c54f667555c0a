"""Other ways to read an epoch from S3. The two libraries are left out unless they are installed."""

import concurrent.futures
import importlib.util
import itertools
import os
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import obstore

from tf_databuf.cloud import places, stores

BATCH = 256
FILE_BYTES = 16 << 20


class Peer(NamedTuple):
    """`write` fills a local folder. `read` takes its URL and one of `settings` and counts bytes."""

    write: Callable[[np.ndarray, Path], None] | None
    read: Callable[..., int]
    settings: list[dict[str, int]]


def environment(endpoint: str) -> dict[str, str]:
    return {
        "S3_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "LITDATA_DISABLE_VERSION_CHECK": "1",
        "HF_HUB_OFFLINE": "1",
    }


def download(url: str, piece_mib: int, threads: int) -> int:
    """Every byte once, in order, and kept nowhere."""
    store, key = stores.find(url, places.route(url)["settings"])
    pieces = [
        (each["path"], start, min(start + (piece_mib << 20), each["size"]))
        for each in obstore.list(store, key).collect()
        for start in range(0, each["size"], piece_mib << 20)
    ]

    def fetch(piece: tuple[str, int, int]) -> int:
        return len(obstore.get_range(store, piece[0], start=piece[1], end=piece[2]))

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(fetch, pieces))


def write_litdata(rows: np.ndarray, folder: Path) -> None:
    from litdata.streaming import Cache

    cache = Cache(os.fspath(folder), chunk_bytes=FILE_BYTES)
    for number, row in enumerate(rows):
        cache[number] = {"x": row.tobytes()}
    cache.done()
    cache.merge()


def read_litdata(url: str, workers: int, files_ahead: int) -> int:
    import litdata

    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no setting.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        rows = litdata.StreamingDataset(url, cache, shuffle=True, max_pre_download=files_ahead)
        return _drain(litdata.StreamingDataLoader, rows, workers)


def _mosaic() -> Any:
    """Without its ready-made datasets, which need torchvision."""
    for name in ("streaming.vision", "streaming.multimodal", "streaming.text"):
        sys.modules.setdefault(name, types.ModuleType(name))
    return importlib.import_module("streaming")


def write_mosaic(rows: np.ndarray, folder: Path) -> None:
    with _mosaic().MDSWriter(
        out=os.fspath(folder), columns={"x": "bytes"}, size_limit=FILE_BYTES
    ) as writer:
        for row in rows:
            writer.write({"x": row.tobytes()})


def read_mosaic(url: str, workers: int, rows_ahead: int) -> int:
    import torch

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        rows = _mosaic().StreamingDataset(
            remote=url,
            local=cache,
            batch_size=BATCH,
            predownload=rows_ahead,
            shuffle=True,
            shuffle_block_size=1 << 15,  # 256 MiB, as in our window.
        )
        return _drain(torch.utils.data.DataLoader, rows, workers)


def _drain(loader: Any, rows: Any, workers: int) -> int:
    """Batches stay in the workers, which spares the peers the copy."""
    context = "fork" if workers else None
    sizes = loader(
        rows,
        batch_size=BATCH,
        num_workers=workers,
        collate_fn=_bytes_in,
        multiprocessing_context=context,
    )
    return sum(int(size) for size in sizes)


def _bytes_in(rows: list[dict[str, bytes]]) -> Any:
    import torch

    return torch.tensor([len(b"".join(row["x"] for row in rows))])


def _grid(**values: tuple[int, ...]) -> list[dict[str, int]]:
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def installed() -> dict[str, Peer]:
    pieces = [{"piece_mib": 1, "threads": 64}, {"piece_mib": 8, "threads": 16}]
    peers = {"A plain download": Peer(None, download, 2 * pieces)}
    if importlib.util.find_spec("litdata"):
        settings = _grid(workers=(0, 2, 4), files_ahead=(8,))
        peers["litData"] = Peer(write_litdata, read_litdata, settings)
    if importlib.util.find_spec("streaming"):
        settings = _grid(workers=(2, 4), rows_ahead=(8192,))
        peers["MosaicML Streaming"] = Peer(write_mosaic, read_mosaic, settings)
    return peers
