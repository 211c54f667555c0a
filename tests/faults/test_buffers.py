"""Whichever call fails while chunks are saved or loaded, no rows are lost."""

import warnings

import numpy as np

import tf_databuf as tdb
from tests.buffers.test_chunks import KILOBYTE, chunks, kilobytes
from tests.faults.injection import sweep
from tests.faults.test_snapshots import kinds_of, reset
from tf_databuf.buffers import chunk_plan, frozen


def test_saving_and_loading_chunks(with_shim, tmp_path):
    def check():
        warnings.simplefilter("error", RuntimeWarning)
        frozen.MIN_BYTES, chunk_plan.MIN_CHUNK_BYTES = 1, 3000
        folder, original = tmp_path / "run", tmp_path / "original"
        buffer = tdb.DataBuffer(KILOBYTE, 6)
        buffer.add_batch(kilobytes(0, 6))
        tdb.Checkpointer(original, buffer=buffer).save(0)
        saver = tdb.Checkpointer(folder, max_to_keep=1, buffer=buffer)

        def trial(fault):
            reset(folder, original)
            fault.spares_indexes = True
            with fault.caught_under(folder):
                assert saver.load() == 0
                buffer.add_batch(kilobytes(6, 4))
                saver.save(4)
            step = saver.load()
            assert step == 4 or fault.error
            assert np.array_equal(buffer.get_all(), kilobytes(step, 6))
            saver.save(step)
            assert len(chunks(folder)) <= 3

        return sweep(trial, misleading_too=False)

    assert kinds_of(with_shim(check)) >= {"open", "read", "write", "fsync", "list", "remove"}
