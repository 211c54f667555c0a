"""Lets Keras load a model with our layer after `import tf_databuf`, which imports no Keras."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def register_layers() -> None:
    """Registers them now if Keras is imported, and otherwise once it is."""
    if keras := sys.modules.get("keras"):
        _register(keras)
    else:
        sys.meta_path.insert(0, _KerasFinder())


class _CarryStateStandIn:
    """Holds the layer's place in the registry, until the layer's module is imported."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        from tf_databuf import CarryState

        return CarryState.from_config(config)


def _register(keras: ModuleType) -> None:
    if hasattr(keras, "saving"):  # Any package may go by that name.
        keras.saving.get_custom_objects().setdefault("tf_databuf>CarryState", _CarryStateStandIn)


class _KerasFinder:
    """Leaves the search for Keras to the other finders, and wraps the loader that they give."""

    _is_searching = False  # Python holds its import lock around `find_spec`.

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "keras" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _RegisteringLoader(spec.loader)
        return spec


class _RegisteringLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module)
