"""The ring buffer that holds episodes, and draws transitions and windows from them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import tensorflow as tf

from tf_databuf import paths
from tf_databuf.buffers import arguments
from tf_databuf.buffers.drawn import (
    PrioritizedTransitions,
    PrioritizedWindows,
    Transitions,
    Windows,
)
from tf_databuf.buffers.fields import Nest
from tf_databuf.buffers.rate_limit import RateLimit
from tf_databuf.buffers.ring import DEFAULT_TIMEOUT, Ring, endless_dataset, snapshot_of
from tf_databuf.checks import boolean, integer, real

if TYPE_CHECKING:
    from tf_databuf.snapshots import Snapshot

Pad = bool | Literal["start", "end"]


class TrajectoryBuffer(Ring):
    """The newest `max_length` steps of each of `num_envs` environments.

    A step holds an observation, the action taken on it and the reward for that action. An episode's
    final observation is a step of its own. `capacity`, `current_size` and `get_all` count the steps
    of all environments.

    >>> spec = {"obs": tf.TensorSpec([], tf.int32), "reward": tf.TensorSpec([])}
    >>> buffer = tdb.TrajectoryBuffer(spec, num_envs=1, max_length=100)
    >>> for obs, reward in [(10, 1.0), (11, 4.0), (12, 8.0)]:
    ...     buffer.add_step({"obs": [obs], "reward": [reward]}, is_last=[False])
    >>> drawn = buffer.get_transitions(1, n_step=2, discount=0.5, stack={"obs": 4})
    >>> drawn.next_step["obs"].numpy().tolist(), float(drawn.reward[0]), float(drawn.discount[0])
    ([[10, 10, 11, 12]], 3.0, 0.25)
    >>> buffer.get_windows(1, length=3)["obs"].numpy().tolist()
    [[10, 11, 12]]

    Args:
        data_spec: a nest of `tf.TensorSpec` for one step of one environment.
        num_envs: how many environments add steps.
        max_length: the most steps to hold of each. Memory is taken as steps come.
        seed: as for `DataBuffer`.
        name: the module's name.
        alpha: draws by `priority ** alpha`, as `PrioritizedBuffer` does. By default, uniformly.
        shared_name: as for `DataBuffer`.
        server: as for `DataBuffer`.
        rate_limit: as for `DataBuffer`.
        timeout: as for `DataBuffer`.
    """

    def __init__(
        self,
        data_spec: Nest,
        num_envs: int,
        max_length: int,
        seed: int | None = None,
        name: str | None = None,
        alpha: float | None = None,
        *,
        shared_name: str | None = None,
        server: str | None = None,
        rate_limit: RateLimit | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        num_envs = integer("num_envs", num_envs, 1)
        capacity = num_envs * integer("max_length", max_length, 1)
        numbers: dict[str, Any] = {"num_envs": num_envs}
        if alpha is not None:
            numbers.update(alpha=real("alpha", alpha), prioritized=True)
        sharing = shared_name, server, rate_limit, timeout
        super().__init__("TrajectoryBuffer", data_spec, capacity, seed, name, *sharing, **numbers)
        self._num_envs = num_envs
        self._is_prioritized = alpha is not None

    @property
    def num_envs(self) -> int:
        return self._num_envs

    @property
    def max_length(self) -> int:
        return self.capacity // self._num_envs

    def add_step(
        self,
        step: Nest,
        is_last: Any,
        is_terminal: Any = None,
        env_ids: Any = None,
        priorities: Any = None,
    ) -> None:
        """Appends one step of every environment, or of those in `env_ids`.

        Args:
            step: nested like `data_spec`, with a row for each environment.
            is_last: a bool for each row; true where it holds its episode's final observation.
            is_terminal: a bool for each row; false where a last step was cut by a time limit. By
                default every last step is terminal.
            env_ids: each row's environment. The rows of one that comes several times are its
                consecutive steps.
            priorities: with `alpha`, one for each row. By default the highest so far.
        """
        caller = "TrajectoryBuffer.add_step"
        columns = self._fields.columns_of(step, caller)
        is_last = arguments.flags(is_last, f'{caller}: "is_last"')
        if is_terminal is None and env_ids is None and priorities is None:
            self._add("add_step", is_last, columns)
            return
        self._add(
            "add_steps",
            is_last,
            [] if is_terminal is None else [arguments.flags(is_terminal, "is_terminal")],
            _environments(env_ids),
            [] if priorities is None else [arguments.priorities(priorities)],
            columns,
        )

    def end_episodes(self, env_ids: Any = None) -> None:
        """Ends the open episodes of all environments, or of some, as a time limit would.

        The newest step of each becomes its last. Call it where environments start afresh: after a
        restore, or when an actor joins again.
        """
        self._storage.run("end_episodes", _environments(env_ids))

    def get_transitions(
        self,
        n: int | tf.Tensor,
        n_step: int | tf.Tensor = 1,
        discount: float | tf.Tensor = 0.99,
        stack: Mapping[str, int] | None = None,
        reward: str = "reward",
        beta: float | tf.Tensor | None = None,
    ) -> Transitions | PrioritizedTransitions:
        """Draws `n` steps with replacement, each with the one `n_step` later or its episode's last.

        A step is drawn once that other step is there, and while the frames of its stack are.

        Args:
            n: how many.
            n_step: the most rewards to sum.
            discount: from 0 to 1, for each step.
            stack: by field, how many of its latest values go along a new last axis, oldest first.
                An episode's first value repeats. A nested field's name is like "obs/pixels".
            reward: the field that is summed.
            beta: with `alpha`, as for `PrioritizedBuffer.sample`; by default 1.

        Returns:
            `step`, `next_step`, the discounted sum `reward`, and the `discount` for the value of
            `next_step`, which is 0 if that is terminal. With `alpha`, also `ids` and `weights`.

        Raises:
            tf.errors.FailedPreconditionError: there is no such step.
        """
        fields = self._fields
        column = fields.position_of(reward, "reward")
        dtype = fields.dtypes[column]
        if not (dtype.is_floating or dtype.is_integer):
            raise TypeError(f'The reward "{reward}" must be real numbers, not {dtype.name}.')
        step, next_step, rewards, discounts, ids, weights = self._draw(
            "draw_transitions",
            arguments.count(n, "n"),
            arguments.count(n_step, "n_step", least=1),
            arguments.real(discount, "discount"),
            self._beta(beta),
            stacks=self._depths(stack),
            reward_column=column,
            Real=tf.float64 if dtype is tf.float64 else tf.float32,
        )
        rewards, discounts, weights = arguments.constants([rewards, discounts, weights])
        drawn = fields.batch_of(step), fields.batch_of(next_step), rewards, discounts
        if self._is_prioritized:
            return PrioritizedTransitions(*drawn, ids, weights)
        return Transitions(*drawn)

    def count_transitions(
        self, n_step: int | tf.Tensor = 1, stack: Mapping[str, int] | None = None
    ) -> tf.Tensor:
        """How many steps `get_transitions` chooses from. It looks at every row held."""
        n_step = arguments.count(n_step, "n_step", least=1)
        return self._storage.run("count_transitions", n_step, max(self._depths(stack)))

    def get_windows(
        self,
        n: int | tf.Tensor,
        length: int | tf.Tensor,
        pad: Pad = False,
        beta: float | tf.Tensor | None = None,
    ) -> Nest | Windows | PrioritizedWindows:
        """Draws `n` windows with replacement: `length` consecutive steps of one episode.

        Args:
            n: how many.
            length: the steps in each. Without padding, a shorter episode is never drawn.
            pad: with "end" or True every step starts a window, with zeros past the episode's last
                step. With "start" every step ends one, with zeros before the episode's first.
            beta: with `alpha`, as for `PrioritizedBuffer.sample`; by default 1.

        Returns:
            The steps, each field of shape `(n, length, ...)`. With `pad`, `steps` and `mask`. With
            `alpha`, those two, `ids` and `weights`: a window has the id and the priority of its
            first step, or with `pad="start"` of its last.

        Raises:
            tf.errors.FailedPreconditionError: there is no such window.
        """
        n, length = arguments.count(n, "n"), arguments.count(length, "length", least=1)
        side = _side(pad)
        if side == "none" and beta is None and not self._is_prioritized:
            return self._fields.batch_of(self._draw("sample_windows", n, length))
        inputs = n, length, self._beta(beta)
        columns, mask, ids, weights = self._draw("draw_windows", *inputs, pad=side)
        steps = self._fields.batch_of(columns)
        if self._is_prioritized:
            return PrioritizedWindows(steps, mask, ids, *arguments.constants([weights]))
        return Windows(steps, mask)

    def count_windows(self, length: int | tf.Tensor, pad: Pad = False) -> tf.Tensor:
        """How many windows `get_windows` chooses from. It looks at every row held."""
        length = arguments.count(length, "length", least=1)
        return self._storage.run("count_windows", length, pad=_side(pad))

    def update_priorities(self, ids: Any, priorities: Any) -> None:
        """As `PrioritizedBuffer.update_priorities`, for drawn transitions or windows."""
        self._update_priorities(ids, priorities)

    def as_dataset(
        self,
        batch_size: int,
        length: int,
        pad: Pad = False,
        beta: float | tf.Variable | None = None,
    ) -> tf.data.Dataset:
        """`get_windows(batch_size, length, pad, beta)` without end."""
        batch_size, length = integer("batch_size", batch_size, 1), integer("length", length, 1)
        return endless_dataset(lambda: self.get_windows(batch_size, length, pad, beta))

    def transitions_dataset(self, batch_size: int, **options: Any) -> tf.data.Dataset:
        """`get_transitions(batch_size, **options)` without end. To anneal one, pass a variable."""
        batch_size = integer("batch_size", batch_size, 1)
        return endless_dataset(lambda: self.get_transitions(batch_size, **options))

    def save(self, path: paths.PathLike, episodes: bool = False, **options: Any) -> "Snapshot":
        """Stores the steps of this moment as a snapshot, for offline training.

        Args:
            path: as for `materialize`.
            episodes: by default the rows are those of `get_all`. If true, they go environment by
                environment, and each is a dict of "step", "env_id", "is_first", "is_last" and
                "is_terminal".
            **options: of `materialize`, such as `compression` and `name`.
        """
        read = self._get_episodes if boolean("episodes", episodes) else self.get_all
        return snapshot_of(read, path, options)

    def _get_episodes(self) -> dict[str, Any]:
        columns, *flags = self._read("read_episodes")
        named = zip(["env_id", "is_first", "is_last", "is_terminal"], flags, strict=True)
        return {"step": self._fields.batch_of(columns), **dict(named)}

    def _beta(self, beta: Any) -> Any:
        if beta is not None and not self._is_prioritized:
            raise ValueError("beta is for priorities. Make the TrajectoryBuffer with alpha=.")
        return arguments.real(1 if beta is None else beta, "beta")

    def _depths(self, stack: Mapping[str, int] | None) -> list[int]:
        """For each field; 0 where it has no stack."""
        depths = [0] * len(self._fields.names)
        if not isinstance(stack, Mapping | None):
            raise TypeError(f'stack must be a dict such as {{"obs": 4}}, not {stack!r}.')
        for name, depth in (stack or {}).items():
            depths[self._fields.position_of(name, "stack")] = integer("A stack's depth", depth, 1)
        return depths


def _environments(env_ids: Any) -> list[Any]:
    return [] if env_ids is None else [arguments.indices(env_ids, "env_ids")]


def _side(pad: Any) -> str:
    if not isinstance(pad, str):
        return "end" if boolean("pad", pad) else "none"
    if pad not in ("start", "end"):
        raise ValueError(f'pad must be "start", "end", True or False, not {pad!r}.')
    return pad
