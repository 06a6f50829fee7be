"""Stands in for the presets' hosts: a local proxy tunnels every host name to one recording server."""

import select
import socket
from functools import partial

import pytest
import trustme
from recording_server import Certificates, RecordingServer
from setup_helpers import RANDOM


class MockServices:
    """`server` receives the requests for every host of every preset."""

    def __init__(self, home, server, proxy_url):
        self.home, self.server = home, server
        self.env = {"HTTPS_PROXY": proxy_url, "SSL_CERT_FILE": str(server.ca)}

    def add_key(self, name, *flags, value=RANDOM):
        return self.home.run_json("key", "add", name, "--ca", self.server.ca, *flags, input=value)[0]

    def run_agent(self, *command, **options):
        return self.home.run_agent(*command, env=self.env, **options)

    def run_script(self, script, **options):
        return self.run_agent("sh", "-c", script, **options).stdout


def relay_tunnel(port, handler):
    with socket.create_connection(("127.0.0.1", port)) as target_socket:
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        peers = {target_socket: handler.connection, handler.connection: target_socket}
        while data := (ready := select.select(peers, [], [])[0][0]).recv(65536):
            peers[ready].sendall(data)


@pytest.fixture
def services(home):
    """An unlocked vault without keys that approves every session."""
    presets = home.run_json("key", "presets", authenticate=False)
    hosts = {host.partition("#")[0].partition("/")[0] for preset in presets for host in preset["hosts"]}
    certificates, authority = Certificates(home.directory), trustme.CA()
    authority.cert_pem.write_to_path(certificates.ca)
    issued = authority.issue_cert(*sorted(hosts), "git.example.test")
    issued.private_key_and_cert_chain_pem.write_to_path(certificates.pem)
    with RecordingServer(certificates) as server, RecordingServer() as proxy:
        proxy.routes[""] = partial(relay_tunnel, server.server_port)
        proxy_url = f"http://127.0.0.1:{proxy.server_port}"
        home.run_sp("config", "set", "upstream-proxy", proxy_url)
        home.run_sp("unlock")
        home.auto_approve_sessions()
        yield MockServices(home, server, proxy_url)
