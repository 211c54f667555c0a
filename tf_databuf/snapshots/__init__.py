"""Snapshots of tf.data pipelines.

Its modules are imported on use, so that listing snapshots needs no TensorFlow.
"""

from tf_databuf._lazy import lazy_getattr

_MODULE_OF = {
    "snapshot": "transformation",
    "materialize": "materializing",
    "from_parquet": "materializing",
    "keyed": "code_digest.own_keys",
    "Snapshot": "stored",
    "legacy_snapshot": "legacy",
    "COMPRESSION_NONE": "legacy",
    "COMPRESSION_GZIP": "legacy",
    "COMPRESSION_SNAPPY": "legacy",
    "import_snapshot": "stock_import",
}

__all__ = list(_MODULE_OF)
__getattr__ = lazy_getattr(__name__, _MODULE_OF)
