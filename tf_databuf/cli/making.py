"""The commands that make something: a snapshot, bucket shards or the kernel library."""

import argparse
import contextlib
import dataclasses
import glob
import json
import os
import re
from typing import Any

import tf_databuf as tdb
from tf_databuf import _native, paths
from tf_databuf.cli.report import Command, Report
from tf_databuf.cloud import client, places

_COLUMN = re.compile(r"(?:(.+):)?(\w+)(?:\[((?:\d+|\?)(?:,(?:\d+|\?))*)?\])")
_PARQUET_START = b"PAR1"
_SPEC_HINT = (
    "Here element_spec is one --column [NAME:]DTYPE[SIZES] for each tensor of a row, as in "
    "--column 'ids:int32[?]' --column 'label:int64[]'."
)
_PREPARE_NUMBERS = {
    "max-seq-len-source": "drop pairs with a longer source; the end mark counts",
    "max-seq-len-target": "drop pairs with a longer target",
    "bucket-width": "the step between the lengths of buckets",
    "num-words": "the most words in a vocabulary",
    "min-count": "how often a word must occur to enter a vocabulary",
    "pairs-per-shard": "the most pairs in a shard; memory grows with it",
    "seed": "decides the shuffle",
}


def import_(arguments: argparse.Namespace) -> Report:
    """Convert Parquet files, or what Dataset.snapshot or Dataset.save wrote, into a snapshot."""
    is_stock = _is_stock(arguments.source)
    snapshot = (_import_stock if is_stock else _import_parquet)(arguments)
    data = {"path": snapshot.path, "rows": len(snapshot)}
    return Report(data, [f"{snapshot.path}: {len(snapshot):,} rows"])


def _is_stock(source: str) -> bool:
    """Parquet is a file, a pattern, or a folder with a file that begins as Parquet does."""
    path = paths.resolve(source)
    if paths.is_url(path):
        return not (places.serves(path) and _is_parquet_in_a_store(path))
    if not os.path.isdir(path):
        return not (os.path.isfile(path) or glob.has_magic(path))
    for folder, _, names in os.walk(path):
        for name in names:
            with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb") as file:
                if file.read(len(_PARQUET_START)) == _PARQUET_START:
                    return False
    return True


def _is_parquet_in_a_store(url: str) -> bool:
    if (found := client.stat(url)) is None:
        return glob.has_magic(url)
    if not found.get("is_folder"):
        return True
    files = (f"{url}/{name}" for name, (size, _) in client.walk(url).items() if size)
    return any(client.Download(file).read(len(_PARQUET_START)) == _PARQUET_START for file in files)


def _import_stock(arguments: argparse.Namespace) -> Any:
    from tf_databuf.snapshots.migration.stock_rows import SpecError

    if arguments.columns or arguments.fill or arguments.name:
        raise ValueError(
            f"--columns, --fill and --name are for Parquet, and {arguments.source} has none."
        )
    spec = _spec_of(arguments.column)
    try:
        return tdb.import_snapshot(arguments.source, arguments.path, spec)
    except SpecError as error:
        raise ValueError(f"{error} {_SPEC_HINT}") from None


def _import_parquet(arguments: argparse.Namespace) -> Any:
    if arguments.column:
        raise ValueError("Parquet records its types. To store only some columns, use --columns.")
    try:
        return tdb.from_parquet(
            arguments.source,
            arguments.path,
            arguments.columns,
            dict(arguments.fill or ()),
            name=arguments.name,
        )
    except TypeError as error:  # Of a column, which is the user's to mend.
        raise ValueError(str(error)) from None


def _fill(text: str) -> tuple[str, Any]:
    """A value stays text, unless it is a list or quoted: its column's type says what it means."""
    name, equals, value = text.partition("=")
    try:
        if equals:
            return name, json.loads(value) if value.startswith(("[", '"')) else value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not such as age=-1, city=unknown or tags=[]")


def prepare(arguments: argparse.Namespace) -> Report:
    """Turn parallel text into vocabularies and shuffled shards."""
    options = {
        name: value
        for name, value in vars(arguments).items()
        if value is not None and name not in ("run", "json")
    }
    prepared = tdb.buckets.prepare(**options)
    data = dataclasses.asdict(prepared)
    data.update(path=str(prepared.path), kept=prepared.kept)
    for entry, report in zip(data["bucket_reports"], prepared.bucket_reports, strict=True):
        entry["padding"] = report.padding
    return Report(data, str(prepared).split("\n"))


def build(arguments: argparse.Namespace) -> Report:
    """Compile the kernels for the installed TensorFlow, unless they are ready."""
    library = str(_native.build())
    return Report({"library": library}, [library])


def _spec_of(columns: list[str] | None) -> Any:
    """A dict for columns with names, and else a tuple or the one tensor."""
    if not columns:
        return None
    import tensorflow as tf

    names, specs = [], []
    for column in columns:
        parts = _COLUMN.fullmatch(column.replace(", ", ","))
        if parts is None or not isinstance(getattr(tf, parts[2], None), tf.DType):
            raise ValueError(
                f"--column takes [NAME:]DTYPE[SIZES], as in ids:int32[?] or, for a scalar, "
                f"int64[], not {column!r}."
            )
        shape = [
            None if size == "?" else int(size) for size in re.findall(r"[^,]+", parts[3] or "")
        ]
        names.append(parts[1])
        specs.append(tf.TensorSpec(shape, getattr(tf, parts[2])))
    if not any(names):
        return specs[0] if len(specs) == 1 else tuple(specs)
    if None in names or len(set(names)) < len(names):
        raise ValueError("Give each --column a name of its own, or none of them a name.")
    return dict(zip(names, specs, strict=True))


def _import_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", help="a Parquet file, folder or pattern, or TensorFlow's folder"
    )
    parser.add_argument("path", metavar="PATH", help="where to put the snapshot")
    parser.add_argument(
        "--column",
        action="append",
        metavar="SPEC",
        help="the element_spec, which Dataset.snapshot does not record: once for each tensor of a "
        "row, as in image:uint8[?,?,3] for a dict or int64[] for a tuple",
    )
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="of Parquet, store only these")
    parser.add_argument(
        "--fill",
        action="append",
        type=_fill,
        metavar="NAME=VALUE",
        help="of Parquet, what replaces a column's nulls, as in age=-1 or tags=[]",
    )
    parser.add_argument("--name", help="of Parquet, what ls calls the snapshot")


def _prepare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The defaults are those of tf_databuf.buckets.prepare."
    parser.add_argument("source", metavar="SOURCE", help="a text file with a sentence a line")
    parser.add_argument("target", metavar="TARGET", help="the translations, line by line")
    parser.add_argument("output", metavar="OUTPUT", help="the folder to make")
    for name, meaning in _PREPARE_NUMBERS.items():
        parser.add_argument(f"--{name}", type=int, metavar="N", help=meaning)
    parser.add_argument(
        "--bucket-scaling",
        action=argparse.BooleanOptionalAction,
        help="scale buckets by the ratio of target to source length",
    )
    parser.add_argument("--vocabularies-from", metavar="FOLDER", help="use an earlier output's")
    parser.add_argument("--encoding", help="that of files with no byte-order mark")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output")


COMMANDS: dict[str, Command] = {
    "import": (import_, _import_arguments),
    "prepare": (prepare, _prepare_arguments),
    "build": (build, lambda parser: None),
}
