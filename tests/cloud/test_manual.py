"""The code of docs/object-storage.md."""

import keras
import numpy as np

import tf_databuf as tdb
from tests.cloud import servers
from tests.pages import script_of


def test_the_page_runs(store, tmp_path):
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x = np.random.default_rng(0).normal(size=(300, 3)).astype("float32")
    names = {"tdb": tdb, "rows": (x, x.sum(1)), "model": model}
    names |= {"endpoint": store.endpoint, "key": servers.USER, "secret": servers.SECRET}
    script = script_of("docs/object-storage.md", fence="py")
    script = script.replace("s3://bucket", f"s3://{store.bucket}")
    exec(script.replace("/scratch/cache", str(tmp_path)), names)
    assert int(model.optimizer.iterations) == 20
    assert list(tmp_path.glob("*.fetched"))
    assert len(tdb.Snapshot.open(names["path"])) == 300
