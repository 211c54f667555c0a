"""Nests of NumPy arrays, and objects with `state_dict`. tests/frameworks has JAX and PyTorch."""

import collections
import copy
import random
import re
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

import tf_databuf as tdb
from tests.processes import in_new_process
from tf_databuf.training.nests import stored
from tf_databuf.training.saving import capture

Pair = collections.namedtuple("Pair", "first second")
BFLOAT16 = np.dtype(tf.bfloat16.as_numpy_dtype)


class Box:
    """Takes its state in place, as a PyTorch module does."""

    def __init__(self, value, size=3):
        self.array = np.full(size, value, np.float32)

    def state_dict(self):
        return {"array": self.array}

    def load_state_dict(self, state):
        self.array[0] = state["array"][0]
        self.array[:] = state["array"]


def exactly(value):
    """What `==` compares by type and bit for bit."""
    if isinstance(value, np.ndarray | np.generic):
        fields = value.dtype.names  # The bytes between them mean nothing.
        data = [exactly(value[name]) for name in fields] if fields else value.tobytes()
        return type(value), value.dtype, value.shape, data
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), list(map(exactly, value)), getattr(value, "maxlen", None)
    return type(value), value if isinstance(value, set) else repr(value)


def round_trip(folder, state, like, blocking=True):
    tdb.Checkpointer(folder).save(3, blocking=blocking, state=state)
    step, restored = tdb.Checkpointer(folder).restore(like)
    assert step == 3
    return restored


_keys = st.integers() | st.text() | st.tuples(st.booleans(), st.binary())
_arrays = st_numpy.arrays(
    st_numpy.scalar_dtypes() | st_numpy.byte_string_dtypes() | st_numpy.array_dtypes(max_size=2),
    st_numpy.array_shapes(min_dims=0, min_side=0),
)
_nests = st.recursive(
    _arrays | _arrays.map(np.transpose) | _keys | st.none() | st.floats() | st.complex_numbers(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(_keys, inner),
    max_leaves=8,
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(nest=_nests, blocking=st.booleans())
def test_any_nest_comes_back_bit_for_bit(tmp_path_factory, nest, blocking):
    folder = tmp_path_factory.mktemp("run")
    assert exactly(round_trip(folder, [nest], [nest], blocking)) == exactly([nest])
    assert exactly(tdb.Checkpointer(folder).restore(None)[1]) == exactly([nest])


def test_rarer_types_come_back_in_another_process(tmp_path):
    def make():
        return {
            "every bfloat16": np.arange(1 << 16, dtype=np.uint16).view(BFLOAT16),
            "scalars": [np.float64(0.1), np.bool_(True), np.str_("é"), BFLOAT16.type(3), 1 << 100],
            "pair": Pair(np.arange(9)[::-2], {1, "a"}),
            "counts": collections.Counter([3, 3, 5]),
            "ordered": collections.OrderedDict(b=1, a=np.array(["x", "yz"])),
            "recent": collections.deque([1.5], maxlen=4),
            "lists": collections.defaultdict(list, a=[1]),
        }

    def restore():
        _, state = tdb.Checkpointer(tmp_path).restore(make())
        state["pair"].first[0] += 0
        return exactly(state), state["lists"]["new"]

    tdb.Checkpointer(tmp_path).save(1, state=make())
    assert in_new_process(restore) == (exactly(make()), [])


def test_the_initial_state_is_returned_where_nothing_was_saved_and_never_changed(tmp_path):
    initial = {"w": np.zeros(2)}
    step, state = tdb.Checkpointer(tmp_path).restore(initial)
    assert step == -1 and state is initial
    assert round_trip(tmp_path, {"w": np.ones(2)}, initial)["w"].tolist() == [1, 1]
    assert initial["w"].tolist() == [0, 0]


def test_what_starts_empty_or_as_a_number_takes_what_it_has_become(tmp_path):
    state = {"best": np.ones(2), "losses": [0.5, 0.25], "count": np.array(7), "seen": {"a": 1}}
    initial = {"best": None, "losses": [], "count": 0, "seen": {}}
    assert exactly(round_trip(tmp_path, state, initial)) == exactly(state)


@pytest.mark.parametrize(
    ("saved", "like", "message"),
    [
        (np.ones(2), np.ones(3), "state['a'] was saved as float64[2], but is float64[3] here"),
        (np.ones(2), np.ones(2, np.float32), "but is float32[2] here"),
        (np.ones(2), 0.0, "but is a float here"),
        (None, np.ones(2), "was saved as None"),
        (1, [1], "but is a list here"),
        ([1], 1, "was saved as a list"),
        ([1, 2], [1], "state['a'] was saved with [1], but lacks it"),
        ({"x": 1}, {"x": 1, "y": 2}, "has ['y'] here"),
        (Pair(1, 2), (1, 2), "was saved as a Pair"),
        (Pair(1, 2), None, "was saved as a Pair, but is missing here"),
        (Pair(1, np.ones(1)), Pair(1, np.ones(2)), "state['a'].second was saved as"),
    ],
)
def test_another_state_is_refused_and_the_objects_stay(tmp_path, saved, like, message):
    tdb.Checkpointer(tmp_path, box=Box(1), count=tf.Variable(1)).save(1, state={"a": saved})
    box, count = Box(0), tf.Variable(0)
    with pytest.raises(ValueError, match=f"is of other objects.*{re.escape(message)}"):
        tdb.Checkpointer(tmp_path, box=box, count=count).restore({"a": like})
    assert not box.array.any() and int(count) == 0


def circle():
    nest = []
    nest.append(nest)
    return nest


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (object, TypeError, "state['a'], which is a object"),
        (lambda: tf.Variable(1), TypeError, "is an argument of the Checkpointer"),
        (lambda: np.array([{}]), TypeError, "of Python objects"),
        (lambda: np.ma.masked_all(2), TypeError, "masked"),
        (lambda: {object(): 1}, TypeError, "state['a']'s key"),
        (circle, ValueError, "nested over 100 deep"),
    ],
)
def test_what_would_not_come_back_is_refused_before_anything_is_written(
    tmp_path, make, error, message
):
    with pytest.raises(error, match=re.escape(message)):
        tdb.Checkpointer(tmp_path).save(1, state={"a": make()})
    assert not list(tmp_path.iterdir())


def test_mistaken_calls_name_the_right_one(tmp_path):
    state = {"w": np.ones(1)}
    with pytest.raises(ValueError, match=r"save\(step, state=...\)"):
        tdb.Checkpointer(tmp_path, params=state)
    checkpointer = tdb.Checkpointer(tmp_path)
    with pytest.raises(TypeError, match="Pass arrays as state="):
        checkpointer.save(1, state)
    checkpointer.save(1)
    with pytest.raises(ValueError, match="saved without state"):
        checkpointer.restore(state)
    with pytest.raises(TypeError, match=r"restore\(state\)"):
        checkpointer.load(state)
    with pytest.raises(TypeError, match="takes the initial state"):
        checkpointer.restore(next(checkpointer.checkpoints()))


@pytest.mark.parametrize("begin", [lambda c: c.save(1, state=1), lambda c: c.restore(1)])
def test_a_save_that_forgets_the_state_is_refused(tmp_path, begin):
    checkpointer = tdb.Checkpointer(tmp_path)
    begin(checkpointer)
    with pytest.raises(ValueError, match="state= is missing"):
        checkpointer.save(2)


def test_objects_of_all_kinds_and_a_state_are_saved_together(tmp_path):
    def make(value):
        return {
            "state": Box(value),
            "nets": {"a": [Box(value), tf.Variable(value)], "b": (Box(value),)},
            "pair": (Box(value), Box(value + 1)),
            "random": np.random.RandomState(value),
        }

    def values(objects):
        leaves = tf.nest.flatten(objects)
        boxes = [each.array.tolist() for each in leaves if isinstance(each, Box)]
        return boxes, int(objects["nets"]["a"][1]), objects["random"].rand()

    path = tdb.Checkpointer(tmp_path, **make(5)).save(1, state=np.ones(1))
    loaded, restored, variable = make(0), make(0), tf.Variable(0)
    assert tdb.Checkpointer(tmp_path, **loaded).load() == 1
    assert tdb.Checkpointer(tmp_path, **restored).restore(np.zeros(1)) == (1, np.ones(1))
    assert values(loaded) == values(restored) == values(make(5))
    tf.train.Checkpoint(nets={"a": [None, variable]}).read(path).expect_partial()
    assert int(variable) == 5


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"last": lambda: Box(0, size=4)}, '"last" refuses its state'),
        ({"more": lambda: Box(0)}, 'saved without "more"'),
        ({"count": lambda: tf.Variable([0.0, 0.0])}, "Shapes|shape"),
    ],
)
def test_if_one_object_does_not_fit_all_stay_as_they_were(tmp_path, other, message):
    tdb.Checkpointer(tmp_path, first=Box(1), last=Box(1), count=tf.Variable(1.0)).save(1)
    objects = {"first": Box(0), "last": Box(0), "count": tf.Variable(0.0)}
    objects |= {name: make() for name, make in other.items()}
    with pytest.raises(ValueError, match=f"is of other objects.*({message})"):
        tdb.Checkpointer(tmp_path, **objects).load()
    assert not any(np.any(getattr(each, "array", each)) for each in objects.values())


@pytest.mark.parametrize("damaged", [1111.0, 2222.0])
def test_a_flipped_bit_in_any_array_leads_to_the_save_before(tmp_path, damaged):
    box = Box(1, size=100)
    checkpointer = tdb.Checkpointer(tmp_path, box=box)
    checkpointer.save(1, state=np.float32([1] * 100))
    box.array[:] = 1111
    data = Path(checkpointer.save(2, state=np.float32([2222] * 100)) + ".data-00000-of-00001")
    content = bytearray(data.read_bytes())
    content[content.index(np.float32([damaged] * 100).tobytes()) + 200] ^= 1
    data.write_bytes(content)
    with pytest.warns(RuntimeWarning, match="damaged checkpoint"):
        step, state = checkpointer.restore(np.zeros(100, np.float32))
    assert {step, *state, *box.array} == {1}


def test_what_changes_during_the_write_is_not_in_the_checkpoint(tmp_path, monkeypatch):
    write, changed = capture.Capture.write, threading.Event()

    def write_late(*arguments):
        assert changed.wait(60)
        write(*arguments)

    monkeypatch.setattr(capture.Capture, "write", write_late)
    box, state = Box(0, size=100_000), {"w": np.zeros(100_000), "log": []}
    checkpointer, expected = tdb.Checkpointer(tmp_path, box=box), []
    for step in range(3):
        checkpointer.wait()
        changed.clear()
        checkpointer.save(step, blocking=False, state=state)
        expected.insert(0, exactly([copy.deepcopy(state), box.array]))
        box.array += 1
        state["w"] += 1
        state["log"].append(step)
        changed.set()
    saves = checkpointer.checkpoints()
    assert [exactly([checkpointer.restore(None, each)[1], box.array]) for each in saves] == expected


def test_a_state_of_a_newer_release_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stored, "_FORMAT_VERSION", 2)
        tdb.Checkpointer(tmp_path).save(1, state=1)
    with pytest.raises(ValueError, match="Upgrade tf_databuf"):
        tdb.Checkpointer(tmp_path).restore(0)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_random_generator_goes_on_with_its_draws(tmp_path, make):
    saved, loaded = make(0), make(1)
    saved.random()
    tdb.Checkpointer(tmp_path, generator=saved).save(1)
    tdb.Checkpointer(tmp_path, generator=loaded).load()
    assert loaded.random() == saved.random()
