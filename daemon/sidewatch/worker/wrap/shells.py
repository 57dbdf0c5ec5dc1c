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

from sidewatch.worker.confine import shell
from sidewatch.worker.confine.shell import FAILED, Outcome

_NEVER_ASKED = Outcome(
    FAILED,
    "the worker's shell did not run sidewatch's BASH_ENV. The worker may give it an environment"
    " of its own",
)


class Shells:
    def __init__(self, *, required: bool) -> None:
        self._required = required
        self._name = f"sidewatch-wrap-{secrets.token_hex(16)}"
        self._workdir = os.getcwd()
        self._sessions: dict[str, str] = {}
        """The session of each read_only folder. A shell does not say whose it is: it gets all."""
        self._outcome = _NEVER_ASKED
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
        """Call once a work item's stores are on disk. Returns why it must be refused, if so."""
        async with self._probing:
            self._sessions = {
                folder: session
                for folder, session in self._sessions.items()
                if folder not in read_write and os.path.isdir(folder)
            } | dict.fromkeys(read_only, session_id)
            if not read_only:
                return None
            self._without_shell = {session_id, *self._without_shell} & {*self._sessions.values()}
            await self._probe()
        outcome = self._outcome
        if self._shells_pass_by and outcome.mechanism != FAILED:
            outcome = _NEVER_ASKED
        shell.report(session_id, outcome)
        if self._required and outcome.mechanism == FAILED:
            return f"sidewatch refuses this work item, as bash cannot be confined: {outcome.reason}"
        return None

    def ran(self, session_id: str) -> None:
        """A bash call of this session has returned."""
        if session_id in self._without_shell and self._outcome.mechanism != FAILED:
            self._without_shell.remove(session_id)
            self._shells_pass_by = True
            shell.report(session_id, _NEVER_ASKED)

    async def _probe(self) -> None:
        self._outcome = await asyncio.to_thread(
            shell.probe, [*self._sessions], os.environ, self._workdir
        )

    async def _answer(self, _: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            peer = writer.get_extra_info("socket")
            credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            pid, uid, _gid = struct.unpack("iII", credentials)
            # The probe says nothing about what another user may do.
            plan = await self._plan(pid) if uid == os.geteuid() else ["none"]
            writer.write(os.fsencode("\0".join(plan)))

    async def _plan(self, pid: int) -> list[str]:
        async with self._probing:
            if not self._sessions:
                return ["none"]
            # Whether Landlock would break the workdir depends on where that is.
            workdir = os.path.realpath(f"/proc/{pid}/cwd")
            if workdir != self._workdir or self._shells_pass_by:
                self._workdir, self._shells_pass_by = workdir, False
                await self._probe()
                for session_id in {*self._sessions.values()}:
                    shell.report(session_id, self._outcome)
            self._without_shell.clear()
            if self._outcome.mechanism != FAILED:
                return [self._outcome.mechanism, *self._sessions]
            return ["refuse" if self._required else "none"]
