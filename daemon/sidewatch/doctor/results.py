"""What a check comes to."""

import os
import pwd
from typing import Literal

import msgspec


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    check: str
    status: Literal["ok", "warn", "fail"]
    message: str
    fix: str | None = None
    finding_id: str | None = None


def ok(check: str, message: str) -> Result:
    return Result(check, "ok", message)


def warn(check: str, message: str, fix: str) -> Result:
    return Result(check, "warn", message, fix)


def fail(check: str, message: str, fix: str) -> Result:
    return Result(check, "fail", message, fix)


def user(uid: int | None = None) -> str:
    uid = os.geteuid() if uid is None else uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
