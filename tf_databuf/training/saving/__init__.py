"""A checkpoint's way to disk and back, for `Checkpointer` and `fit` alike."""
