"""A program written against release 0.2. Run as a script, it wrote `files/`.

Neither is ever changed: later releases must run the one and open the other. Paths are relative to
the working directory. Only the functions below "Writing" use private names, to stay small.
"""

import collections
import contextlib
import datetime
import itertools
import json
import os
import pickle
import platform
import random
import runpy
import shutil
import signal
import sys
import tempfile
import time
import types
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import tensorflow as tf

import tf_databuf as tdb

Dataset = tf.data.Dataset
RELEASED = Path(__file__).resolve().parents[1]
first = types.SimpleNamespace(**runpy.run_path(str(RELEASED / "0.1/program.py")))
first_fit = types.SimpleNamespace(**runpy.run_path(str(RELEASED / "0.1-fit/program.py")))

# The working directory, for what stores an absolute path.
HERE = "/proc/self/cwd"
BEFORE, AFTER = first.STEPS_BEFORE_SAVING, first.STEPS_AFTER_SAVING
NUMBERS = list(range(12))


def versions():
    """What the key of Python code and a saved stock iterator depend on."""
    python, tensorflow = platform.python_version(), tf.__version__
    return {"python": python.rpartition(".")[0], "tensorflow": tensorflow.rpartition(".")[0]}


# Snapshots


def encoded():
    """A dictionary, narrowed integers, rows that compress, and a chunk of several pages."""
    n = np.arange(40)
    return {
        "city": np.array(["Oslo" * 4, "Lima" * 4, "Pune" * 4])[n % 3],
        "n": n + 10**12,
        "pages": np.float32(n[:, None] + np.arange(30) / 32),
        "text": np.array([f"{i:02}" * 300 for i in n]),
    }


def table():
    day, words = datetime.date(2001, 2, 3), ["low", "high"]
    columns = {
        "bytes": pa.array([b"\xff", b""]),
        "category": pa.DictionaryArray.from_arrays(pa.array([1, 1], "int8"), words, ordered=True),
        "date": pa.array([day, day.replace(year=1960)]),
        "duration": pa.array([5, -5], pa.duration("ms")),
        "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "flag": pa.array([True, False]),
        "lists": pa.array([[[1], [2, 3]], []]),
        "list": pa.array([[], [7, 8]], pa.large_list(pa.uint16())),
        "struct": pa.array([{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]),
        "structs": pa.array([[{"a": 1, "b": "x"}], []]),
        "text": pa.array(["ß", ""], pa.large_string()),
        "time": pa.array([1, 2], pa.time64("us")),
        "zoned": pa.array([0, 10**9], pa.timestamp("s", "Europe/Oslo")),
    }
    return pa.table(columns)


def arrays(numbers=NUMBERS):
    n = np.array(numbers)
    return {"day": n.astype("datetime64[D]"), "n": n, "word": np.array([f"w{i}" for i in n])}


def part(number, path):
    labels = {"name": "thirds", "metadata": {"classes": ["no", "ja"]}}
    data = arrays(NUMBERS[4 * number :][:4])
    return tdb.materialize(data, path, key="parts", part=number, num_parts=3, **labels)


def stored(name):
    return tdb.Snapshot.open(f"{HERE}/snapshots/{name}")


Pair = collections.namedtuple("Pair", ["n", "half"])


def documents(first_token, count):
    """Their tokens count on from the first."""
    ends = np.cumsum([1 + i * 3 % 7 for i in range(count)])
    return np.split(first_token + np.arange(ends[-1]), ends[:-1])


# Keys. Each way in stores NUMBERS under `path`, as its rows or their column "n".


class Numbers:
    def __len__(self):
        return len(NUMBERS)

    def __getitem__(self, index):
        return NUMBERS[index]


def generated(generate, path, **options):
    data = Dataset.from_generator(generate, output_signature=tf.TensorSpec([], tf.int64))
    return tdb.materialize(data, path, **options)


def from_python_files(path):
    def generate():
        for name in os.listdir("text"):
            with open(f"text/{name}") as lines:
                yield from map(int, lines)

    return generated(generate, path)


def from_a_keyed_object(path):
    settings = tdb.keyed(types.SimpleNamespace(size=12, run=os.urandom(8)), 12)
    return generated(lambda: range(settings.size), path)


def from_lines(path):
    lines = tf.data.TextLineDataset(f"{HERE}/text/numbers.txt")
    return tdb.materialize(lines.map(lambda line: tf.strings.to_number(line, tf.int64)), path)


def with_a_column(path):
    halves = stored("pairs").select_columns({"half": "half"})
    return halves.with_columns(lambda batch: {"n": (2 * batch["half"]).astype("int64")}, path)


def from_a_buffer(path):
    buffer = tdb.DataBuffer(first.SPEC, capacity=12)
    buffer.add_batch(first.records(-1, *NUMBERS[:5]))
    buffer.add_batch(first.records(*NUMBERS[5:]))
    return buffer.save(path)


KEYED_BY_DATA = {
    "dataset": lambda path: tdb.materialize(Dataset.range(12), path),
    "batches": lambda path: tdb.materialize(Dataset.range(12).batch(5), path, batched=True),
    "declared": lambda path: tdb.materialize(Dataset.range(12), path, sources=f"{HERE}/text/*"),
    "lines": from_lines,
    "reader": lambda path: tdb.materialize(stored("parts").dataset(), path),
    "arrays": lambda path: tdb.materialize(arrays(), path),
    "table": lambda path: tdb.materialize(pa.table(arrays()), path),
    "stream": lambda path: tdb.materialize(pa.table({"n": NUMBERS}).to_reader(5), path),
    "parquet": lambda path: tdb.from_parquet(f"{HERE}/parquet", path, ["n"], fill={"n": 11}),
    "view": lambda path: stored("parts").drop_columns("word").save(path),
    "buffer": from_a_buffer,
    "imported": lambda path: tdb.import_snapshot("stock", path, tf.TensorSpec([], tf.int64)),
}
KEYED_BY_CODE = {
    "python-files": from_python_files,
    "keyed-object": from_a_keyed_object,
    "loader": lambda path: tdb.materialize(tdb.DataLoader(Numbers(), batch_size=5), path),
    "added-column": with_a_column,
}


# Writes that were killed. Each stores the same rows as its data has.


def shuffled_twice():
    """The order of its second pass depends on a count of epochs."""
    return Dataset.range(6).shuffle(6, seed=1).repeat(2)


def stopped_dataset(note):
    def make(number):
        note(int(number))
        return number

    def noted(number):
        return tf.numpy_function(make, [number], tf.int64, stateful=False)

    return tdb.materialize(shuffled_twice().map(noted), "stopped/dataset", key="numbers")


STOPPED = {
    "arrays": lambda: tdb.materialize(arrays(), "stopped/arrays"),
    "table": lambda: tdb.materialize(pa.table(arrays()), "stopped/table"),
    "parquet": lambda: tdb.from_parquet(f"{HERE}/parquet", "stopped/parquet", fill={"n": 11}),
    "loader": lambda: tdb.materialize(tdb.DataLoader(range(12), 4), "stopped/loader", key="n"),
}


# Views, each of the numbers from 0 to 99.


def hundred():
    return stored("hundred")


VIEWS = {
    "range": lambda: hundred().select(range(90, 10, -7)),
    "indices": lambda: hundred().select([5, 3, 3, 99, 0, 41, 8, 70]),
    "filter": lambda: hundred().filter(lambda batch: batch["n"] % 9 == 1),
    "concat": lambda: tdb.concat([hundred().select(range(95, 100)), hundred().select(range(6))]),
    "columns": lambda: hundred().drop_columns("user").rename_columns({"label": "y"}),
    "split": lambda: hundred().split({"a": 12, "b": None}, seed=1)["a"],
    "split-rest": lambda: hundred().split({"a": 88, "b": None}, seed=1)["b"],
    "split-by": lambda: hundred().split({"a": 0.3, "b": 0.7}, seed=1, by="user")["a"],
    "stratified": lambda: hundred().split({"a": 12, "b": None}, seed=1, stratify="label")["a"],
}


# Each of these gives a new trackable object, and an iterator that goes on from its state.


def reading(view):
    batches = view().dataset(4, shuffle=True, seed=1, num_epochs=None, columns=["n"])
    return first.iterating(batches)


def share():
    options = {"epoch": 1, "num_epochs": None, "shard_index": 1, "num_shards": 2, "start": 8}
    return first.iterating(hundred().dataset(4, True, 1, with_indices=True, **options))


def symbolic():
    options = tf.data.Options()
    options.experimental_symbolic_checkpoint = True
    batches = hundred().dataset(10, shuffle=True, seed=1).map(lambda batch: batch["n"])
    return first.iterating(batches.repeat().prefetch(2).with_options(options))


def packed(split, **options):
    rows = tdb.pack(stored("documents"), 8, split=split, eos=1)
    return first.iterating(rows.dataset(2, shuffle=True, seed=1, num_epochs=None, **options))


def mixture(num_rows=None):
    sources = {"low": hundred().select(range(6)), "high": hundred().select(range(50, 100))}
    return tdb.mix(sources, {0: {"low": 3, "high": 1}, 16: {"low": 1, "high": 1}}, num_rows)


def mixed(num_rows):
    batches = mixture(num_rows).dataset(4, seed=1, num_epochs=None, columns=["n"])
    return first.iterating(batches)


def mixed_packs():
    halves = {"a": slice(6), "b": slice(6, None)}
    packs = {name: tdb.pack(stored("documents").select(rows), 8) for name, rows in halves.items()}
    return first.iterating(tdb.mix(packs).dataset(2, seed=1, with_sources=True))


def bucketed():
    view = stored("documents").select(range(2, 12))
    options = {"seed": 1, "num_epochs": None, "boundaries": [3, 7], "shuffle_window": 1 << 20}
    return first.iterating(tdb.bucketed(view, "ids", batch_tokens=14, **options))


def with_noise():
    return tdb.random_map(lambda n: (n, tf.random.uniform([], 0, 10**6, tf.int64)), seed=1)


def random_map():
    return first.iterating(Dataset.range(2).apply(with_noise()).repeat())


class Jittered:
    def __init__(self):
        self.generator = np.random.default_rng()

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return index, int(self.generator.bit_generator.random_raw() % 10**6)


def loader():
    batches = tdb.DataLoader(Jittered(), batch_size=2, shuffle=True, seed=1)
    return batches, itertools.chain.from_iterable(itertools.repeat(batches))


STEP_SPEC = {**first.SPEC, "reward": tf.TensorSpec([])}


def replay():
    return tdb.TrajectoryBuffer(STEP_SPEC, num_envs=2, max_length=6, seed=1, alpha=0.5)


def play(buffer):
    """Environment 0 takes two steps, which count from 0, and environment 1 one, from 100.

    A step's reward and its priority are its number plus 1. Each fourth ends an episode, and each
    eighth terminates it.
    """
    done = max([99, *first.lists(buffer.get_all()["n"])]) - 99
    n = np.array([2 * done, 2 * done + 1, 100 + done])
    steps = {**first.records(*n.tolist()), "reward": np.float32(n + 1)}
    buffer.add_step(steps, n % 4 == 3, n % 8 == 7, env_ids=[0, 0, 1], priorities=n + 1.0)
    n_step = 2 if done else 1
    drawn = buffer.get_transitions(3, n_step, discount=0.5, beta=1.0)
    ends = drawn.step["n"], drawn.next_step["n"], drawn.reward, drawn.discount
    return {"held": buffer.get_all(), "transitions": ends, "weights": drawn.weights}


def trajectories():
    buffer = replay()
    return buffer, first.repeating(lambda: play(buffer))


def rate_limited():
    """Each step adds a row, and gives the number of draws that are then allowed."""
    limit = tdb.RateLimit(min_size=1, samples_per_insert=1.5, tolerance=2)
    buffer = tdb.DataBuffer(first.SPEC, capacity=5, seed=1, rate_limit=limit, timeout=0.001)

    def step():
        buffer.add_batch(first.records(7))
        for count in itertools.count():
            try:
                buffer.get_batch(1)
            except tf.errors.DeadlineExceededError:
                return count

    return buffer, first.repeating(step)


RESUMABLE = {
    **{f"view-{name}": lambda view=view: reading(view) for name, view in VIEWS.items()},
    **{make.__name__: make for make in (share, symbolic, mixed_packs, bucketed, random_map)},
    **{make.__name__: make for make in (loader, trajectories, rate_limited)},
    "packed": lambda: packed(split=True),
    "packed-whole": lambda: packed(split=False),
    "packed-in-windows": lambda: packed(split=True, shuffle_window=1 << 20),
    "mixed": lambda: mixed(None),
    "mixed-in-epochs": lambda: mixed(32),
}
BUFFERS = {
    **{name: first.RESUMABLE[f"{name}_buffer"] for name in ("uniform", "prioritized")},
    "trajectories": trajectories,
}


def in_chunks():
    """A checkpointer of all kinds of buffers, and by name the outputs of each."""
    made = {name: make() for name, make in BUFFERS.items()}
    buffers = {name: buffer for name, (buffer, _) in made.items()}
    outputs = {name: outputs for name, (_, outputs) in made.items()}
    return tdb.Checkpointer(f"{HERE}/chunks", **buffers), outputs


def advanced(make):
    trackable, outputs = make()
    first.take(outputs, BEFORE)
    return trackable


PICKLED = {
    **{f"view-{name}": view for name, view in VIEWS.items()},
    **{name: lambda make=make: advanced(make) for name, make in BUFFERS.items()},
    "snapshot": lambda: stored("pairs"),
    "table-view": lambda: stored("table").select([1, 0]),
    "pack": lambda: tdb.pack(stored("documents"), 8, eos=1),
    "mixture": mixture,
}


# Runs of `fit`. An epoch of each kind of data has three batches of four numbers.


class Shifting(keras.utils.PyDataset):
    """Its numbers move on by one place with each epoch."""

    def __init__(self):
        super().__init__()
        self.numbers = np.arange(12)

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return (self.numbers[4 * index :][:4],)

    def on_epoch_end(self):
        self.numbers = np.roll(self.numbers, 1)


def twelve():
    return stored("parts").select_columns("n")


def rotated():
    """Each batch is turned by a random number of places."""
    turn = tdb.random_map(lambda n: tf.roll(n, tf.random.uniform([], 0, 4, tf.int32), 0), seed=1)
    return Dataset.range(12).batch(4).apply(turn)


def halves():
    sources = {"low": twelve().select(range(6)), "high": twelve().select(range(6, 12))}
    return tdb.mix(sources, num_rows=12).dataset(4, seed=1)


FED = {
    "arrays": lambda: {"data": np.arange(12), "batch_size": 4},
    "py-dataset": lambda: {"data": Shifting()},
    "loader": lambda: {"data": tdb.DataLoader(tdb.ArrayDataset(np.arange(12)), 4, shuffle=True)},
    "view": lambda: {"data": twelve().dataset(4, shuffle=True, seed=1).prefetch(1)},
    "mixture": lambda: {"data": halves()},
    "random-map": lambda: {"data": rotated()},
}
STOP = 4


class Speller(keras.Model):
    """Logs a batch as the digits of one number, and a random draw, and learns their sums."""

    def __init__(self):
        super().__init__()
        self.total = self.add_weight(shape=[], initializer="zeros")
        self.compile("sgd")
        self.built = True

    def train_step(self, batch):
        numbers = tf.cast(tf.nest.flatten(batch)[0], tf.float32)
        self.total.assign_add(tf.reduce_sum(numbers))
        digits = tf.reduce_sum(numbers * [1e6, 1e4, 1e2, 1])
        return {"digits": digits, "total": self.total + 0, "draw": tf.random.uniform([])}


def interruptible(model, folder, stop, **options):
    """The logs of each step of this call."""
    steps = []

    def note(batch, logs):
        if len(steps) == stop:
            raise first.Interruption
        steps.append({name: float(value) for name, value in logs.items()})

    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=note)]
    callbacks += options.pop("callbacks", [])
    with contextlib.suppress(first.Interruption):
        tdb.fit(
            model, checkpoint_dir=folder, save_every=1, callbacks=callbacks, verbose=0, **options
        )
    return steps


def fit(name, folder, stop=None):
    keras.utils.set_random_seed(1)
    return interruptible(Speller(), folder, stop, epochs=3, **FED[name]())


class Diary(keras.callbacks.Callback):
    """Has each kind of value that is saved of a callback. All follow from its count of steps."""

    def __init__(self):
        super().__init__()
        self.steps = 0
        self.variable = tf.Variable(0)
        self.generators = [random.Random(1), np.random.RandomState(1), np.random.default_rng(1)]
        self.entries = []

    def on_train_batch_end(self, batch, logs=None):
        n = self.steps = self.steps + 1
        self.variable.assign_add(n)
        self.entries.append(
            {
                "atoms": (n, n / 2, str(n), bytes(n), None, complex(n, 1)),
                "arrays": [np.arange(n), np.float32(n), np.array([str(n)]), np.array([n], object)],
                "collections": [{n}, collections.deque([n], 2), collections.Counter([n])],
                "others": [range(n), bytearray(n), Path(str(n)), signal.Signals(n)],
                "record": types.SimpleNamespace(n=n),
                "tensor": tf.constant(n),
                "draws": [each.random() for each in self.generators],
            }
        )


def fit_in_phases(folder, stop=None):
    """Fits a * b * x to 2 * x: first b alone, and then both. `stop` counts in the second phase.

    Gives the weights, the `Diary` of that phase, and the logs of the steps of this call.
    """
    layers = [keras.layers.Dense(1, None, False, "ones") for _ in range(2)]
    model, steps = keras.Sequential([keras.Input([1]), *layers]), []
    x = np.arange(6, dtype=np.float32)[:, None]
    for is_last in (False, True):
        layers[0].trainable = is_last
        model.compile(keras.optimizers.SGD(0.004, momentum=0.5), "mse")
        callbacks = [
            diary := Diary(),
            keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=1e3),
        ]
        data = {"data": x, "y": 2 * x, "batch_size": 2, "shuffle": False}
        options = {"epochs": 3, "callbacks": callbacks, **data}
        steps += interruptible(model, folder, stop if is_last else None, **options)
    return [weight.item() for weight in model.get_weights()], diary, steps


def fit_on_workers(strategy, index, folder, stop=None):
    more = runpy.run_path(str(RELEASED / "0.1-more/program.py"))
    return more["fit"](strategy, index, folder, stop)


# Writing


def write_as_the_first_release():
    Path("as-0.1").mkdir()
    with contextlib.chdir("as-0.1"):
        first.write_snapshots()
        first.write_buckets()
        first.write_checkpoints()
        first.write_others()
        Path("unbroken.json").unlink()  # That of 0.1 holds.


def write_snapshots():
    tdb.materialize(encoded(), "snapshots", key="encoded")
    tdb.materialize(table(), "snapshots", key="table")
    tdb.materialize({"ids": documents(2, 12)}, "snapshots", key="documents")
    tdb.materialize(Dataset.range(12).map(lambda n: Pair(n, n / 2)), "snapshots", key="pairs")
    n = np.arange(100)
    tdb.materialize({"n": n, "label": n % 4 == 0, "user": n // 5}, "snapshots", key="hundred")
    for number in range(3):
        part(number, "snapshots")
    part(1, "begun")
    advanced(trajectories).save("snapshots", episodes=True, key="episodes")
    with saving_often():
        tdb.materialize(arrays(), "snapshots", key="merged")

    Path("text").mkdir()
    Path("text/numbers.txt").write_text("".join(f"{n}\n" for n in NUMBERS))
    for half, numbers in enumerate([NUMBERS[:6], [*NUMBERS[6:-1], None]]):
        Path(f"parquet/half={half}").mkdir(parents=True)
        pyarrow.parquet.write_table(pa.table({"n": numbers}), f"parquet/half={half}/0.parquet")
    Dataset.range(12).save("stock")
    for name, store in (KEYED_BY_DATA | KEYED_BY_CODE).items():
        store(f"keys/{name}")


@contextlib.contextmanager
def saving_often():
    with (
        mock.patch("tf_databuf.snapshots.writing.materializing.SAVE_EVERY_SECONDS", 0),
        mock.patch("tf_databuf.tables.source.BATCH_ROWS", 4),
    ):
        yield


def write_stopped():
    def interrupt(bar, rows):
        if bar._settings["desc"] == "Writing":
            raise KeyboardInterrupt

    with saving_often(), mock.patch("tf_databuf.snapshots.writing.progress.Bar.advance", interrupt):
        for store in STOPPED.values():
            with contextlib.suppress(KeyboardInterrupt):
                store()


def write_a_stopped_dataset():
    made = []

    def note(number):
        made.append(number)
        time.sleep(0.05)
        if len(made) == 10:
            os._exit(0)

    with saving_often():
        stopped_dataset(note)


def write_checkpoints():
    """Gives the outputs of runs that were never saved."""
    for name, make in RESUMABLE.items():
        tf.train.Checkpoint(state=advanced(make)).write(f"checkpoints/{name}")
    Path("pickles").mkdir()
    for name, make in PICKLED.items():
        Path("pickles", name).write_bytes(pickle.dumps(make(), protocol=4))

    checkpointer, outputs = in_chunks()
    with (
        mock.patch("tf_databuf.buffers.frozen.MIN_BYTES", 0),
        mock.patch("tf_databuf.buffers.chunk_plan.MIN_CHUNK_BYTES", 100),
    ):
        for step in range(1, BEFORE + 1):
            for each in outputs.values():
                next(each)
            checkpointer.save(step)
    return {name: first.take(make()[1], BEFORE + AFTER) for name, make in RESUMABLE.items()}


def write_runs(elsewhere):
    """Gives the steps of runs that were never stopped."""
    unbroken = {name: fit(name, f"{elsewhere}/{name}") for name in FED}
    for name in FED:
        fit(name, f"runs/{name}", STOP)
    fit_in_phases("runs/phases", 7)
    tf.random.set_seed(None)
    Path("as-0.1-fit").mkdir()
    with contextlib.chdir("as-0.1-fit"):
        for name in first_fit.PIPELINES:
            unbroken[f"0.1-{name}"] = first_fit.fit(name, f"{elsewhere}/0.1-{name}")
            first_fit.fit(name, name, STOP)
    return unbroken


def tidy(folder):
    """Leaves each run its newest checkpoint, and sees that no file names this machine."""
    for state in [*folder.glob("runs/**/checkpoint"), *folder.glob("as-0.1-fit/*/checkpoint")]:
        for older in [*tdb.Checkpointer(state.parent).checkpoints()][1:]:
            for file in state.parent.glob(f"{Path(older.path).name}.*"):
                file.unlink()
    places = [RELEASED.parents[1], sys.prefix, tempfile.gettempdir() + "/"]
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.is_file():
            assert not any(os.fsencode(place) in path.read_bytes() for place in places), path
        elif not any(path.iterdir()):
            path.rmdir()  # As git would.


if __name__ == "__main__":
    sys.path.insert(0, str(RELEASED.parents[1]))
    from tests.processes import Child
    from tests.training.cluster import results_of_job

    files = RELEASED / "0.2/files"
    shutil.rmtree(files, ignore_errors=True)
    files.mkdir()
    os.chdir(files)
    write_as_the_first_release()
    write_snapshots()
    write_stopped()
    with Child(write_a_stopped_dataset) as child:
        assert child.exit_code() == 0
    record = {"versions": versions(), **write_checkpoints()}
    with tempfile.TemporaryDirectory() as elsewhere:
        record["runs"] = write_runs(elsewhere)
    results_of_job(2, lambda strategy, index: fit_on_workers(strategy, index, "runs/workers", STOP))
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in record.items())
    Path("unbroken.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    tidy(files)
