"""Agents do not learn the user name of Basic authentication, where some services take the key."""

import json
import socket

from clients.socket_agent import receive_message, send_message
from harness import KEY

USER_NAME = "key-4Rt8Yw2Pd6Lm9Vb3Zx7Hq"


def test_user_name_is_not_listed_or_echoed(approving_home, upstream):
    approving_home.add_key("user", upstream, "--auth", f"basic:{USER_NAME}", value="none", path="/user")
    upstream.routes["/user"] = lambda handler: handler.write_response(f"unknown key {USER_NAME}")
    agent = approving_home.start_mcp()
    access = agent.call_tool("list_access")
    assert [key["auth"] for key in access["keys"]] == ["bearer", "basic"]
    body = agent.call_http(upstream.url + "/user", key="user")["body"]
    assert body.startswith("unknown key") and USER_NAME not in body + json.dumps(access)
    assert USER_NAME in approving_home.run_sp("key", "list").stdout


def test_user_name_is_not_sent_to_the_launcher(unlocked_home, upstream):
    unlocked_home.add_key("user", upstream, "--auth", f"basic:{USER_NAME}", value="none", path="/user")
    request = {"Run": {"scope": None, "authority": {"name": "00" * 6, "pem": ""}}}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(unlocked_home.state_directory / "gateway.sock"))
        send_message(connection, {"Versioned": {"version": 1, "request": request}})
        response = receive_message(connection).decode()
    assert upstream.address.partition(":")[0] in response and USER_NAME not in response


def test_account_id_beside_a_token_stays_in_responses(approving_home, upstream):
    account_id = "AC0f3c9a7d1e5b8246"
    approving_home.add_key(
        "account", upstream, "--auth", f"basic:{account_id}", value=KEY[::-1], path="/account"
    )
    upstream.routes["/account"] = lambda handler: handler.write_response(account_id)
    assert (
        approving_home.start_mcp().call_http(upstream.url + "/account", key="account")["body"] == account_id
    )
