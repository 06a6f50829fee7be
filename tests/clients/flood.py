"""KIND COUNT: opens COUNT resources of KIND, prints the refusal codes, and keeps them open."""

import collections
import http.client
import json
import os
import resource
import socket
import sys
from urllib.parse import urlsplit

from socket_agent import build_hello, receive_message, send_message

resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
open_connections = []


def send_request(connection, path):
    connection.request("GET", urlsplit(os.environ["SP_URL_API"]).path + path)
    response = connection.getresponse()
    response.read()
    return response.getheader("sealpoint-refusal")


def open_connection():
    open_connections.append(http.client.HTTPConnection(urlsplit(os.environ["SP_URL_API"]).netloc))
    return send_request(open_connections[-1], "/")


def send_refused_request():
    return send_request(open_connections[0], "/" + "x" * 2000) if open_connections else open_connection()


def connect_as_mcp():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(f"{os.environ['HOME']}/.sealpoint/gateway.sock")
    send_message(connection, build_hello({"Mcp": {"client_name": None}}))
    return connection


def send_partial_message():
    """Sends a message of the maximum size without its last byte."""
    open_connections.append(connect_as_mcp())
    open_connections[-1].sendall((16 << 20).to_bytes(4) + bytes((16 << 20) - 1))
    return "unanswered"


def send_maximum_timeout():
    call = {"method": "GET", "url": os.environ["TARGET"], "headers": [], "body": "", "key": None}
    with connect_as_mcp() as connection:
        send_message(connection, {"Http": {**call, "timeout": {"secs": 2**64 - 1, "nanos": 0}}})
        return json.loads(receive_message(connection))["Err"]["code"]


def open_session():
    """Forks a child, which is a separate session and lives until standard input closes."""
    read_end, write_end = os.pipe()
    if os.fork() == 0:
        connection = connect_as_mcp()
        send_message(connection, "Access")
        os.write(write_end, json.loads(receive_message(connection))["Err"]["code"].encode())
        sys.stdin.read()
        os._exit(0)
    os.close(write_end)
    with open(read_end, "rb", buffering=0) as code:
        return code.read(100).decode()


operation = {
    "connections": open_connection,
    "refusals": send_refused_request,
    "messages": send_partial_message,
    "maximum_timeout": send_maximum_timeout,
    "sessions": open_session,
}[sys.argv[1]]
print(json.dumps(collections.Counter(operation() for _ in range(int(sys.argv[2])))), flush=True)
sys.stdin.read()
