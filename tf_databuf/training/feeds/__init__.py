"""Each kind of data as a `Feed`, which hands out batches and says where it stands."""
