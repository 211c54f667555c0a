"""What it takes to resume a tf.data pipeline: for `fit`, `materialize` and `tdb.snapshot` alike.

`stages` lists a pipeline's transformations, and `verdicts` the ops that are proven exact. From
those, `hazards` says what stands in the way of an exact resume, and `fingerprint` tells one
pipeline from another. `position` saves and restores.
"""
