"""What the gateway can be asked to do. obstore retries each request."""

import contextlib
import hashlib
import uuid
from collections.abc import Iterator
from typing import Any

import obstore
from obstore import exceptions

from tf_databuf.cloud import failures, stores
from tf_databuf.cloud.failures import Refusal
from tf_databuf.cloud.wire import Code, Head

PART_BYTES = 8 << 20
PARTS_AT_ONCE = 4
MAX_COPY_BYTES = 4 << 30  # S3 copies no more than 5 GB by itself.
_CREATE_TRIES = 3

Reply = tuple[Head, Any]


class Verbs:
    """Answers the requests of one line, which has at most one upload."""

    def __init__(self) -> None:
        self._upload: _Upload

    def answer(self, head: Head, body: bytes) -> Reply:
        self._head, self._body = head, body
        self._store, self._key = stores.find(head["url"], head["settings"])
        return getattr(self, head["verb"])() or ({}, b"")

    def stat(self) -> Reply:
        if self._key:
            with contextlib.suppress(FileNotFoundError):
                return _described(obstore.head(self._store, self._key)), b""
        # This also tells a missing bucket, about which the answer to a HEAD says nothing.
        if next(obstore.list(self._store, self._key, chunk_size=1), None) or not self._key:
            return {"is_folder": 1}, b""
        raise Refusal(Code.NOT_FOUND, "there is no such object.")

    def names(self) -> Reply:
        found = obstore.list_with_delimiter(self._store, self._key)
        keys = {*found["common_prefixes"], *(each["path"] for each in found["objects"])}
        return {"names": sorted(key.rpartition("/")[2] for key in keys - {self._key})}, b""

    def walk(self) -> Reply:
        start = len(self._key) + bool(self._key)
        found = obstore.list(self._store, self._key).collect()
        files = {each["path"][start:]: _described(each) for each in found}
        return {"files": {name: each for name, each in files.items() if name}}, b""

    def read(self) -> Reply:
        offset = self._head["offset"]
        wanted = (offset, offset + self._head["size"])
        try:
            result = obstore.get(self._store, self._key, options={"range": wanted})
        except exceptions.GenericError as error:
            if failures.status_of(error) != 416:
                raise
            return {}, b""
        return _described(result.meta), result.bytes()

    def get(self) -> Reply:
        result, limit = obstore.get(self._store, self._key), self._head["max_bytes"]
        if (size := result.meta["size"]) > limit:
            raise Refusal(
                Code.RESOURCE_EXHAUSTED, f"it has {size} bytes, and the limit is {limit}."
            )
        return {}, result.bytes()

    def put(self, mode: Any = "overwrite") -> None:
        obstore.put(self._store, self._key, self._body, mode=mode, use_multipart=False)

    def put_if_absent(self) -> None:
        """If an answer is lost, the next try meets this writer's own object: that is no defeat."""
        for tries_left in reversed(range(_CREATE_TRIES)):
            try:
                return self.put("create")
            except (exceptions.BaseError, NotImplementedError) as error:
                lacks_it = (
                    isinstance(error, NotImplementedError) or failures.status_of(error) == 501
                )
                lost = isinstance(
                    error, exceptions.AlreadyExistsError | exceptions.PreconditionError
                )
                if not (lacks_it or lost or failures.code_of(error) == Code.UNAVAILABLE):
                    raise
                with contextlib.suppress(FileNotFoundError):
                    if obstore.get(self._store, self._key).bytes() == self._body:
                        return None
                    raise Refusal(Code.ALREADY_EXISTS, "it exists.") from None
                if lacks_it:
                    return self.put()
                if not tries_left:
                    raise

    def probe(self) -> Reply:
        """Puts an object's own contents in its place, which a put-if-absent refuses."""
        self._body = bytes(obstore.get(self._store, self._key).bytes())
        try:
            self.put("create")
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            return {"refused": 1}, b""
        return {}, b""

    def create(self) -> None:
        self._upload = _Upload(self._store, self._key, extends=False)

    def extend(self) -> None:
        self._upload = _Upload(self._store, self._key, extends=True)

    def write(self) -> None:
        self._upload.write(self._body)

    def finish(self) -> None:
        self._upload.close()

    def copy(self) -> None:
        source, key = self._store, self._key
        size = obstore.head(source, key)["size"]
        self._store, self._key = stores.find(self._head["to"], self._head["settings"])
        if self._store is not source or size > MAX_COPY_BYTES:
            self.create()
            for piece in _pieces_of(source, key):
                self._upload.write(piece)
            self.finish()
        elif key != self._key:
            obstore.copy(source, key, self._key)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            obstore.delete(self._store, self._key)


class _Upload:
    """Makes no request before it has a part or is closed: `GFile.write` waits with the GIL held."""

    def __init__(self, store: Any, key: str, extends: bool) -> None:
        self._place, self._mark = (store, key), {"upload": uuid.uuid4().hex}
        self._writer = obstore.open_writer(
            store, key, attributes=self._mark, buffer_size=PART_BYTES, max_concurrency=PARTS_AT_ONCE
        )
        self._lacks_old = extends
        self._waiting = bytearray()  # What comes after the old contents.

    def write(self, contents: Any) -> None:
        if not self._lacks_old:
            self._writer.write(contents)
            return
        self._waiting += contents
        if len(self._waiting) >= PART_BYTES:
            self._catch_up()

    def close(self) -> None:
        self._catch_up()
        try:
            self._writer.close()
        except OSError as error:
            # If the last answer is lost, the next try finds the upload ended, and the object there.
            is_gone = failures.code_of(error) in (Code.NOT_FOUND, Code.FAILED_PRECONDITION)
            if not (is_gone and self._has_arrived()):
                raise

    def _has_arrived(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            found = obstore.get(*self._place, options={"head": True})
            return self._mark.items() <= found.attributes.items()
        return False

    def _catch_up(self) -> None:
        if not self._lacks_old:
            return
        for piece in _pieces_of(*self._place, may_be_missing=True):
            self._writer.write(piece)
        self._writer.write(bytes(self._waiting))
        self._lacks_old, self._waiting = False, bytearray()


def _pieces_of(store: Any, key: str, may_be_missing: bool = False) -> Iterator[Any]:
    try:
        size = obstore.head(store, key)["size"]
    except FileNotFoundError:
        if may_be_missing:
            return
        raise
    for start in range(0, size, PART_BYTES):
        yield obstore.get_range(store, key, start=start, end=min(start + PART_BYTES, size))


def _described(meta: Any) -> Head:
    # Without an ETag, the time has to tell one content from the next.
    tag = f"{meta['e_tag'] or meta['last_modified']} {meta['size']}"
    return {
        "size": meta["size"],
        "modified_nanos": int(meta["last_modified"].timestamp() * 1e6) * 1000,
        "version": int.from_bytes(hashlib.sha256(tag.encode()).digest()[:7], "big"),
    }
