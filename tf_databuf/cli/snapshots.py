"""The commands that look at snapshots or clear them out."""

import argparse
import dataclasses
import json
import re
import time
from collections.abc import Iterator
from typing import Any

import tf_databuf as tdb
from tf_databuf import paths
from tf_databuf.cli.report import (
    FAILED,
    SECONDS_IN,
    Command,
    Report,
    age,
    for_json,
    message_of,
    shortened,
)
from tf_databuf.printing import size, table
from tf_databuf.snapshots.listing import Entry, list_snapshots

_MAX_SOURCES_SHOWN = 10
_NONE = "There is no snapshot of tf_databuf's in {}. `tf-databuf import` converts stock ones."
_ANY_PATH = "the path that the pipeline was given, or one snapshot's folder in it"
_ONE_PATH = "a snapshot's folder, or a path that holds only one"


def ls(arguments: argparse.Namespace) -> Report:
    """List snapshots with their state, rows, size, age and name."""
    entries = list_snapshots(arguments.path)
    rows = [("KEY", "STATE", "ROWS", "SIZE", "AGE", "NAME")]
    for entry in entries:
        count = "-" if entry.rows is None else f"{entry.rows:,}"
        since = age(time.time() - entry.time)
        rows.append((entry.key, entry.state, count, size(entry.bytes), since, entry.name or ""))
    lines = table(rows, right=(2, 3, 4)) if entries else [_NONE.format(arguments.path)]
    return Report([dataclasses.asdict(entry) for entry in entries], lines)


def info(arguments: argparse.Namespace) -> Report:
    """Show a snapshot's spec, columns, sources and first rows, or a run's checkpoints."""
    if not list_snapshots(arguments.path):
        from tf_databuf.cli import runs

        if report := runs.info(paths.resolve(arguments.path)):
            return report
    entry = _only(arguments.path)
    from tf_databuf.snapshots import upkeep

    data = dataclasses.asdict(entry) | upkeep.describe(entry.path, arguments.rows)
    lines = list(_info_lines(data))
    if arguments.stats:
        figures = tdb.Snapshot.open(entry.path).describe()
        data["stats"] = {name: for_json(column) for name, column in figures.items()}
        lines += ["", *figures.lines()]
    return Report(data, lines)


def head(arguments: argparse.Namespace) -> Report:
    """Print a snapshot's first rows."""
    entry = _only(arguments.path)
    from tf_databuf.snapshots import columns
    from tf_databuf.tables import display

    snapshot = tdb.Snapshot.open(entry.path)
    leaves = columns.leaves_of(snapshot.element_spec)
    leaves = columns.select(leaves, set(arguments.columns)) if arguments.columns else leaves
    dataset = snapshot.dataset(columns=arguments.columns and set(arguments.columns))
    rows = list(dataset.take(min(arguments.rows, len(snapshot))))
    return Report(display.preview(rows), display.lines(columns.nest.flatten(leaves), rows))


def _info_lines(data: dict[str, Any]) -> Iterator[str]:
    yield f"{data['path']}: {data['rows']:,} rows, {size(data['bytes'])}"
    if data["name"] is not None:
        yield f"Name: {data['name']}"
    if data["metadata"] is not None:
        yield f"Metadata: {shortened(json.dumps(data['metadata'], ensure_ascii=False))}"
    yield from (f"Element spec: {data['element_spec']}", "")
    columns = [
        (c["name"] or "-", c["dtype"], c["shape"], size(c["bytes"]), ", ".join(c["codecs"]))
        for c in data["columns"]
    ]
    yield from table([("COLUMN", "DTYPE", "SHAPE", "SIZE", "CODECS"), *columns], right=(3,))
    if sources := list(data["sources"].items()):
        shown = [(name, size(count)) for name, count in sources[:_MAX_SOURCES_SHOWN]]
        yield from ("", *table([("SOURCE", "SIZE"), *shown], right=(1,)))
        if len(sources) > len(shown):
            yield f"and {len(sources) - len(shown):,} more, which --json lists"
    for number, row in enumerate(data["first_rows"]):
        if number == 0:
            yield ""
        yield f"Row {number}: {json.dumps(row, ensure_ascii=False)}"


def verify(arguments: argparse.Namespace) -> Report:
    """Check every checksum of every finished snapshot."""
    entries = _some(arguments.path)
    # Among others an unfinished one is passed over, but nothing checked is no success.
    entries = [e for e in entries if e.state not in ("writing", "unfinished")] or entries
    import tensorflow as tf

    results: list[dict[str, Any]] = []
    for entry in entries:
        problem = None
        try:
            tdb.Snapshot.open(entry.path).verify()
        except (tf.errors.OpError, ValueError) as error:
            problem = message_of(error)
        results.append({"key": entry.key, "path": entry.path, "ok": not problem, "error": problem})
    lines = [f"{result['key']}: {result['error'] or 'ok'}" for result in results]
    return Report(results, lines, 0 if all(result["ok"] for result in results) else FAILED)


def why(arguments: argparse.Namespace) -> Report:
    """Say how the pipelines of two snapshots differ."""
    first, second = _only(arguments.a), _only(arguments.b)
    from tf_databuf.snapshots import upkeep

    data = upkeep.compare(first.path, second.path)
    rows = "the same rows" if data["same_rows"] else "different rows"
    return Report(data, [data["difference"] or f"No difference is recorded. They hold {rows}."])


def gc(arguments: argparse.Namespace) -> Report:
    """Remove dead and losing runs and, on request, old snapshots."""
    entries = list_snapshots(arguments.path)
    import tensorflow as tf

    from tf_databuf.snapshots import upkeep

    removed, errors = [], []
    for entry in entries:
        try:
            runs = upkeep.collect_garbage(entry.path, arguments.older_than, arguments.dry_run)
            removed += [{"key": entry.key, **run} for run in runs]
        except tf.errors.OpError as error:
            errors.append(message_of(error))
    total = sum(run["bytes"] for run in removed)
    rows = [(f"{run['key']}/{run['run']}", run["state"], size(run["bytes"])) for run in removed]
    verb = "Would remove" if arguments.dry_run else "Removed"
    summary = f"{verb} {len(rows)} run{'s' * (len(rows) != 1)}, {size(total)}."
    data = {"dry_run": arguments.dry_run, "removed": removed, "bytes": total, "errors": errors}
    return Report(data, [*table(rows, right=(2,)), *errors, summary], FAILED if errors else 0)


def _some(path: str) -> list[Entry]:
    if entries := list_snapshots(path):
        return entries
    raise FileNotFoundError(_NONE.format(path))


def _only(path: str) -> Entry:
    entries = _some(path)
    if len(entries) > 1:
        raise ValueError(f"{path} holds {len(entries)} snapshots. Name one: {entries[-1].path}")
    return entries[0]


def _count(text: str) -> int:
    if text.isdecimal():
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a count such as 0 or 10")


def _duration(text: str) -> float:
    if match := re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([smhdw])", text):
        return float(match[1]) * SECONDS_IN[match[2]]
    raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 90m, 12h, 30d or 2w")


def _path_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=_ANY_PATH)


def _info_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=f"{_ONE_PATH}; or a folder of checkpoints")
    parser.add_argument(
        "--rows", type=_count, default=3, metavar="N", help="rows to show (default 3)"
    )
    parser.add_argument(
        "--stats",
        action="store_true",
        help="read all rows, for each column's range, mean and lengths",
    )


def _head_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=_ONE_PATH)
    parser.add_argument(
        "-n", "--rows", type=_count, default=10, metavar="N", help="rows to show (default 10)"
    )
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="show only these")


def _why_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help=f"the earlier one: {_ONE_PATH}")
    parser.add_argument("b", metavar="B", help="the later one")


def _gc_arguments(parser: argparse.ArgumentParser) -> None:
    _path_argument(parser)
    parser.add_argument(
        "--older-than",
        type=_duration,
        metavar="AGE",
        help="also remove snapshots, and runs that a checkpoint may need, of this age, such as 30d",
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be removed")


COMMANDS: dict[str, Command] = {
    "ls": (ls, _path_argument),
    "info": (info, _info_arguments),
    "head": (head, _head_arguments),
    "verify": (verify, _path_argument),
    "why": (why, _why_arguments),
    "gc": (gc, _gc_arguments),
}
