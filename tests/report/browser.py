"""Headless Chromium, driven over a pipe: the page runs no script, so it is asked from outside."""

import json
import os
import select
import shlex
import subprocess

FLAGS = shlex.split(
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --remote-debugging-pipe"
)


class Browser:
    def __init__(self, program, profile):
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        on_3_and_4 = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        self._process = subprocess.Popen(
            [*on_3_and_4, program, *flags, "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._unread, self._calls, self._session, self.events = b"", 0, {}, []

    def __enter__(self):
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")
        return self

    def __exit__(self, *_):
        self._process.stdin.close()  # Chromium ends with its pipe.
        try:
            self._process.wait(30)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def open(self, path, width=1040, scheme="light", media="screen"):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Emulation.setScrollbarsHidden", hidden=True)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", media=media, features=features)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.events.append(self._read())

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def ask(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._read()).get("id") != self._calls:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _read(self):
        pipe = self._process.stdout
        while b"\0" not in self._unread:
            assert select.select([pipe], [], [], 120)[0], "Chromium does not answer"
            data = pipe.read(1 << 20)
            assert data, "Chromium has ended"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
