"""Confinement for a worker whose environment is fixed long before its stores are known.

Each shell of the agent asks over a socket what to confine itself to. So wrap also knows whether
the worker's real shells come this way, which a probe of its own cannot show.
"""

import asyncio
import contextlib
import os
import secrets
import socket
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sidewatch.worker.confine import journals, shell
from sidewatch.worker.confine.shell import FAILED, UNRESTRICTED, Confinement

_NEVER_ASKED = Confinement(
    FAILED,
    "the worker's shell did not run sidewatch's start-up code. The worker may give it an"
    " environment of its own. If a `sh` script starts a Go worker, put wrap inside that script",
)


class _Store(NamedTuple):
    session_id: str
    is_read_only: bool


class Shells:
    """Tells each shell how to restrict itself. `state_dir` is the one in wrap's settings."""

    def __init__(self, *, required: bool, state_dir: str) -> None:
        self._required, self._state_dir = required, state_dir
        self._name = f"sidewatch-wrap-{secrets.token_hex(16)}"
        self._workdir = os.getcwd()
        self._stores: dict[str, _Store] = {}
        """The mounted stores, by folder. A shell does not say whose it is, so all are guarded."""
        self._outcome = Confinement(UNRESTRICTED)
        self._without_shell: set[str] = set()
        self._shells_pass_by = False
        self._probing = asyncio.Lock()

    async def listen(self) -> asyncio.Server:
        return await asyncio.start_unix_server(self._answer, f"\0{self._name}")

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        return shell.environment(base, ["ask", self._name], every_shell=False)

    async def starting(
        self, session_id: str, read_only: Sequence[str], read_write: Sequence[str]
    ) -> str | None:
        """Probe for a work item whose stores are on disk. Returns why it is refused, if it is."""
        async with self._probing:
            self._stores = {
                **{folder: s for folder, s in self._stores.items() if os.path.isdir(folder)},
                **dict.fromkeys(read_write, _Store(session_id, is_read_only=False)),
                **dict.fromkeys(read_only, _Store(session_id, is_read_only=True)),
            }
            self._without_shell = {session_id, *self._without_shell} & self._sessions
            await self._probe()
        outcome = self._report(session_id)
        if self._required and outcome.mechanism == FAILED:
            return f"sidewatch refuses this work item, as bash cannot be confined: {outcome.reason}"
        return None

    def ran(self, session_id: str) -> None:
        """Note that a bash call has returned. If no shell has asked here, they are not confined."""
        if session_id in self._without_shell and self._outcome.restricts:
            self._without_shell.remove(session_id)
            self._shells_pass_by = True
            self._report(session_id)

    @property
    def _sessions(self) -> set[str]:
        return {store.session_id for store in self._stores.values()}

    def _report(self, session_id: str) -> Confinement:
        """Tell the hook what keeps this session out of its read_only stores, and return that."""
        if _Store(session_id, is_read_only=True) not in self._stores.values():
            return Confinement(UNRESTRICTED)
        is_passed_by = self._shells_pass_by and self._outcome.restricts
        outcome = _NEVER_ASKED if is_passed_by else self._outcome
        shell.report(session_id, outcome)
        return outcome

    async def _probe(self) -> None:
        read_only = [folder for folder, store in self._stores.items() if store.is_read_only]
        to_hide = journals.to_hide([self._workdir, *self._stores], self._state_dir)
        self._outcome = await asyncio.to_thread(
            shell.probe, read_only, os.environ, self._workdir, to_hide
        )

    async def _answer(self, _: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            peer = writer.get_extra_info("socket")
            credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            pid, uid, _gid = struct.unpack("iII", credentials)
            # The probe says nothing about what another user may do.
            plan = await self._plan(pid) if uid == os.geteuid() else [UNRESTRICTED]
            writer.write(os.fsencode("\0".join(plan)))

    async def _plan(self, pid: int) -> list[str]:
        async with self._probing:
            # Whether Landlock would break the workdir depends on where that is.
            workdir = os.path.realpath(f"/proc/{pid}/cwd")
            if workdir != self._workdir or self._shells_pass_by:
                self._workdir, self._shells_pass_by = workdir, False
                await self._probe()
                for session_id in self._sessions:
                    self._report(session_id)
            self._without_shell.clear()
            if self._outcome.restricts:
                return self._outcome.arguments
            is_refused = self._required and self._outcome.mechanism == FAILED
            return ["refuse" if is_refused else UNRESTRICTED]
