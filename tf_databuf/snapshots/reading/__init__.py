"""From a snapshot's rows to batches."""
