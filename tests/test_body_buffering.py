"""Request bodies that are buffered for an approval: the temporary file and its limits."""

import contextlib
import json
import os
from pathlib import Path

from harness import wait_until
from test_faults_disk import FaultNamespace

MARKER = b"confidential-line\n"


def start_per_call_shell(home, upstream, *flags):
    """Returns a shell whose session is approved, and whose calls each need an approval."""
    shell = home.start_shell()
    shell(f"curl -s {upstream.url}")
    home.run_sp("key", "edit", "api", "--per-call", *flags)
    upstream.requests.clear()
    return shell


def test_temporary_file_error_refuses_public_upload(upstream):
    namespace = FaultNamespace()
    home = namespace.home
    with namespace.process, contextlib.closing(home):
        home.init_vault().run_sp("unlock")
        home.add_key("api", upstream)
        home.auto_approve_sessions()
        (home.directory / "body").write_bytes(os.urandom(3 << 20))
        shell = start_per_call_shell(home, upstream, "--public")
        namespace.run_shell(
            f"mount --bind {home.directory} {home.directory} && mount --rbind /tmp /tmp"
            " && mount -o remount,bind,ro /tmp"
        )
        response = json.loads(shell(f"curl -s -T - {upstream.url} <{home.directory}/body"))
        assert response.get("code") == "too_large" and "temporary file" in response["message"]
        assert upstream.requests == [] and home.run_json("activity")[-1]["outcome"] == "refused"


def list_spool_files(home):
    descriptors = Path(f"/proc/{home.get_status()['pid']}/fd").iterdir()
    return [path for path in descriptors if path.is_file() and os.readlink(path).endswith("(deleted)")]


def test_spooled_body_is_encrypted_and_arrives_complete(upstream):
    # Root of the gateway's user namespace may read its descriptors.
    namespace = FaultNamespace()
    home = namespace.home
    with namespace.process, contextlib.closing(home):
        home.init_vault().run_sp("unlock")
        home.add_key("api", upstream)
        home.auto_approve_sessions()
        (home.directory / "body").write_bytes(body := MARKER * 200_001)
        shell = start_per_call_shell(home, upstream)
        shell.start(f"curl -s -T {home.directory}/body {upstream.url}")
        approval_request = home.wait_for_approval_request("call")
        [spooled] = [path.read_bytes() for path in list_spool_files(home)]
        assert len(spooled) > 1 << 20 and spooled.count(MARKER) == 0
        home.run_sp("approve", approval_request["id"])
        shell.read_output()
        assert [request.body == body for request in upstream.requests] == [True]


def test_total_size_of_spooled_bodies_is_limited(approving_home, upstream):
    shell = start_per_call_shell(approving_home, upstream)
    (approving_home.directory / "body").write_bytes(bytes(2 << 20))
    # Each upload declares 5 GiB and stalls after 2 MiB.
    upload = f"curl -s --http1.1 -H Expect: -H 'Content-Length: {5 << 30}' --data-binary @body {upstream.url}"
    shell(f"{upload} >first & first=$!; {upload} >second & second=$!")
    responses = [approving_home.directory / name for name in ("first", "second")]
    [response] = wait_until(
        lambda: [text for path in responses if path.exists() and (text := path.read_text())]
    )
    assert json.loads(response)["code"] == "busy" and "buffered request bodies" in response

    shell("kill $first $second; wait")
    wait_until(lambda: len(approving_home.run_json("activity")) == 3)
    shell.start(f"{upload} --max-time 3")
    assert shell.read_output() == "", "the reservation must be released when its client disconnects"
