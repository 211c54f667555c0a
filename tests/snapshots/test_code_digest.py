"""The digest of a Python function follows what it computes, and not how it is written."""

import json
import os
import subprocess
import sys
import textwrap
import types

import pytest
import tensorflow as tf

from tf_databuf.snapshots.keys.pipeline import code_digests
from tf_databuf.snapshots.keys.values import digest_function

PRELUDE = """
import collections, dataclasses, enum, functools, logging, pathlib, re, threading
import keras, numpy as np, tensorflow as tf
"""


def digest(source):
    """Of the `f` that `source` defines."""
    scope = {"__name__": "user_code"}
    exec(compile(PRELUDE + textwrap.dedent(source), "<user code>", "exec"), scope)
    return digest_function(scope["f"])[0]


# Each is hashed with 1 and with 2 in the place of the question mark.
CHANGES = {
    "constant": "f = lambda x: x + ?",
    "attribute": "f = lambda x: np.log?(x)",
    "default": "f = lambda x, k=?: x + k",
    "keyword default": "f = lambda x, *, k=?: x + k",
    "keyword": "f = lambda x: dict(k?=x)",
    "global": "K = ?\nf = lambda x: x + K",
    "global in a comprehension": "K = ?\nf = lambda x: [K for _ in x]",
    "closure": "f = (lambda k: lambda x: x + k)(?)",
    "which variable": "f = lambda a1, a2: a?",
    "which outer variable": "f = lambda a1, a2: lambda: (a1, a2, a?)",
    "helper": "g = lambda x: x * ?\nf = lambda x: g(x)",
    "recursive helper": "g = lambda x: x and h(x - ?)\nh = lambda x: g(x)\nf = lambda x: h(x)",
    "parameter order": "g1 = lambda a, b: a\ng2 = lambda b, a: b\nf = lambda: g?(a=1, b=2)",
    "cached helper": "g = functools.cache(lambda x: x * ?)\nf = lambda x: g(x)",
    "tf.function": "g = tf.function(lambda x: x * ?)\nf = lambda x: g(x)",
    "partial": "f = functools.partial(pow, ?)",
    "vectorized": "f = np.vectorize(lambda x: x + ?)",
    "array": "A = np.arange(5000.0)\nA[2500] = ?\nf = lambda i: A[i]",
    "strided array": "A = np.array([[0, 0], [?, 0]]).T\nf = lambda i: A[i]",
    "object array": "A = np.array([b'?'], object)\nf = lambda i: A[i]",
    "set": "S = {'a', 'b', '?'}\nf = lambda x: x in S",
    "counter": "C = collections.Counter(a=?)\nf = lambda x: C[x]",
    "pattern": "P = re.compile('a?')\nf = lambda x: P.match(x)",
    "path": "P = pathlib.Path('a?')\nf = lambda: P",
    "seeded generator": "R = np.random.default_rng(?)\nf = lambda: R.random()",
    "method": "class C:\n def __call__(s): return s.g()\n def g(s): return ?\nf = C()",
    "base": "class B:\n k = property(lambda s: ?)\nclass C(B):\n g = lambda s: s.k\nf = C().g",
    "field": "@dataclasses.dataclass\nclass C:\n k: int\nc = C(?)\nf = lambda: c.k",
    "slot": "class C:\n __slots__ = ['k']\nc = C()\nc.k = ?\nf = lambda: c.k",
    "named tuple": "c = collections.namedtuple('C', 'k')(?)\nf = lambda: c.k",
    "enum": "E = enum.Enum('E', {'A': ?})\nf = lambda: E.A.value",
    "beside a lock": "L = threading.Lock(), logging.getLogger('a'), ?\nf = lambda: L",
    "tensor": "T = tf.constant([?])\nf = lambda: T",
    "ragged tensor": "T = tf.ragged.constant([[?], []])\nf = lambda: T",
    "variable": "V = tf.Variable(?)\nf = lambda: V",
    "table": "T = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(['a', 'b'], [0, ?])"
    ", -1)\nf = lambda x: T[x]",
    "vocabulary": "L = keras.layers.StringLookup(vocabulary=['a', '?'])\nf = lambda x: L(x)",
    "weights": "x = keras.Input([1])\nM = keras.Model(x, keras.layers.Dense(1, kernel_initializer="
    "keras.initializers.Ones())(x))\nM.weights[1].assign([?])\nf = lambda x: M(x)",
    "own layer": "class L(keras.Layer):\n call = lambda s, x: x * s.k\nf = L()\nf.k = ?",
}


@pytest.mark.parametrize("source", CHANGES.values(), ids=CHANGES)
def test_digest_changes_with_what_the_function_reaches(source):
    one, two = source.replace("?", "1"), source.replace("?", "2")
    assert digest(one) == digest(one) != digest(two)


def test_names_comments_and_moved_lines_change_nothing():
    assert digest("""
        SCALE = 3
        def helper(value):
            return value * SCALE
        def make(low, high):
            def clip(x):
                try: total = helper(x)
                except TypeError: total = 0
                return [min(max(total, low), high) for _ in x]
            return clip
        f = make(1, 9)
        """) == digest('''
        UNUSED = object()
        def build(z_bottom, a_top):
            # A comment.
            def bounded(row):
                """A docstring."""
                try:

                    amount = scaled(
                        row
                    )
                except TypeError:
                    amount = 0
                return [min(max(amount, z_bottom), a_top) for item in row]
            return bounded
        def scaled(number): return number * FACTOR
        FACTOR = 3
        f = build(1, 9)
        ''')


@pytest.mark.parametrize(
    "source",
    [
        "import settings\nf = lambda: settings.scale()",
        "def f():\n import settings\n return settings.scale()",
        "def f():\n from settings import scale\n return scale()",
    ],
)
def test_own_modules_count_by_the_members_that_are_used(source, monkeypatch):
    def with_settings(text):
        module = types.ModuleType("settings")
        exec(text, vars(module))
        monkeypatch.setitem(sys.modules, "settings", module)
        return digest(source)

    first = with_settings("K = 1\nscale = lambda: K")
    assert with_settings("K = 1\nscale = lambda: K\nother = iter(x for x in [])") == first
    assert with_settings("K = 2\nscale = lambda: K") != first


@pytest.mark.parametrize(("origin", "counts"), [("dir_info", True), ("archive_info", False)])
def test_an_installed_package_is_hashed_if_it_came_from_source(tmp_path, origin, counts):
    site = tmp_path / "site-packages"
    (site / "mine-1.dist-info").mkdir(parents=True)
    for name, text in [
        ("direct_url.json", json.dumps({origin: {}})),
        ("INSTALLER", "pip\n"),
        ("RECORD", "mine/code.py,,\n"),
    ]:
        (site / "mine-1.dist-info" / name).write_text(text)
    digests = {
        digest_function(eval(compile(f"lambda: {k}", str(site / "mine/code.py"), "eval")))
        for k in (1, 2)
    }
    assert len(digests) == (2 if counts else 1)


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("rows = (i for i in [])\ndef f(): return rows", "f > rows, of type generator"),
        ("ds = tf.data.Dataset.range(1)\ndef f(): return ds", "f > ds, of type _RangeDataset"),
        ("deep = []\nfor _ in range(5000): deep = [deep]\nf = lambda: deep", "nested too deeply"),
    ],
)
def test_a_value_without_a_digest_is_named(source, named):
    with pytest.raises(ValueError, match=f"{named}.*key="):
        digest(source)


def test_digest_is_the_same_under_another_hash_seed():
    source = "W = {'a', 'b', 'c', ('d', 'e')}\nf = lambda x: x in W or x in {'p', 'q', 'r', 's'}"
    program = (
        "from tf_databuf.snapshots.keys.values import digest_function\n"
        f"{source}\nprint(digest_function(f)[0])"
    )
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    environment = {**os.environ, "PYTHONHASHSEED": seed}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.strip() == digest(source)


def test_functions_are_found_wherever_the_dataset_is_built():
    def generated():
        return tf.data.Dataset.from_generator(lambda: [1], output_signature=tf.TensorSpec([]))

    def doubled(ds):
        return ds.map(lambda x: tf.numpy_function(lambda y: 2 * y, [x], tf.float32))

    def digests(ds):
        return sorted(code_digests(ds)[3::2])

    expected = digests(doubled(generated()))
    assert len(expected) == 4
    outside = generated()
    assert digests(doubled(tf.data.Dataset.range(1).flat_map(lambda _: outside))) == expected
    found = []
    tf.function(lambda: found.append(digests(doubled(outside))), autograph=False)()
    tf.function(lambda: found.append(digests(doubled(generated()))), autograph=False)()
    with tf.Graph().as_default():
        found.append(digests(doubled(generated())))
    assert found == [expected] * 3
