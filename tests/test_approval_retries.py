"""Calls that wait for an approval: their deadline, and how a retry finds its approval request."""

import threading

from harness import wait_until


def build_aws_headers(day, attempt, service="sqs"):
    credential = f"$API_KEY/202701{day}/us-east-1/{service}/aws4_request"
    headers = {
        "Authorization": f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders=host, Signature={day}",
        "X-Amz-Date": f"202701{day}T000000Z",
        "amz-sdk-request": f"attempt={attempt}",
        "X-Stainless-Retry-Count": attempt,
    }
    return " ".join(f'-H "{name}: {value}"' for name, value in headers.items())


def test_retry_with_new_date_and_retry_headers_joins_request(approving_home, upstream):
    shell = approving_home.start_shell()
    shell(f"curl -s {upstream.url}/approve-session")
    approving_home.run_sp("key", "edit", "api", "--per-call")
    approving_home.run_sp("config", "set", "approval-wait", "1s")

    def post(headers):
        write_code = "-o /dev/null -w '%header{sealpoint-refusal}'"
        return shell(f"curl -s {write_code} -d order {headers} {upstream.url}/orders") or None

    assert post(build_aws_headers(10, 1)) == post(build_aws_headers(11, 2)) == "pending"
    [approval_request] = approving_home.run_json("pending")
    approving_home.run_sp("approve", approval_request["id"])
    # The approval covers no other service, and no other value of an ordinary header.
    assert post(build_aws_headers(12, 3, service="iam")) == "pending"
    assert post(build_aws_headers(12, 3) + " -H 'X-Amz-Target: Purge'") == "pending"
    assert post(build_aws_headers(12, 3)) is None
    assert upstream.get_paths() == ["/approve-session", "/orders"]


def test_mcp_timeout_ends_wait_for_approval(unlocked_home, upstream):
    unlocked_home.run_sp("config", "set", "approval-wait", "1h")
    agent = unlocked_home.start_mcp()
    assert agent.call_http(upstream.url, "POST", timeout_s=1)["code"] == "pending"
    assert upstream.connections == 0
    unlocked_home.approve_request()
    assert agent.call_http(upstream.url, "POST")["status"] == 200


def test_mcp_timeout_does_not_restart_at_approval(unlocked_home, upstream):
    release_response = threading.Event()
    upstream.routes["/"] = lambda handler: release_response.wait(60) and handler.write_response("late")
    agent, clock = unlocked_home.start_mcp(), unlocked_home.start_mcp()
    call_id = agent.start_http(upstream.url, "POST", timeout_s=10)
    approval_request = unlocked_home.wait_for_approval_request()
    # The calls of an unapproved session serve as timers: 4 s before the approval, and 8 s after.
    unlocked_home.run_sp("config", "set", "approval-wait", "4s")
    assert clock.call_http(upstream.url)["code"] == "pending"
    unlocked_home.run_sp("approve", approval_request["id"])
    wait_until(lambda: upstream.requests)
    assert [clock.call_http(upstream.url)["code"] for _ in range(2)] == ["pending"] * 2
    release_response.set()
    assert agent.wait_for_result(call_id).get("code") == "interrupted"
