"""The way back from what `freezing` makes."""

import collections
import copy
import dataclasses
import enum
import pathlib
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_databuf import checks
from tf_databuf.checks import is_a
from tf_databuf.training import backends
from tf_databuf.training.state.freezing import COLLECTIONS, Freezer, name_of, option_of

_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float)}


class CannotThawError(Exception):
    """This process has nothing that could take a part of the value."""


class Thawer:
    """Gives frozen values back, reusing the objects that this process has in their place."""

    def __init__(self, freezer: Freezer) -> None:
        self._freezer = freezer

    def thaw(self, nest: Any, current: Any, in_place: bool) -> Any:
        """The frozen value. `current` is what stands in its place now, and may be reused."""
        match nest:
            case ("other", name) if name_of(type(current)) == name:
                return current
            case ("array", array):
                array = np.asarray(array)
                fits = type(current) is np.ndarray and current.flags.writeable
                if (
                    in_place
                    and fits
                    and (current.shape, current.dtype) == (array.shape, array.dtype)
                ):
                    current[...] = array
                    return current
                return np.array(array)
            case ("scalar", array):
                return np.asarray(array)[()]
            case ("bytes of array", dtype, shape, content):
                return np.frombuffer(content, dtype).reshape(shape).copy()
            case ("items of array", shape, items):
                array = np.empty(len(items), object)
                for index, item in enumerate(items):
                    array[index] = self.thaw(item, None, False)
                return array.reshape(shape)
            case ("tensor", tensor):
                with checks.parsing("A saved tensor"):
                    return tf.constant(tensor[0], tensor[1])
            case ("of backend", frozen):
                return backends.current().thaw(frozen, current)
            case ("frame", names, columns):
                return _thaw_frame(names, [self.thaw(c, None, False) for c in columns], current)
            case ("variables", name, options, arrays):
                return self._thaw_variables(name, options, arrays, current)
            case ("generator", name, state):
                return _thaw_generator(name, state, current)
            case ("state dict", name, state) if name_of(type(current)) == name:
                return self._thaw_state_dict(state, current)
            case ("path", text):
                return pathlib.Path(text)
            case ("complex", real, imaginary):
                return complex(real, imaginary)
            case ("range", start, stop, step):
                return range(start, stop, step)
            case ("bytearray", content):
                return bytearray(content)
            case ("member", name, member):
                return self._class_named(name, current)[member]
            case ("collection", name, option, items):
                return self._thaw_collection(name, option, items, current, in_place)
            case ("record", name, attributes):
                kind = self._class_named(name, current)
                if type(current) is not kind:
                    current = kind.__new__(kind)
                elif not in_place:
                    current = copy.copy(current)
                for key, item in attributes.items():
                    old = getattr(current, key, None)
                    if (new := self.thaw(item, old, in_place)) is not old or not hasattr(
                        current, key
                    ):
                        object.__setattr__(current, key, new)
                return current
            case (_, *_):
                raise CannotThawError
        return nest

    def _thaw_variables(self, name: Any, trainable: bool, arrays: list[Any], current: Any) -> Any:
        arrays = list(map(np.asarray, arrays))
        variables = self._freezer.own_variables(current) if name_of(type(current)) == name else None
        if variables is not None and len(variables) == len(arrays):
            pairs = list(zip(variables, arrays, strict=True))
            if all(tf.TensorShape(a.shape).is_compatible_with(v.shape) for v, a in pairs):
                for variable, array in pairs:
                    variable.assign(array)
                return current
        kind = _find(name)
        if len(arrays) == 1 and kind is not None:
            if issubclass(kind, keras.Variable):
                return keras.Variable(arrays[0], dtype=arrays[0].dtype.name, trainable=trainable)
            if issubclass(kind, tf.Variable):
                return tf.Variable(arrays[0], trainable=trainable)
        raise CannotThawError

    def _thaw_state_dict(self, state: Any, current: Any) -> Any:
        try:
            current.load_state_dict(self.thaw(state, current.state_dict(), in_place=False))
        except (LookupError, RuntimeError, ValueError) as error:  # The script has changed it.
            raise CannotThawError from error
        return current

    def _thaw_collection(
        self, name: Any, option: Any, items: list[Any], current: Any, in_place: bool
    ) -> Any:
        kind = self._class_named(name, current)
        is_same = type(current) is kind
        if issubclass(kind, dict):
            old = current if is_same else {}
            keys = [self.thaw(each, None, False) for each in items[::2]]
            contents: Any = {
                key: self.thaw(item, old.get(key), in_place)
                for key, item in zip(keys, items[1::2], strict=True)
            }
        else:
            olds = iter(current if is_same else ())
            contents = [self.thaw(each, next(olds, None), in_place) for each in items]
        if issubclass(kind, tuple | frozenset):
            return getattr(kind, "_make", kind)(contents)
        # The script's own collection keeps its options, such as a deque's maxlen.
        if is_same and (in_place or option_of(current) == option):
            target = current if in_place else copy.copy(current)
        elif issubclass(kind, collections.deque):
            target = kind(maxlen=option)
        elif issubclass(kind, collections.defaultdict):
            if option not in _FACTORIES:
                raise CannotThawError
            target = kind(_FACTORIES[option])
        else:
            target = kind.__new__(kind)
        target.clear()
        (target.update if isinstance(target, dict | set) else target.extend)(contents)
        return target

    def _class_named(self, name: Any, current: Any) -> Any:
        kind = type(current) if name_of(type(current)) == name else _find(name)
        if kind is None:
            raise CannotThawError
        is_data = issubclass(kind, (*COLLECTIONS, enum.Enum, types.SimpleNamespace))
        if not (
            is_data
            or kind is type(current)
            or self._freezer.is_users(kind)
            or dataclasses.is_dataclass(kind)
        ):
            raise CannotThawError
        return kind


def _find(name: tuple[str, str]) -> Any:
    """The class of that name, if its module is loaded. A checkpoint never causes an import."""
    module, path = name
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else None


def _thaw_frame(names: str, columns: list[np.ndarray], current: Any) -> Any:
    """`columns` begin with the index. Their labels and dtypes are those of `current`."""
    if not is_a(current, "pandas", "DataFrame") or repr([*current.columns]) != names:
        raise CannotThawError
    index, *values = columns
    frame = type(current)(dict(enumerate(values)), index=list(index))
    if len(current):  # The dtypes of an empty one say nothing.
        frame = frame.astype(dict(enumerate(current.dtypes)))
    return frame.set_axis(current.columns, axis=1).rename_axis(current.index.names)


def _thaw_generator(name: Any, state: Any, current: Any) -> Any:
    if name == name_of(random.Random):
        generator = current if type(current) is random.Random else random.Random()
        generator.setstate(state)
        return generator
    bits: Callable[[], Any] = getattr(np.random, state["bit_generator"])
    if name[1] == "RandomState":
        legacy = (
            current if isinstance(current, np.random.RandomState) else np.random.RandomState(bits())
        )
        legacy.set_state(state)
        return legacy
    if not (isinstance(current, np.random.Generator) and type(current.bit_generator) is bits):
        current = np.random.Generator(bits())
    current.bit_generator.state = state
    return current
