"""AWS SigV4 and OAuth 2, against servers that check them."""

import json
import os
import signal
import subprocess
import sys

import boto3
import pytest
import requests
from harness import TOOLS, find_free_port
from servers import SERVER_DIRECTORY, describe_target, run_server

CLIENT_SECRET = "client+secret/0123456789"
ALLOW_ALL_POLICY = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}],
}
TRUST_POLICY = {"Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "*"}}]}


@pytest.fixture(scope="module")
def aws_server(certificates):
    """moto, which checks every signature after the three calls that create a user."""
    port = find_free_port()
    command = [
        sys.executable,
        "-m",
        "moto.server",
        "-p",
        port,
        "-c",
        certificates.pem,
        "-k",
        certificates.pem,
    ]
    with run_server(command, port, env={"INITIAL_NO_AUTH_ACTION_COUNT": "3"}):
        server = describe_target(port, certificates)
        # moto takes the first label of any other name for a bucket.
        server.address, server.url = f"localhost:{port}", f"https://localhost:{port}"

        def create_client(service, id="none", secret="none"):
            keys = {"aws_access_key_id": id, "aws_secret_access_key": secret}
            return boto3.client(service, "us-east-1", endpoint_url=server.url, verify=str(server.ca), **keys)

        iam = create_client("iam")
        iam.create_user(UserName="user")
        iam.put_user_policy(UserName="user", PolicyName="all", PolicyDocument=json.dumps(ALLOW_ALL_POLICY))
        key = iam.create_access_key(UserName="user")["AccessKey"]
        server.id, server.secret, server.create_client = (
            key["AccessKeyId"],
            key["SecretAccessKey"],
            create_client,
        )
        yield server


def start_aws_shell(home, server):
    env = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1", "AWS_SESSION_TOKEN": "old"}
    shell = home.start_shell(env={**env, "AWS_SECRET_ACCESS_KEY": server.secret})
    shell(f'aws() {{ /usr/bin/aws --endpoint-url {server.url} "$@"; }}')
    return shell


def test_aws_request_is_resigned_with_real_key(approving_home, aws_server):
    approving_home.add_key(
        "aws", aws_server, "--auth", "aws-sigv4", value=f"{aws_server.id}\r\n{aws_server.secret}\r\n"
    )
    (approving_home.directory / "data").write_bytes(os.urandom(9 << 20))
    shell = start_aws_shell(approving_home, aws_server)
    assert aws_server.secret not in shell("env") and "AWS_SESSION_TOKEN" not in shell("env")
    copy = "aws s3 mb s3://bucket && aws s3 cp data s3://bucket/data && aws s3 cp s3://bucket/data back"
    assert shell(f"{copy} && cmp data back; echo status $?").endswith("status 0")
    agent = approving_home.start_mcp()
    assert "<Name>bucket</Name>" in agent.call_http(aws_server.url + "/")["body"]

    approving_home.run_sp("key", "rotate", "aws", input=f"{aws_server.id}:not-the-secret-key")
    assert "SignatureDoesNotMatch" in agent.call_http(aws_server.url + "/")["body"]


def test_aws_session_token_is_sent(approving_home, aws_server):
    iam = aws_server.create_client("iam", aws_server.id, aws_server.secret)
    role = iam.create_role(RoleName="role", AssumeRolePolicyDocument=json.dumps(TRUST_POLICY))["Role"]["Arn"]
    iam.put_role_policy(RoleName="role", PolicyName="all", PolicyDocument=json.dumps(ALLOW_ALL_POLICY))
    assumed = aws_server.create_client("sts", aws_server.id, aws_server.secret).assume_role(
        RoleArn=role, RoleSessionName="session"
    )
    approving_home.add_key("aws", aws_server, "--auth", "aws-sigv4", value=json.dumps(assumed, default=str))
    assert "assumed-role/role" in start_aws_shell(approving_home, aws_server)("aws sts get-caller-identity")


def test_assumed_role_works_only_until_the_lock(approving_home, aws_server):
    iam = aws_server.create_client("iam", aws_server.id, aws_server.secret)
    role = iam.create_role(RoleName="agent", AssumeRolePolicyDocument=json.dumps(TRUST_POLICY))["Role"]["Arn"]
    iam.put_role_policy(RoleName="agent", PolicyName="all", PolicyDocument=json.dumps(ALLOW_ALL_POLICY))
    approving_home.add_key(
        "aws", aws_server, "--auth", "aws-sigv4", value=f"{aws_server.id}:{aws_server.secret}"
    )
    shell = start_aws_shell(approving_home, aws_server)
    query = "--query 'Credentials.[AccessKeyId,SecretAccessKey,SessionToken]' --output text"
    shell(f"set -- $(aws sts assume-role --role-arn {role} --role-session-name session {query})")
    shell("export AWS_ACCESS_KEY_ID=$1 AWS_SECRET_ACCESS_KEY=$2 AWS_SESSION_TOKEN=$3")
    assert "assumed-role/agent" in shell("aws sts get-caller-identity")
    approving_home.run_sp("lock")
    assert "vault is locked" in shell("aws sts get-caller-identity")
    rows = approving_home.run_json("activity")
    assert sorted((row["key"], row["outcome"]) for row in rows) == [("aws", "done")] * 2 + [
        ("aws", "refused")
    ]


@pytest.fixture
def oauth_server(certificates):
    port = find_free_port()
    env = {"PATH": os.environ["PATH"], "NODE_PATH": str(TOOLS / "node_modules")}
    command = ["node", SERVER_DIRECTORY / "oauth.mjs", port, certificates.pem]
    with run_server(command, port, env=env, stdout=subprocess.PIPE, text=True) as process:
        server = describe_target(port, certificates)
        server.refresh_line = next(line for line in process.stdout if line.startswith("refresh_token="))
        server.flags = ["--auth", "oauth2", "--token-url", f"{server.url}/token", "--client-id", "agent"]

        def is_valid(request):
            form = {"token": request.headers["authorization"].removeprefix("Bearer ")}
            client_credentials = ("agent", requests.utils.quote(CLIENT_SECRET, safe=""))
            url = f"https://localhost:{port}/token/introspection"
            return requests.post(url, form, auth=client_credentials, verify=certificates.ca).json()["active"]

        server.is_valid = is_valid
        yield server


def test_client_credentials_token_stays_in_gateway(home, upstream, oauth_server):
    home.add_key("oauth", upstream, *oauth_server.flags, value=CLIENT_SECRET)
    home.run_sp("unlock")
    home.auto_approve_sessions()
    responses = (
        home.run_agent("curl", "-s", upstream.url).stdout + home.start_mcp().call_http(upstream.url)["body"]
    )
    first, second = (request.headers["authorization"] for request in upstream.requests)
    assert oauth_server.is_valid(upstream.requests[0]) and first == second and first[7:] not in responses

    upstream.routes["/expired"] = lambda handler: handler.write_response(status=401)
    home.run_agent("curl", "-s", upstream.url + "/expired", upstream.url)
    assert len(upstream.requests) == 4 and upstream.requests[3].headers["authorization"] != first

    home.run_sp("key", "rotate", "oauth", input="wrong-client-secret")
    assert (
        "invalid_client" in home.start_mcp().call_http(upstream.url)["message"]
        and len(upstream.requests) == 4
    )


def test_rotated_refresh_token_is_saved_before_use(home, upstream, oauth_server):
    home.add_key(
        "oauth",
        upstream,
        *oauth_server.flags,
        value=f"client_secret={CLIENT_SECRET}\n{oauth_server.refresh_line}",
    )
    for index in range(3):
        home.run_sp("unlock")
        home.auto_approve_sessions()
        pid = home.get_status()["pid"]
        # Kills the gateway as soon as the new access token reaches the upstream.
        upstream.routes["/"] = lambda _, pid=pid: os.kill(pid, signal.SIGKILL)
        assert home.start_mcp().call_http(upstream.url)["code"] == "interrupted"
        assert oauth_server.is_valid(upstream.requests[index])
