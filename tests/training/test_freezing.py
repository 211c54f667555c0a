"""A callback's values are frozen, checksummed and thawed as they were."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.training.test_fit_callbacks import Meter, Pair, Phase
from tf_databuf.training.state import freezing
from tf_databuf.training.state.thawing import Thawer
from tf_databuf.training.state.values import Values

ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
KEYS = st.integers() | st.text() | st.tuples(st.integers())
DTYPES = st.sampled_from(["?", "i1", "u8", "f2", "f8", "c8", "U3", "S2", "M8[s]", "m8[ns]"])
DATA = st.recursive(
    ATOMS
    | arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=2))
    | st.sampled_from([np.float32(0.1), np.int64(3), 1j, bytearray(b"a"), Phase.COOL, range(3)])
    | st.sets(st.integers(0, 7)),
    lambda items: (
        st.lists(items, max_size=3)
        | st.builds(Pair, items, items)
        | st.builds(Meter, items)
        | st.builds(collections.deque, st.lists(items, max_size=3), st.just(3))
        | st.dictionaries(KEYS, items, max_size=3)
        | st.dictionaries(KEYS, items, max_size=3).map(collections.OrderedDict)
        | st.lists(KEYS).map(collections.Counter)
    ),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(DATA, DATA, st.booleans())
def test_a_frozen_value_comes_back_with_its_types_whatever_is_in_its_place(value, other, in_place):
    freezer, saved, restored = freezing.Freezer(Meter(), set()), Values(), Values()
    expected, frozen = repr(value), freezer.freeze(value)
    saved.value = frozen.nest
    restored.accept(saved.export())
    assert repr(Thawer(freezer).thaw(restored.value, other, in_place)) == expected


@pytest.mark.parametrize("excess", [0, 1])
def test_nesting_has_a_limit(excess):
    value = 1
    for _ in range(freezing.MAX_DEPTH + excess):
        value = [value]
    assert freezing.Freezer(Meter(), set()).freeze(value).is_blind == bool(excess)


def test_the_checksum_of_an_array_follows_from_its_values_alone():
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    fixed = array.copy()
    fixed.flags.writeable = False
    alike = [array, fixed, np.asfortranarray(array)]
    others = [array + 1, array.reshape(3, 2), array.view(np.float32), array[:0], np.int32(0)]
    others += [np.array("a"), np.datetime64(1, "D"), np.array([None])]
    assert len({freezing.checksum(each) for each in alike}) == 1
    assert len({freezing.checksum(each) for each in [array, *others]}) == 1 + len(others)
