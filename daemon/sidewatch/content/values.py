"""Whether a value is likely to be a credential, and not a placeholder, a name or code."""

import base64
import functools
import string
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote_to_bytes

import re2

from sidewatch.content import checksums, tokens

_MARKED = (
    r"(?i)example|placeholder|redacted|change[-_]?(?:me|this|it)|replace[-_]?(?:me|with|this)"
    r"|(?:^|[^a-z0-9])(?:your|dummy|sample|insert)[-_]|[-_]here$|\.\.\.|…|\*\*\*|•••"
)
_FILLER = r"(?i)x{4,}|0{6,}|0?12345(?:6(?:7(?:8(?:90?)?)?)?)?|abcdef(?:gh[a-z]*)?|abc123|deadbeef"
_REFERENCE = (
    r"^(?:[$%@:]?[{(<\[].*[})>\]]|\$?\{[{A-Za-z_|. ]+|\$\{.*|\{\{.*|.*<[a-z-]+>.*|<.*"
    r"|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\$\d|%\w+%|%s)$"
    r"|^(?:~|\.\.?)/|^(?:/[a-z][a-z0-9._-]*){2,}/?$|^[a-z][a-z0-9+]*://|^arn:|^sha\d+[-:]"
    r"|^(?:memstore|memver|mem|sesn|sevt|drm|apikey|toolu|call|req|msg|agent|env|user)_\w{20,30}$"
    r"|^@[a-z][a-z0-9.-]*[:/]|^@[a-z.-]+$|\]\(https?:|^\d{2,5}[?#]\w+="
    r"|^(?:cus|acct|sub|price|prod|evt)_\w{14,24}$"
    r"|^#\{\w+(?:$|[}\[.])|^%\(\w+\)s$|^\$env:\w+$|^\$_[A-Z]+\[|^\$(?:\.[a-z]\w*)+$|^#[a-z]+(?:-[a-z]+)+$"
    # A system's path, a footnote, a cache's key, and the variables of templates and shells.
    r"|^/(?:var|etc|usr|home|tmp|run|opt|mnt|srv|dev)/|^\[\^\w+$"
    r"|(?i:(?:^|-)(?:cache|deps|linux|macos|windows)-[\w.-]*)[0-9a-f]{16}$"
    r"|^%%\w+%%|^[A-Z]+(?:_[A-Z]+)+$|^\}\}"
    r"|^ENC\[[A-Z0-9_]+(?:$|[,\]])"  # A value that SOPS or eyaml has encrypted.
    r"|^\$\([a-z]|^//[\w-]+\.|^unix:|\]\([#/.]|\]\([\w/-]+\.[a-z]|^!\[|^\d{2,5}(?:$|[,;|()<>\[\]])"
)
_CODE = (
    r"^[A-Za-z_][A-Za-z_]+\d?(?:(?:\.|::|->)[A-Za-z_]\w*)*"
    r"[(\[<](?:$|[A-Za-z_]*[)\]>,.]|[A-Za-z_]+$)"
    r"|^[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+[(\[]"
    r"|^[a-z_]+\d?(?:(?:\.|::|->)[A-Za-z_]+\d?)+!?$|^[A-Z]+\d?(?:_[A-Z]+\d?|_\d)+$"
    r"|^[\w.+-]+@[\w-]+(?:\.[a-z]+)+$|^[\w./-]+\.(?:[a-z]{2,4})(?::\d+)?$"
    # A type that GraphQL requires; a decorator; an option; the next variable of a list.
    r"|^\[?(?:String|ID|Int|Boolean|[A-Z][a-z]+(?:Input|Type|Scalar|Str|String))!\]?!?$|^@[a-z][A-Za-z_.]+(?:\(|$)"
    r"|^--[a-z][a-z-]+(?:=|$)|^[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+="
    # Calls and variables of PHP, Ruby and the like; a list of validators.
    r"|^:[a-z]+\(|^[A-Za-z_]+(?:::|->)\$?[A-Za-z_]+(?:$|[(\[])|^\$[a-z][A-Za-z_]+(?:$|\[|->)"
    r"|^[a-z]+(?:_[a-z0-9]+)+\(|^[a-z][A-Za-z_]{2,}\((?:[$&][a-z_]+|\d+)(?:$|[),])"
    r"|^(?:required|nullable|sometimes)\|"
    r"|^[a-z_]+\[\d\]?$|^[a-z]\w*\?\.[a-z]\w*$|^\$[a-z]+(?:[A-Z][a-z]+)+$"
    r"|^[a-z]+\.\w+(?:Auth|Key|Token|Secret|Credentials?)$|^[A-Z]+(?:_[A-Z]+\d*|_\d+){3,}$"
    r"|^[A-Z]*(?:[A-Z][a-z]+){2,}(?:Key|Token|Secret)$|^@(?:[A-Z][a-z]+)+\("
    r"|^[a-z]+@[\w-]+:[~/]"  # A shell's prompt.
    # The tags of YAML that stand for a value kept elsewhere.
    r"|^!(?:vault|secret|include|encrypted|![a-z]+|GetAtt|ImportValue)$"
    # A regular expression.
    r"|\[\^?[^\]]*(?:a-z|A-Z|0-9|a-f)|\(\?[=:!i]|\\[dwsS][+*{]|[\].)]\{\d+(?:,\d*)?\}|^/?\^.*\$/?$"
)
_TERMS = (
    r"(?i)^(?:argon2|sha-?\d|pbkdf2|[bs]crypt|base-?\d\d|utf-?\d|oauth-?\d|aes-?\d|rsa(?:-?\d|ssa)|md5"
    r"|[hre]s\d{3}|ed25519|x\.?509|1password|2fa|auth0|scram-|varchar|u?int\d|rfc-?\d|iso-?\d|cve-"
    r"|v?\d+(?:\.\d+)+|\d{4}-\d\d|\d+\+?(?:-\d+)?-?(?:char|digit|bit|byte|day|min|hour|month|px))"
    r"|^(?-i:[A-Z]{2,}-\d+)$|^[QH]\d[-/]\d\d+$"
    r"|^(?:tls|ssl|wpa|windows|ubuntu|macos)v?-?[\d.]{1,5}$|^(?:see-)?(?:step|page|section)-?\d\d?$"
    r"|^(?:python|php|node|ruby|lib[a-z]+)[\d.]+-[a-z-]+$|^(?:min|mind|max)\.\d\d?$"
    r"|^\d{1,3}(?:[-~]\d{1,3})?\+?-(?-i:[A-Za-zÀ-ԯ][a-zß-ԯ]+)$"  # A length, such as "8-stellig".
    r"|^(?:\d\d?[-/.])?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/.][\d/.-]+$"
)
_STOCK = (
    r"(?i)^(?:my|the|your|some|db|app|dev|local|test|demo|fake|user|name|admin|root|guest|new|old"
    r"|strong|secure|pass(?:word|wd|phrase)?|pwd?|secret|token|api|key|postgres|mysql|redis|mongo"
    r"|rabbit|minio|foo|bar|baz|x-oauth-basic|x+|1|12|123|1234|123456|[-_.!]"
    r"|hoge|fuga|piyo"
    r"|top|super|pa(?:ss|ß)wort|kennwort|geheim|contraseña|clave|senha|mot|de|passe|wachtwoord|пароль)*$"
    r"|^(?-i:(?:[a-z]+[-_])+(?:pass|password|pwd?|secret))$"
)
_PUBLIC_NAMES = b"pk phc pub public cs cache idempotency".split()


def _only(kept: str) -> bytes:
    """A table for `bytes.translate` that turns all else into spaces."""
    return bytes(byte if chr(byte) in kept else ord(" ") for byte in range(256))


_LOWER, _NUMBERS = _only(string.ascii_lowercase), _only(string.digits)
_ALNUM = _only(string.ascii_letters + string.digits)
_CONSONANTS = _only("bcdfghjklmnpqrstvwxz")
_UPPER = _only(string.ascii_uppercase)
_UNDISGUISED = bytes.maketrans(b"0345@$", b"oeasas")
_LETTERS, _DIGITS = string.ascii_letters.encode(), string.digits.encode()


@functools.cache
def _any_of(*patterns: str) -> Any:
    return re2.compile("|".join(f"(?:{pattern})" for pattern in patterns).encode())


def _is_word(letters: bytes) -> bool:
    consonants = letters.translate(_CONSONANTS).split()
    count = sum(map(len, consonants))
    return 0 < count <= 0.8 * len(letters) and max(map(len, consonants)) <= 4


def _is_spelt(part: bytes) -> bool:
    """Whether a part is a word: all letters, and not a long random run that has no digit."""
    return part.isalpha() and not (len(part) >= 20 and _has_random_case(part))


def _is_made_of_words(value: bytes) -> bool:
    """True of `refresh_token_v2` and `getAccessToken`, and almost never of random text."""
    parts = value.translate(_ALNUM).split()
    is_plain = all(len(part) <= 4 or part.isdigit() or _is_spelt(part) for part in parts)
    if len(parts) >= 3 and is_plain and any(len(p) > 4 and p.islower() for p in parts):
        return True
    if len(value.translate(_NUMBERS).split()) >= 4:
        return False
    letters = value.lower() if value.isupper() and _separators(value) else value
    # A word in camel case begins with one capital, which counts too.
    extra = not letters.islower()
    runs = [run for run in letters.translate(_LOWER).split() if len(run) >= 3 and _is_word(run)]
    return sum(len(run) + extra for run in runs) >= 0.7 * (len(value) - _separators(value))


def _separators(value: bytes) -> int:
    return len(value) - len(value.translate(None, b"-_./:"))


def _has_random_case(value: bytes) -> bool:
    """Whether the letter case looks random. Camel case has few capitals, each standing alone."""
    runs = [len(run) for run in value.translate(_UPPER).split()]
    return 0.2 < sum(runs) / len(value) < 0.9 and max(runs) > 1


def is_filled_in(value: bytes) -> bool:
    """Whether a value is real, and no stand-in such as `ghp_xxxx` or `your-key-here`."""
    if len(set(value)) < min(10, len(value) // 3):
        return False
    if not _any_of(_MARKED, _FILLER).search(value):
        return True
    filler = sum(map(len, _any_of(_FILLER).findall(value)))
    return not _any_of(_MARKED).search(value) and filler < len(value) / 2


def is_token(value: bytes) -> bool:
    """Whether a value that has a provider's shape is a token, and no stand-in or phrase."""
    return is_filled_in(value) and not (_separators(value) >= 3 and _is_made_of_words(value))


def is_random(value: bytes) -> bool:
    has_letters = len(value.translate(None, _LETTERS)) < len(value)
    has_digits = len(value.translate(None, _DIGITS)) < len(value)
    is_mixed = has_digits or (value.translate(None, b"+/=").isalpha() and _has_random_case(value))
    if not (has_letters and is_mixed) or _is_made_of_words(value):
        return False
    return is_filled_in(value) and not _is_a_name(value)


def is_base64(value: bytes) -> bool:
    """Whether a value is random base64, and no hash in hex."""
    return _has_random_case(value) and is_filled_in(value) and not _is_made_of_words(value)


def is_prefixed_key(value: bytes) -> bool:
    """Whether a value is a key: its prefix is not a public one, and its end is no word or hash."""
    name, *_, end = value.replace(b"-", b"_").split(b"_")
    return name.lower() not in _PUBLIC_NAMES and not end.islower() and is_random(end)


def is_authorization(value: bytes) -> bool:
    """Whether a header's value is random, and no Basic placeholder such as `user:password`."""
    try:
        _, colon, password = base64.b64decode(value, validate=True).decode().partition(":")
    except ValueError:
        return is_random(value)
    return is_random(value) and not (
        colon and password and _any_of(_STOCK).search(password.encode())
    )


def is_literal(value: bytes) -> bool:
    """Whether a value, where only a password can stand, is one and no reference or stand-in."""
    if len(value) < 4 or not value.translate(_ALNUM).strip():
        return False
    return is_filled_in(value) and not _any_of(_REFERENCE, _STOCK).search(value)


def is_password(value: bytes) -> bool:
    """Whether a value could be a password. One made of words has a digit or a sign too."""
    others = value.translate(None, _LETTERS)
    if len(value) < 6 or len(others) == len(value) or not is_filled_in(value) or _is_a_name(value):
        return False
    if others.translate(None, b" -_./:,;'()[]<>|?*=+" + bytes(range(128, 256))):
        return True
    return len(value) >= 12 and is_random(value.translate(None, b"-_+/= "))


def is_private_password(value: bytes) -> bool:
    """Whether a value is a password, and no stock word in disguise, like `s3cr3t`."""
    return is_password(value) and not _any_of(_STOCK).search(
        unquote_to_bytes(value).translate(_UNDISGUISED)
    )


def is_quoted_password(value: bytes) -> bool:
    """Whether a quoted value is a password. It may have spaces, but be no sentence."""
    return value.count(b" ") < 3 and is_password(value)


def is_strong_password(value: bytes) -> bool:
    """Whether a value is a password even where paths, ports and code are common too."""
    has_digits = len(value.translate(None, _DIGITS)) < len(value)
    return len(value) >= 8 and has_digits and b"/" not in value and is_password(value)


def _is_a_name(value: bytes) -> bool:
    return _any_of(_REFERENCE, _CODE, _TERMS, _STOCK).search(value) is not None


CHECKS: dict[str, Callable[[bytes], bool]] = {
    "any": bool,
    "filled_in": is_filled_in,
    "token": is_token,
    "random": is_random,
    "base64": is_base64,
    "prefixed": is_prefixed_key,
    "authorization": is_authorization,
    "harmless_jwt": tokens.is_harmless_jwt,
    "expired_link": tokens.is_expired_link,
    "private_password": is_private_password,
    "literal": is_literal,
    "password": is_password,
    "quoted_password": is_quoted_password,
    "strong_password": is_strong_password,
    "luhn": checksums.passes_luhn,
    "iban": checksums.is_iban,
}
