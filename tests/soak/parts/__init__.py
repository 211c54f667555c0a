"""The runs that are soaked, in a module for each part."""

import importlib

PARTS = ("snapshots", "batches", "buffers", "sequences", "buckets", "loader", "fit")
RUNS = {
    f"{part}.{run.__name__}": run
    for part in PARTS
    for run in importlib.import_module(f"{__name__}.{part}").RUNS
}
