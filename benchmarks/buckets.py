"""`tdb.bucketed` from disk against `bucket_by_sequence_length` from memory, and planning."""

import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_databuf as tdb
from benchmarks.measure import in_new_process, median_seconds, print_table, seconds
from benchmarks.workloads import WORKLOADS, drain

BATCH_TOKENS = 8192
STOCK_BUCKETS = 32
EPOCHS = 5  # Of ours in one timed call, so that the call's own cost is small on both sides.
STOCK_ROWS = 20_000
PLANNED_ROWS = 10_000_000


def stock_buckets(rows: tf.data.Dataset, lengths: np.ndarray) -> tf.data.Dataset:
    """Buckets of equal row counts, each with the most rows that the budget allows."""
    longest = np.unique(np.quantile(lengths, np.arange(1, STOCK_BUCKETS + 1) / STOCK_BUCKETS))
    longest = longest.astype(int)
    return rows.bucket_by_sequence_length(
        lambda row: tf.shape(row["ids"])[0],
        bucket_boundaries=(longest[:-1] + 1).tolist(),
        bucket_batch_sizes=(BATCH_TOKENS // longest).tolist(),
    )


def padding(batches: tf.data.Dataset, tokens: int) -> float:
    positions = batches.reduce(np.int64(0), lambda n, batch: n + tf.size(batch["ids"], tf.int64))
    return 1 - tokens / int(positions)


def compare_reading(folder: Path) -> None:
    snap = tdb.materialize(WORKLOADS["tokens"].dataset(), folder)
    ragged = snap.dataset(4096, columns="ids", ragged=True)
    lengths = np.concatenate([batch["ids"].row_lengths() for batch in ragged])
    in_memory = snap.dataset().take(STOCK_ROWS).cache()
    drain(in_memory)
    stock = stock_buckets(in_memory, lengths)
    ours = tdb.bucketed(snap, "ids", BATCH_TOKENS, num_epochs=EPOCHS)

    # As many elements as ours has batches, made at no cost: what is left is the cost of `drain`.
    datasets = {"ours": ours, "stock": stock, "ceiling": tf.data.Dataset.range(len(ours))}
    times = median_seconds({name: partial(drain, data) for name, data in datasets.items()})
    our_speed, stock_speed = EPOCHS * len(snap) / times["ours"], STOCK_ROWS / times["stock"]
    our_padding = padding(ours, EPOCHS * lengths.sum())
    stock_padding = padding(stock, lengths[:STOCK_ROWS].sum())
    speeds = f"{our_speed:,.0f}", f"{stock_speed:,.0f}", f"{our_speed / stock_speed:.0f}x"
    ceiling = EPOCHS * len(snap) / times["ceiling"]
    print_table(
        f"Length buckets: tokens, {BATCH_TOKENS:,} tokens a batch",
        ["", "bucketed, from disk", f"stock, {STOCK_BUCKETS} buckets, in memory", "ratio", "goal"],
        [
            ["rows a second", *speeds, "30x"],
            ["if batches cost nothing", f"{ceiling:,.0f}", "", f"{ceiling / stock_speed:.0f}x", ""],
            ["padding", f"{our_padding:.1%}", f"{stock_padding:.1%}", "", "at most 3%"],
        ],
    )


def write_many_rows(folder: Path) -> str:
    """Rows with the workload's lengths and no values, which planning would not read anyway."""
    rng = np.random.default_rng(0)
    lengths = np.clip(rng.lognormal(np.log(100), 0.6, PLANNED_ROWS // 100), 4, 512).astype(np.int32)
    rows = tf.data.Dataset.from_tensor_slices(lengths).map(lambda n: tf.zeros([n, 0], tf.int8))
    return tdb.materialize(rows.cache().repeat(100), folder, key="lengths").path


def memory_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def plan(path: str) -> tuple[float, float]:
    """Seconds up to the first batch, and the peak of added memory for each row."""
    snap = tdb.Snapshot.open(path)
    next(iter(snap.dataset(1)))  # TensorFlow starts up.
    before = memory_bytes("VmRSS")
    elapsed = seconds(lambda: next(iter(tdb.bucketed(snap, None, BATCH_TOKENS))))
    return elapsed, (memory_bytes("VmHWM") - before) / len(snap)


def measure_planning(folder: Path) -> None:
    path = write_many_rows(folder)
    elapsed, bytes_a_row = in_new_process(plan, path)
    print_table(
        f"Length buckets: planning {PLANNED_ROWS:,} rows",
        ["", "measured", "goal"],
        [
            ["seconds to the first batch", f"{elapsed:.1f}", "a few"],
            ["peak bytes a row", f"{bytes_a_row:.1f}", "at most 24"],
        ],
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        compare_reading(Path(folder, "tokens"))
        measure_planning(Path(folder, "lengths"))


if __name__ == "__main__":
    main()
