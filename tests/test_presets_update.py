"""A key with an earlier version of a preset takes the corrected one, once the operator confirms it."""

from harness import Terminal
from setup_helpers import STRIPE, get_keys_by_name

pytest_plugins = ["console_fixtures"]


def add_earlier_key(home, name, host, *flags):
    home.run_sp("key", "add", name, "--host", host, *flags, input=STRIPE + name)


def test_update_shows_the_differences_and_keeps_restrictions(home):
    add_earlier_key(home, "pay", "api.stripe.com", "--read-only", "--env", "PAY_KEY")
    before = get_keys_by_name(home)["pay"]
    assert "available for pay. Review it with `sp key update NAME`" in home.run_sp("key", "list").stdout
    assert "add the host files.stripe.com" in home.run_sp("key", "update", "pay", status=1).stderr
    assert get_keys_by_name(home)["pay"] == before

    terminal = Terminal(home, "key", "update", "pay", authenticate=True)
    terminal.answer_prompt("Apply these changes?", "y")
    terminal.wait_for_text("[exit 0]")
    after = get_keys_by_name(home)["pay"]
    assert "files.stripe.com" in after["hosts"]
    assert all(
        after[field] == before[field] for field in ("read_only", "per_call_mode", "env", "placeholder")
    )
    assert "sp key update" not in home.run_sp("key", "list").stdout


def test_new_variable_goes_to_the_first_account_only(home):
    add_earlier_key(home, "first", "api.digitalocean.com", "--env", "DIGITALOCEAN_TOKEN")
    add_earlier_key(home, "second", "api.digitalocean.com")
    assert "no preset update" in home.run_sp("key", "update", "second", "--yes", status=1).stderr
    result = home.run_json("key", "update", "first", "--yes")[0]
    assert result["differences"] == ["add the variable DIGITALOCEAN_ACCESS_TOKEN"]


def test_narrowed_key_is_not_offered_an_update(home):
    add_earlier_key(home, "narrow", "api.stripe.com/v1/charges")
    assert "no preset update" in home.run_sp("key", "update", "narrow", "--yes", status=1).stderr


def test_console_applies_an_update(console, unlocked_home):
    add_earlier_key(unlocked_home, "pay", "api.stripe.com")
    console.authenticate().navigate_to("Keys and hosts")
    console.open_dialog("Update", row="pay")
    console.expect_text("add the host files.stripe.com as bearer")
    console.submit_secret()
    console.expect_text("Updated pay.")
    assert "files.stripe.com" in get_keys_by_name(unlocked_home)["pay"]["hosts"]
