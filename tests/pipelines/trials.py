"""The four ways to stop a pipeline and go on. Each gives its outcome, or fails an assertion."""

import contextlib
import dataclasses
import functools
import gc
import itertools
import os
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from hypothesis import strategies as st
from tensorflow.python.data.experimental.ops.testing import sleep

import tf_databuf as tdb
from tests.pipelines import grammar
from tests.pipelines.sources import Files, widen
from tests.training.runs import Crash, CrashAfter
from tf_databuf.pipelines.overruns import overruns
from tf_databuf.pipelines.stages import stages_of
from tf_databuf.snapshots.writing import materializing, progress

Dataset = tf.data.Dataset
EXACT, REFUSED, EMPTY = "exact", "refused", "empty"
STATEFUL = ("generator", "gathered", "shuffle_in_a_function")  # TensorFlow refuses to save these.


@dataclasses.dataclass(frozen=True)
class Case:
    """`stops` are in thousandths of the run, and `steps` is about the batches in a pass."""

    trial: str
    recipe: tuple
    stops: tuple = (400, 800)
    steps: int = 9
    validation: tuple | None = None
    steps_per_epoch: int | None = None
    is_endless: bool = False


@st.composite
def cases(draw):
    trial = draw(st.sampled_from(list(TRIALS)))
    stops = tuple(sorted(draw(st.lists(st.integers(0, 1000), min_size=2, max_size=3))))
    case = Case(trial, draw(grammar.recipes(6)), stops, draw(st.integers(1, 40)))
    if trial != "fit":
        return case
    steps_per_epoch = draw(st.none() | st.integers(1, 20))
    return dataclasses.replace(
        case,
        steps=case.steps // 3 + 1,
        validation=draw(st.none() | grammar.recipes(3).filter(lambda r: grammar.work_of(r) < 5000)),
        steps_per_epoch=steps_per_epoch,
        is_endless=bool(steps_per_epoch) and draw(st.booleans()),
    )


@dataclasses.dataclass
class Setting:
    case: Case
    files: Files
    folder: Path

    def build(self, run, recipe=None):
        """Whatever the run's last life left in memory is gone, as after a kill."""
        gc.collect(1)
        name = "validation" if recipe else "training"
        return grammar.build(recipe or self.case.recipe, self.files, self.folder / run / name)

    @functools.cached_property
    def rows(self):
        """Those of the first pass, as tf.data alone gives them."""
        return _joined(self.build("model").batch(4096))

    @property
    def batch_size(self):
        return len(self.rows) // self.case.steps + 1

    def stops(self, length):
        return [stop * length // 1000 for stop in self.case.stops]

    def has(self, *names):
        return any(part[0] in names for part in grammar.parts_of(self.case.recipe))


def run(case, files):
    with tempfile.TemporaryDirectory(dir=files.folder) as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        setting = Setting(case, files, Path(folder))
        if not setting.rows:
            return EMPTY
        if case.trial != "fit" and _depends_on_timing(setting):  # fit has to refuse these.
            return "unrepeatable"
        return TRIALS[case.trial](setting)


def _depends_on_timing(setting):
    """Threads race for the orders of one shuffle, so that no unbroken run is the right one."""
    races = overruns(stages_of(setting.build("model")))
    return any(each.is_in_a_pass and each.stage.kind != "Map" for each in races)


class Digester(keras.Model):
    """Learns a digest of all that it is given, in order."""

    def __init__(self):
        super().__init__()
        self.digests = self.add_weight(shape=[2], dtype="int64", initializer="zeros")
        self.compile("sgd")
        self.built = True

    def digest(self, batch, place):
        added = grammar.pair(self.digests[place], grammar.fold(batch) + 1)
        self.digests.assign(tf.tensor_scatter_nd_update(self.digests, [[place]], [added]))
        return {"digest": tf.cast(added, tf.float32)}

    def train_step(self, batch):
        return self.digest(batch, 0)

    def test_step(self, batch):
        return self.digest(batch, 1)


def under_fit(setting):
    case, model = setting.case, _model()

    def fit(run, *callbacks, save_every=1):
        model.digests.assign([0, 0])
        data = setting.build(run).batch(setting.batch_size)
        validation = case.validation and setting.build(run, case.validation)
        history = tdb.fit(
            model,
            data.repeat() if case.is_endless else data,
            setting.folder / run / "checkpoints",
            epochs=3,
            save_every=save_every,
            steps_per_epoch=case.steps_per_epoch,
            validation_data=validation and validation.concatenate(Dataset.range(1)).batch(500),
            callbacks=callbacks,
            verbose=0,
        )
        return history.history, model.digests.numpy().tolist()

    counter = CrashAfter(10**9)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "(?s)tdb.fit: .*may not resume exactly")
            unbroken = fit("unbroken", counter, save_every=10**9)
    except (ValueError, UserWarning) as error:
        if "the data is empty" in str(error):  # In a later pass.
            return EMPTY
        assert "exactly" in str(error), error
        assert counter.left == 10**9, "it was refused after the first step"
        return REFUSED
    stops = [0, *setting.stops(10**9 - counter.left - 1)]
    for before, stop in itertools.pairwise(stops):
        with contextlib.suppress(Crash):
            fit("broken", CrashAfter(stop - before), save_every=1 + (stop - before > 9))
    assert fit("broken", CrashAfter(10**9), save_every=10**9) == unbroken
    return EXACT


def under_materialize(setting):
    """A slow row brings on a save, and Ctrl-C follows it."""
    stops, pause = setting.stops(len(setting.rows)), 0.01
    clock = Dataset.range(0)
    for before, stop in itertools.pairwise([-2, *stops]):
        slow = Dataset.range(2).apply(sleep(int(pause * 1.1e6)))
        clock = clock.concatenate(Dataset.range(stop - before - 2)).concatenate(slow)
    clock, starts = clock.concatenate(Dataset.range(2**60)), []

    def materialize(stop):
        class Bar(progress.tqdm):
            def __init__(self, initial, **_):
                super().__init__(initial=initial, disable=True)
                starts.append(initial)

            def update(self, rows):
                self.n += rows
                if self.n >= stop + 2:
                    raise KeyboardInterrupt

        rows = Dataset.zip(setting.build("broken"), clock).map(lambda row, _: widen(row))
        with (
            mock.patch.object(progress, "tqdm", Bar),
            mock.patch.object(materializing, "SAVE_EVERY_SECONDS", pause),
            contextlib.suppress(KeyboardInterrupt),
        ):
            return tdb.materialize(rows, setting.folder / "stored")

    with _log_of_kernels():
        *_, snap = map(materialize, [*stops, np.inf])
    expected = setting.rows
    if setting.has("stateful_noise"):  # Its rows differ from run to run, until they are stored.
        if not any(starts):
            return REFUSED
        assert setting.has("snapshot", "wide_snapshot", "legacy_snapshot")
        expected = _joined(setting.build("broken").batch(4096))
    assert snap[:].numpy()[:, 0].tolist() == expected
    return EXACT if any(starts) else "started over"


def under_snapshot(setting):
    """Checkpoints are taken of the pass that writes."""

    def build():
        stored = setting.build("broken").apply(tdb.snapshot(setting.folder / "stored", key="k"))
        return stored.batch(setting.batch_size)

    with _log_of_kernels() as log:
        try:
            rows = _read_with_restores(setting, build)
        except tf.errors.FailedPreconditionError:
            assert setting.has("stateful_noise", *STATEFUL)
            return REFUSED
        except tf.errors.UnimplementedError:
            assert setting.has("generator", "loaded")
            return REFUSED
        if "without writing" in log():
            return REFUSED
    assert rows == setting.rows
    assert tdb.Snapshot.open(setting.folder / "stored" / "k")[:].numpy().tolist() == rows
    return EXACT


def under_a_checkpoint(setting):
    """Only our own stages can answer for this, so a fault of stock's own is left out."""
    if _has_a_fault_of_stock(setting):
        return "left out"
    with _log_of_kernels() as log:
        try:
            build = lambda: setting.build("broken").batch(setting.batch_size)  # noqa: E731
            rows = _read_with_restores(setting, build)
        except (tf.errors.FailedPreconditionError, tf.errors.UnimplementedError):
            assert setting.has("loaded", *STATEFUL)
            return REFUSED
        if rows != setting.rows and "has no epoch counter" in log():
            return "warned"
    assert rows == setting.rows
    return EXACT


TRIALS = {
    "fit": under_fit,
    "materialize": under_materialize,
    "snapshot": under_snapshot,
    "checkpoint": under_a_checkpoint,
}

_model = functools.cache(Digester)


def _has_a_fault_of_stock(setting):
    """A shuffle that runs again may lose its count, a mixture its ended input, and a CSV rows."""
    stages = stages_of(setting.build("model"))
    for stage in stages:
        later = list(itertools.takewhile(lambda s: not (s.own and s.stores_input), stage.later()))
        is_ours_to_save = len(later) < len(list(stage.later()))
        runs_again = any(each.kind.endswith("Repeat") for each in stage.later())
        is_shared = sum(each.dataset is stage.dataset for each in stages) > 1
        if stage.counts_epochs and not stage.own and (runs_again or is_shared):
            return True
        if stage.kind == "CSV" and stage.constant("header"):
            return True
        if stage.kind == "DirectedInterleave" and not is_ours_to_save:
            return True
    return setting.has("stateful_noise")  # A checkpoint only warns of it.


def _read_with_restores(setting, build):
    stops = setting.stops(-(-len(setting.rows) // setting.batch_size))
    rows, saved = [], None
    for before, stop in itertools.pairwise([0, *stops, None]):
        checkpoint = None
        checkpoint = tf.train.Checkpoint(iterator=iter(build()))
        if saved:
            checkpoint.read(saved).assert_consumed()
        rows += _joined(itertools.islice(checkpoint.iterator, stop and stop - before))
        if stop is not None:
            saved = checkpoint.write(str(setting.folder / f"checkpoint-{stop}"))
    return rows


def _joined(batches):
    return [row for batch in batches for row in batch.numpy().tolist()]


@contextlib.contextmanager
def _log_of_kernels():
    with tempfile.TemporaryFile() as file:
        standard = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lambda: os.pread(file.fileno(), 1 << 24, 0).decode(errors="replace")
        finally:
            os.dup2(standard, 2)
            os.close(standard)
