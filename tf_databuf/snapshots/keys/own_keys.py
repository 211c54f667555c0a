"""`tdb.keyed`: lets an object count in a snapshot's key by something other than its state."""

import weakref
from typing import Any, TypeVar

_Value = TypeVar("_Value")

# By id: what keeps the id meaningful, and the key. An attribute would end up in the pickle.
_keys: dict[int, tuple[object, object]] = {}


def keyed(value: _Value, key: object) -> _Value:
    """Has `value` count in snapshot keys by its class and `key` alone, and returns it.

    It is for an object that a generator or a `py_function` uses, and that holds something which
    differs from run to run or cannot be hashed. A class can give the key of its instances
    with a method `__snapshot_key__(self)` instead.

    >>> import argparse, uuid
    >>> def stored(args):
    ...     tdb.keyed(args, args.size)
    ...     spec = tf.TensorSpec([], tf.int32)
    ...     rows = tf.data.Dataset.from_generator(lambda: range(args.size), output_signature=spec)
    ...     return tdb.materialize(rows, "snapshots").path
    >>> runs = [argparse.Namespace(size=3, run_id=uuid.uuid4()) for _ in range(2)]
    >>> stored(runs[0]) == stored(runs[1])
    True

    Args:
        value: this very object, function or class, and no copy of it.
        key: all about `value` that decides the rows, such as a name or a vocabulary. It is hashed
            like any Python value, when a snapshot is applied.
    """
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        raise TypeError(
            f"tdb.keyed takes an object, not the plain value {value!r}, which Python may share "
            "between unrelated places. Give the key to the object that holds it."
        )
    if key is value:
        raise ValueError("tdb.keyed needs a key other than the object itself.")
    number, forget = id(value), _keys.pop
    try:
        holder: object = weakref.ref(value, lambda _: forget(number, None))
    except TypeError:  # Such as a dict, which then lives as long as the process.
        holder = value
    _keys[number] = holder, key
    return value


def own_key(value: Any) -> tuple[object] | None:
    """The key that `value` was given, if any."""
    if id(value) in _keys:
        return (_keys[id(value)][1],)
    method = getattr(type(value), "__snapshot_key__", None)
    return None if method is None else (method(value),)
