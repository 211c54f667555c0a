"""A Keras wrapper that lets a recurrent layer go on where the previous batch ended."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.checks import format_version, integer
from tf_databuf.sequences import arguments

# A Keras variable has a fixed shape, but the batch size may be unknown or vary. So there is room
# for this many rows, or for as many as have this many state values.
_DEFAULT_ROWS = 1024
_DEFAULT_VALUES = 2**22

_FORMAT_VERSION = 1  # Of the config, and of the weights that are saved with it.


@keras.saving.register_keras_serializable(package="tf_databuf")
class CarryState(keras.layers.Layer):
    """Starts each batch row of a recurrent layer from the state that the row last ended with.

    Call it with the "start" and "mask" features that `segment` makes. Gradients stop at the
    start of a segment. Calls with `training=True` have one state, and all others another. Both
    are non-trainable weights, and so are part of checkpoints and saved models.

    >>> import keras
    >>> layer = tdb.CarryState(keras.layers.GRU(4))
    >>> x = tf.ones([1, 6, 2])
    >>> _ = layer(x[:, :3], start=tf.constant([True]))
    >>> np.allclose(layer(x[:, 3:], start=tf.constant([False])), layer.layer(x), atol=1e-6)
    True

    Args:
        layer: an LSTM, a GRU or any other `keras.layers.RNN` that runs forwards and is not
            stateful. The wrapper returns what it returns.
        max_batch_size: the most rows of a batch, over all replicas. By default 1,024, or fewer if
            a row's state has over 4,096 values; but at least the batch size at build time.
    """

    def __init__(
        self, layer: keras.layers.RNN, max_batch_size: int | None = None, **kwargs: Any
    ) -> None:
        if (backend := keras.backend.backend()) != "tensorflow":
            raise ValueError(
                f"CarryState works only on Keras's TensorFlow backend, and this is {backend}. Set "
                "KERAS_BACKEND=tensorflow."
            )
        if not isinstance(layer, keras.layers.RNN):
            found = (
                f"the class {layer.__name__}" if isinstance(layer, type) else type(layer).__name__
            )
            raise TypeError(
                f"CarryState wraps a keras.layers.RNN, such as LSTM(64), but got {found}."
            )
        if layer.stateful:
            raise ValueError("CarryState keeps the state itself. Give it stateful=False.")
        if layer.go_backwards:
            raise ValueError("CarryState needs go_backwards=False: segments come in time order.")
        if max_batch_size is not None:
            max_batch_size = integer("max_batch_size", max_batch_size, 1, arguments.INT32_MAX)
        kwargs.setdefault("dtype", layer.dtype_policy)
        super().__init__(**kwargs)
        self.layer = layer
        self.max_batch_size = max_batch_size
        self.supports_masking = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Checks here and not in `call`, which Keras skips while it builds a functional model."""
        given = dict(zip(("sequences", "start", "mask"), args, strict=False), **kwargs)
        if given.get("start") is None:
            raise ValueError(
                'CarryState needs the "start" feature of tdb.segment, but got only the sequences. '
                'Call it as layer(x, features["start"], mask=features["mask"]), in a functional '
                "keras.Model or a subclass. keras.Sequential cannot pass a second input."
            )
        for name, rank, expected in [("start", 1, "(batch,)"), ("mask", 2, "(batch, steps)")]:
            shape = tf.TensorShape(getattr(given.get(name), "shape", None))
            if shape.rank not in (None, rank) and shape[rank:] != [1]:
                raise ValueError(
                    f'CarryState: "{name}" has shape {shape}, but must have shape {expected}. '
                    "Give it the feature of that name from tdb.segment."
                )
        return super().__call__(*args, **kwargs)

    def build(self, sequences_shape: Any) -> None:
        if not self.layer.built:
            self.layer.build(sequences_shape)
            self.layer.built = True
        shapes = [state.shape[1:] for state in tf.nest.flatten(self.layer.get_initial_state(1))]
        affordable = _DEFAULT_VALUES // sum(shape.num_elements() for shape in shapes)
        known = (sequences_shape[0] or 1) * tf.distribute.get_strategy().num_replicas_in_sync
        self._rows = self.max_batch_size or max(known, min(_DEFAULT_ROWS, affordable))

        def add_states(mode: str) -> list[keras.Variable]:
            return [
                self.add_weight(
                    name=f"{mode}_state_{i}",
                    shape=(self._rows, *shape),
                    initializer="zeros",
                    trainable=False,
                    autocast=False,
                    aggregation="only_first_replica",
                )
                for i, shape in enumerate(shapes)
            ]

        self.training_states = add_states("training")
        self.evaluation_states = add_states("evaluation")
        # tf.train.Checkpoint does not look into a Keras layer's lists, only at its attributes.
        for variable in (*self.training_states, *self.evaluation_states):
            setattr(self, variable.name, variable)

    def call(
        self,
        sequences: tf.Tensor,
        start: tf.Tensor,
        mask: tf.Tensor | None = None,
        sequences_mask: tf.Tensor | None = None,
        training: bool | None = False,
    ) -> Any:
        """Runs the layer over one batch of segments.

        Args:
            sequences: of shape (batch, steps, ...).
            start: of shape (batch,), true for rows that begin from the layer's initial state.
            mask: of shape (batch, steps), false for steps that leave the state as it is.
            sequences_mask: the mask of an earlier layer, which Keras fills in. Both masks apply.
            training: which of the two states to use. It is also passed to the layer.
        """
        stored = self.training_states if training else self.evaluation_states
        size = tf.shape(sequences)[0]
        start = tf.reshape(tf.cast(start, tf.bool), [size])
        first_row, total = self._place_in_global_batch(sequences)

        initial = self.layer.get_initial_state(size)
        before = [
            _by_row(start, fresh, tf.cast(variable[first_row : first_row + size], fresh.dtype))
            for fresh, variable in zip(tf.nest.flatten(initial), stored, strict=True)
        ]
        masks = [tf.cast(given, tf.bool) for given in (mask, sequences_mask) if given is not None]
        mask = masks[0] & masks[-1] if masks else None
        outputs, after = self._run(sequences, initial, before, mask, training)

        for variable, state in zip(stored, after, strict=True):
            rows = _from_all_replicas(tf.cast(tf.stop_gradient(state), variable.dtype))
            variable.assign(tf.ensure_shape(tf.concat([rows, variable[total:]], 0), variable.shape))
        if mask is not None and self.layer.return_sequences:
            _tf_private.models.set_keras_mask(outputs, mask)
        if self.layer.return_state:
            return outputs, *tf.nest.pack_sequence_as(initial, after)
        return outputs

    def _place_in_global_batch(self, sequences: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """This replica's first row, and the number of rows of all replicas."""
        problem = f"CarryState has room for {self._rows} rows. Give it a larger max_batch_size."
        if (sequences.shape[0] or 0) > self._rows:  # XLA drops the assertion below.
            raise ValueError(problem)
        sizes = _from_all_replicas(tf.shape(sequences)[:1])
        total = tf.reduce_sum(sizes)
        replicas = tf.distribute.get_replica_context()
        earlier = sizes[: replicas.replica_id_in_sync_group if replicas else 0]
        # Otherwise a later op may fail first, with a message about shapes.
        with tf.control_dependencies([tf.debugging.Assert(total <= self._rows, [problem])]):
            return tf.reduce_sum(earlier), tf.identity(total)

    def _run(
        self,
        sequences: tf.Tensor,
        structure: Any,
        before: list[tf.Tensor],
        mask: tf.Tensor | None,
        training: bool | None,
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The layer's outputs, and its flat states after the last step that counts."""
        # cuDNN refuses a row without steps. Such a row runs, and what it computes is discarded.
        idle = None if mask is None else ~tf.reduce_any(mask, axis=1)
        with _returning_state(self.layer):
            outputs, *states = self.layer(
                sequences,
                initial_state=tf.nest.pack_sequence_as(structure, before),
                mask=None if idle is None else mask | idle[:, None],
                training=training,
            )
        after = tf.nest.flatten(states)
        if idle is None:
            return outputs, after
        kept = [_by_row(idle, old, new) for old, new in zip(before, after, strict=True)]
        return _by_row(idle, tf.zeros([], outputs.dtype), outputs), kept

    def compute_output_shape(self, sequences_shape: Any) -> Any:
        return self.layer.compute_output_shape(sequences_shape)

    def compute_mask(self, sequences: Any, mask: Any) -> Any:
        return self.layer.compute_mask(sequences, mask)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "format_version": _FORMAT_VERSION,
            "layer": keras.saving.serialize_keras_object(self.layer),
            "max_batch_size": self.max_batch_size,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CarryState":
        config = dict(config)
        format_version("The saved CarryState", config.pop("format_version", None), _FORMAT_VERSION)
        return cls(**{**config, "layer": keras.saving.deserialize_keras_object(config["layer"])})


def _by_row(condition: tf.Tensor, chosen: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    """`tf.where` with one condition for each row."""
    return tf.where(condition[(..., *[None] * (otherwise.shape.rank - 1))], chosen, otherwise)


def _from_all_replicas(rows: tf.Tensor) -> tf.Tensor:
    """Every replica stores all rows, so that a checkpoint has them all."""
    replicas = tf.distribute.get_replica_context()
    if replicas is None or replicas.num_replicas_in_sync == 1:
        return rows
    return replicas.all_gather(rows, axis=0)


@contextlib.contextmanager
def _returning_state(layer: keras.layers.RNN) -> Iterator[None]:
    """The layer stays as its owner made it, who may also call it on whole sequences."""
    original = layer.return_state, layer.supports_masking
    # Without the second, some versions of Keras warn that an RNN loses the mask it is given.
    layer.return_state = layer.supports_masking = True
    try:
        yield
    finally:
        layer.return_state, layer.supports_masking = original
