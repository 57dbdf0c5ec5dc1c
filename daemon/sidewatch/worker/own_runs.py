"""The sessions that this process traces with `agent_run`, so that the hook makes no second run."""

from sidewatch.worker.bounds import drop_oldest

MAX_SESSIONS = 1000

_sessions: dict[str, None] = {}


def note(session_id: str) -> None:
    _sessions[session_id] = None
    drop_oldest(_sessions, MAX_SESSIONS)


def has(session_id: str) -> bool:
    return session_id in _sessions
