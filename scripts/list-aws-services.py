"""Prints crates/credentials/src/aws/services.txt from the API models of the installed botocore."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import botocore  # type: ignore[import-untyped]
import botocore.session  # type: ignore[import-untyped]

Model = dict[str, Any]

# The same verbs as in crates/credentials/src/aws/operation.rs.
READ_NAME = re.compile(r"(Batch)?(Describe|Get|Head|List|Lookup|Query|Scan|Search)(?![a-z])")
# Reads that the models do not mark and whose names have another verb.
READS = {
    "cloudformation": "EstimateTemplateCost ValidateTemplate",
    "dynamodb": "TransactGetItems",
    "iam": "SimulateCustomPolicy SimulatePrincipalPolicy",
    "logs": "FilterLogEvents StartQuery StopQuery",
    "ecr": "BatchCheckLayerAvailability",
    "sts": "DecodeAuthorizationMessage",
}
WRITES = {
    "cognito-identity": "GetId",
    "cognito-idp": "GetUserAttributeVerificationCode",
    "iot": "ConfirmTopicRuleDestination",
    "states": "GetActivityTask",
}
# Operations that give lasting access without a recognizable secret in their output.
CREATES_ACCESS = {
    "cognito-identity": "GetOpenIdTokenForDeveloperIdentity",
    "ec2": "ImportKeyPair",
    "ec2-instance-connect": "SendSerialConsoleSSHPublicKey SendSSHPublicKey",
    "ecs": "ExecuteCommand",
    "iam": "CreateLoginProfile CreateOpenIDConnectProvider CreateSAMLProvider UpdateAssumeRolePolicy "
    "CreateServiceSpecificCredential ResetServiceSpecificCredential UpdateLoginProfile "
    "UploadSigningCertificate UploadSSHPublicKey",
    "lightsail": "ImportKeyPair",
    "ssm": "CreateActivation ResumeSession StartSession",
    "transfer": "ImportSshPublicKey",
}
CREATES_ACCESS_NAME = re.compile(r"Create\w*(ApiKey|Presigned\w*Url)$")
SECRET_MEMBER = re.compile(
    r"(access|auth|authorization|bearer|refresh|webidentity)token|dbpassword|keymaterial"
    r"|privatekey(base64)?|secretaccesskey|secretkey"
)
# Their outputs repeat stored configuration.
ISSUES_NOTHING = re.compile(r"(List|Describe|BatchGet)\w+|GetJobs?|GetBucketAccessKeys|GetOidcInfo")
CBOR = "smithy-rpc-v2-cbor"


def list_string_members(shapes: Model, name: str, depth: int) -> Iterator[str]:
    shape = shapes[name]
    if "member" in shape:
        yield from list_string_members(shapes, shape["member"]["shape"], depth)
    for member_name, member in shape.get("members", {}).items():
        if shapes[member["shape"]]["type"] == "string":
            yield member_name.lower()
        elif depth > 1:
            yield from list_string_members(shapes, member["shape"], depth - 1)


def classify_operation(model: Model, service: str, name: str) -> str:
    operation = model["operations"][name]
    output = operation.get("output", {}).get("shape")
    members = set(list_string_members(model["shapes"], output, 2)) if output else set()
    nested_members = set(list_string_members(model["shapes"], output, 4)) if output else set()
    if "sessiontoken" in nested_members and nested_members & {"secretaccesskey", "secretkey"}:
        is_replaceable = CBOR not in model["metadata"].get("protocols", [])
        only_issues = re.match("Get|Assume|CreateSession$", name)
        return "issues" if is_replaceable and only_issues else "creates-access"
    has_secret = any(map(SECRET_MEMBER.fullmatch, members)) and not ISSUES_NOTHING.fullmatch(name)
    if has_secret or CREATES_ACCESS_NAME.match(name) or name in CREATES_ACCESS.get(service, "").split():
        return "creates-access"
    if name in WRITES.get(service, "").split():
        return "write"
    is_marked = operation.get("readonly") and not re.match("(Batch)?(Start|Stop|Execute)", name)
    is_read = is_marked or READ_NAME.match(name) or name in READS.get(service, "").split()
    return "read" if is_read or operation["http"]["method"] in ("GET", "HEAD") else "write"


def can_overlap(first: str, second: str) -> bool:
    """Whether one path can match both templates."""
    segments = [template.partition("?")[0].strip("/").split("/") for template in (first, second)]
    for pair in zip(*segments, strict=False):
        if "**" in pair:
            return True
        if "*" not in pair and pair[0] != pair[1]:
            return False
    return len(segments[0]) == len(segments[1])


def main() -> None:
    loader = botocore.session.get_session().get_component("data_loader")
    lines: dict[str, set[str]] = defaultdict(set)
    routes: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    signing_names: dict[str, set[str]] = defaultdict(set)
    for model_name in loader.list_available_services("service-2"):
        model = loader.load_service_model(model_name, "service-2")
        metadata = model["metadata"]
        service = metadata.get("signingName", metadata["endpointPrefix"])
        signing_names[metadata["endpointPrefix"]].add(service)
        protocols = metadata.get("protocols", [metadata["protocol"]])
        is_rest = protocols[0].startswith("rest")
        lines[service].add("protocol " + ("rest" if is_rest else "rpc"))
        if {"query", "ec2"} & set(protocols):
            lines[service].add("protocol query")
        for name, operation in model["operations"].items():
            kind = classify_operation(model, service, name)
            if is_rest:
                template = re.sub(r"\{\w+\+\}", "**", operation["http"]["requestUri"])
                routes[service].append((kind, operation["http"]["method"], re.sub(r"\{.+?\}", "*", template)))
            elif kind != ("read" if READ_NAME.match(name) else "write"):
                lines[service].add(f"{kind} {name}")
    # A directory bucket is named in the host, and has a signing name of its own.
    for service in ("s3", "s3express"):
        routes[service] += [("issues", "GET", "/?session"), ("issues", "GET", "/*?session")]
        lines[service].add("protocol rest")
    for service, service_routes in routes.items():
        for kind, method, template in service_routes:
            is_default = kind == ("read" if method in ("GET", "HEAD") else "write")
            is_ambiguous = kind == "read" and any(
                other_kind != "read" and other_method == method and can_overlap(template, other)
                for other_kind, other_method, other in service_routes
            )
            if not is_default and not is_ambiguous:
                lines[service].add(f"{kind} {method} {template}")
    for prefix, services in signing_names.items():
        if len(services) == 1 and prefix not in services:
            lines[min(services)].add(f"host {prefix}")
    print(f"# Generated by scripts/list-aws-services.py from botocore {botocore.__version__}. Do not edit.")
    for service in sorted(lines):
        print(f"[{service}]", *sorted(lines[service]), sep="\n")


if __name__ == "__main__":
    main()
