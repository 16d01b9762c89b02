"""Stands before an S3 server, notes every request, and lets a test delay or spoil them."""

import contextlib
import dataclasses
import http.client
import http.server
import threading
import time
import urllib.parse
from email.message import Message

_CHUNK_BYTES = 1 << 20


@dataclasses.dataclass
class Request:
    client: str
    method: str
    path: str
    query: dict[str, list[str]]
    headers: Message
    bytes_answered: int = 0


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def relay(self):
        path, _, query = self.path.partition("?")
        request = Request(
            self.client_address[0],
            self.command,
            urllib.parse.unquote(path),
            urllib.parse.parse_qs(query, keep_blank_values=True),
            self.headers,
        )
        self.server.requests.append(request)
        fault = self.server.interfere(request)
        if fault == "drop":
            self.close_connection = True
            return
        if isinstance(fault, int | tuple):
            status, text = fault if isinstance(fault, tuple) else (fault, "")
            for _ in self._body():
                pass
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())
            return
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            upstream.request(self.command, self.path, self._body() if "Content-Length" in headers else None, headers)
            self._answer(upstream.getresponse(), request, breaks_off=fault == "break off")

    def _body(self):
        left = int(self.headers.get("Content-Length", 0))
        while left:
            if not (chunk := self.rfile.read(min(left, _CHUNK_BYTES))):
                raise ConnectionResetError
            left -= len(chunk)
            time.sleep(len(chunk) / self.server.bytes_per_second)
            yield chunk

    def _answer(self, answer, request, breaks_off):
        whole = answer.read() if answer.length is None else b""
        self.close_connection = breaks_off
        if breaks_off and not answer.length:
            return
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        if answer.getheader("Content-Length") is None:
            self.send_header("Content-Length", str(len(whole)))
        self.end_headers()
        while chunk := whole or answer.read(_CHUNK_BYTES):
            self.wfile.write(chunk[: len(chunk) // 2] if breaks_off else chunk)
            request.bytes_answered += len(chunk)
            if whole or breaks_off:
                return

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Gateway(http.server.ThreadingHTTPServer):
    """`interfere(request)` comes first. It may wait, and give a status, a status and a text, "drop" or "break off"."""

    request_queue_size = 128
    bytes_per_second = float("inf")  # of what clients send

    def __init__(self, upstream_endpoint):
        upstream = urllib.parse.urlsplit(upstream_endpoint)
        super().__init__((upstream.hostname, 0), _Relay)
        self.upstream, self.endpoint = upstream.netloc, f"http://{upstream.hostname}:{self.server_port}"
        self.requests, self.interfere = [], lambda request: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that is killed hangs up."""
