"""Fills in the examples of rules, so that no made-up credential is committed."""

import random
import re
import string

ALNUM = string.ascii_letters + string.digits
ALPHABETS = {
    "alnum": ALNUM,
    "base64": ALNUM + "+/",
    "digits": string.digits,
    "hex": "0123456789abcdef",
    "letters": string.ascii_lowercase,
    "lower": string.ascii_lowercase + string.digits,
    "upper": string.ascii_uppercase + string.digits,
    "urlsafe": ALNUM + "-_",
    "x": "x",
}


def filled(template, seed=0):
    chance = random.Random(f"{seed}/{template}")
    return re.sub(
        r"\{(\w+):(\d+)\}",
        lambda slot: "".join(chance.choices(ALPHABETS[slot[1]], k=int(slot[2]))),
        template,
    )
