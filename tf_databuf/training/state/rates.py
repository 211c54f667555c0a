"""Learning rates: a run changes them, and so does a user between two runs."""

from typing import Any

import keras

from tf_databuf.training import notices
from tf_databuf.training.state import earlier_calls
from tf_databuf.training.state.variables import optimizers_of, rate_variable

_REMEDY = "To change it, compile the model with a new optimizer that has the rate."


class Rates:
    """The rate of each optimizer, by name. None stands for a schedule, which has no state."""

    def __init__(self, model: keras.Model, directory: str) -> None:
        self._directory = directory
        self._optimizers = optimizers_of(model)
        self._given = self.read()
        self._used: set[str] = set()  # Their rates are whatever training has left.
        for name, optimizer in self._optimizers.items():
            earlier = earlier_calls.recall(optimizer, directory, "rate")
            if earlier and earlier["left"] == self._given[name]:
                self._given[name] = earlier["given"]
            elif earlier or int(keras.ops.convert_to_numpy(optimizer.iterations)):
                self._used.add(name)
        self._resumed: dict[str, float | None] = {}

    def read(self) -> dict[str, float | None]:
        variables = {name: rate_variable(each) for name, each in self._optimizers.items()}
        return {name: v if v is None else float(v.numpy()) for name, v in variables.items()}

    def state(self) -> dict[str, Any]:
        return {"given": self._given, "now": self.read()}

    def resume(self, saved: dict[str, Any] | None) -> list[str]:
        """Chooses between the script's rates and the saved ones. Gives a line for each new rate.

        Args:
            saved: a `state`. Format 1 has none, and its rates are in the restored variables.
        """
        news = []
        for name, rate in self._given.items():
            now = (saved["now"] if saved else self.read()).get(name)
            given = saved["given"].get(name) if saved else now
            self._resumed[name] = rate if now is None else now
            if now is None and rate is not None and rate == given:
                notices.warn(
                    f"a callback has given {name} a schedule, which is not saved. Compile with it."
                )
            if rate is None or rate == given or now is None:
                continue
            if saved and name not in self._used:
                self._resumed[name] = rate
                news.append(f"The learning rate of {name} is now {rate:g}, not {now:g}.")
                continue
            if rate != now:
                notices.warn(
                    f"{name} has the learning rate {rate:g}, but the checkpoint's, {now:g}, holds. "
                    + (_REMEDY if saved else "To change it, use a LearningRateScheduler.")
                )
            if saved:
                self._given[name] = given
        self.put_back()
        return news

    def have_moved(self) -> bool:
        """Whether a rate is no longer the one that `resume` chose."""
        return any(rate not in (None, self._resumed[name]) for name, rate in self.read().items())

    def put_back(self) -> None:
        for name, rate in self._resumed.items():
            if (variable := rate_variable(self._optimizers[name])) is not None:
                variable.assign(rate)

    def close(self) -> None:
        for name, rate in self.read().items():
            note = {"given": self._given[name], "left": rate}
            earlier_calls.note(self._optimizers[name], self._directory, "rate", note)
