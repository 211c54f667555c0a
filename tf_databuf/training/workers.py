"""The processes that train together."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf


class Workers:
    """This process among those of a strategy.

    Attributes:
        count: how many there are.
        index: this one's place, from 0.
        replicas: how many replicas they have together.
        local_replicas: how many each has.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        if isinstance(strategy, tf.distribute.TPUStrategy | tf.distribute.ParameterServerStrategy):
            raise ValueError(
                f"tdb.fit does not run under {type(strategy).__name__}. Use MirroredStrategy or "
                "MultiWorkerMirroredStrategy."
            )
        self._strategy = strategy
        self.replicas = strategy.num_replicas_in_sync
        self.local_replicas = len(strategy.extended.worker_devices) if self.replicas > 1 else 1
        self.count = self.replicas // self.local_replicas
        self.index = 0
        if self.count > 1:
            ids = strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group
            )
            self.index = int(strategy.experimental_local_results(ids)[0]) // self.local_replicas
            self._sum = tf.function(
                self._sum_over_replicas, input_signature=[tf.TensorSpec([None, None], tf.int64)]
            )

    def exchange(self, numbers: Sequence[int]) -> np.ndarray:
        """Every worker's `numbers`, a row each. All must call it, with as many numbers."""
        table = np.zeros((self.count, len(numbers)), np.int64)
        table[self.index] = numbers
        return table if self.count == 1 else self._sum(table).numpy() // self.local_replicas

    def _sum_over_replicas(self, table: tf.Tensor) -> tf.Tensor:
        return self._strategy.reduce("SUM", self._strategy.run(tf.identity, (table,)), axis=None)
