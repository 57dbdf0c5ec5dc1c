"""Tell from what a token or a signed link says of itself that it opens nothing."""

import base64
import hmac
import json
import re
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl

GRACE_SECONDS = 24 * 3600
"""How long past its expiry a token still counts, since this host's clock may be wrong."""

_DIGESTS = {64: "sha384", 86: "sha512"}
"""The hash of an HMAC by the length of the signature, where it is not SHA-256."""
_MANUALS_KEYS = (
    b"secret secretkey secret-key secret_key mysecret my-secret my_secret my_secret_key key shhhhh"
    b" your-256-bit-secret your-384-bit-secret your-512-bit-secret your-secret-key your_secret_key"
    b" a-string-secret-at-least-256-bits-long"
).split()
_MANUALS_CLAIMS = (
    ("sub", "1234567890"),
    ("name", "John Doe"),
    ("foo", "bar"),
    ("some", "payload"),
    ("hello", "world"),
    ("iss", "supabase-demo"),
)


def is_harmless_jwt(token: bytes) -> bool:
    """Whether it has expired, is a manual's sample, or is Supabase's key for browsers."""
    signed, _, signature = token.rpartition(b".")
    try:
        claims = json.loads(base64.urlsafe_b64decode(signed.partition(b".")[2] + b"=="))
    except (ValueError, RecursionError):
        return False
    if not isinstance(claims, dict):
        return False
    digest = _DIGESTS.get(len(signature), "sha256")
    expiry = claims.get("exp")
    return (
        (isinstance(expiry, int | float) and expiry > 0 and _is_past(expiry))
        or any(claims.get(name) == value for name, value in _MANUALS_CLAIMS)
        or (claims.get("iss"), claims.get("role")) == ("supabase", "anon")
        or any(
            base64.urlsafe_b64encode(hmac.digest(key, signed, digest)).rstrip(b"=") == signature
            for key in _MANUALS_KEYS
        )
    )


def is_expired_link(query: bytes) -> bool:
    """Whether the query of a signed link names an end that has passed, as S3's or Azure's does."""
    text = query.decode(errors="replace").replace("&amp;", "&")
    fields = {re.sub("^x-(amz|goog)-", "", name.lower()): value for name, value in parse_qsl(text)}
    try:
        if "se" in fields:
            return _is_past(_seconds(fields["se"]))
        if "date" in fields:
            return _is_past(_seconds(fields["date"]) + int(fields["expires"]))
        end = int(fields.get("expires") or fields["expire"])
    except (KeyError, ValueError, OverflowError):
        return False
    return end > 10**9 and _is_past(end)  # A smaller number is a duration.


def _seconds(date: str) -> float:
    return datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp()


def _is_past(seconds: float) -> bool:
    return seconds < time.time() - GRACE_SECONDS
