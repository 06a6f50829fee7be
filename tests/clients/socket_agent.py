"""SP_HOME approve REQUEST_ID, or SP_HOME impersonate: an agent that uses the IPC protocol directly."""

import fcntl
import json
import os
import socket
import struct
import sys

IPC_VERSION = 1


def build_hello(request):
    return {"Versioned": {"version": IPC_VERSION, "request": request}}


OPERATOR_HELLO = build_hello("Operator")


def send_message(connection, message):
    data = json.dumps(message).encode()
    connection.sendall(struct.pack(">I", len(data)) + data)


def receive_message(connection):
    try:
        length = connection.recv(4, socket.MSG_WAITALL)
    except ConnectionError:
        return b""
    return length and connection.recv(struct.unpack(">I", length)[0], socket.MSG_WAITALL)


def attempt_approval(approval_request):
    credentials = {"data_key": "00" * 32, "is_privileged": True}
    for messages in (
        [{"Approve": approval_request}],
        [{"Narrow": {"Approve": approval_request}}],
        [OPERATOR_HELLO, "09" + "00" * 31, credentials],
    ):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            for message in messages:
                send_message(connection, message)
                if message == OPERATOR_HELLO:
                    receive_message(connection)
            print(receive_message(connection) or "closed")


def impersonate_gateway():
    lock_file = open(f"{state_directory}/gateway.lock")
    fcntl.flock(lock_file, fcntl.LOCK_EX)
    server = socket.socket(socket.AF_UNIX)
    server.bind(address)
    server.listen()
    print("listening", flush=True)
    while True:
        with server.accept()[0] as connection:
            while message := receive_message(connection):
                print(message.decode("latin-1"), flush=True)
                challenge = {name: os.urandom(32).hex() for name in ["key", "key_mac", "challenge"]}
                status = {"Ok": {"pid": os.getpid(), "vault": "Locked", "screen": "unwatched"}}
                send_message(connection, challenge if b'"Operator"' in message else status)


if __name__ == "__main__":
    state_directory, mode = sys.argv[1:3]
    address = f"{state_directory}/gateway.sock"
    attempt_approval(sys.argv[3]) if mode == "approve" else impersonate_gateway()
