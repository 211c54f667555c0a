"""What tf_databuf stores or hands out, with the calls that read it back.

Each form changes one valid input, most of them from the files of release 0.2, which are in the
working directory. It gives a function that reads the result as a program would.
"""

import collections
import contextlib
import itertools
import json
import os
import re
import runpy
import time
import types
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from tests.fuzz import containers
from tf_databuf import cli
from tf_databuf.snapshots.reading import reader_ops

RELEASE = Path(__file__).parents[1] / "released/0.2"
program = types.SimpleNamespace(**runpy.run_path(str(RELEASE / "program.py")))
first = program.first

FORMS = {}


def form(function):
    FORMS[function.__name__] = function
    return function


def some(outputs):
    return list(itertools.islice(outputs, 5))


def write_a_stopped_dataset():
    advance = "tf_databuf.snapshots.writing.progress.Bar.advance"
    interrupted = mock.patch(advance, side_effect=KeyboardInterrupt)
    with program.saving_often(), interrupted, contextlib.suppress(KeyboardInterrupt):
        _from_a_reader(seconds_for_a_row=0.1)


def write_a_nest():
    tdb.Checkpointer("nests", loader=program.loader()[0]).save(1, {"note": 1}, state=nest())


# Snapshots


def _reading(folder):
    def read():
        for command in (["ls"], ["info", "--stats"], ["head"], ["verify"]):
            cli.main([*command, str(folder)])
        snapshot = tdb.Snapshot.open(folder)
        view = tdb.concat([snapshot, snapshot.select([0])])
        some(snapshot), some(view.dataset(shuffle=True, seed=1)), snapshot._repr_html_()
        if "as-0.1" not in folder.parts:  # Those have sparse columns.
            some(snapshot.batches(2)), view.to_arrow()

    return read


@form
def snapshot_metadata(case):
    folder = case.borrow("snapshots/*", "as-0.1/snapshots/[Nps]*")

    def change(content):  # Half of the time, what the kernels hand on to Python.
        names = case.choose([list(content), ["element_spec", "labels"]])
        part = {name: content.pop(name) for name in names if name in content}
        return content | case.change(part)

    containers.edit_metadata(folder / "snapshot.metadata", change)
    return _reading(folder)


@form
def snapshot_by_key(case):
    folder = case.borrow("keys/*")
    containers.edit_metadata(next(folder.glob("*/snapshot.metadata")), case.change)
    return lambda: (program.KEYED_BY_DATA | program.KEYED_BY_CODE)[folder.name](str(folder))[:]


@form
def finished_part(case):
    containers.edit_metadata(next(case.borrow("begun").glob("*/part-*")), case.change)
    return lambda: some([program.part(number, "begun") for number in range(3)][-1] or ())


def _from_a_reader(seconds_for_a_row=0):
    """Progress is saved at the end of a block, which each row fills."""

    def fill(number):
        time.sleep(seconds_for_a_row)
        return np.full(1 << 17, number)

    rows = program.hundred().select(range(4)).dataset(shuffle=True, seed=1)
    rows = rows.map(lambda row: tf.numpy_function(fill, [row["n"]], tf.int64, stateful=False))
    return tdb.materialize(rows, "stopped/reader", key="n")


STOPPED = program.STOPPED | {"reader": _from_a_reader}


@form
def progress_note(case):
    folder = case.borrow(*(f"stopped/{way}" for way in STOPPED))
    containers.edit_progress_note(next(folder.glob("*/*-tmp-progress")), case.change)
    return lambda: STOPPED[folder.name]()[-1]


@form
def stock_snapshot(case):
    case.borrow("keys/imported")
    containers.edit_file(case.borrow("stock") / "snapshot.metadata", case.change)
    return lambda: tdb.import_snapshot("stock", "keys/imported")[:]


@form
def plan_of_a_reader(case):
    """A SavedModel or a dataset's graph holds it, with the recipe of the view."""
    names = [name for name in program.RESUMABLE if name.startswith(("view", "pack", "mix", "buck"))]
    make, choose = program.RESUMABLE[case.choose(names)], reader_ops.choose
    part = case.choose(["recipe", "instructions", "instructions"])

    def changed(*arguments):
        op = choose(*arguments)
        if part in op.arguments:
            op.arguments[part] = case.change(op.arguments[part])
        return op

    def read():
        with mock.patch.object(reader_ops, "choose", changed):
            some(make()[1])

    return read


# Positions


def _change_a_tensor(case, prefix, pattern):
    """One whose name matches."""

    def change(tensors):
        name = case.choose([name for name in tensors if re.search(pattern, name)])
        if tensors[name].dtype == tf.variant:
            tensors[name] = containers.changed_iterator(tensors[name], case.change, case.choose)
        else:
            tensors[name] = containers.changed_tensor(tensors[name], case.change)

    containers.edit_tensors(prefix, change)


def _resuming(case, folder, makers, but):
    """Of objects in a `tf.train.Checkpoint`."""
    name = case.choose([name for name in makers if name != but])
    for suffix in ("index", "data-*"):
        case.borrow(f"{folder}/checkpoints/{name}.{suffix}")
    if name.endswith("_writing"):
        case.borrow(f"{folder}/{name}")
    has_stock_iterator = name == "batches_with_states"
    pattern = "^state.*(?<!_STATE)$" if has_stock_iterator else "^state"
    _change_a_tensor(case, f"{folder}/checkpoints/{name}", pattern)

    def resume():
        os.chdir(folder)
        trackable, outputs = makers[name]()
        tf.train.Checkpoint(state=trackable).read(f"checkpoints/{name}").expect_partial()
        return some(outputs)

    return resume


@form
def saved_object(case):
    return _resuming(case, ".", program.RESUMABLE, but="rate_limited")  # It spends all its credit.


@form
def saved_object_of_0_1(case):
    return _resuming(case, "as-0.1", first.RESUMABLE, but="carry_state")  # It has only variables.


@form
def state_as_a_dict(case):
    source = case.choose(
        [
            lambda: program.hundred().batches(4, shuffle=True, seed=1, num_epochs=3),
            lambda: program.mixture().batches(4, seed=1),
            lambda: tdb.pack(program.stored("documents"), 8).batches(2, shuffle=True, seed=1),
            lambda: program.loader()[0],
        ]
    )
    next(batches := iter(source()))
    state = case.change(batches.get_state())
    return lambda: (batches.set_state(state), some(batches), batches.get_state())


@form
def layer_config(case):
    config = first.carry_state()[0].get_config()
    own = {name: config.pop(name) for name in ("format_version", "max_batch_size")}
    config |= case.change(own)
    return lambda: tdb.CarryState.from_config(config)


# Buckets


@form
def prepared_data(case):
    file = case.borrow("as-0.1/prepared/*.json", "as-0.1/prepared/*/snapshot.metadata")
    edit = containers.edit_file if file.suffix == ".json" else containers.edit_metadata
    edit(file, case.change)

    def read():
        data = tdb.buckets.PreparedData.open("as-0.1/prepared")
        str(data), data.as_dict(), data.source_vocabulary, data.target_vocabulary
        some(data.iterator(8, batch_by_words=True))

    return read


@form
def bucket_state_file(case):
    containers.edit_file(file := case.borrow("as-0.1/pairs_in_memory.json"), case.change)
    batches, outputs = first.pairs_in_memory()
    return lambda: (batches.load_state(file), some(outputs))


# Checkpointer and fit


def _newest(folder):
    return max(folder.glob("step-*.json")).with_suffix("")


def _loading_buffers():
    checkpointer, outputs = program.in_chunks()
    checkpointer.load()
    for each in outputs.values():
        next(each)
    checkpointer.save(9)
    cli.main(["info", "chunks"])


@form
def manifest(case):
    containers.edit_manifest(_newest(case.borrow("chunks")), case.change)
    return _loading_buffers


@form
def list_of_checkpoints(case):
    containers.edit_file(case.borrow("chunks") / "checkpoint", case.change)
    return _loading_buffers


@form
def buffer_in_chunks(case):
    _change_a_tensor(case, _newest(case.borrow("chunks")), "/(strings|spec|header|marks)$")
    return _loading_buffers


@form
def chunk_file(case):
    prefix = _newest(case.borrow("chunks"))
    old = case.choose(list(json.loads(Path(f"{prefix}.json").read_text())["chunks"]))
    content = case.change(Path("chunks/buffer-chunks", old).read_bytes())
    new = f"{old[:32]}-{zlib.crc32(content):08x}"
    (file := Path("chunks/buffer-chunks", new)).write_bytes(content)

    def rename(tensors):
        for name in (name for name in tensors if name.endswith("/strings")):
            tensors[name] = tf.strings.regex_replace(tensors[name], old, new)

    containers.edit_tensors(prefix, rename)
    containers.edit_manifest(
        prefix, lambda m: m | {"chunks": m["chunks"] | {new: containers.measure(file)}}
    )
    return _loading_buffers


def nest():
    return {
        "arrays": [np.arange(3), np.float32(1), np.zeros(2, [("a", "i4")]), np.array(["x"])],
        "atoms": (1, 0.5, "x", b"y", None, 1j),
        "collections": [{1}, collections.deque([1], 2), collections.OrderedDict(a=1)],
        "pair": program.Pair(1, np.ones([2, 2])),
        "open": [],
    }


@form
def stored_nest(case):
    _change_a_tensor(case, _newest(case.borrow("nests")), case.choose(["/index$"] * 9 + [r"/\d+$"]))
    like = nest() | case.choose([{"arrays": None, "atoms": None, "collections": None}, {}])
    return lambda: tdb.Checkpointer("nests", loader=program.loader()[0]).restore(like)


def _a_run(case):
    """Its newest checkpoint, and what reads that."""
    folder = case.borrow(*(f"runs/{name}" for name in (*program.FED, "phases")))

    def resume():
        cli.main(["info", str(folder)])
        if folder.name == "phases":
            program.fit_in_phases(folder, stop=3)
        else:
            with contextlib.suppress(ValueError, tf.errors.OpError):
                tdb.load_weights(program.Speller(), folder)
            program.fit(folder.name, folder, stop=3)

    return _newest(folder / "phase-2" if folder.name == "phases" else folder), resume


@form
def fit_metadata(case):
    prefix, resume = _a_run(case)
    containers.edit_manifest(prefix, lambda m: m | {"metadata": case.change(m["metadata"])})
    return resume


@form
def fit_values(case):
    def change(tensors):
        text, *blobs = tensors["values/.ATTRIBUTES/values"].numpy()
        tensors["values/.ATTRIBUTES/values"] = tf.constant([case.change(text), *blobs])

    prefix, resume = _a_run(case)
    containers.edit_tensors(prefix, change)
    return resume
