"""The state of a training run, and how it is saved and restored."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from tf_databuf import checks
from tf_databuf.pipelines import hazards
from tf_databuf.pipelines.programs import nodes_of
from tf_databuf.training import backends, folders, notices, reports
from tf_databuf.training.archive import Archive
from tf_databuf.training.backends.step import TrainStep
from tf_databuf.training.backends.usage import Usage, Watch
from tf_databuf.training.checkpointer import Checkpointer
from tf_databuf.training.divergence import Divergence
from tf_databuf.training.feeds.feed import END, Feed
from tf_databuf.training.feeds.validation import Validation
from tf_databuf.training.manifest import SavedCheckpoint
from tf_databuf.training.state import tracked
from tf_databuf.training.state.callback_state import Callbacks, CallbackStates
from tf_databuf.training.state.global_generators import GlobalGenerators
from tf_databuf.training.state.knobs import Knobs
from tf_databuf.training.state.normalizations import Statistics
from tf_databuf.training.state.rates import Rates
from tf_databuf.training.state.values import Values
from tf_databuf.training.state.variables import Variables, optimizers_of
from tf_databuf.training.workers import Workers

_FOR_NEW_DATA = " To keep the weights, the optimizer and the epoch, pass allow_new_data=True."
_FOR_BACKENDS = " tdb.load_weights gives a new run its weights."
_FOR_PHASES = (
    " Phases share a folder only where one script trains one model to the end of each, and then "
    "compiles it with other trainable weights or another kind of optimizer."
)


@dataclasses.dataclass
class Progress:
    """How far a run is.

    Attributes:
        epoch: the epoch that is under way, or the next one where `batch` is 0.
        batch: the steps taken in that epoch.
        step: the steps taken in all.
        has_run_out: whether the epoch's data ended in the middle of an execution.
        stopped: whether a callback has ended the run.
    """

    epoch: int = 0
    batch: int = 0
    step: int = 0
    has_run_out: bool = False
    stopped: bool = False


@dataclasses.dataclass
class Run:
    """All that a checkpoint holds.

    Resuming has two phases. `load` comes before Keras starts, and refuses what doesn't fit.
    `finish_loading` comes after the hooks that begin training and the interrupted epoch: they have
    run once already, so whatever they do this time is undone.

    Attributes:
        logs: what the latest step returned.
        news: lines on the script's changes that this run takes up.
    """

    directory: str
    model: keras.Model
    feed: Feed
    step: TrainStep
    validation: Validation
    track: Mapping[str, Any]
    workers: Workers
    exact: bool
    allow_new_data: bool
    progress: Progress
    callbacks: Callbacks

    def __post_init__(self) -> None:
        self.logs: dict[str, Any] = {}
        self.news: list[str] = []
        self._values = Values()
        self._initial_epoch = self.progress.epoch
        self._rates = Rates(self.model, self.directory)
        self._knobs = Knobs(self.model, self.directory)
        self._statistics = Statistics(self.model)
        self._generators = GlobalGenerators()
        self.callback_states = CallbackStates(
            self.callbacks, self.directory, self._saved_objects, is_loud=self.exact
        )
        self._test_watch: Watch | None = None
        self._loaded: SavedCheckpoint | None = None
        self._has_saved = self._has_new_data = False
        self._objects: dict[str, Any] = {}
        self.archive = Archive(self.directory, self.workers)
        self._divergence = Divergence(self.model, self.callbacks, self.workers, self.archive.folder)

    def load(self) -> SavedCheckpoint | None:
        """Restores and gives the newest checkpoint, if there is one."""
        checkpoint = self.archive.choose()
        if checkpoint is None:
            self.step.begin(self.feed)
            return None
        with _parsing(checkpoint):
            return self._load(checkpoint)

    def _load(self, checkpoint: SavedCheckpoint) -> SavedCheckpoint | None:
        saved = checkpoint.metadata
        if (backend := saved.get("backend", "tensorflow")) != keras.backend.backend():
            both = f"it ran on {backend}, and this is {keras.backend.backend()}"
            raise _refusal(checkpoint, "another backend of Keras", both, _FOR_BACKENDS)
        new_data = self._adopt_data(checkpoint)
        is_symbolic = saved["data"].get("checkpoint_kind") == "symbolic"
        if saved["workers"] != self.workers.count and not (is_symbolic or new_data):
            raise _refusal(
                checkpoint,
                "another number of workers",
                f"it had {saved['workers']}, and only a symbolic checkpoint of a Snapshot's or "
                "tdb.bucketed's dataset can be dealt out anew",
            )
        if saved["track"] != sorted(self.track):
            raise _refusal(
                checkpoint,
                "other objects",
                f"it tracked {saved['track']}, not {sorted(self.track)}",
            )
        example = self.step.example_of(self.feed, is_restored=not new_data)
        if example is not END and len(tf.nest.flatten(example)) == len(saved["shapes"]["first"]):
            self.step.shapes = saved["shapes"]
        elif example is END or not new_data:
            raise _refusal(checkpoint, "other data", "its batches had other fields")
        self.step.traced_with = dict(saved.get("traced_with", {}))
        self.step.switches.rewind()
        self.build(example, saved)
        if difference := _first_difference(saved["model"], self._description):
            raise _refusal(checkpoint, "another model", difference, _FOR_PHASES)
        if not self.archive.restore(checkpoint, without=self.feed.objects if new_data else ()):
            return self.load()
        self.progress = Progress(**saved["progress"])
        if new_data:
            self._start_on_new_data()
        self.logs = self._values.value["logs"]
        self.validation.adopt(self._values.value["validation"], self.feed.rebuilt)
        # Format 1 saved on after the loss had stopped being finite.
        if (
            saved["fit_version"] == 1
            and self._has_diverged()
            and self._divergence.withdraw(checkpoint)
        ):
            return self.load()
        if self._statistics.catch_up():
            notices.saved_holds(
                "the mean or variance of a Normalization layer",
                "For a new one, use another checkpoint_dir.",
            )
            self.step.discard_traces()
        self.step.switches.resume(saved.get("switches", {}))
        self.news = self._rates.resume(saved.get("rates"))
        if new_data:
            self.news.append(f"Epoch {self.progress.epoch + 1} starts on new data: {new_data}.")
        self._knobs.resume(saved.get("knobs", {}))
        self.callback_states.rewind()
        self._warn_of_settings_that_hold(saved)
        self._loaded = self._divergence.resumed_from = checkpoint
        self._has_saved = True
        return checkpoint

    @property
    def loaded_callback_states(self) -> dict[str, Any]:
        return self._values.value["callbacks"] if self._loaded else {}

    def finish_loading(self) -> None:
        if self._loaded is not None:
            with _parsing(self._loaded):
                self._finish_loading(self._loaded)

    def _finish_loading(self, checkpoint: SavedCheckpoint) -> None:
        changed = self.callback_states.changed_settings(self.loaded_callback_states)
        if changed and self._rates.have_moved():
            notices.warn(
                f"{', '.join(changed)} has changed in the script, but the checkpoint's learning "
                "rate holds until a callback sets it after a batch or in a later epoch. To change "
                "it at once, compile the model with the new rate."
            )
        self._loaded = None
        self.archive.restore_again()
        values, self._values.value = self._values.value, None
        saved = checkpoint.metadata
        self._variables.accept_others(values.get("other_variables", {}))
        if (saved["workers"], saved["replicas"]) != (self.workers.count, self.workers.replicas):
            self._variables.set_metric_totals(values["metrics"], self.workers.index == 0)
        self._rates.put_back()
        if "switches" in saved:
            self.step.switches.put(saved["switches"])
            self.step.traced_with = dict(saved["traced_with"])
        self.callback_states.put(values["callbacks"])
        self.validation.seek(values["validation"])
        if not self._has_new_data:
            self.feed.seek(values["position"])
        for name, holder in backends.current().stateful_in(self.model).items():
            if name in values.get("held", {}):
                holder.load_state_dict(values["held"][name])
        if saved["workers"] == self.workers.count:
            self._generators.put(values.get("generators", {}))

    def train(self, batch: Any) -> None:
        """Takes one step."""
        if self._objects:
            self.logs = self.step(batch, self.progress.step)
        else:
            logs = self.build(batch)
            has_stepped = self.step.builds_by_stepping
            self.logs = logs if has_stepped else self.step(batch, self.progress.step)

    def build(self, example: Any, saved: dict[str, Any] | None = None) -> dict[str, Any]:
        """Finds all that the steps use. A model that runs eagerly takes a step, and gives its logs.

        Args:
            example: a batch or, where the model is traced, its specs.
            saved: the metadata of the checkpoint that is about to be restored.
        """
        train, logs = self.step.build(example)
        self._variables = Variables(self.model, [] if self.model.run_eagerly else train.variables)
        if saved and "rate_numbers" in saved:
            self._variables.number_rates_as(saved["rate_numbers"])
        self._description = self._variables.description()
        self._take_in("train_step", train)
        if (data := self.validation.data) is not None:
            specs = data.element_spec if isinstance(data, tf.data.Dataset) else example
            if test := self.step.usage_of_test(specs):
                self._take_in("test_step", test)
            elif saved and saved.get("has_test_variables"):
                watch = Watch()
                self.step.try_test(next(iter(data)) if specs is not example else example, watch)
                self._take_in("test_step", watch.usage(), is_late=True)
            else:
                self._test_watch = Watch()
        self._objects = {
            "variables": self._variables,
            "values": self._values,
            "track": tracked.as_checkpoint(self.track),
            **self.feed.objects,
        }
        self.archive.hold(self._objects)
        return logs

    def watched(self, test_function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """What a `test_step` that could not be traced beforehand uses, its first pass shows."""
        return self._test_watch.around(test_function) if self._test_watch else test_function

    def note_validation(self) -> None:
        self.validation.note_pass()
        if self._test_watch:
            self._take_in("test_step", self._test_watch.usage(), is_late=True)
            self._test_watch = None

    def save(self) -> None:
        """Writes a checkpoint, unless the run has diverged."""
        if self._has_diverged():
            self._divergence.skip_save(self.logs, self.progress.step)
            return
        self._values.value = {
            "position": self.feed.position(),
            "validation": self.validation.position(),
            "callbacks": self.callback_states.get(),
            "metrics": self._variables.metric_totals(),
            "other_variables": self._variables.export_others(),
            "generators": self._generators.state(),
            "logs": self.logs,
        }
        if held := backends.current().stateful_in(self.model):
            self._values.value["held"] = {name: each.state_dict() for name, each in held.items()}
        progress, switches = self.progress, self.step.switches.changes()
        self.step.warn_of_stale_traces(switches)
        metadata = {
            **folders.header(
                step=progress.step, epoch=progress.epoch, is_first=self.archive.is_empty
            ),
            "progress": dataclasses.asdict(progress),
            "initial_epoch": self._initial_epoch,
            "workers": self.workers.count,
            "replicas": self.workers.replicas,
            "data": self.feed.description(),
            "shapes": self.step.shapes,
            "switches": switches,
            "traced_with": self.step.traced_with,
            "rates": self._rates.state(),
            "knobs": self._knobs.given,
            "rate_numbers": self._variables.rate_numbers(),
            "has_test_variables": self._variables.has_any_of("test_step"),
            "track": sorted(self.track),
            "model": self._description,
        }
        if keras.backend.backend() != "tensorflow":
            metadata["backend"] = keras.backend.backend()
        self.archive.save(progress.step, metadata)
        self._values.value, self._has_saved, self._divergence.resumed_from = None, True, None

    def close(self) -> None:
        self.feed.close()
        self.validation.close()
        if self._has_saved and not self._loaded:
            for part in (self._rates, self.step.switches, self.callback_states):
                part.close()

    def _adopt_data(self, checkpoint: SavedCheckpoint) -> str | None:
        """How the data differs from the checkpoint's, where that is allowed."""
        difference = self.feed.adopt(checkpoint.metadata["data"])
        if difference and not self.allow_new_data:
            raise _refusal(checkpoint, "other data", difference, _FOR_NEW_DATA)
        if not self.allow_new_data:
            return None
        return self._of_any_worker(difference) or self._of_any_worker(self._try_feed(checkpoint))

    def _try_feed(self, checkpoint: SavedCheckpoint) -> str | None:
        """A feed that keeps its own position tells other data only as it is restored."""
        try:
            if self.feed.objects:
                Checkpointer(self.archive.folder, **self.feed.objects).load(checkpoint)
        except ValueError:
            return "it does not take the saved position"
        except tf.errors.DataLossError:
            pass  # Restoring the run meets the damage too, and goes back.
        return None

    def _of_any_worker(self, difference: str | None) -> str | None:
        """If one worker starts its epoch again, all must."""
        differs = self.workers.exchange([bool(difference)])
        return difference or (
            f"worker {differs.argmax()} has other data" if differs.any() else None
        )

    def _start_on_new_data(self) -> None:
        """Goes back to the start of the epoch."""
        self._has_new_data = True
        self.progress.batch, self.progress.has_run_out = 0, False
        self.step.shapes = {}

    def _take_in(self, step: str, usage: Usage, is_late: bool = False) -> None:
        """The one place that sees the graph of `train_step` and that of `test_step`."""
        if self.exact:
            reports.report(
                "the model" if step == "train_step" else f"the model's {step}",
                hazards.of_step(nodes_of(usage.graph), usage.resources),
                self.track,
                refused=() if is_late else reports.ELSEWHERE,  # Or an epoch would be thrown away.
            )
        self._variables.add(step, usage.variables)

    def _has_diverged(self) -> bool:
        return self._divergence.has_happened(self.logs, self.progress.stopped)

    def _saved_objects(self) -> set[int]:
        """The ids of what is saved even if a callback holds it too."""
        backend = backends.current()
        optimizers = [self.model.optimizer, *optimizers_of(self.model).values()]
        variables = [
            *self.model.variables,
            *self.model.metrics_variables,
            *(each for optimizer in optimizers if optimizer for each in optimizer.variables),
        ]
        objects = [
            *backend.parts_of(self.model),
            *self.model.metrics,
            *optimizers,
            *variables,
            *map(backend.variable_of, variables),
            *self.track.values(),
            *self.feed.objects.values(),
            *self.feed.saves_state_of,
            *self.validation.saves_state_of,
            *(stage.dataset for stage in (*self.feed.stages, *self.validation.stages)),
        ]
        return set(map(id, objects))

    def _warn_of_settings_that_hold(self, saved: dict[str, Any]) -> None:
        remedy = "Use another checkpoint_dir to start anew."
        if self._initial_epoch not in (
            saved.get("initial_epoch", self._initial_epoch),
            self.progress.epoch,
        ):
            notices.saved_holds("initial_epoch", remedy)
        self._initial_epoch = saved.get("initial_epoch", self._initial_epoch)
        changed = self.callback_states.changed_settings(self._values.value["callbacks"])
        if changed and self.progress.stopped:
            notices.warn(
                f"{', '.join(changed)} has changed in the script, but a callback has stopped this "
                f"run, and it stays stopped. {remedy}"
            )


def _first_difference(saved: dict[str, list[str]], now: dict[str, list[str]]) -> str | None:
    for part in now:
        pairs = itertools.zip_longest(saved[part], now[part], fillvalue="absent")
        for number, (old, new) in enumerate(pairs):
            if old != new:
                return f"its {part} {number} was {old}, and here it is {new}"
    return None


def _parsing(checkpoint: SavedCheckpoint) -> AbstractContextManager[None]:
    what = f"tdb.fit: the run in checkpoint {checkpoint.path}"
    return checks.parsing(what, calls_users_code=True)


def _refusal(checkpoint: SavedCheckpoint, what: str, difference: str, more: str = "") -> ValueError:
    return ValueError(
        f"tdb.fit: checkpoint {checkpoint.path} is of {what}: {difference}. Run as before, or use "
        f"another checkpoint_dir.{more}"
    )
