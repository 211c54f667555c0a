"""Snapshots of tf.data pipelines.

Its modules are imported on use, so that listing snapshots needs no TensorFlow.
"""

from tf_databuf._lazy import lazy_getattr

_MODULE_OF = {
    "snapshot": "writing.transformation",
    "materialize": "writing.materializing",
    "from_parquet": "writing.materializing",
    "keyed": "keys.own_keys",
    "Snapshot": "stored",
    "legacy_snapshot": "migration.legacy",
    "COMPRESSION_NONE": "migration.legacy",
    "COMPRESSION_GZIP": "migration.legacy",
    "COMPRESSION_SNAPPY": "migration.legacy",
    "import_snapshot": "migration.stock_import",
}

__all__ = list(_MODULE_OF)
__getattr__ = lazy_getattr(__name__, _MODULE_OF)
