"""Secrets and TLS material, read from files or the environment. No error quotes a secret."""

import codecs
import os
import re
import ssl
from pathlib import Path
from urllib.parse import urlsplit

from sidewatch.config.export import Remote
from sidewatch.config.spans import Otlp
from sidewatch.errors import SidewatchError


def read_file(path: str) -> bytes:
    """A file's bytes without a byte order mark, with which gRPC refuses a certificate."""
    try:
        return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise SidewatchError(f"cannot read {path}: {error.strerror}") from error


def receiver_token(otlp: Otlp) -> str:
    if otlp.token_file:
        return from_file(otlp.token_file)
    return _from_environment(otlp.token_env) if otlp.token_env else ""


def headers(remote: Remote) -> dict[str, str]:
    found = {name: _one_line(text, f"header {name}") for name, text in remote.headers.items()}
    found |= {name: from_file(path) for name, path in remote.header_files.items()}
    found |= {name: _from_environment(key) for name, key in remote.header_env.items()}
    for name in found:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise SidewatchError(f"{name!r} is not a valid header name")
    return {name.lower(): value for name, value in found.items()}


def server_context(otlp: Otlp) -> ssl.SSLContext | None:
    if not otlp.cert_file:
        return None
    context = _context(ssl.Purpose.CLIENT_AUTH, otlp.client_ca_file, otlp.cert_file, otlp.key_file)
    if otlp.client_ca_file:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(remote: Remote) -> ssl.SSLContext | None:
    if urlsplit(remote.endpoint).scheme != "https":
        return None
    return _context(ssl.Purpose.SERVER_AUTH, remote.ca_file, remote.cert_file, remote.key_file)


def _context(purpose: ssl.Purpose, ca_file: str, cert_file: str, key_file: str) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=ca_file or None)
        if cert_file:
            # An empty password fails on an encrypted key, where none would prompt for one.
            context.load_cert_chain(cert_file, key_file, password="")
    except OSError as error:
        files = ", ".join(filter(None, (ca_file, cert_file, key_file)))
        raise SidewatchError(
            f"cannot load the TLS files {files}: {error}. They must be PEM, and a key unencrypted"
        ) from error
    return context


def from_file(path: str) -> str:
    return _one_line(read_file(path).decode(errors="replace"), path)


def _from_environment(name: str) -> str:
    if name not in os.environ:
        raise SidewatchError(f"the environment variable {name} is not set")
    return _one_line(os.environ[name], f"the environment variable {name}")


def _one_line(text: str, source: str) -> str:
    text = text.strip()
    if not text:
        raise SidewatchError(f"{source} is empty")
    if not (text.isascii() and text.isprintable()):
        raise SidewatchError(f"{source} must hold one line of printable ASCII")
    return text
