"""The log of a work item, as `sessions.py` asks for it."""

from sidewatch.worker.event_fields import seconds
from sidewatch.worker.messages import Message
from sidewatch.worker.session_log import SessionLog

__all__ = ["Progress", "seconds"]


class Progress(SessionLog):
    @property
    def message(self) -> Message:
        return next(self._messages(min(len(self._entries), 16)))
