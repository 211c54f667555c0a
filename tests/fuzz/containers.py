"""Changes what is inside a stored file, and puts its checksums right, so that a parser sees it.

TensorFlow's own encodings stay valid: only what tf_databuf has put into them changes.
"""

import json
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2, dataset_pb2, tensor_pb2

from tests.snapshots.test_format import crc32c


def edit_file(path, change):
    path.write_bytes(change(path.read_bytes()))


def edit_metadata(path, change):
    content = json.loads(path.read_bytes())
    del content["crc32c"]
    rest = json.dumps(change(content))[1:].encode()
    path.write_bytes(b'{"crc32c": "%08x",\n%s' % (crc32c(rest), rest))


def edit_progress_note(path, change):
    stored = path.read_bytes()
    note = attr_value_pb2.NameAttrList.FromString(stored[8:])
    values = {
        name: _array_of(_tensor_of(each.tensor)) if each.HasField("tensor") else each.s
        for name, each in sorted(note.attr.items())
    }
    note.Clear()
    for name, value in change(values).items():
        if isinstance(value, bytes):
            note.attr[name].s = value
        else:
            array = value if isinstance(value, np.ndarray) else str(value).encode(errors="replace")
            note.attr[name].tensor.CopyFrom(tf.make_tensor_proto(array))
    rest = stored[4:8] + note.SerializeToString()
    path.write_bytes(struct.pack("<I", crc32c(rest)) + rest)


def edit_manifest(prefix, change):
    path = Path(f"{prefix}.json")
    content = json.loads(path.read_bytes())
    del content["crc32"]
    content = change(content)
    checksum = zlib.crc32(json.dumps(content, sort_keys=True).encode())
    path.write_text(json.dumps({**content, "crc32": checksum}))


def measure(path):
    content = Path(path).read_bytes()
    return {"bytes": len(content), "crc32": zlib.crc32(content)}


def edit_tensors(prefix, change):
    """`change` edits a dict of them in place."""
    prefix = os.fspath(prefix)
    dtypes = dict(sorted(tf.train.load_checkpoint(prefix).get_variable_to_dtype_map().items()))
    names = {"prefix": prefix, "shape_and_slices": [""] * len(dtypes)}
    names["tensor_names"] = list(dtypes)
    values = tf.raw_ops.RestoreV2(**names, dtypes=list(dtypes.values()))
    change(tensors := dict(zip(dtypes, values, strict=True)))
    tf.raw_ops.SaveV2(**names, tensors=list(tensors.values()))
    if os.path.exists(f"{prefix}.json"):
        edit_manifest(prefix, lambda m: m | {"files": {n: measure(prefix + n) for n in m["files"]}})


def changed_tensor(tensor, change):
    return tf.constant(change(_array_of(tensor)), tensor.dtype)


def changed_iterator(state, change, choose):
    """Changes one value of one of tf_databuf's stages."""
    items = [_variant_in(each) for each in tf.unstack(state)]
    item = choose([i for i in items if b"Databuf" in i.metadata.split(b"@@")[0].split(b"::")[-1]])
    (packed,) = map(_tensor_of, item.tensors)
    parts = dataset_pb2.CompressedElement.FromString(_variant_in(packed).metadata)
    dtypes = [each.dtype for each in parts.component_metadata]
    values = tf.raw_ops.UncompressElement(
        compressed=packed, output_types=dtypes, output_shapes=[None] * len(dtypes)
    )
    keys = item.metadata.decode().split("@@")[1:]
    named = zip(keys, values, strict=True)
    place = keys.index(choose([key for key, each in named if each.dtype != tf.variant]))
    values[place] = changed_tensor(values[place], change)
    del item.tensors[:]
    item.tensors.extend(map(_proto_of, values))
    whole = tensor_pb2.TensorProto(
        dtype=tf.variant.as_datatype_enum, tensor_shape=state.shape.as_proto(), variant_val=items
    )
    return _tensor_of(whole)


def _array_of(tensor):
    return np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype)


def _tensor_of(proto):
    return tf.io.parse_tensor(proto.SerializeToString(), proto.dtype)


def _proto_of(tensor):
    return tensor_pb2.TensorProto.FromString(tf.io.serialize_tensor(tensor).numpy())


def _variant_in(scalar):
    """Its bytes follow their size, which is a varint."""
    content = _proto_of(scalar).tensor_content
    start = next(i for i, byte in enumerate(content, 1) if byte < 128)
    return tensor_pb2.VariantTensorDataProto.FromString(content[start:])
