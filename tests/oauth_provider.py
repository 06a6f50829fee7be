"""An OAuth token endpoint on the recording server that rotates the refresh token on each grant."""

import json
import secrets
from urllib.parse import parse_qs


def add_rotating_key(home, upstream):
    """Records refresh tokens in `upstream.used_refresh_tokens`. A call to /401 forces a refresh."""

    def grant_token(handler):
        upstream.used_refresh_tokens.append(
            parse_qs(handler.recorded_request.body.decode())["refresh_token"][0]
        )
        upstream.before_grant()
        handler.write_response(
            json.dumps({name: secrets.token_hex(16) for name in ("access_token", "refresh_token")})
        )

    upstream.used_refresh_tokens, upstream.before_grant = [], lambda: None
    upstream.routes["/token"] = grant_token
    upstream.routes["/401"] = lambda handler: handler.write_response(status=401)
    flags = "--auth", "oauth2", "--token-url", f"{upstream.url}/token", "--client-id", "agent"
    home.add_key("api", upstream, *flags, value="refresh_token=the-first-refresh-token")
