"""A stand-in for the calls that the runbooks make, with the rules that make their order matter."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

PAGE = 2


class MemoryApi(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.versions, self.heads, self.calls, self.betas = [], {}, [], {}
        self.dream_ends = "completed"

    def write(self, memory_id, path, content, version_id=None):
        """Content of None deletes."""
        number = len(self.versions)
        self.heads[memory_id] = {
            "type": "memory_version",
            "id": version_id or f"memver_{number}",
            "memory_id": memory_id,
            "created_at": f"2026-01-01T00:00:{number:02}Z",
            "path": path,
            "content": content,
            "content_sha256": content and hashlib.sha256(content.encode()).hexdigest(),
        }
        self.versions.append(self.heads[memory_id])

    def answer(self, method, parts, query, body):
        self.calls.append((method, "/".join(parts), body))
        match method, parts:
            case "GET", ["memory_stores", _, "memories"]:
                found = [
                    head | {"type": "memory", "id": key}
                    for key, head in self.heads.items()
                    if head["content"] and head["path"].startswith(query.get("path_prefix", "/"))
                ]
                return 200, _page(found, query)
            case "POST", ["memory_stores", _, "memories", key]:
                head = self.heads[key]
                if (test := body.get("precondition")) and not test.items() <= {
                    ("type", "content_sha256"),
                    ("content_sha256", head["content_sha256"]),
                }:
                    return 409, {}
                self.write(key, head["path"], body["content"])
                return 200, {"type": "memory", "id": key}
            case "GET", ["memory_stores", _, "memory_versions"]:
                found = [
                    v for v in self.versions if query.get("memory_id") in (None, v["memory_id"])
                ]
                return 200, _page(found[::-1], query)
            case "GET", ["memory_stores", _, "memory_versions", key]:
                return 200, self._version(key)
            case "POST", ["memory_stores", _, "memory_versions", key, "redact"]:
                if (version := self._version(key)) in self.heads.values():
                    return 400, {}
                version.update(content=None, path=None, content_sha256=None)
                return 200, version
            case "POST", ["memory_stores"] | ["memory_stores", _, "archive"] | ["sessions"]:
                return 200, {"id": f"new_{parts[0]}"}
            case "POST", ["dreams"]:
                return 200, {"id": "drm_1", "status": "pending", "outputs": []}
            case "GET", ["dreams", "drm_1"]:
                outputs = [{"type": "memory_store", "memory_store_id": "memstore_dreamt"}]
                return 200, {"id": "drm_1", "status": self.dream_ends, "outputs": outputs}
        return 404, {}

    def _version(self, key):
        return next(version for version in self.versions if version["id"] == key)


def _page(items, query):
    start = int(query.get("page", 0))
    hidden = {} if query.get("view") == "full" else {"content": None}
    more = str(start + PAGE) if start + PAGE < len(items) else None
    return {"data": [item | hidden for item in items[start : start + PAGE]], "next_page": more}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        parts = url.path.split("/")[2:]
        body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}")
        self.server.betas[f"/v1/{parts[0]}"] = self.headers["anthropic-beta"]
        status, answer = self.server.answer(self.command, parts, dict(parse_qsl(url.query)), body)
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
