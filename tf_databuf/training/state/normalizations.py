"""Keras's `Normalization` computes with copies of its weights, which a restore does not reach."""

import keras

from tf_databuf import _tf_private


class Statistics:
    """Those that the script has adapted, perhaps to other rows than when the run began."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._given = [
            (layer, _weights(layer))
            for layer in _tf_private.models.layers_in(model)
            if isinstance(layer, keras.layers.Normalization)
        ]

    def catch_up(self) -> bool:
        """Has the model compute with the restored weights. True if that changes what it does."""
        has_changed = False
        for layer, given in self._given:
            if given and _weights(layer) != given:
                before = _copies(layer)
                layer.finalize_state()
                are_views = keras.backend.backend() == "torch"  # The restore has changed them.
                has_changed |= are_views or _copies(layer) != before
        if has_changed:
            model = self._model  # Its traces hold the copies. Keras makes these again on demand.
            model.train_function = model.test_function = model.predict_function = None
        return has_changed


def _weights(layer: keras.layers.Normalization) -> list[bytes]:
    return [each.tobytes() for each in layer.get_weights()]


def _copies(layer: keras.layers.Normalization) -> list[bytes]:
    return [keras.ops.convert_to_numpy(each).tobytes() for each in (layer.mean, layer.variance)]
