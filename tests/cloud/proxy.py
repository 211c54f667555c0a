"""Stands before a server on 127.0.0.1, to count, delay and break its requests."""

import dataclasses
import http.client
import http.server
import select
import threading
import urllib.parse

CUT = "cut"  # The connection ends halfway through the answer's body.
LOST = "lost"  # The server does the work, and the client hears 503.
DROPPED = "dropped"  # The connection ends with no answer, and the server hears nothing.


@dataclasses.dataclass
class Request:
    method: str
    path: str
    query: str
    sent: int
    range: str
    received: int = 0

    @property
    def reads_rows(self):
        return self.method == "GET" and self.path.endswith(".snapshot")

    @property
    def reads_a_block(self):
        first, _, last = self.range.removeprefix("bytes=").partition("-")
        return self.reads_rows and int(last) - int(first) > 100_000

    @property
    def is_a_part(self):
        return "partNumber" in self.query or "blockid" in self.query

    @property
    def commits(self):
        return self.method == "PUT" and self.path.endswith("/snapshot.metadata")


class Proxy(http.server.ThreadingHTTPServer):
    """`rule(request)` may wait, and gives None, one of the faults above, or a status to answer."""

    request_queue_size = 256

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = port
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.rule = lambda request: None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self._upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)

    def finish(self):
        self._upstream.close()
        super().finish()

    def _relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        request = Request(
            self.command, urllib.parse.unquote(path), query, len(body), self.headers["Range"] or ""
        )
        self.server.requests.append(request)
        fault = self.server.rule(request)
        self.close_connection = fault in (CUT, DROPPED)
        if fault == DROPPED:
            return None
        if isinstance(fault, int):
            return self._refuse(fault)
        if self._upstream.sock and _is_readable(self._upstream.sock):
            self._upstream.close()  # The server has hung up on an idle connection.
        self._upstream.request(self.command, self.path, body, _in_terms_of_s3(self.headers))
        answer = self._upstream.getresponse()
        contents = answer.read()
        request.received = len(contents)
        if fault == LOST:
            return self._refuse(503)
        headers = {name.lower(): value for name, value in answer.getheaders()}
        if self.command != "HEAD":
            headers["content-length"] = len(contents)
        self._answer(answer.status, headers, contents[: len(contents) // 2] if fault else contents)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay

    def _refuse(self, status):
        """Like S3, it repeats what the client said of itself."""
        text = f"<Error><Code>Refused</Code><Said>{self.headers['Authorization']}</Said></Error>"
        contents = b"" if self.command == "HEAD" else text.encode()
        self._answer(status, {"content-length": len(contents)}, contents)

    def _answer(self, status, headers, contents):
        self.send_response_only(status)
        for name, value in headers.items():
            if name not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(contents)


def _is_readable(connection):
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


def _in_terms_of_s3(headers):
    """Google's XML interface is S3's, but for the names of some headers."""
    headers = {name.lower(): value for name, value in headers.items()}
    if headers.get("authorization", "").startswith("Bearer"):
        del headers["authorization"]
    if headers.pop("x-goog-if-generation-match", None) == "0":
        headers["if-none-match"] = "*"
    if source := headers.pop("x-goog-copy-source", None):
        headers["x-amz-copy-source"] = source
    return headers
