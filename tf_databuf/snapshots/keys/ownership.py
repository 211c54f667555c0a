"""Tells the user's own code, which is hashed, from installed libraries, which count by name."""

import functools
import importlib
import importlib.util
import json
import os
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

# These count by name even when they run from a checkout.
_FRAMEWORKS = ("tf_databuf", "tensorflow", "keras", "numpy")
_SITE_FOLDERS = ("site-packages", "dist-packages")

# A public function that has moved counts under the name that it had when it was released.
_RELEASED_NAMES = {
    f"tf_databuf.{present}": f"tf_databuf.{released}"
    for present, released in {
        "sequences.batch_sequences_with_states": (
            "sequences.batch_iterator.batch_sequences_with_states"
        ),
        "snapshots.migration.legacy.legacy_snapshot": "snapshots.legacy.legacy_snapshot",
        "snapshots.migration.stock_import.import_snapshot": (
            "snapshots.stock_import.import_snapshot"
        ),
        "snapshots.writing.materializing.materialize": "snapshots.materializing.materialize",
        "snapshots.writing.transformation.snapshot": "snapshots.transformation.snapshot",
    }.items()
}


@functools.cache
def is_own_file(name: str) -> bool:
    """Whether code from this file is the user's. So is code from no file, as in a notebook."""
    if name.startswith("<"):
        return not name.startswith("<frozen")
    path = Path(os.path.abspath(name))
    for folder in path.parents:
        if folder.name in _SITE_FOLDERS:
            top = path.relative_to(folder).parts[0]
            return top not in _FRAMEWORKS and top in _installed_from_source(folder)
    package = Path(__file__).parents[2]
    return not (path.is_relative_to(sysconfig.get_path("stdlib")) or path.is_relative_to(package))


def is_own_module(module: ModuleType | None) -> bool:
    if module is None:
        return True
    attributes = vars(module)  # getattr() would make a lazy module load.
    name = attributes.get("__name__", "")
    if name.partition(".")[0] in (*_FRAMEWORKS, *sys.builtin_module_names, "autograph"):
        return False
    location = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    return is_own_file(location) if location else name not in sys.stdlib_module_names


def is_own_class(cls: type) -> bool:
    framework = str(cls.__module__).partition(".")[0] in _FRAMEWORKS
    is_python = bool(cls.__flags__ & (1 << 9))  # Py_TPFLAGS_HEAPTYPE
    return is_python and not framework and is_own_module(sys.modules.get(cls.__module__))


def library_name(value: Any) -> str | None:
    """The name under which `value` counts, if a library offers it."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    name = getattr(value, "__qualname__", "")
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if module is None or found is not value or is_own_module(module):
        return None
    present = f"{module.__name__}.{name}"
    return _RELEASED_NAMES.get(present, present)


def own_imports(name: str, names: Any, level: int, scope: dict[str, Any]) -> list[ModuleType]:
    """Runs an import statement from inside a function now, if it imports the user's code."""
    top = name.partition(".")[0]
    try:
        if level == 0 and not is_own_module(sys.modules.get(top) or _outline_of(top)):
            return []
        return [importlib.__import__(name, scope, None, names or (), level)]
    except ImportError:
        return []


def _outline_of(name: str) -> ModuleType:
    """An empty module in the place of one that is not imported yet."""
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise ImportError(name)
    module = ModuleType(name)
    module.__file__ = spec.origin if spec.has_location else None
    module.__path__ = list(spec.submodule_search_locations or ())
    return module


@functools.cache
def _installed_from_source(site: Path) -> frozenset[str]:
    """The top-level names that pip installed from a folder or a repository (PEP 610)."""
    names: set[str] = set()
    for origin in site.glob("*.dist-info/direct_url.json"):
        try:
            from_source = {"dir_info", "vcs_info"} & set(json.loads(origin.read_bytes()))
            if from_source and origin.with_name("INSTALLER").read_text().strip() != "conda":
                files = origin.with_name("RECORD").read_text().splitlines()
                names.update(line.split(",")[0].split("/")[0] for line in files)
        except (OSError, ValueError, TypeError):
            continue
    return frozenset(names)
