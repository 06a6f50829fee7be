"""Consistency of the log with the vault and checkpoints. The audit crate tests byte-level corruption."""

import json
import os
import shutil
import signal
import threading

import pytest
from harness import KEY, is_alive, wait_until


def list_segments(home):
    return sorted((home.state_directory / "audit").iterdir())


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


@pytest.fixture
def home_with_call(approving_home, upstream):
    """An unlocked vault with one call in its log."""
    approving_home.start_mcp().call_http(upstream.url + "/path?token=private", "POST", body="private body")
    return approving_home


def test_copied_log_verifies_offline_and_corruption_is_located(home_with_call, tmp_path):
    home_with_call.run_sp("stop")
    copy = shutil.copytree(home_with_call.state_directory / "audit", tmp_path / "copy")
    other_env = {"HOME": str(tmp_path)}
    assert home_with_call.run_json("audit", "verify", copy, env=other_env, authenticate=False)[0]["closed"]
    flip_bit(copy / "00000002.log", 1000)
    assert (
        "00000002.log, byte" in home_with_call.run_sp("audit", "verify", copy, env=other_env, status=1).stderr
    )


def test_log_contains_no_secret_query_or_body(home_with_call, upstream):
    export = home_with_call.run_sp("audit", "export").stdout
    assert f"{upstream.address}/path" in export and KEY not in export and "private" not in export


def truncate_last_frame(home, _):
    os.truncate(list_segments(home)[-1], list_segments(home)[-1].stat().st_size - 105)


def roll_back_log(home, backup):
    shutil.rmtree(home.state_directory / "audit")
    shutil.copytree(backup / "audit", home.state_directory / "audit")


TAMPERINGS = {
    "truncated": truncate_last_frame,
    "rolled back": roll_back_log,
    "deleted": lambda home, _: shutil.rmtree(home.state_directory / "audit"),
    "first segment dropped": lambda home, _: list_segments(home)[0].unlink(),
    "byte changed": lambda home, _: flip_bit(list_segments(home)[-1], 400),
    "vault rolled back": lambda home, backup: shutil.copy(backup / "vault", home.state_directory / "vault"),
}


@pytest.mark.parametrize("final_command", ["stop", "lock"])
@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_tampering_quarantines_vault_until_accepted(home, upstream, tmp_path, tampering, final_command):
    home.add_key("api", upstream)
    backup = shutil.copytree(home.state_directory, tmp_path / "backup")
    home.run_sp("unlock")
    home.run_sp(final_command)
    if (tampering, final_command) == ("truncated", "lock"):
        os.truncate(list_segments(home)[-1], 500)
    else:
        TAMPERINGS[tampering](home, backup)

    for _ in range(2):
        assert "quarantined" in home.run_sp("unlock", status=77).stderr
        assert home.get_status()["vault"] == "quarantined"
        assert home.start_mcp().call_http(upstream.url)["code"] == "quarantined" and upstream.connections == 0
        home.run_sp("stop")
    home.run_sp("audit", "accept")
    home.run_sp("unlock")
    events = [
        json.loads(line)["event"] for line in home.run_sp("audit", "export", status=None).stdout.splitlines()
    ]
    assert events.index("quarantined") < events.index("accepted")


def test_checkpoint_detects_rollback_of_vault_and_log(home, tmp_path):
    backup = shutil.copytree(home.state_directory, tmp_path / "backup")
    home.run_sp("unlock")
    checkpoint_file = tmp_path / "note.txt"
    checkpoint_file.write_text(
        f"Kept on Tuesday:\r\n> {home.run_sp('audit', 'checkpoint', authenticate=False).stdout}"
    )
    home.run_sp("stop")
    home.run_sp("audit", "verify", "--checkpoint", checkpoint_file)
    shutil.rmtree(home.state_directory)
    shutil.copytree(backup, home.state_directory)
    for _ in range(2):
        home.run_sp("audit", "verify")
        assert (
            "rolled back" in home.run_sp("audit", "verify", "--checkpoint", checkpoint_file, status=1).stderr
        )
        home.run_sp("unlock")


def test_deleting_open_segment_blocks_calls(home_with_call, upstream):
    agent = home_with_call.start_mcp()
    agent.call_http(upstream.url)
    wait_until(lambda: home_with_call.run_json("activity")[-1]["outcome"] == "done")
    list_segments(home_with_call)[-1].unlink()
    assert agent.call_http(upstream.url + "/unrecorded")["code"] == "audit_failed"
    assert "/unrecorded" not in upstream.get_paths()
    home_with_call.run_sp("lock")
    home_with_call.run_sp("unlock", status=77)


def test_log_verifies_and_recovers_after_sigkill(home_with_call):
    os.kill(pid := home_with_call.get_status()["pid"], signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))
    with list_segments(home_with_call)[-1].open("r+b") as segment:
        end = len(segment.read().rstrip(b"\0"))
        segment.seek(end)
        segment.write(b"\0\0\1\0 half of a frame")
    notices = home_with_call.run_sp("audit", "verify").stdout
    assert "tail may be missing" in notices and "torn" in notices
    assert home_with_call.run_json("sessions", "--all")[0]["end_reason"] == "restart"
    home_with_call.run_sp("unlock")
    assert any(event.get("torn_bytes") for event in home_with_call.run_json("audit", "export"))
    home_with_call.run_sp("stop")
    assert home_with_call.run_json("audit", "verify")[0]["closed"]


def test_accept_reports_mismatch_without_prior_unlock(home_with_call):
    home_with_call.run_sp("stop")
    list_segments(home_with_call)[-1].unlink()
    assert "cut or rolled back" in home_with_call.run_sp("audit", "accept").stderr


def test_pruned_log_verifies_and_reports_pruning(home_with_call):
    home_with_call.run_sp("stop")
    home_with_call.run_sp("unlock")
    for segment in list_segments(home_with_call):
        os.utime(segment, (0, 0))
    assert "No segment" in home_with_call.run_sp("audit", "prune", "--yes").stdout
    assert "up to record" in home_with_call.run_sp("audit", "prune", "--before", "0s", status=1).stderr
    home_with_call.run_sp("audit", "prune", "--before", "0s", "--yes")
    assert (
        len(list_segments(home_with_call)) == 1
        and "pruned" in home_with_call.run_sp("audit", "verify").stdout
    )
    home_with_call.run_sp("stop")
    home_with_call.run_sp("unlock")


def test_activity_filters_and_follows(home_with_call, upstream):
    follower = home_with_call.spawn("activity", "--follow", "--json")
    assert json.loads(follower.stdout.readline())["outcome"] == "done"
    home_with_call.run_sp("lock")
    home_with_call.start_mcp().call_http(upstream.url)
    refused = json.loads(follower.stdout.readline())
    assert (refused["code"], refused["key"]) == ("locked", "api")
    assert home_with_call.run_json("activity", "--outcome", "refused") == [refused]
    assert home_with_call.run_json("activity", "--session", refused["session"], "--since", "1h") == [refused]
    assert (
        home_with_call.run_json("activity", "--key", "other")
        == home_with_call.run_json("activity", "--until", "2020-01-01")
        == []
    )


def test_follow_reports_outcome_of_call_in_flight(approving_home, upstream):
    release = threading.Event()
    upstream.routes["/slow"] = lambda handler: release.wait(30) and handler.write_response()
    approving_home.start_mcp().start_http(upstream.url + "/slow")
    wait_until(lambda: upstream.requests)
    rows = map(json.loads, approving_home.spawn("activity", "--follow", "--json").stdout)
    assert next(rows)["outcome"] == "unknown"
    release.set()
    assert next(rows)["outcome"] == "done"
