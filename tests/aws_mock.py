"""A recording server for the host names of AWS, and a signature check written from its specification."""

import contextlib
import hashlib
import hmac
import re
import socket
import threading
from urllib.parse import parse_qsl, quote, urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from recording_server import Certificates, RecordingServer

ACCESS_KEY_ID = "AKIA4TESTONLY7EXAMPL"
SECRET_KEY = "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"
EKS_HOST = "0123456789abcdef0123456789abcdef.gr7.us-east-1.eks.amazonaws.com"
HOSTS = [
    "*.amazonaws.com",
    "*.us-east-1.amazonaws.com",
    "*.s3.amazonaws.com",
    "*.s3.us-east-1.amazonaws.com",
    "*.mrap.accesspoint.s3-global.amazonaws.com",
    "*.s3express-use1-az4.us-east-1.amazonaws.com",
    "api.ecr.us-east-1.amazonaws.com",
    "*.us-east-1.api.aws",
    "*.cn-north-1.amazonaws.com.cn",
    EKS_HOST,
]
SIGV4A = "AWS4-ECDSA-P256-SHA256"


@contextlib.contextmanager
def serve_aws(directory):
    """Yields a recording server whose `proxy_url` tunnels every host name to it."""

    def copy_bytes(source, destination):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                destination.sendall(data)
        with contextlib.suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    def serve_tunnel(handler):
        with socket.create_connection(("127.0.0.1", server.server_port)) as target:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy_bytes, args=(target, handler.connection), daemon=True).start()
            copy_bytes(handler.connection, target)
        handler.close_connection = True

    with RecordingServer(Certificates(directory, HOSTS)) as server, RecordingServer() as proxy:
        proxy.routes[""] = serve_tunnel
        server.proxy_url = f"http://127.0.0.1:{proxy.server_port}"
        yield server


def derive_sigv4a_key(access_key_id, secret_key):
    """The first candidate of the key derivation, which is the key for all but 1 in 2^32 secrets."""
    context = b"\0\0\0\1" + SIGV4A.encode() + b"\0" + access_key_id.encode() + b"\1" + b"\0\0\1\0"
    candidate = hmac.digest(b"AWS4A" + secret_key.encode(), context, "sha256")
    return ec.derive_private_key(int.from_bytes(candidate) + 1, ec.SECP256R1()).public_key()


def verify_signature(request, secret_key=SECRET_KEY):
    """Asserts that `request` has one signature, made with `secret_key`, and returns its credential."""
    url = urlsplit(request.path)
    query = parse_qsl(url.query, keep_blank_values=True)
    headers = {name.lower(): value for name, value in request.headers.items()}
    body_hash = headers.get("x-amz-content-sha256", hashlib.sha256(request.body).hexdigest())
    if "authorization" in headers:
        assert not re.search("Signature|Credential|AccessKeyId|Expires", url.query)
        fields = dict(re.findall(r"(\w+)=([^, ]+)", headers["authorization"]))
        fields |= {"Algorithm": headers["authorization"].split()[0], "Date": headers["x-amz-date"]}
    else:
        fields = {name.removeprefix("X-Amz-"): value for name, value in query}
        body_hash = "UNSIGNED-PAYLOAD" if "/s3/" in fields["Credential"] else body_hash
    pairs = sorted((quote(name, ""), quote(value, "")) for name, value in query if name != "X-Amz-Signature")
    canonical_request = [
        request.method,
        url.path,
        "&".join(map("=".join, pairs)),
        "".join(f"{name}:{headers[name]}\n" for name in fields["SignedHeaders"].split(";")),
        fields["SignedHeaders"],
        body_hash,
    ]
    access_key_id, scope = fields["Credential"].split("/", 1)
    digest = hashlib.sha256("\n".join(canonical_request).encode()).hexdigest()
    message = "\n".join([fields["Algorithm"], fields["Date"], scope, digest]).encode()
    signature = bytes.fromhex(fields["Signature"])
    if fields["Algorithm"] == SIGV4A:
        derive_sigv4a_key(access_key_id, secret_key).verify(signature, message, ec.ECDSA(hashes.SHA256()))
    else:
        key = b"AWS4" + secret_key.encode()
        for part in scope.split("/"):
            key = hmac.digest(key, part.encode(), "sha256")
        assert hmac.digest(key, message, "sha256") == signature
    return fields["Credential"]
