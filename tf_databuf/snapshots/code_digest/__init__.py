"""Python's share of a snapshot's key: what the graph holds only as a token, or not at all."""

from tf_databuf.snapshots.code_digest.pipeline import code_attributes, code_digests

__all__ = ["code_attributes", "code_digests"]
