"""Real servers for the tests, each on a loopback port of its own."""

import contextlib
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

from harness import wait_until
from recording_server import HOST

SERVER_DIRECTORY = Path(__file__).parent


def describe_target(port, certificates):
    """Returns the `server` argument for `Home.add_key`."""
    return SimpleNamespace(address=f"{HOST}:{port}", url=f"https://{HOST}:{port}", ca=certificates.ca)


@contextlib.contextmanager
def run_server(command, port, **options):
    def is_listening():
        assert process.poll() is None, f"{command} ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL, **options)
    try:
        wait_until(is_listening, command[0], timeout=90)
        yield process
    finally:
        process.kill()
        process.wait()


def create_git_route(root):
    """Returns a route that serves the repositories under `root` with `git http-backend`."""

    def serve_git(handler):
        path, _, query = handler.path.partition("?")
        env = {
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "someone",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": handler.command,
            "CONTENT_TYPE": handler.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": handler.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": handler.headers.get("Git-Protocol", ""),
        }
        completed = subprocess.run(
            ["git", "http-backend"], env=env, input=handler.recorded_request.body, capture_output=True
        )
        head, _, body = completed.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        handler.write_response(body, int(headers.pop("Status", "200")[:3]), headers)

    return serve_git
