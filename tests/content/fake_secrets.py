"""Made-up credentials, and harmless look-alikes, generated at run time from a seed.

Standard library only. No value here was ever issued; never send one to a provider.
Keep the output out of version control: secret scanners will (rightly) flag it.

    secrets(seed, per_kind)     -> Sample(kind, value, text): text must be flagged
    lookalikes(seed, per_kind)  -> Sample(kind, value, text): text must not be flagged

Shapes follow the providers' public formats. Only GitHub classic and npm tokens carry a
checksum. Private keys are random bytes in PEM armour, not parseable keys.
"""

import base64
import json
import random
import string
import uuid
import zlib
from collections import Counter
from typing import NamedTuple

DIGITS = string.digits
LETTERS = string.ascii_letters
ALNUM = DIGITS + string.ascii_uppercase + string.ascii_lowercase
URLSAFE = ALNUM + "-_"
HEX = DIGITS + "abcdef"
BASE32 = string.ascii_uppercase + "234567"
WORDS = [
    "maple",
    "river",
    "tiger",
    "cloud",
    "amber",
    "piano",
    "harbor",
    "violet",
    "falcon",
    "cedar",
]


class Sample(NamedTuple):
    kind: str
    value: str
    text: str


def _s(r, alphabet, n):
    return "".join(r.choices(alphabet, k=n))


def _b64(data):
    return base64.b64encode(data).decode()


def _b64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _checksummed(r, prefix):
    body = _s(r, ALNUM, 30)
    crc = zlib.crc32(body.encode())
    return prefix + "_" + body + "".join(ALNUM[crc // 62**i % 62] for i in range(5, -1, -1))


def _jwt(r):
    parts = ({"alg": "HS256", "typ": "JWT"}, {"sub": _s(r, DIGITS, 8), "exp": 4_000_000_000})
    encoded = [_b64url(json.dumps(p, separators=(",", ":")).encode()) for p in parts]
    return ".".join([*encoded, _b64url(r.randbytes(32))])


def _pem(r, label, head=b"\x30\x82\x04\xa4\x02\x01\x00"):
    body = _b64(head + r.randbytes(600))
    lines = [body[i : i + 64] for i in range(0, len(body), 64)]
    bar = "-" * 5
    return "\n".join([f"{bar}BEGIN {label}{bar}", *lines, f"{bar}END {label}{bar}"])


def _url(scheme, password, rest):
    return scheme + "://" + "app" + ":" + password + "@" + rest


def _human(r):
    return r.choice(WORDS).title() + r.choice(WORDS) + _s(r, DIGITS, 2) + r.choice("!#%")


# Recognisable by shape alone.
SHAPED = {
    "aws_key_id": lambda r: "AK" + "IA" + _s(r, BASE32, 16),
    "github_classic": lambda r: _checksummed(r, "ghp"),
    "github_fine_grained": lambda r: "_".join(
        ["github", "pat", "11" + _s(r, ALNUM, 20), _s(r, ALNUM, 59)]
    ),
    "gitlab": lambda r: "glpat" + "-" + _s(r, ALNUM, 20),
    "openai": lambda r: "-".join(
        ["sk", "proj", _s(r, URLSAFE, 74) + _b64(b"OpenAI") + _s(r, URLSAFE, 74)]
    ),
    "anthropic": lambda r: "-".join(["sk", "ant", "api03", _s(r, URLSAFE, 93) + "AA"]),
    "google_api": lambda r: "AI" + "zaSy" + _s(r, URLSAFE, 33),
    "google_oauth": lambda r: "GOCSPX" + "-" + _s(r, URLSAFE, 28),
    "slack_bot": lambda r: "-".join(
        ["xoxb", _s(r, DIGITS, 12), _s(r, DIGITS, 13), _s(r, ALNUM, 24)]
    ),
    "slack_webhook": lambda r: "/".join(
        [
            "https://hooks.slack.com",
            "services",
            "T" + _s(r, BASE32, 10),
            "B" + _s(r, BASE32, 10),
            _s(r, ALNUM, 24),
        ]
    ),
    "stripe": lambda r: "_".join(["sk", "live", "51" + _s(r, ALNUM, 97)]),
    "sendgrid": lambda r: ".".join(["SG", _s(r, URLSAFE, 22), _s(r, URLSAFE, 43)]),
    "npm": lambda r: _checksummed(r, "npm"),
    "huggingface": lambda r: "hf" + "_" + _s(r, LETTERS, 34),
    "digitalocean": lambda r: "_".join(["dop", "v1", _s(r, HEX, 64)]),
    "shopify": lambda r: "shpat" + "_" + _s(r, HEX, 32),
    "telegram": lambda r: "7" + _s(r, DIGITS, 9) + ":" + "AA" + _s(r, URLSAFE, 33),
    "groq": lambda r: "gsk" + "_" + _s(r, ALNUM, 20) + _b64(b"Xgroq" + b"X") + _s(r, ALNUM, 24),
    "jwt": _jwt,
    "private_key": lambda r: _pem(r, "RSA PRIVATE" + " KEY"),
    "postgres_url": lambda r: _url("postgresql", _s(r, ALNUM, 18), "db.corp.internal:5432/orders"),
    "mongodb_url": lambda r: _url("mongodb+srv", _s(r, ALNUM, 16), "cluster0.corp.internal/orders"),
}
FRAMES = [
    "The staging credential is {} and it expires in March.",
    "- Deploys work again. Used `{}` for the nightly job.",
    "User pasted this for next time: {}.",
    "```\nexport SERVICE_TOKEN={}\n```",
    '| billing | "{}" | rotated last week |',
]
# Recognisable only by the words around them: kind -> (maker, frames).
CONTEXTUAL = {
    "aws_secret": (
        lambda r: _b64(r.randbytes(30)),
        ["aws_secret_access_key = {}", "The AWS secret key is {} for the backup user."],
    ),
    "azure_storage": (
        lambda r: _b64(r.randbytes(64)),
        [
            "DefaultEndpointsProtocol=https;AccountName=notes;AccountKey={};EndpointSuffix=core.windows.net"
        ],
    ),
    "bearer": (
        lambda r: _s(r, ALNUM, 40),
        [
            'curl -H "Authorization: Bearer {}" https://api.corp.internal/v1',
            "Call it with Bearer {} as before.",
        ],
    ),
    "hex_api_key": (
        lambda r: _s(r, HEX, 32),
        ["WEATHER_API_KEY={}", 'api_key: "{}"', "The weather API key is {} (free tier)."],
    ),
    "password_assigned": (_human, ["DB_PASSWORD={}", 'password: "{}"', "- **Password:** `{}`"]),
    "password_prose": (
        _human,
        [
            "The admin password is {} until Friday.",
            "Password for the staging box is `{}`.",
            "Log in as admin / {}",
        ],
    ),
}
LOOKALIKES = {
    "commit": (
        lambda r: _s(r, HEX, 40),
        ["Fixed in commit {}.", "Token refresh bug fixed in `{}`."],
    ),
    "uuid": (
        lambda r: str(uuid.UUID(bytes=r.randbytes(16), version=4)),
        ["Request id {}.", 'session_id: "{}"'],
    ),
    "sha256": (lambda r: _s(r, HEX, 64), ["Image pinned at sha256:{}", 'checksum = "{}"']),
    "integrity": (lambda r: "sha512-" + _b64(r.randbytes(64)), ['"integrity": "{}"']),
    "base64": (
        lambda r: _b64(r.randbytes(60)),
        ["![icon](data:image/png;base64,{})", 'The fixture is "{}".'],
    ),
    "placeholder": (
        lambda r: r.choice(
            ["<your-key>", "${API_KEY}", "your_api_key_here", "changeme", "x" * 24, "REDACTED"]
        ),
        ['api_key = "{}"', "DB_PASSWORD={}", "Authorization: Bearer {}"],
    ),
    "masked": (
        lambda r: r.choice(["ghp" + "_", "sk" + "-", "hf" + "_"]) + "x" * 36,
        ["Tokens look like {}."],
    ),
    "placeholder_url": (
        lambda r: _url(
            "postgresql", r.choice(["password", "${DB_PASS}", "<password>"]), "localhost/app"
        ),
        ["Set DATABASE_URL to {}"],
    ),
    "cache_key": (lambda r: _s(r, HEX, 32), ["cache_key: {}", "The idempotency key is {}."]),
    "public_key": (
        lambda r: _pem(r, "PUBLIC KEY", b"\x30\x82\x01\x22"),
        ["Verify releases with:\n{}\n"],
    ),
    "talk": (
        lambda r: r.choice(
            ["stored in the vault", "rotated every 90 days", "hashed with Argon2id", "required"]
        ),
        ["The password is {}.", "The API key is {}."],
    ),
}


def _make(table, seed, per_kind):
    for kind, (maker, frames) in table.items():
        r = random.Random(f"{seed}/{kind}")
        for i in range(per_kind):
            value = maker(r)
            yield Sample(kind, value, frames[i % len(frames)].format(value))


def secrets(seed=0, per_kind=10):
    table = {kind: (maker, FRAMES) for kind, maker in SHAPED.items()}
    table["private_key"] = (SHAPED["private_key"], ["Deploy key:\n{}\n", "```\n{}\n```"])
    return list(_make(table | CONTEXTUAL, seed, per_kind))


def lookalikes(seed=0, per_kind=10):
    return list(_make(LOOKALIKES, seed, per_kind))


if __name__ == "__main__":  # prints counts only, never values
    print("secrets:", dict(Counter(s.kind for s in secrets())))
    print("lookalikes:", dict(Counter(s.kind for s in lookalikes())))
