"""What confinement adds to the start of a shell, `wrap` to a request, and rules to an upload."""

import contextlib
import http.client
import json
import os
import subprocess
import tempfile
import time
from statistics import median
from urllib.parse import urlsplit

from bench.results import in_turn, spread
from guards.upstream import Upstream
from guards.wrapping import proxy
from sidewatch.worker.confine import enter, shell
from worker.hooked import Listener, Worker

SHELLS, REQUESTS, STORES = 10, 200, 8
RESULT = {"type": "user.tool_result", "tool_use_id": "sevt_1"}
RESULT["content"] = [{"type": "text", "text": "output " * 300}]
CALLS = {
    "a heartbeat": ("POST", "/v1/environments/env_1/work/work_1/heartbeat", None),
    "a listing": ("GET", "/v1/memory_stores/memstore_1/memories", None),
    "a tool result": ("POST", "/v1/sessions/sesn_1/events", json.dumps({"events": [RESULT]})),
}


def measure(effort, results):
    shells(effort, results)
    requests(effort, results)
    write_rules(effort, results)


def milliseconds(action, times):
    """The median."""
    took = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        took.append((time.perf_counter() - began) * 1000)
    return median(took)


def added(subject, plain):
    return [a - b for a, b in zip(subject, plain, strict=True)]


def shells(effort, results):
    def start(env):
        command = ["/bin/bash", "--noprofile", "--norc"]
        return subprocess.run(command, input=b":", env=env, capture_output=True).returncode

    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sidewatch-") as root:
        folders = [tempfile.mkdtemp(dir=root) for _ in range(STORES)]
        every = {
            mechanism: shell.environment(os.environ, [mechanism, *folders], every_shell=True)
            for mechanism in enter.MECHANISMS
        }
        allowed = {mechanism: env for mechanism, env in every.items() if start(env) == 0}
        plain, *confined = in_turn(
            [os.environ, *allowed.values()],
            effort.rounds,
            lambda env: milliseconds(lambda: start(env), effort.of(SHELLS)),
        )
    for mechanism, times in zip(allowed, confined, strict=True):
        later = added(times, plain)
        title = f"A confined shell starts later by: {mechanism}, {STORES} stores"
        results.target(title, "50 ms", spread(later, ".0f", " ms"), median(later) <= 50)


def requests(effort, results):
    with Upstream() as upstream, proxy(upstream.url, "--undo", "--hold-secrets") as process:
        urls = upstream.url, process.url
        links = [(http.client.HTTPConnection(u.netloc), u.path) for u in map(urlsplit, urls)]
        for name, call in CALLS.items():

            def ask(link, call=call):
                (connection, prefix), (method, path, body) = link, call
                connection.request(method, prefix + path, body)
                assert connection.getresponse().read().startswith(b'{"data"')

            direct, wrapped = in_turn(
                links,
                effort.rounds,
                lambda link, ask=ask: milliseconds(lambda: ask(link), effort.of(REQUESTS)),
            )
            longer = added(wrapped, direct)
            title = f"A request through `wrap` takes longer by: {name}"
            results.target(title, "under 5 ms", spread(longer, ".1f", " ms"), median(longer) < 5)
        with open(f"/proc/{process.pid}/status") as status:
            kib = int(status.read().partition("VmRSS:")[2].split()[0])
        results.details.append(("Memory of `wrap`, with no store", f"{kib / 1024:.0f} MiB"))


def write_rules(effort, results):
    """Every rule covers the memory, and the session has fetched a page of 100 kB."""
    conditions = ["append_only = true", "copied_from = ['web_*']"]
    conditions += [f"pattern = '{start}-\\d{{6}}'" for start in ("PAT", "(?i)case")]
    rules = "".join(f"[[rule]]\nname = 'r{n}'\n{conditions[n % 4]}\n" for n in range(100))
    note = "".join(f"Order {n} of this week went out a day late, by mail.\n" for n in range(40))
    body = {"path": "/0.md", "content": f"A note\n{note}"}
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Listener()) as listener:
        with open(f"{root}/rules.toml", "w") as file:
            file.write(rules)
        worker = Worker(listener.path, root, hold_secrets=True, write_rules=file.name)
        worker.start({f"/{n}.md": "A note\n" for n in range(1000)}, "read_write")
        worker.tool("web_fetch", " ".join(f"word{n}" for n in range(10_000)))

        def upload():
            exchange = worker.hook.begin("POST", "/v1/memory_stores/memstore/memories", body)
            assert not (exchange.refusal or exchange.body)

        took = [milliseconds(upload, effort.of(REQUESTS)) for _ in range(effort.rounds)]
    title = "Checking an upload of 2 kB against 100 write rules"
    results.target(title, "under 2 ms", spread(took, ".1f", " ms"), median(took) < 2)
