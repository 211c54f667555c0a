"""How a call that writes shows its progress."""

from typing import Any

from tqdm.auto import tqdm

from tf_databuf.snapshots import arguments


class Bar:
    """One progress bar at a time, in rows. It appears with the first that are done."""

    def __init__(self, progress: Any) -> None:
        self._hidden = arguments.hides_bar(progress)
        self._bar: Any = None
        self._settings: dict[str, Any] = {}

    def begin(self, task: str, total: int | None, done: int = 0) -> None:
        self.close()
        self._settings = {"desc": task, "total": total, "initial": done}

    def advance(self, rows: int) -> None:
        if self._bar is None:
            self._bar = tqdm(**self._settings, unit=" rows", disable=self._hidden)
        self._bar.update(rows)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
