import math

import numpy as np
import pytest
import tensorflow as tf

from tf_databuf import checks


def test_a_flag_is_whatever_plainly_means_yes_or_no():
    for value in (True, 1, 1000, 1.0, np.True_, np.int8(1), np.array(True), tf.constant(True)):
        assert checks.boolean("flag", value) is True
    for value in (False, None, 0, 0.0, np.False_, np.array(0), tf.Variable(False)):
        assert checks.boolean("flag", value) is False


def test_a_flag_is_no_text_list_or_fraction():
    for value in ("false", "", b"0", [False], np.array([False]), 0.5, math.nan, tf.constant("no")):
        with pytest.raises(TypeError, match="flag must be True or False"):
            checks.boolean("flag", value)


@pytest.mark.parametrize("check", [checks.integer, checks.real])
def test_a_number_is_no_flag_or_text(check):
    for value in (3, np.uint8(3), np.array(3), tf.constant(3)):
        assert check("size", value, 3, 3) == 3
    for value in (True, np.True_, tf.constant(True), "3", None, [3]):
        with pytest.raises(TypeError, match="size must be a"):
            check("size", value)
    for value in (2, 4):
        with pytest.raises(ValueError, match=f"size must be .* not {value}"):
            check("size", value, 3, 3)


def test_a_real_number_may_be_infinite_but_not_nan():
    assert checks.real("seconds", math.inf, 0) == math.inf
    with pytest.raises(ValueError, match="not nan"):
        checks.real("seconds", math.nan)
