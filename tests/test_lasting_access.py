"""An operation whose result outlives a lock always needs a per-call approval."""

import json

from setup_helpers import GITHUB, RANDOM

pytest_plugins = ["service_fixtures"]

KEYS_URL = "https://api.github.com/repos/o/r/keys"


def expect_approval_request(home, agent, url, method="POST", **arguments):
    """Denies the call's approval request, after checking that it has the warning."""
    call_id = agent.start_http(url, method, **arguments)
    request = home.wait_for_approval_request("call")
    assert request["outlives_lock"], url
    home.run_sp("deny", request["id"], authenticate=False)
    assert agent.wait_for_result(call_id)["code"] == "denied"


def test_deploy_key_needs_an_approval_that_warns(services):
    services.add_key("github", value=GITHUB)
    home, agent = services.home, services.home.start_mcp()
    for method, url in ("GET", KEYS_URL), ("DELETE", KEYS_URL + "/1"), ("POST", KEYS_URL[:-4] + "issues"):
        assert agent.call_http(url, method)["status"] == 200
    call_id = agent.start_http(KEYS_URL, "POST", body="{}")
    request = home.wait_for_approval_request("call")
    assert "outlives the lock" in home.run_sp("pending").stdout and len(services.server.requests) == 3
    home.run_sp("approve", request["id"])
    assert agent.wait_for_result(call_id)["status"] == 200
    expect_approval_request(home, agent, KEYS_URL, body="{}")


def test_spelling_does_not_avoid_the_approval(services):
    # Stored without the preset, as the lists apply by host.
    services.add_key("any", "--host", "api.github.com")
    home, agent = services.home, services.home.start_mcp()
    for path in [
        "/repos/o/r/KEYS/",
        "//repos/o/r//keys.json?a=b",
        "/repos/o/r%2f%256beys",
        "/repos/o/r/keys;v=1",
        "/repos/o/r/keys%3F/other",
        "/repositories/1/keys",
        "/repos/o/r/collaborators/guest",
    ]:
        expect_approval_request(home, agent, "https://API.github.com.:443" + path)
    expect_approval_request(home, agent, KEYS_URL + "?_method=POST", "GET")
    expect_approval_request(home, agent, KEYS_URL, "DELETE", headers={"X-HTTP-Method-Override": "POST"})
    assert services.server.requests == []


def test_graphql_mutation_on_a_self_hosted_service(services):
    services.add_key("work", "--host", "git.example.test", value="glpat-" + RANDOM)
    home, agent, url = services.home, services.home.start_mcp(), "https://git.example.test/api/graphql"
    for query in "mutation { createIssue { id } }", '{ search(text: "runnerCreate") }':
        assert agent.call_http(url, "POST", body=json.dumps({"query": query}))["status"] == 200
    expect_approval_request(home, agent, url, body='{"query": "mutation { a: runner\\u0043reate { id } }"}')
    expect_approval_request(home, agent, url + "?query=mutation%7B%72unnerCreate%7D", "GET")
    expect_approval_request(home, agent, url, body="compressed", headers={"Content-Encoding": "gzip"})


def test_read_only_key_refuses_a_get_that_issues_credentials(services):
    services.add_key("digitalocean", "--read-only")
    response = services.home.start_mcp().call_http(
        "https://api.digitalocean.com/v2/registry/docker-credentials"
    )
    assert response.get("code") == "out_of_scope"
