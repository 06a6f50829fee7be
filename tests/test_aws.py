"""The `aws` preset with the AWS CLI, boto3 and curl, at AWS's host names."""

import base64
import json
import re
import shlex
from urllib.parse import urlsplit

import pytest
from aws_mock import ACCESS_KEY_ID, EKS_HOST, SECRET_KEY, SIGV4A, serve_aws, verify_signature
from recording_server import RecordedRequest

OBJECT_URL = "https://bucket.s3.us-east-1.amazonaws.com/report%20one.txt"
TEMPORARY = {
    "AccessKeyId": "ASIA4TEMPORARYEXAMPL",
    "SecretAccessKey": "Tm9/pQ4rS7tU1vW3xY5zA8bC0dE2fG6hJ+kL4mNo",
    "SessionToken": "IQoJb3JpZ2luX2VjEPr//////////wEaCXVzLWVhc3QtMSJHMEUCIQ+9Zx7Lq2==",
}
CREDENTIALS_XML = "<Credentials>{}<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials>".format(
    "".join(f"<{name}>{value}</{name}>" for name, value in TEMPORARY.items())
)


def respond_as_aws(handler):
    request = handler.recorded_request
    action = re.search(rb"Action=(\w+)", request.body + request.path.encode())
    name = action and action[1].decode()
    if name:
        content = CREDENTIALS_XML if re.match("Assume|Get(Session|Federation)", name) else ""
        body = f"<{name}Response><{name}Result>{content}</{name}Result></{name}Response>"
    elif request.path.endswith("?session"):
        body = f"<CreateSessionResult>{CREDENTIALS_XML}</CreateSessionResult>"
    elif request.path == "/GetTemporaryGlueTableCredentials":
        body = json.dumps(TEMPORARY)
    else:
        body = CREDENTIALS_XML if request.path == "/saved.xml" else "{}"
    handler.write_response(body)


@pytest.fixture
def aws(home, tmp_path):
    """The mock server. `aws.shell` is an approved session with the key `aws`."""
    with serve_aws(tmp_path) as server:
        server.routes["/"] = respond_as_aws
        home.run_sp("config", "set", "upstream-proxy", "-", input=server.proxy_url)
        home.run_sp("key", "add", "aws", "--ca", server.ca, input=f"{ACCESS_KEY_ID}\n{SECRET_KEY}\n")
        home.run_sp("unlock")
        home.auto_approve_sessions()
        env = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_MAX_ATTEMPTS": "1",
        }
        server.shell = home.start_shell(env={**env, "HTTPS_PROXY": server.proxy_url})
        yield server


def run_boto(shell, code):
    return shell(f"python -c {shlex.quote('import boto3, botocore.config, json; ' + code)}")


def sign_with_curl(service, arguments, user="$AWS_ACCESS_KEY_ID"):
    return f'curl -s --aws-sigv4 aws:amz:us-east-1:{service} -u "{user}:unused" {arguments}'


def to_recorded_request(url, method="GET", **headers):
    parts = urlsplit(url)
    return RecordedRequest(method, f"{parts.path}?{parts.query}", {"host": parts.netloc, **headers}, b"", 0)


def test_dual_stack_and_china_endpoints_are_signed(aws):
    run_boto(
        aws.shell,
        "boto3.client('lambda', config=botocore.config.Config(use_dualstack_endpoint=True)).list_functions();"
        "boto3.client('sts', 'cn-north-1').get_caller_identity()",
    )
    hosts = [request.headers["host"] for request in aws.requests]
    assert hosts == ["lambda.us-east-1.api.aws", "sts.cn-north-1.amazonaws.com.cn"]
    assert all(verify_signature(request).startswith(ACCESS_KEY_ID) for request in aws.requests)


def test_eks_cluster_keeps_its_own_certificate(aws, home):
    (home.directory / "cluster.pem").write_bytes(aws.ca.read_bytes())
    assert aws.shell(f"curl -s --cacert cluster.pem https://{EKS_HOST}/version") == "{}"
    assert "authorization" not in aws.requests[0].headers


def test_anonymous_download_is_unsigned_and_works_while_locked(aws, home):
    assert aws.shell(f"curl -s {OBJECT_URL}") == "{}"
    home.run_sp("lock")
    assert aws.shell("aws s3 cp --no-sign-request s3://bucket/file -") == "{}"
    assert [request.headers["authorization"] for request in aws.requests] == [None] * 3


@pytest.mark.parametrize(
    "query",
    [
        "AWSAccessKeyId=AKIAOTHER&Expires=1&Signature=c2ln",
        "X-Amz-Credential=AKIAOTHER%2F20270101%2Fus-east-1%2Fs3%2Faws4_request&X-Amz-Signature=00",
    ],
)
def test_request_with_own_credential_keeps_only_that(approving_home, upstream, query):
    value = f"{ACCESS_KEY_ID}\n{SECRET_KEY}"
    approving_home.run_sp("key", "remove", "api", "--yes")
    approving_home.add_key("aws", upstream, "--auth", "aws-sigv4", value=value)
    field = query.partition("&")[0]
    shell = approving_home.start_shell()
    shell(f"curl -s '{upstream.url}/file?{query}'; curl -s -F {field} -F file=data {upstream.url}/upload")
    approving_home.start_mcp().call_http(f"{upstream.url}/file?{query}")
    assert upstream.get_paths() == [f"/file?{query}", "/upload", f"/file?{query}"]
    assert [request.headers["authorization"] for request in upstream.requests] == [None] * 3


def test_read_only_key_allows_reads_by_operation(aws, home):
    home.run_sp("key", "edit", "aws", "--read-only")
    run_boto(
        aws.shell,
        "boto3.client('ec2').describe_instances(); boto3.client('dynamodb').list_tables();"
        "boto3.client('batch').describe_jobs(jobs=['job']); boto3.client('sts').get_session_token()",
    )
    assert len(aws.requests) == 4
    for command in [
        sign_with_curl("ec2", "'https://ec2.us-east-1.amazonaws.com/?Action=TerminateInstances'"),
        "aws ec2 terminate-instances --instance-ids i-1",
        "aws dynamodb delete-table --table-name table",
        "aws batch cancel-job --job-id job --reason none",
        "aws s3api delete-object --bucket bucket --key file",
    ]:
        assert "is read-only" in aws.shell(command), command
    assert len(aws.requests) == 4


@pytest.mark.parametrize("command", ["iam create-access-key", "ecr get-login-password"])
def test_operation_that_creates_access_needs_approval(aws, home, command):
    aws.shell.start(f"aws {command}")
    approval_request = home.wait_for_approval_request("call")
    home.run_sp("deny", approval_request["id"])
    assert approval_request["outlives_lock"] and "The operator denied this" in aws.shell.read_output()
    assert aws.requests == []


def test_multi_region_access_point_is_signed_with_sigv4a(aws):
    arn = "arn:aws:s3::123456789012:accesspoint/abcdefgh12345.mrap"
    assert run_boto(aws.shell, f"boto3.client('s3').get_object(Bucket='{arn}', Key='file')") == ""
    (request,) = aws.requests
    assert request.headers["authorization"].startswith(SIGV4A) and request.headers["x-amz-region-set"] == "*"
    assert re.fullmatch(rf"{ACCESS_KEY_ID}/\d+/s3/aws4_request", verify_signature(request))


@pytest.mark.parametrize(
    "command",
    [
        "aws sts get-session-token --query Credentials",
        "aws sts get-federation-token --name agent --query Credentials",
        "aws lakeformation get-temporary-glue-table-credentials --table-arn arn:table"
        " --supported-permission-types COLUMN_PERMISSION",
    ],
)
def test_temporary_credentials_work_only_until_the_lock(aws, home, command):
    issued = json.loads(aws.shell(command))
    assert not any(value in str(issued) for value in TEMPORARY.values())
    names = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
    aws.shell(
        "export " + " ".join(f"{name}={issued[field]}" for name, field in zip(names, TEMPORARY, strict=True))
    )
    aws.shell("aws sts get-caller-identity")
    credential = verify_signature(aws.requests[1], TEMPORARY["SecretAccessKey"])
    assert credential.startswith(TEMPORARY["AccessKeyId"])
    assert aws.requests[1].headers["x-amz-security-token"] == TEMPORARY["SessionToken"]
    assert [row["key"] for row in home.run_json("activity")] == ["aws", "aws"]

    home.run_sp("lock")
    assert "vault is locked" in aws.shell("aws sts get-caller-identity")
    home.run_sp("unlock")
    assert "a lock or a key change ended it" in aws.shell("aws sts get-caller-identity")
    assert len(aws.requests) == 2


def test_directory_bucket_session_stays_in_the_gateway(aws):
    code = "print(boto3.client('s3').get_object(Bucket='data--use1-az4--x-s3', Key='file')['Body'].read())"
    assert run_boto(aws.shell, code) == "b'{}'"
    _, download = aws.requests
    assert "/s3express/" in verify_signature(download, TEMPORARY["SecretAccessKey"])
    assert download.headers["x-amz-s3session-token"] == TEMPORARY["SessionToken"]
    assert "x-amz-security-token" not in download.headers
    assert "SEALPOINT" in aws.shell(
        sign_with_curl("s3express", f"'https://{download.headers['host']}/?session'")
    )


def test_object_that_looks_like_credentials_is_unchanged(aws):
    assert aws.shell(sign_with_curl("s3", "https://bucket.s3.amazonaws.com/saved.xml")) == CREDENTIALS_XML


def test_url_presigned_with_the_placeholder_works_through_the_gateway(aws):
    assert "works only under `sp run`" in aws.shell("url=$(aws s3 presign s3://bucket/file)")
    code = (
        "print(boto3.client('s3').generate_presigned_url('get_object', {'Bucket': 'bucket', 'Key': 'file'}))"
    )
    sigv2_url = run_boto(aws.shell, code)
    assert "AWSAccessKeyId=" in sigv2_url and aws.shell(f"curl -s \"$url\" '{sigv2_url}'") == "{}{}"
    assert [verify_signature(request)[:20] for request in aws.requests] == [ACCESS_KEY_ID] * 2


def test_signature_that_cannot_work_fails_with_the_reason(aws):
    output = aws.shell("aws eks get-token --cluster-name prod; echo status $?")
    assert "--eks-cluster" in output and "k8s-aws-v1" not in output and output.endswith("status 1")
    output = aws.shell(
        "aws rds generate-db-auth-token --hostname db.test --port 1 --username me; echo status $?"
    )
    assert "signs with a placeholder" in output and output.endswith("status 1")
    output = aws.shell(
        "curl -s -F AWSAccessKeyId=$AWS_ACCESS_KEY_ID -F file=data https://bucket.s3.amazonaws.com/"
    )
    assert "cannot sign a form" in output and aws.requests == []


def test_presign_needs_an_approval_for_each_url(aws, home):
    command = f"sp presign {OBJECT_URL} --method put --expires 1h"
    aws.shell.start(command)
    approval_request = home.approve_request("call")
    assert approval_request["outlives_lock"] and "3600 s" in approval_request["preview"]
    url = aws.shell.read_output()
    assert url.startswith(OBJECT_URL + "?") and "X-Amz-Expires=3600" in url
    assert verify_signature(to_recorded_request(url, "PUT")).startswith(ACCESS_KEY_ID)

    aws.shell.start(command)
    home.run_sp("deny", home.wait_for_approval_request("call")["id"])
    assert "denied" in aws.shell.read_output()
    assert "7 days" in aws.shell(f"sp presign {OBJECT_URL} --expires 8d")
    assert "No key is bound" in aws.shell("sp presign https://other.localhost/file")
    home.run_sp("lock")
    assert "locked" in aws.shell(command) and aws.requests == []
    rows = [row for row in home.run_json("activity") if row["outcome"] == "done"]
    assert [(row["key"], row["action"]) for row in rows] == [("aws", "presign PUT")]


def test_presign_gives_a_kubectl_credential(aws, home):
    aws.shell.start("sp presign https://sts.us-east-1.amazonaws.com --eks-cluster prod")
    assert "EKS cluster prod" in home.approve_request("call")["preview"]
    token = json.loads(aws.shell.read_output())["status"]["token"]
    url = base64.urlsafe_b64decode(token.removeprefix("k8s-aws-v1.") + "==").decode()
    assert "Action=GetCallerIdentity" in url and "x-k8s-aws-id" in url
    assert "/us-east-1/sts/" in verify_signature(to_recorded_request(url, **{"x-k8s-aws-id": "prod"}))
