"""One moment's state of trackable objects, in memory."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_databuf import _tf_private
from tf_databuf.buffers import frozen
from tf_databuf.training.saving.chunks import Chunks
from tf_databuf.training.saving.staging import Staging, copy_of


class _Entry(NamedTuple):
    owner: Any
    key: str
    slice_spec: str
    tensor: tf.Tensor
    is_shared: bool  # Whether the owner may still use the tensor's memory.


class Capture:
    """The tensors that `checkpoint.write` would store, on this machine's CPU.

    They may share memory with the objects until `detach`. An object whose tensors are always
    copies says so with the attribute `exports_copies`, and is spared a second one. A large buffer
    gives a `Frozen` in place of its rows.

    Attributes:
        is_whole: False if an object writes files of its own, through a registered saver.
    """

    def __init__(self, checkpoint: tf.train.Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._entries = []
        with frozen.collecting() as self._buffers:
            saved, self.is_whole = _tf_private.checkpoints.saved_tensors(checkpoint)
        for owner, key, slice_spec, device, tensor in saved:
            has_moved = bool(device) and "CPU" not in device
            is_shared = not (has_moved or getattr(owner, "exports_copies", False))
            with tf.device("CPU:0"):
                self._entries.append(_Entry(owner, key, slice_spec, tf.identity(tensor), is_shared))

    def detach(self, staging: Staging | None = None) -> "Capture":
        """Copies what is shared, so that the objects may change.

        A variable would copy itself at its next change, but into fresh pages, which is slow.
        A `DenseHashTable` would not.

        Args:
            staging: memory for a capture that is to be written. `put_back` would hand it out.
        """
        shared = {i: entry for i, entry in enumerate(self._entries) if entry.is_shared}
        tensors = [entry.tensor for entry in shared.values()]
        with tf.device("CPU:0"):
            copies = staging.copies(tensors) if staging else list(map(copy_of, tensors))
        for (i, entry), copy in zip(shared.items(), copies, strict=True):
            self._entries[i] = entry._replace(tensor=copy, is_shared=False)
        return self

    def dtypes(self) -> dict[str, tf.DType]:
        return {entry.key: entry.tensor.dtype for entry in self._entries}

    def write_rows(self, chunks: Chunks) -> None:
        """Writes the rows of large buffers, and lets go of them. It comes before `write`."""
        buffers, self._buffers = self._buffers, []
        try:
            references = {id(each.storage): chunks.add(each) for each in buffers if self.is_whole}
        finally:
            for each in buffers:
                each.release()
        for i, entry in enumerate(self._entries):
            if id(entry.owner) in references and entry.key.endswith("/strings"):
                self._entries[i] = entry._replace(tensor=references[id(entry.owner)])

    def write(self, prefix: str) -> None:
        """Writes an ordinary checkpoint, and lets go of the tensors.

        One that is whole and detached touches no object, so any thread may write it.
        """
        entries, self._entries = self._entries, []
        if not self.is_whole:
            self._checkpoint.write(prefix)
            return
        _, keys, slice_specs, tensors, _ = map(list, zip(*entries, strict=True))
        with tf.device("CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=prefix, tensor_names=keys, shape_and_slices=slice_specs, tensors=tensors
            )
        _tf_private.eager.finish_pending_ops()

    def put_back(self) -> None:
        """Gives the objects the captured state."""
        owners = {id(entry.owner): entry.owner for entry in self._entries}
        tensors: dict[int, dict[str, Any]] = {identity: {} for identity in owners}
        for owner, key, slice_spec, tensor, _ in self._entries:
            if slice_spec:
                tensors[id(owner)].setdefault(key, {})[slice_spec] = tensor
            else:
                tensors[id(owner)][key] = tensor
        for buffer in self._buffers:
            buffer.put_back()
            buffer.release()
            del owners[id(buffer.storage)]
        for identity, owner in owners.items():
            _tf_private.checkpoints.restore_tensors(owner, tensors[identity])
