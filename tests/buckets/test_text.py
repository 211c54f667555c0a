import codecs
import gzip
import lzma
import os
import threading
import unicodedata

import pytest

from tf_databuf.buckets import Vocabulary, text, vocabulary

CLEAN = "schöne Welt\n上 海 😀\n\nletzte Zeile\n"
WORDS = [["schöne", "Welt"], ["上", "海", "😀"], [], ["letzte", "Zeile"]]

SAVED_AS = {
    "clean": CLEAN.encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": b"".join(gzip.compress(s.encode()) for s in (CLEAN[:5], CLEAN[5:])),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "joined files with marks": b"".join(s.encode("utf-8-sig") for s in CLEAN.splitlines(True)),
    "UTF-16": CLEAN.encode("utf-16"),
    "big-endian UTF-16": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "big-endian UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "gzip of UTF-16 with CRLF": gzip.compress(CLEAN.replace("\n", "\r\n").encode("utf-16")),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "no last newline": CLEAN[:-1].encode(),
    "stray spaces": (" " + CLEAN.replace(" ", " \t\xa0").replace("\n", "  \n")).encode(),
    "spaces after the last newline": (CLEAN + " \t").encode(),
    "joined with an empty file's mark": CLEAN.encode() + codecs.BOM_UTF8,
    "decomposed accents": unicodedata.normalize("NFD", CLEAN).encode(),
    **{
        f"U+{ord(separator):04X} inside lines": CLEAN.replace(" ", separator).encode()
        for separator in "\u2028\u2029\f\v\r\x85\x1c"
    },
}


def read(folder, content, **options):
    (folder / "text").write_bytes(content)
    return list(text.read_sentences(folder / "text", **options))


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_to_save_a_file_gives_the_same_words(tmp_path, form):
    assert read(tmp_path, SAVED_AS[form]) == WORDS


def test_another_encoding_can_be_named_but_a_mark_wins(tmp_path):
    assert read(tmp_path, "schön €".encode("cp1252"), encoding="cp1252") == [["schön", "€"]]
    assert read(tmp_path, SAVED_AS["UTF-16"], encoding="cp1252") == WORDS
    with pytest.raises(ValueError, match="'klingon' is not the name of a text encoding"):
        read(tmp_path, b"a", encoding="klingon")


def test_a_pipe_can_be_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[SAVED_AS["gzip"]])
    writer.start()
    assert list(text.read_sentences(tmp_path / "pipe")) == WORDS
    writer.join()


FAULTS = {
    "text, line 40001: some bytes are not valid utf-8": b"fine\n" * 40_000 + b"sch\xf6n\nfine\n",
    "text, line 2: some bytes are not valid utf-8": "a\nö".encode()[:-1],
    "text, line 2: some bytes are not valid utf-16": "a\nb".encode("utf-16") + b"\x00\xd8c\x00",
    "text, line 3: there is a NUL": b"a\nb\nc\0\n",
    "text, line 1: carriage returns alone": b"one\rtwo\rthree\r",
    "text, line 2: the line has over": b"a\n" + b"b" * (text.MAX_LINE_CHARACTERS + 1),
    "text, after line 0: the gzip data is damaged": SAVED_AS["gzip"][:-12],
    "text is packed with xz": lzma.compress(b"a\n"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_names_its_file_and_line(tmp_path, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, FAULTS[message])


def test_no_word_gets_a_reserved_id(tmp_path):
    Vocabulary(["<pad>", "</s>", 'ü"\\']).save(tmp_path / "vocabulary")
    loaded = Vocabulary.load(tmp_path / "vocabulary")
    assert loaded.encode('<pad> </s> <s> ü"\\') == [4, 5, Vocabulary.UNKNOWN, 6]
    assert len(loaded) == 7
    assert loaded.decode([2, 5, 6, 3, 4]) == '</s> ü"\\'


def test_a_vocabulary_refuses_what_it_would_misread():
    with pytest.raises(TypeError, match=r"use Vocabulary\.load"):
        Vocabulary("words.json")
    with pytest.raises(TypeError, match="Decode the bytes"):
        Vocabulary(["a"]).encode(b"a")
    with pytest.raises(ValueError, match=r"one row of ids, not the shape \(2, 1\)"):
        Vocabulary(["a"]).decode([[4], [4]])


def test_counting_forgets_rare_words_to_stay_bounded(monkeypatch):
    monkeypatch.setattr(vocabulary, "_MIN_COUNTED_WORDS", 100)
    counter = vocabulary.WordCounter(num_words=2)
    for i in range(1000):
        counter.add(["the", "the", "a", f"rare{i}"])
        assert len(counter._counts) <= 100
    assert counter.vocabulary(min_count=1).words == ("the", "a")
