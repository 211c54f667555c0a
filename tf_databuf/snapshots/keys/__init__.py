"""Python's share of a snapshot's key: what the graph holds only as a token, or not at all."""

from tf_databuf.snapshots.keys.pipeline import (
    attributes_of_recipe,
    code_attributes,
    code_digests,
)

__all__ = ["attributes_of_recipe", "code_attributes", "code_digests"]
