"""The fixtures of the sandbox's network tests."""

import contextlib
import os
import select
import socket
import subprocess

import pytest
import trustme
from harness import wait_until
from real_agents import OFFLINE_VARIABLE
from recording_server import Certificates, RecordingServer

SERVER_ADDRESS = "192.0.2.10"


class PrivateNetwork:
    """Names under `.test` and a name server, in the namespaces that `run_offline` created."""

    def __init__(self, directory):
        assert OFFLINE_VARIABLE in os.environ and [name for _, name in socket.if_nameindex()] == ["lo"]
        self.add_address(SERVER_ADDRESS)
        files = {
            "resolv.conf": "nameserver 127.0.0.1\nsearch corp.test\n",
            "hosts": f"127.0.0.1 localhost\n{SERVER_ADDRESS} static.test static-other.test\n",
        }
        for name, text in files.items():
            (directory / name).write_text(text)
            subprocess.run(["mount", "--bind", directory / name, f"/etc/{name}"], check=True)
        self.certificates, authority = Certificates(directory), trustme.CA()
        authority.cert_pem.write_to_path(self.certificates.ca)
        issued = authority.issue_cert("*.example.test", "static.test", "static-other.test")
        issued.private_key_and_cert_chain_pem.write_to_path(self.certificates.pem)
        self.query_log = directory / "queries"
        options = f"""--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/test/ --log-queries
            --address=/example.test/{SERVER_ADDRESS} --host-record=wiki.corp.test,{SERVER_ADDRESS}
            --host-record=metadata.test,169.254.169.254 --host-record=loopback.test,127.0.0.1
            --txt-record=text.test,hello"""
        with self.query_log.open("w") as log:
            self.name_server = subprocess.Popen(["/usr/sbin/dnsmasq", *options.split()], stderr=log)
        wait_until(lambda: "started" in self.query_log.read_text(), "dnsmasq")

    def add_address(self, address):
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)

    def start_server(self, port, address=SERVER_ADDRESS):
        """Port 443 serves TLS."""
        return RecordingServer(self.certificates if port == 443 else None, (address, port))


@pytest.fixture
def private_network(tmp_path):
    network = PrivateNetwork(tmp_path)
    yield network
    network.name_server.kill()
    network.name_server.wait()


def serve_tunnel(handler, address):
    """Completes a `CONNECT` request with a tunnel to `address`."""
    with socket.create_connection(address) as target, contextlib.suppress(OSError):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        peers = {handler.connection: target, target: handler.connection}
        while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
            peers[source].sendall(data)
    handler.close_connection = True


def get_egress_denials(home):
    """Returns the target of each `egress_denied` event."""
    events = home.run_json("audit", "export")
    return {event["call"]["target"] for event in events if event.get("code") == "egress_denied"}


def wait_for_egress_denials(home, *targets):
    wait_until(lambda: get_egress_denials(home) >= set(targets), f"denials of {targets}")
