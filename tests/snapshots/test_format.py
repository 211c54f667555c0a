"""A reader written from docs/format.md alone, which reads what the kernels wrote."""

import io
import itertools
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_databuf as tdb
from tests.snapshots.on_disk import key_folder, metadata, rows_of
from tf_databuf.snapshots.listing import list_snapshots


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


def read_codes(data, count, bits):
    stream = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits, bitorder="little")
    return stream.reshape(count, bits) @ (1 << np.arange(bits))


def read_entries(data, count):
    bounds = [0, *np.frombuffer(data, "<u4", count)]
    return np.array([data[4 * count :][a:b] for a, b in itertools.pairwise(bounds)], object)


def read_chunk(index, file, rows, full_width, page_bytes, codecs):
    size, count, base, crc, width, codec = struct.unpack("<qqQIBB", index.read(30))
    data = file.read(size)
    page = page_bytes or size + 1
    assert crc32c(data[:page]) == crc
    for start in range(page, size, page):
        assert (crc32c(data[start : start + page]),) == struct.unpack("<I", index.read(4))
    codecs.add(codec)
    if codec >= 4:
        return read_codes(data, count, width) if codec == 4 else read_entries(data, count)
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
        first, data = chunk(8), chunk(1)
        if isinstance(data, bytes):
            bounds = [0, *np.frombuffer(first, "<i8")]
            values = np.array([data[a:b] for a, b in itertools.pairwise(bounds)], object)
        else:
            values = data[first]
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
            return read_chunk(index, file, rows, width, segment.get("page_bytes"), codecs)

        stored += zip(*(read_column(column, rows, chunk) for column in columns), strict=True)
    places = np.frombuffer(index.read(), "<u4")
    return [stored[place] for place in places] if len(places) else stored


def read_snapshot(folder, codecs, version=2):
    text = (folder / "snapshot.metadata").read_bytes()
    metadata = json.loads(text)
    assert (metadata["format"], metadata["version"]) == ("tf_databuf.snapshot", version)
    assert set(metadata.get("features", ())) <= {"page_checksums", "dictionary"}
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
    assert codecs == {0, codec} | ({4, 5} if compression == "AUTO" and not shard_func else set())


@pytest.mark.parametrize("different", [1, 3, 300])
def test_strings_that_repeat_have_a_dictionary(tmp_path, different):
    words = [f"word number {i * i % 1009 % different}" for i in range(6000)]
    lists = [words[i : i + i % 3] for i in range(len(words))]
    snap, codecs = tdb.materialize((words, tf.ragged.constant(lists)), tmp_path), set()
    expected = [
        (a.encode(), [b.encode() for b in more]) for a, more in zip(words, lists, strict=True)
    ]
    assert read_snapshot(Path(snap.path), codecs) == expected
    assert codecs == {0, 4, 5}
    assert metadata(tmp_path)["features"] == ["dictionary", "page_checksums"]


@pytest.mark.parametrize(("size", "blocks"), [(10, 1), (100, 2)])
def test_a_block_with_a_dictionary_holds_up_to_16_mib_of_rows(tmp_path, size, blocks):
    snap = tdb.materialize(["x" * size] * 200_000, tmp_path)
    (segment,) = metadata(tmp_path)["segments"]
    data = (Path(snap.path) / segment["run"] / segment["files"][0]["name"]).read_bytes()
    assert struct.unpack_from("<I", data, -segment["index_size"]) == (blocks,)


def test_version_1_is_as_documented():
    folder = Path(__file__).parents[1] / "released/0.1-parts/files/snapshots/parts"
    expected = [(list(range(i, i + i % 4 + 1)), b"%20d" % (i % 2)) for i in range(30)]
    assert read_snapshot(folder, set(), version=1) == expected


def test_an_unknown_feature_is_a_newer_format(tmp_path):
    file = Path(tdb.materialize([1, 2], tmp_path).path, "snapshot.metadata")
    rest = file.read_bytes().partition(b"\n")[2].replace(b"page_checksums", b"zstd")
    file.write_bytes(b'{"crc32c": "%08x",\n' % crc32c(rest) + rest)
    with pytest.raises(tf.errors.UnimplementedError, match=r'feature "zstd".*Upgrade'):
        tdb.Snapshot.open(file.parent)
    assert [entry.state for entry in list_snapshots(tmp_path)] == ["newer"]
