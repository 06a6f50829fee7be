"""Presets send what each service's own client needs, and classify what it sends."""

import json
import re
import shutil

import pytest
from setup_helpers import GITHUB, RANDOM, get_keys_by_name, write_file

pytest_plugins = ["service_fixtures"]

NPM = "npm --registry https://registry.npmjs.org --no-update-notifier --cafile $NODE_EXTRA_CA_CERTS"
SLACK = "xoxb-" + RANDOM
SUPABASE = "sbp_" + "0f3c9a7d1e" * 4


def write_package(home, **fields):
    write_file(
        home, "package.json", json.dumps({"name": "sample", "version": "1.0.0", "files": [], **fields})
    )


def test_every_host_of_the_official_clients_gets_the_key(services):
    urls = {
        "github": ["uploads.github.com/repos/o/r/releases/1/assets"],
        "together": ["api.together.ai/v1/models"],
        "stripe": [
            "files.stripe.com/v1/files",
            "connect.stripe.com/oauth/token",
            "meter-events.stripe.com/v2",
        ],
        "sentry": ["us.sentry.io/api/0/", "de.sentry.io/api/0/"],
        "huggingface": ["api.endpoints.huggingface.cloud/v2/endpoint/me"],
        "gemini": ["generativelanguage.googleapis.com/v1beta/openai/models"],
    }
    agent = services.home.start_mcp()
    for name, service_urls in urls.items():
        services.add_key(name, value=name + RANDOM)
        for url in service_urls:
            assert agent.call_http("https://" + url).get("status") == 200, url
            assert services.server.requests[-1].headers["authorization"] == f"Bearer {name}{RANDOM}"


def test_variables_of_the_official_clients_are_set(services):
    variables = {
        "supabase": "SUPABASE_ACCESS_TOKEN",
        "pypi": "TWINE_PASSWORD",
        "digitalocean": "DIGITALOCEAN_ACCESS_TOKEN",
        "gemini": "GOOGLE_API_KEY",
        "crates": "CARGO_REGISTRY_TOKEN",
    }
    expected = {f"{variable}={services.add_key(name)['placeholder']}" for name, variable in variables.items()}
    assert expected <= set(services.run_script("env").splitlines())


def test_hexadecimal_placeholder_is_recognized(services):
    placeholder = services.add_key("supabase", value=SUPABASE)["placeholder"]
    assert re.fullmatch("sbp_[a-f0-9]{40}", placeholder) and placeholder != SUPABASE
    services.run_script(
        'curl -fsS -H "Authorization: Bearer $SUPABASE_ACCESS_TOKEN" https://api.supabase.com/v1'
    )
    assert services.server.requests[0].headers["authorization"] == f"Bearer {SUPABASE}"

    write_file(services.home, ".env", f"SUPABASE_ACCESS_TOKEN={placeholder}\n")
    services.home.run_sp("import", ".env", "--yes", status=None)
    assert list(get_keys_by_name(services.home)) == ["supabase"]


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_npm_publishes_without_an_npmrc(services, shell):
    services.add_key("npm", "--per-call=never")
    write_package(services.home)
    # A Node.js installation whose global configuration must stay in effect.
    node = write_file(services.home, "prefix/bin/node", f'#!/bin/bash\nexec {shutil.which("node")} "$@"\n')
    node.chmod(0o755)
    write_file(services.home, "prefix/etc/npmrc", "user-agent=from-global-config")
    services.env["PATH"] = f"{node.parent}:{services.home.env['PATH']}"
    services.run_agent(shell, "-c", f"{NPM} publish; exit $?")
    request = services.server.requests[-1]
    assert request.headers["user-agent"] == "from-global-config"
    assert (request.method, request.headers["authorization"]) == ("PUT", f"Bearer {RANDOM}")


def test_npm_reads_public_packages_during_a_lock(services):
    services.add_key("npm")
    packument = {
        "name": "sample",
        "dist-tags": {"latest": "1.2.3"},
        "versions": {"1.2.3": {"version": "1.2.3"}},
    }
    services.server.routes["/"] = lambda handler: handler.write_response(json.dumps(packument))
    shell = services.home.start_shell(env=services.env)
    services.home.run_sp("lock")
    assert (
        shell(f"{NPM} --//registry.npmjs.org/:_authToken=$NPM_TOKEN.optional view sample version") == "1.2.3"
    )
    assert [request.headers["authorization"] for request in services.server.requests] == [None]


def test_npm_audit_needs_no_approval(services):
    services.add_key("npm")
    services.home.run_sp("config", "set", "approval-wait", "5s")
    dependencies = {"dependencies": {"other": "1.0.0"}}
    write_package(services.home, **dependencies)
    packages = {"": dependencies, "node_modules/other": {"version": "1.0.0"}}
    write_file(services.home, "package-lock.json", json.dumps({"lockfileVersion": 3, "packages": packages}))
    services.server.routes["/"] = lambda handler: handler.write_response("{}")
    services.run_script(f"{NPM} audit")
    request = services.server.requests[0]
    assert (request.method, request.headers["authorization"]) == ("POST", f"Bearer {RANDOM}")
    assert services.home.run_json("pending") == []


def test_read_only_key_allows_only_the_listed_posts(services):
    for name in "notion", "slack", "gemini", "github":
        services.add_key(name, "--read-only")
    agent = services.home.start_mcp()
    for url in [
        "api.notion.com/v1/search",
        "api.notion.com/v1/data_sources/1/query?filter_properties=a",
        "slack.com/api/conversations.history",
        "generativelanguage.googleapis.com/v1beta/models/flash:countTokens",
    ]:
        assert agent.call_http("https://" + url, "POST", body="{}").get("status") == 200, url
    for url in [
        "api.notion.com/v1/pages",
        "api.notion.com/v1/search?_method=DELETE",
        "api.notion.com/v1/data_sources/1%3F/query",
        "api.notion.com/v1/pages/v1/search",
        "generativelanguage.googleapis.com/v1beta/models/flash:predict;:countTokens",
        "api.github.com/v1/search",
    ]:
        assert agent.call_http("https://" + url, "POST", body="{}")["code"] == "out_of_scope", url

    def request_batch(operation):
        body = json.dumps({"operation": operation, "objects": []})
        headers = {"Content-Type": "application/vnd.git-lfs+json"}
        url = "https://github.com/o/r.git/info/lfs/objects/batch"
        return agent.call_http(url, "POST", body=body, headers=headers)

    assert request_batch("download")["status"] == 200 and request_batch("upload")["code"] == "out_of_scope"


def test_slack_write_sent_as_get_is_a_write(services):
    services.add_key("slack", "--read-only", value=SLACK)
    agent = services.home.start_mcp()
    assert agent.call_http("https://slack.com/api/users.list")["status"] == 200
    assert agent.call_http("https://slack.com/api/chat.postMessage?text=a").get("code") == "out_of_scope"


def test_placeholder_repeated_in_slack_form_is_removed(services):
    placeholder = services.add_key("slack", value=SLACK)["placeholder"]
    form = "token=$SLACK_BOT_TOKEN&text=a%20b+$SLACK_BOT_TOKEN"
    header = "Authorization: Bearer $SLACK_BOT_TOKEN"
    services.run_script(f'curl -fsS -H "{header}" -d "{form}" https://slack.com/api/chat.postMessage')
    services.run_script(f'curl -fsS -H "{header}" -d token=other https://slack.com/api/auth.revoke')
    first, second = services.server.requests
    assert first.headers["authorization"] == f"Bearer {SLACK}"
    assert (first.body.decode(), second.body) == (f"text=a%20b+{placeholder}", b"token=other")


def test_placeholder_in_the_services_other_position_is_removed(services):
    services.add_key("gemini")
    services.add_key("gitlab")
    services.run_script(
        'curl -fsS "https://generativelanguage.googleapis.com/v1?key=$GEMINI_API_KEY&alt=sse"'
    )
    services.run_script('curl -fsS -H "Authorization: Bearer $GITLAB_TOKEN" https://gitlab.com/api/v4/user')
    gemini, gitlab = services.server.requests
    assert (gemini.path, gemini.headers["x-goog-api-key"]) == ("/v1?alt=sse", RANDOM)
    assert (gitlab.headers["authorization"], gitlab.headers["private-token"]) == (None, RANDOM)


def test_path_scoped_preset_does_not_block_the_rest_of_its_host(services):
    services.add_key("ollama")
    services.add_key("narrow", "--host", "api.github.com/repos/me", value=GITHUB)
    shell = services.home.start_shell(env=services.env)
    shell("curl -sS https://ollama.com/install.sh")
    assert "out_of_scope" in shell("curl -sS https://api.github.com/user")
    services.home.run_sp("lock")
    shell("curl -sS https://ollama.com/install.sh")
    assert "locked" in shell("curl -sS https://ollama.com/api/tags")
    requests = [(request.path, request.headers["authorization"]) for request in services.server.requests]
    assert requests == [("/install.sh", None)] * 2
