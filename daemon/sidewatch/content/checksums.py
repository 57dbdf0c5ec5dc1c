"""The check digits that tell a card number or an IBAN from other digits of the same shape."""

import re

_SEPARATORS = re.compile(rb"[^0-9A-Za-z]")


def passes_luhn(value: bytes) -> bool:
    """The test of ISO/IEC 7812: double every second digit, and ten divides the digits' sum."""
    digits = _SEPARATORS.sub(b"", value)
    if not digits.isdigit():
        return False
    doubled = (int(digit) << place % 2 for place, digit in enumerate(reversed(digits.decode())))
    return sum(each // 10 + each % 10 for each in doubled) % 10 == 0


def is_iban(value: bytes) -> bool:
    """The test of ISO 13616: with its first four characters last, it is 1 modulo 97."""
    iban = _SEPARATORS.sub(b"", value).decode()
    if not 15 <= len(iban) <= 34:
        return False
    return int("".join(str(int(each, 36)) for each in iban[4:] + iban[:4])) % 97 == 1
