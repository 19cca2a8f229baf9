"""A state backend for OpenTofu, in memory. As in S3 or Consul, a lock stays until it is removed."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

states: dict[str, bytes] = {}
locks: dict[str, bytes] = {}


class Backend(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        state = states.get(self.path)
        self.answer(200 if state else 404, state or b"")

    def do_POST(self) -> None:
        states[self.path.partition("?")[0]] = self.body()
        self.answer(200, b"")

    def do_LOCK(self) -> None:
        wanted = self.body()
        holder = locks.setdefault(self.path, wanted)
        self.answer(200 if holder is wanted else 423, holder)

    def do_UNLOCK(self) -> None:
        self.body()
        self.answer(200, b"removed the lock\n" if locks.pop(self.path, None) else b"no lock was left\n")

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 7080), Backend).serve_forever()
