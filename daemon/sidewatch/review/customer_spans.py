"""Take one customer out of stored spans, and leave what those say of everybody else."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from sidewatch.journal.erasure import Storage
from sidewatch.otlp import finding_spans
from sidewatch.otlp.extracts import strip_content
from sidewatch.otlp.messages import Request, spans_of
from sidewatch.otlp.reader import Reader
from sidewatch.review.customer import Customer
from sidewatch.review.customer_texts import CustomerTexts
from sidewatch.review.mentions import Literals, Mentions, spellings
from sidewatch.traces import dialects, hook_spans


class CustomerSpans:
    """Rewrites OTLP requests. A span always keeps its place in its run.

    A call that touched the customer's files loses its content, and so does every span of a session
    that served nobody else. Other spans lose only the customer's names, paths and known lines.
    """

    def __init__(
        self, customer: Customer, texts: CustomerTexts, reader: Reader, storages: Sequence[Storage]
    ) -> None:
        """Reads the spans, and adds to `customer` the sessions and calls that they show."""
        self._customer, self._texts, self._reader = customer, texts, reader
        self._sure = Literals(spellings(texts.sure))
        known = dialects.of(reader.convention)
        self._arguments = {key for each in known for key in dialects.keys(each, "arguments")}
        self._arguments.add(hook_spans.ARGUMENTS)
        self._prompts = {key for each in known for key in dialects.keys(each, "context")}
        self._call_of_span: dict[bytes, str] = {}
        self.changed = 0
        """How many spans have lost something."""
        self._find_traces(storages)
        self._find_calls(storages)

    @property
    def shared_sessions(self) -> set[str]:
        """The sessions that served the customer and somebody else."""
        return set(filter(self.served_customer, self._others_sessions))

    def served_customer(self, session_or_trace: str) -> bool:
        return self._session(session_or_trace) in self._own_sessions

    def mentions_in(self, session_or_trace: str | None) -> Mentions:
        """Return what may be taken out of any text that comes from this session or trace."""
        session = self._session(session_or_trace or "")
        if session not in self._mounted_by:
            return self._texts.anywhere
        return self._texts.in_own if self.is_customers_alone(session) else self._texts.in_shared

    def is_customers_alone(self, session_or_trace: str | None) -> bool:
        session = self._session(session_or_trace or "")
        return self.served_customer(session) and session not in self._others_sessions

    def rewrite(self, payload: bytes) -> tuple[bytes, int] | None:
        request, removed = Request.FromString(payload), 0
        is_named = self._sure.are_in(payload)
        has_findings = finding_spans.NAME.encode() in payload
        doomed = self._findings_in(payload) if has_findings else set()
        request.DiscardUnknownFields()
        before = request.SerializeToString()
        for resource in request.resource_spans:
            in_resource = self._texts.anywhere if is_named else None
            for scope in resource.scope_spans:
                for position, span in reversed(list(enumerate(scope.spans))):
                    mentions = self.mentions_in(span.trace_id.hex())
                    if span.span_id.hex() in doomed:
                        del scope.spans[position]
                        removed += 1
                    elif has_findings and span.name.startswith(finding_spans.NAME):
                        self._rewrite_finding(span)
                    elif mentions is not self._texts.anywhere:
                        self._rewrite_span(span, mentions)
                        in_resource = self._texts.in_others
                    elif is_named:
                        self._rewrite_span(span, mentions)
            if in_resource:
                _take_out(resource.resource.attributes, in_resource)
        after = request.SerializeToString()
        return None if after == before else (after, removed)

    def _rewrite_span(self, span: Any, mentions: Mentions) -> None:
        before, texts = span.SerializeToString(), self._texts
        if mentions is not texts.anywhere:
            calls = self._calls(span)
            is_others = not calls.isdisjoint(self._customer.others.calls)
            if self._is_customers(span, calls) or (mentions is texts.in_own and not is_others):
                strip_content(span, self._reader.vocabulary)
            elif is_others:
                mentions = texts.in_others
        operation, space, subject = span.name.partition(" ")  # A role may rest on the first word.
        span.name = texts.anywhere.without(operation) + space + mentions.without(subject)
        if span.status.message:
            span.status.message = mentions.without(span.status.message)
        for part in (span, *span.events, *span.links):
            _take_out(part.attributes, mentions)
        for event in span.events:
            if event.name not in self._reader.vocabulary.events:
                event.name = mentions.without(event.name)
        self.changed += span.SerializeToString() != before

    def _rewrite_finding(self, span: Any) -> None:
        """Take the customer out of another's finding that waits, as a span, to be forwarded."""
        store = (p.value.string_value for p in span.attributes if p.key.endswith("finding.store"))
        in_store = next(store, None) in self._customer.folders and self._customer.prefix
        mentions = self._texts.paths if in_store else self._texts.anywhere
        span.status.message = mentions.without(span.status.message)
        _take_out(span.attributes, mentions)

    def _is_customers(self, span: Any, calls: set[str]) -> bool:
        if not calls.isdisjoint(self._customer.own.calls):
            return True
        # A prompt that has named the customer's files quotes them from then on.
        is_own = self.served_customer(span.trace_id.hex())
        return is_own and any(map(self._texts.paths.are_in, _texts(span, self._prompts)))

    def _findings_in(self, payload: bytes) -> set[str]:
        findings = finding_spans.decode(payload, 0)
        return {each.id for each in findings if self._customer.owns(msgspec.to_builtins(each))}

    def _find_traces(self, storages: Sequence[Storage]) -> None:
        """Find the customer's traces in the spans, since an open run has no record yet."""
        customer = self._customer
        sought = Literals(customer.mounted_by | customer.store_ids | spellings(self._texts.sure))
        for payload in (each for storage in storages for each in storage.payloads()):
            if not sought.are_in(payload):
                continue
            for span in self._reader.read(payload).usable:
                if session_id := span.text("session_id"):
                    customer.session_of_trace[span.trace_id.hex()] = session_id
                if span.text("store_id") in customer.store_ids:
                    customer.mounted_by.add(span.trace_id.hex())
            for span in spans_of(Request.FromString(payload)):
                if any(map(self._texts.anywhere.are_in, _texts(span, self._arguments))):
                    customer.mounted_by.add(span.trace_id.hex())
        self._mounted_by = set(map(self._session, customer.mounted_by))

    def _find_calls(self, storages: Sequence[Storage]) -> None:
        """Tie each call to the side whose files its arguments name."""
        customer, texts = self._customer, self._texts
        for payload in (each for storage in storages for each in storage.payloads()):
            spans = spans_of(Request.FromString(payload))
            involved = [s for s in spans if self._session(s.trace_id.hex()) in self._mounted_by]
            if not involved:
                continue
            for read in self._reader.read(payload).usable:
                if call_id := read.text("call_id"):
                    self._call_of_span[read.span_id] = call_id
            for span in involved:
                text, trace = "\n".join(_texts(span, self._arguments)), span.trace_id.hex()
                call = span.parent_span_id if span.name == hook_spans.EXCERPT else span.span_id
                if texts.has_path(text):
                    customer.own.add_calls({"span_id": call.hex(), "trace_id": trace})
                elif texts.others_paths.are_in(text.encode()):
                    customer.others.calls.add(call.hex())
        for side in (customer.own, customer.others):  # A hook and a worker each have a span for it.
            side.calls |= {c for span, c in self._call_of_span.items() if span.hex() in side.calls}
        served = customer.own.sessions if customer.prefix else customer.mounted_by
        self._own_sessions = set(map(self._session, served))
        self._others_sessions = set(map(self._session, customer.others.sessions))

    def _calls(self, span: Any) -> set[str]:
        """Return the ids by which a span's tool call may be known. It may be below that call."""
        ids = {span.span_id, span.parent_span_id}
        return {each.hex() for each in ids} | set(filter(None, map(self._call_of_span.get, ids)))

    def _session(self, session_or_trace: str) -> str:
        """Return a trace's session. A session's id, or a trace with none, is returned as it is."""
        return self._customer.session_of_trace.get(session_or_trace, session_or_trace)


def _texts(span: Any, keys: set[str]) -> Iterator[str]:
    for prefix, part in (("", span), *((f"{event.name}/", event) for event in span.events)):
        for pair in part.attributes:
            if prefix + pair.key in keys:
                yield from (value.string_value for value in _leaves(pair.value))


def _take_out(pairs: Any, mentions: Mentions) -> None:
    for value in (leaf for pair in pairs for leaf in _leaves(pair.value)):
        if value.string_value:
            value.string_value = mentions.without(value.string_value)
        elif data := value.bytes_value:
            text = data.decode(errors="replace")
            if (clean := mentions.without(text)) != text:
                value.bytes_value = clean.encode()


def _leaves(value: Any) -> Iterator[Any]:
    """Yield an attribute's value, or all that are nested in it."""
    nested = [*value.array_value.values, *(pair.value for pair in value.kvlist_value.values)]
    if not nested:
        yield value
    for each in nested:
        yield from _leaves(each)
