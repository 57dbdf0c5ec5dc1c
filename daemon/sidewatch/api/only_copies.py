"""Keeps an undo from removing the only copy of text that its session did not write.

A worker saves `mv` as a write and a deletion, with nothing that ties them together. Taking back the
write is safe only if the deletion is taken back too, so the two are matched by their lines.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from sidewatch.api.merging import telling_lines
from sidewatch.api.records import Memory, Version
from sidewatch.api.replaying import is_repair
from sidewatch.api.restoring import Step
from sidewatch.api.timelines import Timeline


class OnlyCopies:
    """What one session found in the memories that it wrote, and which steps would lose that."""

    def __init__(
        self,
        session_id: str,
        timelines: Mapping[str, Timeline],
        read_memories: Callable[[], Iterable[Memory]],
    ) -> None:
        """The versions need their texts. `read_memories` is called only if a line is in doubt."""
        self._timelines = timelines
        self._live = functools.cache(lambda: {m.id: _lines(m.content) for m in read_memories()})
        self._found: dict[str, set[str]] = defaultdict(set)
        """By memory id, the lines that others wrote and that the session could have moved."""
        self._redacted: set[str] = set()
        """The ids of the memories in which such lines can no longer be read."""
        own: set[str] = set()
        theirs: set[str] = set()
        for version in _versions_in_reach(session_id, timelines.values()):
            lines = _lines(version.content)
            if version.session_id == session_id:
                own |= lines - theirs
            else:
                theirs |= lines - own
                self._found[version.memory_id] |= lines - own
                if version.redacted_at:
                    self._redacted.add(version.memory_id)
        self._source = {line: key for key, lines in self._found.items() for line in lines}

    def at_risk(self, steps: list[Step], gone: set[str], unreadable: set[str]) -> dict[Step, str]:
        """The steps that may remove an only copy, each with the path that the text came from.

        `gone` has the ids of the deleted memories that stay deleted, and `unreadable` those of the
        memories whose text from before the session is not known.
        """
        restored = {line for step in steps for line in _restores(step)}
        changed = {step.memory.id for step in steps if step.memory}

        @functools.cache
        def staying() -> set[str]:
            return {
                line for key, each in self._live().items() if key not in changed for line in each
            }

        def unsaved(lines: set[str]) -> set[str]:
            return lines - restored - staying() if lines - restored else set()

        unknown = min(unreadable | self._redacted, default=None)
        missing = min((key for key in gone if unsaved(self._found[key])), default=None)
        risks = {}
        for step in steps:
            text = self._text(step)
            if moved := unsaved(text & self._source.keys()):
                risks[step] = self._source[min(moved)]
            elif missing and not step.target and unsaved(text):  # Moved, and then rewritten.
                risks[step] = missing
            elif unknown and (not step.target or _restores(step) - text) and unsaved(text):
                risks[step] = unknown  # Only a memory that merely grew cannot have been moved onto.
        return {step: self._timelines[key].paths()[-1] or key for step, key in risks.items()}

    def with_needs(self, steps: list[Step]) -> list[Step]:
        """The steps, each told which others put back the lines that it removes."""
        restorer = {line: s.target.id for s in steps if s.target for line in _restores(s)}

        def needs(step: Step) -> frozenset[str]:
            removed = self._text(step) - _restores(step)
            return frozenset(restorer[line] for line in removed if line in restorer)

        return [replace(step, needs=needs(step)) for step in steps]

    def _text(self, step: Step) -> set[str]:
        """The lines that the step's memory has now."""
        return _lines(self._timelines[step.memory.id].versions[-1].content if step.memory else None)


def _versions_in_reach(session_id: str, timelines: Iterable[Timeline]) -> list[Version]:
    """Return the versions that were live at a session's first write or later, oldest first."""
    histories = [timeline.versions for timeline in timelines]
    began = min(v.created_at for each in histories for v in each if v.session_id == session_id)
    found = []
    for versions in histories:
        earlier = sum(version.created_at < began for version in versions)
        is_own = False
        previous = None
        for version in versions[max(earlier - 1, 0) :]:
            if not (is_own and is_repair(previous, version)):
                is_own = version.session_id == session_id
                found.append(version)
            previous = version
    # At equal times a line counts as another's, which keeps it.
    return sorted(found, key=lambda v: (v.created_at, v.session_id == session_id))


def _restores(step: Step) -> set[str]:
    return _lines(step.target.content if step.target else None)


def _lines(text: str | None) -> set[str]:
    return set(telling_lines(text))
