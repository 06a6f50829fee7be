"""Fake keys in the formats of real ones, and helpers for the import, setup and doctor tests."""

RANDOM = "7Hq2Zx9Lm4Vb8Nc1Rt6Yw3Pd5Kf0Gj2Sa4Ue"
GITHUB = "ghp_" + RANDOM
STRIPE = "sk_live_" + RANDOM[::-1]
ANTHROPIC = "sk-ant-api03-" + RANDOM.swapcase()
ACME = "acme." + RANDOM.lower()
AWS_ID, AWS_SECRET = "AKIA" + RANDOM[:16].upper(), "wJ/" + RANDOM.upper() + "+"
SECRETS = [GITHUB, STRIPE, ANTHROPIC, ACME, AWS_SECRET]


def write_file(home, name, content):
    path = home.directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def get_keys_by_name(home):
    return {key["name"]: key for key in home.run_json("key", "list")}


def contains_no_secret(text):
    return not any(secret in text for secret in SECRETS)


def get_skip_reasons(rows):
    """Maps the name of each skipped entry, without its line number, to the reason."""
    return {row["place"].partition(" (")[0]: row["why"] for row in rows if row["kind"] == "skipped"}


def build_upstream_flags(upstream, name):
    """Returns the flags that bind the imported key `name` to `upstream`."""
    return ["--host", f"{name}={upstream.address}", "--ca", upstream.ca]
