"""Random changes to a nest, which reach into its arrays, its bytes and the JSON in its strings."""

import contextlib
import copy
import json
import math

import numpy as np

INTEGERS = (0, 1, -1, 2, 255, 2**31 - 1, 2**31, 2**48, 2**62, 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 0.5, 1e308, math.inf, math.nan)
STRANGERS = (None, True, 0, -1, 2**70, 0.5, "", "O", "\ud800", [], [None], [[]], {}, {"x": 0})


def mutated(value, random):
    """A changed copy. It keeps its own type, but the members of a dict or a list need not."""
    if isinstance(value, dict | list):
        return _of_container(value, random)
    if isinstance(value, np.ndarray):
        return _of_array(value, random)
    if isinstance(value, str):
        return mutated(value.encode(errors="replace"), random).decode(errors="replace")
    if isinstance(value, bytes):
        return _of_bytes(value, random)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return random.choice([*INTEGERS, *[value - 1, value + 1, 2 * value] * 3])
    return random.choice(FLOATS if isinstance(value, float) else STRANGERS)


def _of_container(container, random):
    container = copy.copy(container)
    keys = list(container if isinstance(container, dict) else range(len(container)))
    if not keys:
        return {"x": 0} if isinstance(container, dict) else [random.choice(STRANGERS)]
    (key,) = random.choices(keys, [len(repr(container[key])) ** 0.7 + 3 for key in keys])
    # The larger a member, the likelier that the change is inside it.
    if random.random() > 1.5 / (len(repr(container[key])) + 5) ** 0.5:
        container[key] = mutated(container[key], random)
    elif (choice := random.randrange(5)) == 0:
        del container[key]
    elif choice == 1 and isinstance(container, list):
        container.insert(key, container[key])
    elif choice == 2:
        container[key] = container[random.choice(keys)]
    else:
        container[key] = random.choice(STRANGERS)
    return container


def _of_array(array, random):
    """A scalar stays one."""
    if array.ndim and (not array.size or random.random() < 0.2):
        shape, axis = list(array.shape), random.randrange(array.ndim)
        shape[axis] = random.choice([0, 1, shape[axis] + 1])
        filler = array if array.size else np.array(b"" if array.dtype == object else 0, array.dtype)
        return np.resize(filler, random.choice([shape, shape, shape[1:], [*shape, 1]]))
    array, place = array.copy(), random.randrange(array.size)
    new = mutated(array.item(place), random)
    with np.errstate(all="ignore"):
        array.flat[place] = np.uint64(new % 2**64).astype(array.dtype) if type(new) is int else new
    return array


def _of_bytes(content, random):
    if content.startswith((b"{", b"[")) and random.random() < 0.9:
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(mutated(json.loads(content), random)).encode()
    start = random.randrange(len(content) + 1)
    number = random.choice(INTEGERS).to_bytes(8, "little", signed=True)
    new, size = random.choice(
        [
            *[(random.randbytes(1), 1)] * 3,
            (number, 8),
            (b"", random.choice([1, 8, len(content)])),
            (content[start : start + 8], 0),
            (b"[" * 5000, 0),
        ]
    )
    if len(new) == size == 8:
        start -= start % 8
    return content[:start] + new + content[start + size :]
