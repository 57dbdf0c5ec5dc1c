"""A network of a test's own, which reaches nothing else and leaves the machine's as it is."""

import contextlib
import ctypes
import os
import subprocess

from harness import needs

BRIDGE = "sandboxes"
HOST = "192.0.2.1"
"""The test's address on the bridge. Sandboxes reach a server that listens there."""
_CLONE_NEWNET = 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def own_network():
    """Move this thread into a new network namespace, with a loopback and a bridge.

    The sockets, threads and processes that it then makes are in there too. A fork from
    `harness.processes` is not, so start each program that uses the network with `fresh=True`.
    """
    needs.root()
    needs.mount_namespaces()
    with open("/proc/thread-self/ns/net") as machines:
        _check(_libc.unshare(_CLONE_NEWNET))
        try:
            ip(
                "link set lo up",
                f"link add {BRIDGE} up type bridge",
                f"address add {HOST}/24 dev {BRIDGE}",
            )
            yield
        finally:
            _check(_libc.setns(machines.fileno(), _CLONE_NEWNET))


def ip(*commands, options=()):
    """Run commands of iproute2's `ip`."""
    program = [needs.program("ip", "/usr/sbin/ip"), *options, "-batch", "-"]
    subprocess.run(program, input="\n".join(commands), text=True, check=True)


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
