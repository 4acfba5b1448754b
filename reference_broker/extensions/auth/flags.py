"""The flags of access control."""

from ...options import Flag

# fmt: off
FLAGS = (
    Flag("auth_secret", list, "FILE", "Verify tokens with this HMAC secret. Repeatable."),
    Flag("auth_key", list, "FILE", "Verify tokens with this public key. Repeatable."),
    Flag("auth_rights", str, "FILE", "What each identity may do, and the revoked tokens (TOML)."),
    Flag("auth_issuer", str, "TEXT", "Accept only tokens with this `iss`."),
    Flag("auth_audience", str, "TEXT", "Accept only tokens with this `aud`."),
    Flag("auth_token_file", str, "FILE", "This broker's own token, for joining neighbours."),
    Flag("allow_plain_token", bool, None, "Send that token to other machines even without TLS.",
         False),
    Flag("auth_mesh_host", list, "HOST", "A host or network, besides --neighbor-ip, whose brokers"
         " may be dialed and shown that token. Repeatable."),
)
# fmt: on
