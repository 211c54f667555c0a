"""How much of a snapshot each of several workers has to read under a windowed shuffle."""

import tempfile

import tf_databuf as tdb
from benchmarks.measure import print_table
from benchmarks.workloads import WORKLOADS, drain

WINDOW_BYTES = 32 << 20


def shares_read(name: str) -> list[str]:
    """What the first of n workers loads in an epoch, as a share of what a single one loads."""
    workload, loaded = WORKLOADS[name], []
    with tempfile.TemporaryDirectory() as folder:
        rows = workload.dataset().repeat(1 if name == "images" else 5)
        path = tdb.materialize(rows, folder, progress=False).path
        for workers in (1, 2, 4, 8):
            before = int(tdb.load_ops().databuf_bytes_loaded())
            order = {"shuffle": True, "epoch": 0, "shuffle_window": WINDOW_BYTES}
            drain(tdb.Snapshot.open(path).dataset(workload.batch_size, num_shards=workers, **order))
            loaded.append(int(tdb.load_ops().databuf_bytes_loaded()) - before)
    return [name, *(f"{size / loaded[0]:.2f}" for size in loaded)]


def main() -> None:
    print_table(
        "Snapshots: share of the bytes that a worker reads under a windowed shuffle",
        ["Workload", "1 worker", "2", "4", "8"],
        [shares_read(name) for name in WORKLOADS],
    )


if __name__ == "__main__":
    main()
