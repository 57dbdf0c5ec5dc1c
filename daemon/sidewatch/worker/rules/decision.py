"""Decide what may be saved of one write, and which rules it breaks."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from sidewatch.content import Match
from sidewatch.worker.rules import lines, marks
from sidewatch.worker.rules.results import Results, Source
from sidewatch.worker.rules.rule import WriteRule


class Write(NamedTuple):
    """A change to one path. A text of None means that there is no memory."""

    path: str
    earlier: bytes | None
    text: bytes | None
    moved: tuple[str, bytes] | None = None
    """The path and text of a memory that has lost its text, with which this one now begins."""


class Context(NamedTuple):
    """What `copied_from` needs to know beyond the write."""

    results: Results
    running: Collection[str] = ()
    """The ids of the tool calls that may have made the write."""
    saved: Callable[[], Iterable[tuple[str, bytes]]] = tuple
    """Gives the path and text of each version that the store has held during this mount."""


class Breach(NamedTuple):
    """One rule that a write breaks."""

    rule: WriteRule
    in_name: Sequence[Match] = ()
    in_text: Sequence[Match] = ()
    copied: Sequence[tuple[int, Source]] = ()
    """The number of each line that repeats a tool's result, and the call that gave it."""
    moved_from: str | None = None
    """The path that the write took its text from, if that is where the rule is broken."""


class Decision(NamedTuple):
    """What is to be saved in place of a write. With no breach, it is the write itself."""

    path: str
    text: bytes | None
    breaches: list[Breach]


def decide(rules: Sequence[WriteRule], write: Write, context: Context) -> Decision:
    """Apply the rules of a store to a write. Each step gets what the one before has left of it.

    Marks come before the steps that compare lines, so a write that is decided again, after its
    allowed text was saved, comes to that same text.
    """
    decision = Decision(write.path, write.text, [])
    if write.text == write.earlier:
        return decision
    here = [rule for rule in rules if rule.covers_path(write.path)]
    decision = _refuse_move(rules, write, decision)
    decision = _protect(here, write, decision)
    decision = _mask(here, write, decision)
    decision = _drop_copies(here, write, decision, context)
    return _keep_lines(here, write, decision)


def _after(decision: Decision, breach: Breach, allowed: bytes | None) -> Decision:
    """The decision with one more breach, and with the text that its rule allows."""
    text = decision.text if breach.rule.report_only else allowed
    return Decision(decision.path, text, [*decision.breaches, breach])


def _or_earlier(rest: bytes, write: Write) -> bytes | None:
    """Return `rest`, or the earlier text if it is blank: a rule must not empty a memory."""
    return rest if rest.strip() else write.earlier


def _refuse_move(rules: Sequence[WriteRule], write: Write, decision: Decision) -> Decision:
    if write.moved is None or write.text is None:
        return decision
    source, moved_text = write.moved
    rest = _or_earlier(write.text.removeprefix(moved_text), write)
    for rule in rules:
        if rule.keeps_text and rule.covers_path(source):
            decision = _after(decision, Breach(rule, moved_from=source), rest)
    return decision


def _protect(rules: list[WriteRule], write: Write, decision: Decision) -> Decision:
    for rule in rules:
        if rule.condition == "protect" and decision.text != write.earlier:
            decision = _after(decision, Breach(rule), write.earlier)
    return decision


def _mask(rules: list[WriteRule], write: Write, decision: Decision) -> Decision:
    if (text := decision.text) is None or text == write.earlier:
        return decision
    name, breaches = write.path.encode(errors="surrogateescape"), []
    for rule in rules:
        if rule.masks:
            in_name = marks.matches(rule, name, b"", rules) if write.earlier is None else []
            in_text = marks.matches(rule, text, write.earlier or b"", rules)
            if in_name or in_text:
                breaches.append(Breach(rule, in_name, in_text))
    enforced = [breach for breach in breaches if not breach.rule.report_only]
    name = marks.masked(name, [match for breach in enforced for match in breach.in_name])
    text = marks.masked(text, [match for breach in enforced for match in breach.in_text])
    return Decision(name.decode(errors="surrogateescape"), text, decision.breaches + breaches)


def _drop_copies(
    rules: list[WriteRule], write: Write, decision: Decision, context: Context
) -> Decision:
    asking, earlier = [rule for rule in rules if rule.tools], write.earlier or b""
    if not (asking and decision.text):
        return decision
    numbered = list(enumerate(map(bytes.strip, decision.text.splitlines()), 1))
    added = {line for _, line in numbered}.difference(map(bytes.strip, earlier.splitlines()))
    for rule, sources in context.results.sources(asking, added, context.running).items():
        # A line that was saved under this rule before is being moved, as in a split or a merge.
        for path, saved in context.saved():
            if sources and rule.covers_path(path):
                for line in sources.keys() & map(bytes.strip, saved.splitlines()):
                    del sources[line]
        if sources and decision.text:
            copied = [(number, sources[line]) for number, line in numbered if line in sources]
            rest = _or_earlier(lines.without(sources, earlier, decision.text), write)
            decision = _after(decision, Breach(rule, copied=copied), rest)
    return decision


def _keep_lines(rules: list[WriteRule], write: Write, decision: Decision) -> Decision:
    if (earlier := write.earlier) is None:
        return decision
    for rule in rules:
        text = decision.text
        if rule.condition == "append_only" and (text is None or not lines.only_adds(earlier, text)):
            allowed = lines.with_appended(earlier, text) if text else earlier
            decision = _after(decision, Breach(rule), allowed)
    return decision
