"""A real HTTP server on loopback, answered by a function."""

import json
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Received:
    method: str
    path: str
    query: dict
    headers: dict
    data: bytes
    at: float = field(default_factory=time.time)

    @property
    def json(self):
        return json.loads(self.data)


@dataclass
class Http:
    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


DROP = Http(0)


class _Listener(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *args):
        """Tests kill clients on purpose."""


class Server:
    """`answer` takes a Received and gives an Http, or a value to send as JSON."""

    def __init__(self, answer=None):
        self.received = []
        if answer:
            self.answer = answer
        owner = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def respond(self):
                url, length = urlsplit(self.path), int(self.headers.get("content-length", 0))
                headers = {name.lower(): value for name, value in self.headers.items()}
                request = Received(self.command, url.path, dict(parse_qsl(url.query)), headers, self.rfile.read(length))
                if len(request.data) < length:
                    # The client was killed halfway through its request.
                    self.close_connection = True
                    return
                owner.received.append(request)
                reply = owner.answer(request)
                if reply is DROP:
                    self.close_connection = True
                    self.connection.shutdown(socket.SHUT_RDWR)
                    return
                reply = reply if isinstance(reply, Http) else Http(200, reply)
                if isinstance(reply.body, Iterator):
                    return self.stream(reply)
                raw = isinstance(reply.body, bytes)
                data = b"" if reply.body is None else reply.body if raw else json.dumps(reply.body).encode()
                self.send_response(reply.status)
                for name, value in {"Content-Type": "application/json", **reply.headers}.items():
                    self.send_header(name, value)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def stream(self, reply):
                self.close_connection = True
                self.send_response(reply.status)
                for name, value in {"Connection": "close", **reply.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                for chunk in reply.body:
                    self.wfile.write(chunk)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

            def log_message(self, *args):
                pass

        self._listener = _Listener(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._listener.shutdown()
        self._listener.server_close()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=30):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value
