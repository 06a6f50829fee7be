"""An HTTP(S) server that records requests, so that tests can assert what reached the upstream."""

import json
import ssl
import threading
import time
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme

# Go programs never proxy `localhost` itself.
HOST = "api.localhost"


class Certificates:
    """A CA certificate and a server certificate that it issued, written to `directory`."""

    def __init__(self, directory, other_hosts=()):
        authority = trustme.CA()
        self.ca, self.pem = Path(directory, "ca.pem"), Path(directory, "server.pem")
        authority.cert_pem.write_to_path(self.ca)
        issued = authority.issue_cert(HOST, f"*.{HOST}", "localhost", "127.0.0.1", *other_hosts)
        issued.private_key_and_cert_chain_pem.write_to_path(self.pem)

    def create_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.pem)
        return context


@dataclass
class RecordedRequest:
    method: str
    path: str
    headers: Message
    body: bytes
    connection: int
    time: float = field(default_factory=time.time)


class RecordingHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.record_and_dispatch
        raise AttributeError(name)

    def record_and_dispatch(self):
        self.recorded_request = RecordedRequest(
            self.command, self.path, self.headers, self.read_body(), self.client_address[1]
        )
        self.server.requests.append(self.recorded_request)
        routes = (route for prefix, route in self.server.routes.items() if self.path.startswith(prefix))
        next(routes, echo_request)(self)

    def read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return bytes(body)

    def write_response(self, body=b"", status=200, headers=None):
        """`body=None` starts a chunked response, which `write_chunk` continues."""
        body = body.encode() if isinstance(body, str) else body
        framing = {"Transfer-Encoding": "chunked"} if body is None else {"Content-Length": len(body)}
        self.send_response(status)
        for name, value in {**framing, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if body and self.command != "HEAD":
            self.wfile.write(body)

    def write_chunk(self, data):
        """Empty `data` ends the response."""
        data = data.encode() if isinstance(data, str) else data
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *_):
        pass


def echo_request(handler):
    """Responds with the request's path and headers, which include the key."""
    body = json.dumps({"path": handler.path, "headers": dict(handler.headers)})
    handler.write_response(body, headers={"Content-Type": "application/json"})


class RecordingServer(ThreadingHTTPServer):
    """`routes` maps a path prefix to a function of the handler. Other paths use `echo_request`."""

    request_queue_size = 256

    def __init__(self, certificates=None, listen_address=("127.0.0.1", 0)):
        super().__init__(listen_address, RecordingHandler)
        self.requests, self.routes, self.connections = [], {}, 0
        self.tls = certificates and certificates.create_context()
        self.ca = certificates and certificates.ca
        self.address = f"{HOST}:{self.server_port}"
        self.url = f"{'https' if certificates else 'http'}://{self.address}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        # The base class also does a reverse DNS lookup, which can take seconds.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def finish_request(self, request, address):
        self.connections += 1
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
            super().finish_request(connection, address)

    def handle_error(self, *_):
        """Ignores errors, because the gateway closes connections with a TCP reset."""

    def get_paths(self):
        return [request.path for request in self.requests]

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()
