"""HTTP responses pass unchanged unless they have a secret. A redaction is reported, not written back."""

import base64
import gzip
import json
import os
import random
import subprocess
import threading
import zlib

import brotli
import pytest
import zstandard
from harness import KEY, build_marker, wait_until

ENCODERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstandard.compress,
    "gzip, br": lambda data: brotli.compress(gzip.compress(data)),
}
MARKER = build_marker(KEY)
SIGNED_RANGE_FLAGS = "-H 'Authorization: AWS4-HMAC-SHA256 SignedHeaders=host;range'"


@pytest.fixture
def shell(approving_home):
    return approving_home.start_shell()


def serve_file(upstream, path, content, headers, chunk_sizes=()):
    """Serves `content` with support for single ranges. With `chunk_sizes`, the response is chunked."""

    def send_file(handler):
        body, status, range_headers = content, 200, {}
        if requested := handler.headers.get("Range"):
            first, last = requested.removeprefix("bytes=").split("-")
            start = int(first) if first else max(len(content) - int(last), 0)
            body = content[start : int(last) + 1 if first and last else None]
            span = f"{start}-{start + len(body) - 1}" if body else "*"
            status, range_headers = 206 if body else 416, {"Content-Range": f"bytes {span}/{len(content)}"}
        if not chunk_sizes or not body:
            return handler.write_response(body, status, {**headers, **range_headers})
        handler.write_response(None, status, {**headers, **range_headers})
        for size in chunk_sizes:
            if len(body) > size:
                handler.write_chunk(body[:size])
                body = body[size:]
        handler.write_chunk(body)
        handler.write_chunk(b"")

    upstream.routes[path] = send_file
    return upstream.url + path


def read_download(directory):
    status_line, *lines = (directory / "head").read_text().strip().splitlines()
    headers = {name.lower(): value.strip() for name, value in (line.split(":", 1) for line in lines if line)}
    for name in "date", "transfer-encoding":
        headers.pop(name, None)
    return int(status_line.split()[1]), headers, (directory / "out").read_bytes()


def build_download_command(url, flags):
    return f": >out; curl -s --suppress-connect-headers -D head -o out {flags} {url}"


def download(home, shell, url, flags=""):
    """Returns the status, the headers and the undecoded body."""
    shell(build_download_command(url, flags))
    return read_download(home.directory)


def download_directly(home, upstream, url, flags=""):
    command = build_download_command(url, f"--cacert {upstream.ca} {flags}")
    subprocess.run(command, shell=True, cwd=home.directory, env=home.env, check=True)
    return read_download(home.directory)


def wait_for_outcome(home):
    return wait_until(lambda: [row for row in home.run_json("activity")[-1:] if row["status"]])[0]


@pytest.mark.parametrize("coding", ENCODERS)
def test_compressed_download_is_identical(approving_home, shell, upstream, coding):
    content = ENCODERS[coding](os.urandom(700_000).hex().encode() + os.urandom(900_000))
    headers = {"Content-Encoding": coding, "ETag": '"v1"', "x-amz-checksum-crc32": "AAAAAA=="}
    url = serve_file(upstream, "/a.tar.gz", content, headers)
    for flags in "", f"-H 'Accept-Encoding: {coding}'", "-r 0-99", "-r 1200000-1200099", "-r -5", "-r 9-":
        assert download(approving_home, shell, url, flags) == download_directly(
            approving_home, upstream, url, flags
        )


@pytest.mark.parametrize("coding", ["gzip", "br", "deflate", "zstd", "utf-8", "aws-chunked", ""])
def test_mislabelled_body_is_identical_or_redacted(approving_home, shell, upstream, coding):
    for content in b"", b"x", b'{"plain": "text"}', gzip.compress(b"data"), zlib.compress(b"data")[2:-4]:
        url = serve_file(upstream, "/file", content, {"Content-Encoding": coding}, chunk_sizes=[1, 2])
        assert download(approving_home, shell, url) == download_directly(approving_home, upstream, url)
    url = serve_file(upstream, "/file", f"key {KEY}".encode(), {"Content-Encoding": coding})
    assert download(approving_home, shell, url, "--compressed")[1]["sealpoint-redacted"] == "1"
    assert KEY not in shell("cat out")


def test_unsupported_coding_is_not_requested(shell, upstream):
    shell(f"curl -s -H 'Accept-Encoding: xz, gzip, *' {upstream.url}")
    assert upstream.requests[0].headers["accept-encoding"] == "gzip"


def test_small_ranges_do_not_reveal_key(approving_home, shell, upstream):
    url = serve_file(upstream, "/file", f"{'.' * 3000}{KEY}{'.' * 3000}".encode(), {})
    parts = [
        download(approving_home, shell, url, f"-r {start}-{start + 4}") for start in range(2995, 3040, 5)
    ]
    assert b"".join(body for *_, body in parts).decode().strip(".") == MARKER
    assert ["sealpoint-redacted" in headers for _, headers, _ in parts] == [False, *[True] * 7, False]
    assert download(approving_home, shell, url, "-r 3000-3009,3010-3040")[2].decode().strip(".") == MARKER


@pytest.mark.parametrize("flags", [SIGNED_RANGE_FLAGS, "-X PUT"])
def test_unwidened_ranges_do_not_reveal_key(approving_home, shell, upstream, flags):
    def get_refusal_code(url, byte_range):
        return download(approving_home, shell, url, f"{flags} -r {byte_range}")[1].get("sealpoint-refusal")

    url = serve_file(upstream, "/file", KEY.encode(), {})
    for byte_range in "0-10", "11-21", "22-31":
        assert get_refusal_code(url, byte_range) == "unredactable"
    assert download(approving_home, shell, url, f"{flags} -r 0-")[::2] == (206, MARKER.encode())
    for encoded in KEY, KEY.encode().hex(), "".join(f"%{byte:02x}" for byte in KEY.encode()):
        url = serve_file(upstream, "/file", f"{'.' * 3000}{encoded}{'.' * 3000}".encode(), {})
        part_length = len(encoded) // 3
        for byte_range in f"0-{3000 + part_length}", f"{2999 + len(encoded) - part_length}-":
            assert get_refusal_code(url, byte_range) == "unredactable", (encoded, byte_range)
    content = gzip.compress(f"{KEY}{os.urandom(3000).hex()}".encode())
    url = serve_file(upstream, "/file", content, {"Content-Encoding": "gzip"})
    assert get_refusal_code(url, "0-2000") == "unredactable"


def test_long_signed_range_withholds_start_of_key(approving_home, shell, upstream):
    url = serve_file(upstream, "/file", b"." * (3 << 20) + KEY.encode(), {})
    assert shell(f"curl -s -o out {SIGNED_RANGE_FLAGS} -r 0-{(3 << 20) + 10} {url}; echo $?") != "0"
    assert set((approving_home.directory / "out").read_bytes()) == set(b".")


def test_signed_range_without_secret_is_identical(approving_home, shell, upstream):
    url = serve_file(upstream, "/file", random.Random(0).randbytes(3 << 20), {"ETag": '"v1"'})
    for byte_range in "0-1023", "5000-2500000", "3000000-":
        flags = f"{SIGNED_RANGE_FLAGS} -r {byte_range}"
        actual = download(approving_home, shell, url, flags)
        assert upstream.requests[-1].headers["range"] == f"bytes={byte_range}"
        assert actual == download_directly(approving_home, upstream, url, flags)


@pytest.mark.parametrize(
    ("flags", "headers"),
    [
        ("", {}),
        ("", {"Content-Range": "bytes 0-10/32"}),
        ("-r 0-", {"Content-Range": "bytes 0-10/32"}),
        ("", {"Content-Type": "multipart/byteranges; boundary=x"}),
    ],
)
def test_range_chosen_by_target_is_refused(approving_home, shell, upstream, flags, headers):
    body = KEY[:11].center(3000, ".") if "Content-Type" in headers else KEY[:11]
    upstream.routes["/part"] = lambda handler: handler.write_response(body, 206, headers)
    response_headers = download(approving_home, shell, f"{upstream.url}/part", flags)[1]
    assert response_headers["sealpoint-refusal"] == "unredactable"


def test_page_of_json_items_passes(approving_home, shell, upstream):
    upstream.routes["/items"] = lambda handler: handler.write_response(
        "[1, 2]", 206, {"Content-Range": "0-1/9"}
    )
    assert download(approving_home, shell, f"{upstream.url}/items")[::2] == (206, b"[1, 2]")


def test_outer_layers_count_toward_decompression_limit(approving_home, shell, upstream):
    size = 80 << 20
    skippable_frame = b"\x50\x2a\x4d\x18" + size.to_bytes(4, "little") + bytes(size)
    content = gzip.compress(gzip.compress(skippable_frame))
    url = serve_file(upstream, "/file", content, {"Content-Encoding": "zstd, gzip, gzip"})
    _, headers, body = download(approving_home, shell, url)
    assert headers["sealpoint-refusal"] == "unredactable" and b"decompression bomb" in body


def test_lock_interrupts_decoding_of_empty_members(approving_home, shell, upstream):
    members = gzip.compress(b"") * 3_000_000 + gzip.compress(b"data: last\n\n")
    headers = {"Content-Encoding": "gzip, gzip, gzip", "Content-Type": "text/event-stream"}
    url = serve_file(upstream, "/events", gzip.compress(gzip.compress(members)), headers)
    shell.start(f"curl -sN --compressed --suppress-connect-headers -D - -o out {url}; echo exit=$?")
    assert " 200" in shell.process.stdout.readline()
    approving_home.run_sp("lock")
    exit_line = next(line for line in shell.process.stdout if line.startswith("exit="))
    assert exit_line.strip() != "exit=0"


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_range_of_compressed_key_is_refused(approving_home, shell, upstream, coding):
    content = ENCODERS[coding](f"{os.urandom(3000).hex()}{KEY}{os.urandom(3000).hex()}".encode())
    url = serve_file(upstream, "/file", content, {"Content-Encoding": coding})
    for byte_range in "0-4000", "2000-", "0-":
        status, headers, _ = download(approving_home, shell, url, f"-r {byte_range}")
        assert (status, headers["sealpoint-refusal"]) == (502, "unredactable")


def test_download_with_checksum_and_key_is_refused(approving_home, shell, upstream):
    url = serve_file(upstream, "/file", KEY.encode(), {"x-amz-checksum-crc32": "AAAAAA=="})
    assert download(approving_home, shell, url)[1]["sealpoint-refusal"] == "unredactable"
    outcome = wait_for_outcome(approving_home)
    assert (outcome["code"], outcome["redacted"]) == ("unredactable", 1)


@pytest.mark.parametrize("coding", ["gzip", "identity"])
def test_key_late_in_binary_download_fails_it(approving_home, shell, upstream, coding):
    content = ENCODERS.get(coding, bytes)(os.urandom(3 << 20) + KEY.encode() * 3)
    headers = {"Content-Encoding": coding, "Content-Type": "application/octet-stream"}
    url = serve_file(upstream, "/file", content, headers)
    assert shell(f"curl -s --compressed -o out {url}; echo $?") != "0"
    assert KEY.encode() not in (approving_home.directory / "out").read_bytes()
    assert wait_for_outcome(approving_home)["code"] == "unredactable"


@pytest.mark.parametrize("flags", ["--http2", "--http1.1 -H 'TE: trailers'"])
def test_late_redaction_is_reported_in_trailer(shell, upstream, flags):
    url = serve_file(upstream, "/file", b"." * (3 << 20) + KEY.encode(), {}, chunk_sizes=[1000])
    assert "sealpoint-redacted: 1" in shell(f"curl -s -D - -o out {flags} {url}")
    assert shell(f"tail -c {len(KEY)} out") == MARKER


@pytest.mark.parametrize("content_type", ["text/event-stream", "application/x-ndjson"])
@pytest.mark.parametrize("coding", ["identity", "gzip", "zstd"])
def test_events_are_not_held_back(shell, upstream, coding, content_type):
    compressor, flush_mode = {
        "identity": (None, None),
        "gzip": (zlib.compressobj(wbits=31), zlib.Z_SYNC_FLUSH),
        "zstd": (zstandard.ZstdCompressor().compressobj(), zstandard.COMPRESSOBJ_FLUSH_BLOCK),
    }[coding]
    events, acknowledged = [b"data: one sk\n", b"data: two two two two two two\n"], threading.Semaphore(0)

    def stream_events(handler):
        handler.write_response(None, headers={"Content-Encoding": coding, "Content-Type": content_type})
        for event in events:
            handler.write_chunk(
                compressor.compress(event) + compressor.flush(flush_mode) if compressor else event
            )
            assert acknowledged.acquire(timeout=30)
        handler.close_connection = True

    upstream.routes["/events"] = stream_events
    shell.start(f"curl -sN --compressed {upstream.url}/events")
    for event in events:
        assert shell.process.stdout.readline() == event.decode()
        acknowledged.release()


def test_response_with_many_cookies_passes(shell, upstream):
    cookies = "\r\nSet-Cookie: ".join(f"name{index}=on" for index in range(120))
    upstream.routes["/"] = lambda handler: handler.write_response("ok", headers={"Set-Cookie": cookies})
    assert shell(f"curl -si {upstream.url} | grep -ci '^set-cookie'") == "120"


@pytest.mark.parametrize("method", ["PUT", "POST"])
def test_redacted_config_cannot_be_written_back(approving_home, shell, upstream, method):
    url = serve_file(upstream, "/config", json.dumps({"key": KEY, "port": 80}).encode(), {})
    _, headers, body = download(approving_home, shell, url)
    assert headers["sealpoint-redacted"] == "1" and wait_for_outcome(approving_home)["redacted"] == 1
    refusal = json.loads(shell(f"sed s/80/81/ out >new; curl -s -X {method} -d @new {url}"))
    encoded = base64.b64encode(body).decode()
    result = approving_home.start_mcp().call_http(url, method, body=json.dumps({"content": encoded}))
    assert refusal["code"] == result["code"] == "redacted" and len(upstream.requests) == 1


def test_marker_late_in_upload_aborts_it(approving_home, shell, upstream):
    (approving_home.directory / "data").write_text("." * (3 << 20) + MARKER)
    shell(f"curl -s -T data {upstream.url}/file")
    assert b"SP_REDACTED" not in wait_until(lambda: upstream.requests)[0].body


def test_post_may_quote_marker_from_another_host(shell, upstream):
    shell(f"curl -s -d 'the tool printed {MARKER}' {upstream.url}")
    assert MARKER.encode() in upstream.requests[0].body


def generate_body(generator, has_secret):
    near_misses = [KEY[:15] + "!", "!" + KEY[-15:], KEY[:12] + "#" + KEY[13:25], "%", "\\", "\n", "&#"]
    parts = []
    for _ in range(generator.randrange(1, 12)):
        noise = generator.randbytes(generator.choice([0, 5, 300, 9000]))
        parts += [
            generator.choice([noise, noise.hex().encode()]),
            f" {generator.choice(near_misses)} ".encode(),
        ]
    if has_secret:
        parts.insert(generator.randrange(len(parts)), KEY.encode())
    return b"".join(parts)


@pytest.mark.parametrize("seed", range(3))
def test_random_responses_are_identical_or_hide_key(approving_home, shell, upstream, seed):
    generator = random.Random(seed)
    for case in range(40):
        has_secret, coding = generator.random() < 0.4, generator.choice(["identity", "identity", *ENCODERS])
        plain = generate_body(generator, has_secret)
        content = ENCODERS.get(coding, bytes)(plain)
        chunk_sizes = [generator.choice([1, 7, 500, 5000]) for _ in range(generator.choice([0, 3, 60]))]
        url = serve_file(upstream, "/file", content, {"Content-Encoding": coding, "ETag": '"a"'}, chunk_sizes)
        start, length = generator.randrange(len(content) + 20), generator.randrange(1, 3000)
        byte_range = generator.choice(
            ["", "", f"-r {start}-{start + length}", f"-r {start}-", f"-r -{length}"]
        )
        if not has_secret:
            flags = f"{byte_range} -H 'Accept-Encoding: {generator.choice(['identity', coding])}'"
            expected = download_directly(approving_home, upstream, url, flags)
            actual = download(approving_home, shell, url, flags)
            assert actual[0] == expected[0] and (actual == expected or actual[0] == 416 or chunk_sizes), case
            assert actual[2] == expected[2] and actual[1].get("content-range") == expected[1].get(
                "content-range"
            )
        elif coding == "identity":
            serve_file(upstream, "/expected", plain.replace(KEY.encode(), MARKER.encode()), {})
            expected = download_directly(approving_home, upstream, upstream.url + "/expected", byte_range)
            assert download(approving_home, shell, url, byte_range)[::2] == expected[::2], case
        else:
            status, headers, body = download(approving_home, shell, url, f"--compressed {byte_range}")
            is_refused = headers.get("sealpoint-refusal") == "unredactable" or status == 416
            assert is_refused if byte_range else body == plain.replace(KEY.encode(), MARKER.encode()), case
