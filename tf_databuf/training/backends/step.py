"""The model's `train_step` as a function of a batch, so that the iterator can stay outside."""

import abc
import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_databuf.training import notices
from tf_databuf.training.backends.usage import Usage, Watch
from tf_databuf.training.feeds.feed import Feed
from tf_databuf.training.state.switches import Changes, Switches, frozen_in
from tf_databuf.training.workers import Workers

Shapes = list[list[int | None] | None]
Logs = dict[str, Any]
Function = Callable[..., Any]

# The names in `traced_with` that stand for no trace of a training step.
_LASTING = ("build", "first step", "test")


class TrainStep(abc.ABC):
    """Runs training steps, and stands in for the functions that Keras's loops call.

    A trace keeps the switches that it was made with, such as `trainable`, so a resumed run makes it
    with those in `traced_with`.

    Args:
        model: a compiled model.
        class_weight: as for `model.fit`.
        pieces: among how many replicas a batch is split: this worker's, or those of all.
        switches: the model's.
        workers: those that train together.

    Attributes:
        builds_by_stepping: whether `build` has to take a step.
        shapes: those of the run's "first" batch, and whatever else decides which trace is used.
    """

    builds_by_stepping = False

    def __init__(
        self,
        model: keras.Model,
        class_weight: Mapping[int, float] | None,
        pieces: int,
        switches: Switches,
        workers: Workers,
    ) -> None:
        self.switches = switches
        self.traced_with: dict[str, Changes] = {}
        self.shapes: dict[str, Shapes] = {}
        self._model, self._class_weight = model, class_weight
        self._pieces, self._workers = pieces, workers
        self._has_warned = self._is_validating = self._has_validated = False

    @abc.abstractmethod
    def __call__(self, batch: Any, number: int) -> Logs:
        """Takes a step, by `end_execution`. `number`: of those before it, in the whole run."""

    def example_of(self, feed: Feed, is_restored: bool) -> Any:
        """What `build` needs, or `END`. `is_restored`: whether the feed's position is to be."""
        return (feed.example if is_restored else feed.peek)(self.builds_by_stepping)

    def begin(self, feed: Feed) -> None:
        """Comes before the callbacks of a run that has no checkpoint."""
        return

    @abc.abstractmethod
    def build(self, example: Any) -> tuple[Usage, Logs]:
        """Creates every variable of training, from a batch or an example. A step gives logs."""

    @abc.abstractmethod
    def stand_in(self) -> contextlib.AbstractContextManager[Any]:
        """Gives endless data for `model.fit` to loop over."""

    def train_function(self, take_steps: Callable[[], Logs], *arguments: Any) -> Any:
        """What the model's gives for these `arguments`, if the steps are those of `take_steps`."""
        return take_steps()

    def test_function(
        self, function: Function, watched: Callable[[Function], Function], *arguments: Any
    ) -> Any:
        """Calls the model's `function`, also for a callback. `watched` finds what it uses."""
        return function(*arguments)

    def end_execution(self, logs: Logs) -> Logs:
        """Takes the steps that it has put off. Gives the last one's logs, or else `logs`."""
        return logs

    def settle(self) -> None:
        """Has the model's variables hold the latest values."""
        return

    def run_from(
        self, iterator: tf.data.Iterator, number: int, steps: int, logs: Logs
    ) -> tuple[int, Logs]:
        """Takes up to `steps` steps in one call, if it can. Gives their count and the last logs."""
        return 0, logs

    def usage_of_test(self, specs: Any) -> Usage | None:
        """That of `test_step` for such batches, or None where only running it can tell."""
        return Usage()

    def try_test(self, batch: Any, watch: Watch) -> None:
        """Runs `test_step` on a batch, for the sake of `watch`. It may be no batch for it."""
        raise NotImplementedError

    def begin_validation(self, number: int) -> None:
        """`number`: of the steps before it, in the run."""
        self._is_validating = True

    def end_validation(self) -> None:
        self._is_validating, self._has_validated = False, True

    def discard_traces(self) -> None:
        """Follows the model's `make_train_function(force=True)`."""
        self._find_traces()
        self.traced_with = {k: v for k, v in self.traced_with.items() if k in _LASTING}

    def discard_test_traces(self) -> None:
        """Follows the model's `make_test_function(force=True)`."""
        self.traced_with.pop("test", None)
        self._has_validated = False

    def warn_of_stale_traces(self, changes: Changes) -> None:
        traces = (each for name, each in self.traced_with.items() if name not in _LASTING)
        if not self._has_warned and any(frozen_in(each) != frozen_in(changes) for each in traces):
            self._has_warned = True
            notices.warn(
                "a callback has changed trainable. As in model.fit, the steps that are already "
                "traced ignore that, until it calls model.make_train_function(force=True)."
            )

    def _find_traces(self) -> None:
        """They are kept on Keras's own function, so that `compile` discards them with it."""
        self._model.make_train_function()
        kept = vars(self._model.train_function).setdefault("tdb", {})
        self._traces = kept.setdefault(repr((self._class_weight, self._pieces)), {})
        self._in_use: dict[Any, Any] = {}

    def _tracing(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Inside, the switches are as they were when the run first made the trace of this name."""
        return self.switches.tracing_with(
            self.traced_with.setdefault(name, self.switches.changes())
        )

    def _cached(self, name: str, signature: str, trace: Callable[[], Any]) -> Any:
        with self._tracing(name):
            key = signature, repr(self.switches.read())
            if key not in self._traces:
                # Under both keys, since a layer's `build` may set switches.
                self._traces[key] = self._traces[signature, repr(self.switches.read())] = trace()
            return self._traces[key]
