"""One request to the API, whether middleware or the proxy saw it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

Json = dict[str, Any]

_RESULTS = ("user.tool_result", "user.custom_tool_result")
_FILTERS = ("path_prefix", "depth")


@dataclass
class ApiRequest:
    """A request, with what the hook needs to know of its kind."""

    method: str
    route: list[str]
    """The segments of the path after /v1/."""
    query: Mapping[str, Any]
    body: Any
    caller: int | None = None
    """A hash of its credential. Each work item has its own, which tells whose a request is."""
    began: float = field(default_factory=time.monotonic)

    @classmethod
    def parse(
        cls,
        method: str,
        target: str,
        body: Any = None,
        headers: Mapping[str, Any] = {},
        query: Mapping[str, Any] | None = None,
    ) -> Self:
        url = urlsplit(target)
        route = url.path.rpartition("/v1/")[2].strip("/").split("/")
        query = {**dict(parse_qsl(url.query)), **(query or {})}
        callers = (hash(str(v)) for name, v in headers.items() if name.lower() == "authorization")
        return cls(method.upper(), route, query, body, next(callers, None))

    @property
    def wants_body(self) -> bool:
        match self.method, self.route:
            case "POST", ["sessions", _, "events"] | ["memory_stores", _, "memories", *_]:
                return True
        return False

    @property
    def wants_answer(self) -> bool:
        match self.method, self.route:
            case "GET", ["sessions", _] | ["sessions", _, "events"]:
                return True
            case "GET", ["environments", _, "work", "poll"]:
                return True
            case _, ["memory_stores", _, "memories", *_]:
                return True
        return False

    @property
    def is_event_stream(self) -> bool:
        return self.route[0] == "sessions" and self.route[2:] == ["events", "stream"]

    @property
    def is_download(self) -> bool:
        """Whether a listing gives the content, as a worker asks only when it fills a folder."""
        return self.query.get("view") == "full"

    @property
    def is_filtered(self) -> bool:
        """Whether a listing may leave memories out."""
        return any(self.query.get(name) not in (None, "", "/", 0, "0") for name in _FILTERS)

    @property
    def results(self) -> list[Json]:
        """The tool results that it posts."""
        events = self.body.get("events") if isinstance(self.body, dict) else None
        return [event for event in events or () if event.get("type") in _RESULTS]


def error_body(message: str) -> Json:
    """Return the body with which the API refuses a request."""
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
