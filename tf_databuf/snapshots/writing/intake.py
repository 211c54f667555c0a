"""Stores a `Source`: finds its snapshot, continues a stopped call, saves progress and commits."""

import contextlib
import dataclasses
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf
from absl import logging

from tf_databuf._native import load_ops
from tf_databuf.paths import let_ctrl_c_end_waits
from tf_databuf.snapshots import columns, spec_json
from tf_databuf.snapshots.keys import python_files
from tf_databuf.snapshots.labels import Labels
from tf_databuf.snapshots.writing.progress import Bar
from tf_databuf.snapshots.writing.transformation import Storage
from tf_databuf.tables import types
from tf_databuf.tables.source import Batch, Source, SpecChanged

# Where a stream is written until its end tells its key. No key of a user's has "-tmp-".
_INCOMING = "stream-tmp-incoming"


def store(source: Source, storage: Storage, labels: Labels, bar: Bar, save_every: float) -> str:
    """Gives the snapshot's folder. Without a key, it goes by its code, or else by content."""
    code: dict[str, Any] = {"code": [], "python_values": "{}"}
    digest = None
    if not storage.key and (own := source.code()) is not None:
        code = own
        if storage.check_sources:
            python_files.report_from_now_on()
    elif not storage.key:
        digest = _ContentDigest(source)
        key = _INCOMING
        if source.seeks:
            bar.begin("Hashing", source.num_rows)
            key = _ContentDigest(source).add_all(source.batches(0), bar.advance).key
        storage = dataclasses.replace(storage, key=key)
    intake = _Intake(source, storage, code, digest, bar)
    with contextlib.closing(source), contextlib.closing(intake):
        if intake.writes:
            intake.write(labels, save_every)
        return intake.folder


class _ContentDigest:
    def __init__(self, source: Source) -> None:
        self._handle = load_ops().databuf_rows_digest(**columns.typed_op_attributes(source.spec))
        self._outline = [spec_json.encode(source.spec), source.types]
        self._rows = b""

    def add(self, batch: Batch) -> None:
        self._rows = load_ops().databuf_add_to_digest(self._handle, batch.tensors).numpy()

    def add_all(
        self, batches: Iterable[Batch], advance: Callable[[int], None] = lambda rows: None
    ) -> "_ContentDigest":
        for batch in batches:
            self.add(batch)
            advance(batch.rows)
        return self

    @property
    def key(self) -> str:
        outline = json.dumps(self._outline, sort_keys=True).encode()
        return f"table-{hashlib.sha256(outline + self._rows).hexdigest()[:24]}"


class _Intake:
    """Drives the kernels' `Intake`. A `digest` gets all rows, and has the last word on the key."""

    def __init__(
        self,
        source: Source,
        storage: Storage,
        code: dict[str, Any],
        digest: _ContentDigest | None,
        bar: Bar,
    ) -> None:
        let_ctrl_c_end_waits()
        self._source, self._digest, self._bar = source, digest, bar
        self._ops, self._key = load_ops(), storage.key
        self._is_part = storage.policy["parts"] > 1
        # Shards are for a reader_func, which only the snapshot of a dataset can have.
        arguments = vars(storage) | {"policy": json.dumps(storage.policy | {"shards": 1})}
        self._handle, folder, answer = self._ops.databuf_open_intake(
            source=source.positions, **arguments, **code
        )
        self.folder = os.fsdecode(folder.numpy())
        self._found = json.loads(answer.numpy().decode(errors="replace"))
        self.writes: bool = self._found["writes"]
        if notice := self._found.get("notice"):
            self._tell(notice)

    def close(self) -> None:
        self._ops.databuf_close_intake(self._handle)

    def write(self, labels: Labels, save_every: float) -> None:
        position = self._continued() or self._begin(labels)
        while True:
            try:
                self._append_all(position, save_every)
                return
            except SpecChanged:
                self._tell(f"The rows turn out to be {self._source.spec}, so writing starts over.")
                position = self._begin(labels)

    def _continued(self) -> int | None:
        if (position := self._found.get("position", -1)) < 0:
            return None
        spec = spec_json.decode(self._found["element_spec"], self.folder)
        if not self._source.continue_with(spec):
            self._tell("An earlier call was stopped, and this one starts over: its rows differ.")
            return None
        if self._digest is not None:
            self._digest.add_all(self._source.batches_before(position))
        self._bar.begin("Writing", self._source.num_rows, self._found["rows"])
        return position

    def _begin(self, labels: Labels) -> int:
        spec, notes = self._source.spec, self._source.types
        labels = labels | {"types": notes}
        if self._is_part:
            labels["meanings"] = types.meanings(notes)
        self._ops.databuf_begin_intake(
            self._handle,
            json.dumps(spec_json.encode(spec)),
            json.dumps(labels),
            **columns.typed_op_attributes(spec),
        )
        self._bar.begin("Writing", self._source.num_rows)
        return 0

    def _append_all(self, position: int, save_every: float) -> None:
        next_save = time.monotonic() + save_every
        for batch in self._source.batches(position):
            if self._digest is not None:
                batch = batch._replace(tensors=tf.identity_n(batch.tensors))  # Converts them once.
                self._digest.add(batch)
            if self._ops.databuf_append_to_intake(self._handle, batch.tensors):
                return  # Another writer has finished meanwhile.
            if self._source.seeks and (start := time.monotonic()) >= next_save:
                self._ops.databuf_save_intake(self._handle, batch.position)
                now = time.monotonic()  # Saving takes at most a tenth of the time.
                next_save = now + (save_every and max(save_every, 10 * (now - start)))
            self._bar.advance(batch.rows)
        self._commit()

    def _commit(self) -> None:
        key = "" if self._digest is None or self._digest.key == self._key else self._digest.key
        if key and self._key != _INCOMING:
            self._ops.databuf_close_intake(self._handle, discard=True)
            message = (
                "The data changed while the snapshot was being written, so its rows may be a "
                "mixture and are not kept. Run it again."
            )
            raise tf.errors.FailedPreconditionError(None, None, message)
        self.folder = os.fsdecode(self._ops.databuf_commit_intake(self._handle, key).numpy())

    def _tell(self, notice: str) -> None:
        logging.warning("%s: %s", self.folder, notice)
