"""Steers Keras's training loop from the inside."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import keras

from tf_databuf import _tf_private
from tf_databuf.training.backends.step import Logs
from tf_databuf.training.endings import NotTheEndError, past_keras
from tf_databuf.training.feeds.feed import END, no_batch
from tf_databuf.training.run import Run
from tf_databuf.training.signals import DeferredSignals

_SECONDS_BETWEEN_SAVES = 60.0


class Driver(keras.callbacks.CallbackList):
    """The callback list and the train function of one `model.fit`.

    Keras loops over an endless stand-in for the data, so that nothing reads ahead of a step. The
    batches come from the run's feed, and the callbacks get the run's batch numbers. An epoch ends
    with one idle turn of Keras's loop, which sets `stop_training` unseen by the callbacks.
    """

    def __init__(
        self,
        run: Run,
        *,
        epochs: int,
        steps_per_epoch: int | None,
        save_every: int | None,
        verbose: Any,
    ) -> None:
        super().__init__(
            list(run.callbacks),
            add_history=True,
            add_progbar=verbose != 0,
            model=run.model,
            verbose=verbose,
            epochs=epochs,
            steps=steps_per_epoch or run.feed.length,
        )
        self._run = run
        run.callback_states.callbacks = self.callbacks  # Keras has added its own.
        self._epochs = epochs
        self._steps_per_epoch = steps_per_epoch
        self._save_every = save_every
        self._signals = DeferredSignals()
        self._drawn = END
        self._is_idle_turn = False
        self._saved_step, self._saved_time = run.progress.step, time.monotonic()
        self._agreed = (False, 0)

    def fit(self, **arguments: Any) -> keras.callbacks.History:
        progress, model = self._run.progress, self._run.model
        first_epoch = self._epochs if progress.stopped else progress.epoch
        with self._signals, self._in_charge_of(model), self._run.step.stand_in() as stand_in:
            try:
                return model.fit(
                    stand_in,
                    epochs=self._epochs,
                    initial_epoch=first_epoch,
                    callbacks=self,
                    validation_data=self._run.validation.data,
                    verbose=self.params["verbose"],
                    **arguments,
                )
            except NotTheEndError as carrier:
                (error,) = carrier.args
            finally:
                self._run.step.settle()
                self._run.archive.close()  # Before a signal that is held back can act.
            raise error

    def on_train_begin(self, logs: Logs | None = None) -> None:
        with self._run.callback_states.beginning(self._run.loaded_callback_states):
            super().on_train_begin(logs)
        if not self._run.progress.batch or self._run.progress.epoch >= self._epochs:
            self._finish_loading()
        self._finish_averages()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        super().on_epoch_begin(epoch, logs)
        self._finish_loading()

    @past_keras(StopIteration)
    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        progress = self._run.progress
        if self._steps_per_epoch:
            self._is_idle_turn = progress.batch >= self._steps_per_epoch
        elif progress.has_run_out:
            self._is_idle_turn = True
        else:
            self._drawn = self._draw()
            self._is_idle_turn = self._drawn is END
        if not self._is_idle_turn:
            super().on_train_batch_begin(progress.batch, logs)
        if not self._stay_in_charge():
            raise RuntimeError(
                "tdb.fit: a callback has compiled the model again, which a checkpoint cannot "
                "repeat. Call tdb.fit once for each phase, and compile between the calls."
            )

    @past_keras(StopIteration)
    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self._is_idle_turn:
            self._run.model.stop_training = True
            return
        super().on_train_batch_end(self._run.progress.batch - 1, logs)
        if not self._run.model.stop_training:  # Otherwise the epoch's end is about to save.
            is_due, signal = self._wishes() if self._run.workers.count == 1 else self._agreed
            if is_due or signal or self._has_passed_a_multiple():
                self._save()

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._end_idle_turn()
        super().on_test_begin(logs)
        self._stay_in_charge()
        self._run.step.begin_validation(self._run.progress.step)
        self._run.validation.begin_pass()

    @past_keras(StopIteration)
    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        super().on_test_batch_begin(batch, logs)

    @past_keras(StopIteration)
    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        super().on_test_batch_end(batch, logs)

    def on_test_end(self, logs: Logs | None = None) -> None:
        self._run.step.end_validation()
        super().on_test_end(logs)
        _tf_private.models.restart_validation(self._run.model)
        self._run.note_validation()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._end_idle_turn()
        with _tf_private.models.keeping_raw_weights(self.callbacks):
            super().on_epoch_end(epoch, logs)
        progress = self._run.progress
        progress.epoch, progress.batch, progress.has_run_out = epoch + 1, 0, False
        progress.stopped = bool(self._run.model.stop_training)
        self._save()
        self._finish_averages()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._run.archive.wait()
        history = self._run.model.history.history
        super().on_train_end(logs or {name: values[-1] for name, values in history.items()})

    @contextlib.contextmanager
    def _in_charge_of(self, model: keras.Model) -> Iterator[None]:
        model.make_test_function()  # Or its traces would be thrown away with every call.
        self._compilation = _tf_private.models.compilation_of(model)
        self._train_function, self._test_function = model.train_function, model.test_function
        model.train_function, model.test_function = self._train, self._test
        try:
            yield
        finally:
            if model.train_function == self._train:
                model.train_function = self._train_function
            if model.test_function == self._test:
                model.test_function = self._test_function

    def _stay_in_charge(self) -> bool:
        """Takes over the functions that a callback has had made anew. False after a `compile`."""
        model = self._run.model
        if _tf_private.models.compilation_of(model) is not self._compilation:
            return False
        if model.train_function != self._train:
            self._run.step.discard_traces()
            self._train_function, model.train_function = model.train_function, self._train
        if model.test_function != self._test:
            model.make_test_function()
            self._run.step.discard_test_traces()
            self._test_function, model.test_function = model.test_function, self._test
        return True

    def _train(self, *arguments: Any) -> Any:
        return self._run.step.train_function(self._take_steps, *arguments)

    def _test(self, *arguments: Any) -> Any:
        return self._run.step.test_function(self._test_function, self._run.watched, *arguments)

    def _finish_loading(self) -> None:
        self._stay_in_charge()
        self._run.finish_loading()

    def _finish_averages(self) -> None:
        """Comes after the last save, so that the run can go on when `epochs` is raised."""
        if self._run.progress.epoch >= self._epochs:
            _tf_private.models.drop_raw_weights(self.callbacks)

    @past_keras(StopIteration)
    def _take_steps(self) -> Logs:
        """Takes `steps_per_execution` steps, or those that the epoch has left."""
        run = self._run
        wanted = 0 if self._is_idle_turn else run.model.steps_per_execution
        if self._steps_per_epoch:
            wanted = min(wanted, self._steps_per_epoch - run.progress.batch)
        while wanted > 0:
            batch, self._drawn = self._draw() if self._drawn is END else self._drawn, END
            if batch is END:
                run.progress.has_run_out = True
                break
            run.train(batch)
            taken = 1
            if wanted > 1 and run.feed.iterator is not None:
                number = run.progress.step + 1
                more, run.logs = run.step.run_from(run.feed.iterator, number, wanted - 1, run.logs)
                run.feed.count(more)
                taken += more
            run.progress.batch += taken
            run.progress.step += taken
            wanted -= taken
        run.logs = run.step.end_execution(run.logs)
        return run.logs

    def _draw(self) -> Any:
        """The next batch. Without `steps_per_epoch`, `END` where a pass, and so the epoch, ends."""
        run = self._run
        batch = run.feed.next()
        if batch is END and self._steps_per_epoch:
            batch = run.feed.next()
        if run.workers.count > 1:
            table = run.workers.exchange([batch is END, *self._wishes()])
            if table[:, 0].any() and not table[:, 0].all():
                raise ValueError(
                    f"tdb.fit: the data of worker {table[:, 0].argmax()} ended before that of the "
                    "others. Give all the same number of batches, or pass steps_per_epoch."
                )
            self._agreed = bool(table[:, 1].any()), int(table[:, 2].max())
        if batch is END and (self._steps_per_epoch or not run.progress.batch):
            raise no_batch()
        return batch

    def _end_idle_turn(self) -> None:
        if self._is_idle_turn:
            self._is_idle_turn = self._run.model.stop_training = False

    def _wishes(self) -> tuple[bool, int]:
        """Whether this worker's clock calls for a save, and the signal that it has received."""
        is_due = time.monotonic() - self._saved_time >= _SECONDS_BETWEEN_SAVES
        return is_due and not self._save_every, self._signals.pending

    def _has_passed_a_multiple(self) -> bool:
        every = self._save_every
        return every is not None and self._run.progress.step // every > self._saved_step // every

    def _save(self) -> None:
        _tf_private.models.wait_for(self)
        self._run.step.settle()
        self._stay_in_charge()
        self._run.save()
        self._saved_step, self._saved_time = self._run.progress.step, time.monotonic()
        self._signals.pending = self._signals.pending or self._agreed[1]
        self._agreed = (False, 0)
        if signal := self._run.workers.exchange([self._signals.pending]).max():
            self._run.archive.wait()  # No worker may leave before all have saved.
            self._signals.deliver(int(signal))
