"""A reader written from docs/format.md alone, which reads what the kernels wrote."""

import io
import itertools
import json
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.snapshots.on_disk import key_folder, rows_of


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def unsnappy(data):
    stream, out = io.BytesIO(data), bytearray()

    def number(size):
        return int.from_bytes(stream.read(size), "little")

    while number(1) >= 0x80:  # The length, as a varint.
        pass
    while stream.tell() < len(data):
        size, kind = divmod(number(1), 4)
        if kind == 0:
            out += stream.read(1 + (size if size < 60 else number(size - 59)))
            continue
        back = (size >> 3 << 8) + number(1) if kind == 1 else number(2 * kind - 2)
        for _ in range(size % 8 + 4 if kind == 1 else size + 1):
            out.append(out[-back])
    return bytes(out)


def read_chunk(index, file, rows, full_width, codecs):
    size, count, base, crc, width, codec = struct.unpack("<qqQIBB", index.read(30))
    data = file.read(size)
    assert crc32c(data) == crc
    codecs.add(codec)
    if codec == 3:
        ends = [0, *np.frombuffer(data, "<u4", rows)]
        data = b"".join(unsnappy(data[4 * rows :][ends[i] : ends[i + 1]]) for i in range(rows))
    elif codec:
        data = unsnappy(data) if codec == 1 else zlib.decompress(data)
    if width < full_width:
        data = (
            (np.frombuffer(data, f"<u{width}") + np.uint64(base))
            .astype(f"<u{full_width}")
            .tobytes()
        )
    assert len(data) == count * full_width
    return data


def read_column(column, rows, chunk):
    def integers():
        return np.frombuffer(chunk(8), "<i8")

    if column["shape"] is None or -1 in column["shape"]:
        shapes = [dims[dims >= 0] for dims in np.split(integers(), rows)]
        ends = integers()
    else:
        shapes = [column["shape"]] * rows
        ends = np.arange(1, rows + 1) * int(np.prod(column["shape"]))
    if column["width"] == 0:
        bounds, data = [0, *integers()], chunk(1)
        values = np.array([data[a:b] for a, b in itertools.pairwise(bounds)], object)
    else:
        dtype = {"float": "float32", "double": "float64"}.get(column["dtype"], column["dtype"])
        values = np.frombuffer(chunk(column["width"]), dtype)
    return [
        row.reshape(shape).tolist()
        for row, shape in zip(np.split(values, ends[:-1]), shapes, strict=True)
    ]


def read_segment(folder, segment, columns, codecs):
    contents = [(folder / segment["run"] / file["name"]).read_bytes() for file in segment["files"]]
    assert [len(data) for data in contents] == [file["size"] for file in segment["files"]]
    index = io.BytesIO(contents[0][-segment["index_size"] :])
    assert crc32c(index.getvalue()) == segment["index_crc32c"]
    files, stored = [io.BytesIO(data) for data in contents], []
    for _ in range(*struct.unpack("<I", index.read(4))):
        file, rows = struct.unpack("<II", index.read(8))

        def chunk(width, file=files[file], rows=rows):
            return read_chunk(index, file, rows, width, codecs)

        stored += zip(*(read_column(column, rows, chunk) for column in columns), strict=True)
    places = np.frombuffer(index.read(), "<u4")
    return [stored[place] for place in places] if len(places) else stored


def read_snapshot(folder, codecs):
    text = (folder / "snapshot.metadata").read_bytes()
    metadata = json.loads(text)
    assert (metadata["format"], metadata["version"]) == ("tf_databuf.snapshot", 1)
    assert int(metadata["crc32c"], 16) == crc32c(text.partition(b"\n")[2])
    segments = (read_segment(folder, s, metadata["columns"], codecs) for s in metadata["segments"])
    return [row for segment in segments for row in segment]


def sample(i):
    any_rank = tf.fill(tf.fill([i % 3], tf.cast(2, tf.int64)), tf.cast(i, tf.float32))
    words = tf.strings.as_string(tf.range(i % 4) * 50)
    return i * 300 - 1000, tf.cast(tf.range(i), tf.int32), any_rank, words, tf.one_hot(i, 200)


@pytest.mark.parametrize(
    ("compression", "codec"), [(None, 0), ("SNAPPY", 1), ("GZIP", 2), ("AUTO", 3)]
)
@pytest.mark.parametrize(
    "shard_func", [None, lambda number, *_: number % 7], ids=["in turn", "by row"]
)
def test_the_documented_bytes_are_the_stored_bytes(tmp_path, compression, codec, shard_func):
    rows = tf.data.Dataset.range(20).map(sample)
    written = rows_of(rows.apply(tdb.snapshot(tmp_path, compression, shard_func=shard_func)))
    codecs = set()
    assert read_snapshot(key_folder(tmp_path), codecs) == written
    assert codecs == {0, codec}
