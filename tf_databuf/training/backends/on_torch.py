"""Training on PyTorch, whose modules, optimizers and generators have state beside Keras's."""

import contextlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch

from tf_databuf import _tf_private
from tf_databuf.training.backends.backend import Backend, Variable
from tf_databuf.training.backends.foreign_step import ForeignStep, as_array
from tf_databuf.training.backends.step import Function, Logs
from tf_databuf.training.backends.usage import Usage

_STATEFUL = (
    *(torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler),
    *(torch.Generator, torch.nn.Module),
)


class TorchStep(ForeignStep):
    """Calls Keras's own function. Only a step shows all optimizers, such as the two of a GAN."""

    builds_by_stepping = True

    def __init__(self, *arguments: Any) -> None:
        distributed = torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            raise ValueError(
                "tdb.fit runs PyTorch in one process, and torch.distributed is initialized. "
                "Several workers need KERAS_BACKEND=tensorflow."
            )
        super().__init__(*arguments)

    def __call__(self, batch: Any, number: int) -> Logs:
        if not self._model.training:  # A callback has evaluated. A resumed run would not know.
            self._model.train()
        with self._compiling_by_shape():
            return self._function([self._take(batch)])

    def build(self, example: Any) -> tuple[Usage, Logs]:
        self._prepare(example)
        self.switches.put(self.traced_with.setdefault("first step", self.switches.changes()))
        logs = self(example, 0)
        self.switches.changes()  # Takes note of the attributes that the step has added.
        return Usage(), logs

    def test_function(
        self, function: Function, watched: Callable[[Function], Function], *arguments: Any
    ) -> Any:
        with self._compiling_by_shape():
            return function(*arguments)

    def _find_traces(self) -> None:
        self._model.make_train_function()
        self._function = self._model.train_function

    def _convert(self, batch: Any) -> Any:
        return keras.tree.map_structure(_as_tensor, batch)

    def _compiling_by_shape(self) -> contextlib.AbstractContextManager[Any]:
        """Otherwise a batch's kernels would depend on the shapes that this process has seen."""
        if not self._model.jit_compile:
            return contextlib.nullcontext()
        return torch._dynamo.config.patch(automatic_dynamic_shapes=False)


class Torch(Backend):
    step = TorchStep

    def variables_of(self, layer: keras.Layer) -> list[Variable]:
        buffers = [
            _Attribute(module, name)
            for module in _modules_in(layer).values()
            for name, _ in module.named_buffers(recurse=False)
            if name in module.state_dict()  # The others are caches.
        ]
        parameters = [  # Keras has variables for those of a module, but not for a bare one.
            _Attribute(each, name)
            for each in _tf_private.models.layers_in(layer)
            for name, _ in torch.nn.Module.named_parameters(each, recurse=False)
        ]
        return [*layer.variables, *buffers, *parameters]

    def parts_of(self, layer: keras.Layer) -> list[Any]:
        return [*_modules_in(layer).values(), *_held_by(layer).values()]

    def freeze(self, value: Any) -> Any:
        if isinstance(value, torch.Generator):
            return str(value.device), _bytes_of(value.get_state())
        return keras.ops.convert_to_numpy(value) if isinstance(value, torch.Tensor) else None

    def thaw(self, frozen: Any, current: Any = None) -> Any:
        if isinstance(frozen, tuple):
            if not isinstance(current, torch.Generator):
                current = torch.Generator(frozen[0])
            return current.set_state(_state_from(frozen[1]))
        tensor = _exact_tensor(frozen)
        if not isinstance(current, torch.Tensor):
            return tensor
        if current.requires_grad and current.is_leaf and current.shape == tensor.shape:
            current.detach().copy_(tensor)  # An optimizer may know it by its identity.
            return current
        return tensor.to(current.device)

    def generators(self) -> dict[str, Any]:
        states = {"torch": _bytes_of(torch.get_rng_state())}
        for index in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
            states[f"torch cuda:{index}"] = _bytes_of(torch.cuda.get_rng_state(index))
        return states

    def set_generators(self, states: dict[str, Any]) -> None:
        if "torch" in states:
            torch.set_rng_state(_state_from(states["torch"]))
        for index in range(torch.cuda.device_count()):
            if state := states.get(f"torch cuda:{index}"):
                torch.cuda.set_rng_state(_state_from(state), index)

    def stateful_in(self, model: keras.Layer) -> dict[str, Any]:
        return {
            place: _Generator(value) if isinstance(value, torch.Generator) else value
            for place, value in _held_by(model).items()
        }


def _modules_in(layer: keras.Layer) -> dict[int, torch.nn.Module]:
    return {id(m): m for each in _tf_private.models.layers_in(layer) for m in each.modules()}


def _held_by(model: keras.Layer) -> dict[str, Any]:
    """By their places, the objects with a state that neither Keras nor PyTorch lists."""
    modules = _modules_in(model)
    return {
        place: value
        for path, layer in _tf_private.models.layers_by_path(model).items()
        for name, attribute in vars(layer).items()
        for place, value in _stateful_at(f"{path}.{name}", attribute)
        if id(value) not in modules and not isinstance(value, keras.Layer)
    }


def _stateful_at(place: str, value: Any) -> list[tuple[str, Any]]:
    """The value itself, or the items of a list, tuple or dict."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [(f"{place}[{key!r}]", each) for key, each in items if isinstance(each, _STATEFUL)]
    return [(place, value)] if isinstance(value, _STATEFUL) else []


class _Attribute:
    """A module's tensor, such as the running mean of a `BatchNorm1d`, which it may replace."""

    def __init__(self, module: torch.nn.Module, name: str) -> None:
        self._module, self._name = module, name
        tensor = getattr(module, name)
        self.dtype, self.shape = keras.backend.standardize_dtype(tensor.dtype), tuple(tensor.shape)

    def numpy(self) -> np.ndarray:
        return keras.ops.convert_to_numpy(getattr(self._module, self._name))

    def assign(self, value: np.ndarray) -> None:
        getattr(self._module, self._name).detach().copy_(_exact_tensor(value))


class _Generator:
    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def state_dict(self) -> bytes:
        return _bytes_of(self._generator.get_state())

    def load_state_dict(self, state: bytes) -> None:
        self._generator.set_state(_state_from(state))


def _as_tensor(leaf: Any) -> torch.Tensor | None:
    """Of the dtype that `model.fit` would give it."""
    return None if leaf is None else keras.ops.convert_to_tensor(as_array(leaf))


def _exact_tensor(value: Any) -> torch.Tensor:
    array = np.asarray(value)
    return keras.ops.convert_to_tensor(array, array.dtype.name)


def _bytes_of(state: torch.Tensor) -> bytes:
    return state.numpy().tobytes()


def _state_from(content: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


BACKEND = Torch()
