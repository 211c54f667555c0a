"""Views of views, made at random, against a dict of NumPy arrays."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.resuming import assert_resumes_at_every_step, plain


def objects(items):
    array = np.empty(len(items), object)
    array[:] = [*items]
    return array


def stored(random, folder):
    """The sequences of some have one length, and so a fixed shape."""
    size = random.choice([1, 7, 70, 200])
    lengths = random.integers(0, 4, size) if random.random() < 0.7 else np.full(size, 2)
    ids = random.integers(1000, size=size)
    words = np.array([f"w{i % 5}" for i in ids], object)
    sequences = [np.arange(length) + i for length, i in zip(lengths, ids, strict=True)]
    compression = random.choice(["AUTO", "SNAPPY"])
    snap = tdb.materialize({"id": ids, "word": words, "seq": sequences}, folder, compression)
    return snap, {"id": ids, "word": words, "seq": objects([row.tolist() for row in sequences])}


def taken(model, rows):
    return {name: column[rows] for name, column in model.items()}


def composed(random, folder, depth):
    if depth == 0:
        return stored(random, folder)
    view, model = composed(random, folder, depth - 1)
    size = len(view)
    match random.integers(9):
        case 0:
            rows = slice(*random.integers(-size - 1, size + 2, 2), random.choice([1, 1, 3, -1, -2]))
            return view.select(rows), taken(model, rows)
        case 1:
            rows = random.integers(max(size, 1), size=size and random.integers(2 * size))
            return view.select(rows), taken(model, rows)
        case 2:
            rows = random.random(size) < random.choice([0.02, 0.5, 0.98])
            return view.select(rows), taken(model, rows)
        case 3:
            keeps = lambda batch: (batch["id"] % 3 > 0) | (batch["word"] == "w0")  # noqa: E731
            return view.filter(keeps, batch_size=13), taken(model, keeps(model).astype(bool))
        case 4:
            # The split of the rows' numbers tells which a part has.
            parts, seed = {"a": 0.5, "b": 0.3, "c": 0.2}, random.integers(9)
            numbers, name = tdb.materialize(np.arange(size), folder), random.choice([*parts])
            rows = numbers.split(parts, seed)[name][:].numpy()
            return view.split(parts, seed)[name], taken(model, rows)
        case 5:
            added = view.with_columns(lambda batch: {"id": batch["id"] + 1}, folder, columns="id")
            return added, model | {"id": model["id"] + 1}
        case 6:
            detour = view.with_columns(lambda batch: {"next": batch["seq"] * 2}, folder)
            doubled = objects([[2 * each for each in row] for row in model["seq"]])
            return detour.drop_columns("seq").rename_columns({"next": "seq"}), model | {
                "seq": doubled
            }
    others = [
        composed(random, folder, random.integers(depth)) for _ in range(random.integers(1, 3))
    ]
    views, models = zip((view, model), *others, strict=True)
    return tdb.concat(views), {
        name: np.concatenate([each[name] for each in models]) for name in model
    }


def as_lists(model):
    lists = {name: column.tolist() for name, column in model.items()}
    return lists | {"word": [word.encode() for word in lists["word"]]}


@pytest.mark.filterwarnings("ignore:filter has kept none")
@pytest.mark.parametrize("seed", range(30))
def test_any_view_is_a_snapshot_of_the_models_rows(tmp_path, seed):
    random = np.random.default_rng(seed)
    view, model = composed(random, tmp_path, depth=1 + seed % 5)
    size = len(model["id"])
    assert len(view) == size
    view.verify()
    for each in (view, pickle.loads(pickle.dumps(view)), view.save(tmp_path / "saved")):
        assert plain(each.gather(np.arange(size), ragged=True)) == as_lists(model)
        assert each.to_arrow().to_pydict() == {name: rows.tolist() for name, rows in model.items()}
    if not size:
        assert not list(view.dataset(4, shuffle=True)) and not list(tdb.bucketed(view, "seq", 9))
        return
    assert plain(view[-1]) == {name: rows[-1] for name, rows in as_lists(model).items()}
    assert view.describe("id")["id"]["max"] == model["id"].max()
    bucketed = tf.concat([batch["id"] for batch in tdb.bucketed(view, "seq", 40)], 0)
    assert sorted(bucketed.numpy()) == sorted(model["id"])

    window, batch_size = random.choice([0, 300]), size // 3 + 1
    options = {"shuffle_window": window, "num_epochs": 2, "ragged": True, "with_indices": True}
    batches = assert_resumes_at_every_step(
        lambda: iter(view.dataset(batch_size, shuffle=True, **options)), tmp_path
    )
    assert sorted(row for _, rows in batches for row in rows) == sorted([*range(size)] * 2)
    for batch, rows in batches:
        assert batch == as_lists(taken(model, rows))
