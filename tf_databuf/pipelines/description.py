"""How one of our own datasets says what it is."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Description:
    """One transformation or source, without its inputs.

    Attributes:
        op: the name of its op.
        identity: what decides its elements: plain values, tensors and concrete functions, in nests.
            Checkpoints hold a digest of it. An entry that is None does not count, so a new argument
            is None at its default.
        layout: the batch size and the shard, which decide who gets a row in which step.
        is_symbolic: whether its position means the same under any layout.
        counts_epochs: whether each new iterator takes the next order.
        is_endless: whether one iterator goes on from epoch to epoch.
        stores_input: whether it runs its input only until one pass has stored all of it.
        waits_for_dead_writers: whether it stores nothing while a killed pass counts as pending.
    """

    op: str
    identity: Mapping[str, Any]
    layout: Mapping[str, int] = dataclasses.field(default_factory=dict)
    is_symbolic: bool = False
    counts_epochs: bool = False
    is_endless: bool = False
    stores_input: bool = False
    waits_for_dead_writers: bool = False

    @classmethod
    def of_epochs(cls, op: str, arguments: Mapping[str, Any], varies: bool) -> "Description":
        """A source that goes through epochs, from its op's arguments other than its path.

        Args:
            op: the name of its op.
            arguments: those that are None do not count.
            varies: whether its epochs differ.
        """
        layout = ("batch_size", "shard_index", "num_shards")
        return cls(
            op,
            identity={name: value for name, value in arguments.items() if name not in layout},
            layout={name: arguments[name] for name in layout if name in arguments},
            is_symbolic=True,
            counts_epochs=varies and arguments["epoch"] == -1,
            is_endless=arguments["num_epochs"] == -1,
        )


class Described(abc.ABC):
    """A mixin for a dataset."""

    @abc.abstractmethod
    def description(self) -> Description: ...

    def over(self, *inputs: Any) -> Any:
        """The same transformation of other datasets, or None where that is not offered."""
        return None
