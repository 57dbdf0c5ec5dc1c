"""Prometheus, Alertmanager and a webhook on loopback, from the shipped files.

Only addresses and intervals are changed.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import urllib3
import yaml

from harness import needs
from harness.backend import free_port
from harness.waiting import wait_for

SHIPPED = needs.REPOSITORY / "config" / "prometheus"


def shipped(name):
    return yaml.safe_load((SHIPPED / name).read_text())


def alert_rules():
    rules = [rule for group in shipped("rules.yml")["groups"] for rule in group["rules"]]
    return {rule["alert"]: rule for rule in rules if "alert" in rule}


class Server:
    """It is down until `start`."""

    def __init__(self, folder):
        self.folder = folder / type(self).__name__.lower()
        self.folder.mkdir()
        self.address, self.process = f"127.0.0.1:{free_port()}", None
        self.url = f"http://{self.address}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def wait(self, probe, what):
        def patiently():  # Each look is a request, which costs more than the servers' own work.
            return probe() or time.sleep(0.15)

        return wait_for(patiently, what, 40, lambda: (self.folder / "log").read_text()[-4000:])

    def _launch(self, program, config, *flags):
        (self.folder / "config.yml").write_text(yaml.safe_dump(config))
        command = [program, "--config.file=config.yml", f"--web.listen-address={self.address}"]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([*command, *flags], cwd=self.folder, stderr=log)
        self.wait(self._is_ready, f"{program} to start")
        return self

    def _is_ready(self):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"{self.url}/-/ready", retries=False).status == 200


class Prometheus(Server):
    def start(self, target, alertmanager=None):
        config = shipped("prometheus.yml")
        config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [target]
        pagers = [alertmanager.address] if alertmanager else []
        config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = pagers
        shutil.copy(SHIPPED / "rules.yml", self.folder)
        flags = "--storage.tsdb.path=data", "--rules.alert.resend-delay=1s"
        return self._launch(needs.program("prometheus"), config, *flags)

    def query(self, expression):
        fields = {"query": expression}
        answer = urllib3.request("GET", f"{self.url}/api/v1/query", fields=fields).json()
        assert answer["status"] == "success", (expression, answer)
        return answer["data"]["result"]

    def wait_query(self, expression):
        return self.wait(lambda: self.query(expression), expression)

    def wait_for_scrapes(self, count=1):
        expression = "sum_over_time(up[1h])"
        so_far = sum(float(series["value"][1]) for series in self.query(expression))
        self.wait_query(f"{expression} >= {so_far + count}")

    def alerts_ever(self, matchers=""):
        """The labels of each alert that has been pending or firing."""
        return [s["metric"] for s in self.query(f"count_over_time(ALERTS{{{matchers}}}[1h])")]

    @contextlib.contextmanager
    def between_scrapes(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Alertmanager(Server):
    """With the webhook that its receivers call."""

    def __init__(self, folder):
        super().__init__(folder)
        notifications, rendered = self._notifications, self._rendered = [], []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                (rendered if self.path == "/slack" else notifications).append(json.loads(body))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b"ok")

            def log_message(self, *_):
                pass

        self._webhook = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._webhook.serve_forever, args=(0.1,), daemon=True).start()

    def __exit__(self, *_):
        self.kill()
        self._webhook.shutdown()
        self._webhook.server_close()

    def start(self, templates=None):
        """`templates` has a name and the start of a title's and a text's, for a page to render."""
        config = shipped("alertmanager.yml")
        shutil.copy(SHIPPED / "alertmanager.tmpl", self.folder)
        for route in (config["route"], *config["route"]["routes"]):
            route |= {"group_wait": "1s", "group_interval": "1s"}
        for receiver in config["receivers"]:
            [hook] = receiver["webhook_configs"]
            hook["url"] = (
                f"http://127.0.0.1:{self._webhook.server_port}{urlsplit(hook['url']).path}"
            )
        config["receivers"][0]["slack_configs"] = [
            {
                "api_url": f"http://127.0.0.1:{self._webhook.server_port}/slack",
                "channel": name,
                **{part: f'{{{{ template "{start}.{part}" . }}}}' for part in ("title", "text")},
            }
            for name, start in (templates or {}).items()
        ]
        program = needs.program("prometheus-alertmanager", "alertmanager")
        return self._launch(program, config, "--storage.path=data", "--cluster.listen-address=")

    def alerts(self):
        alerts = urllib3.request("GET", f"{self.url}/api/v2/alerts").json()
        return [alert for alert in alerts if alert["labels"]["alertname"] != "Tick"]

    def rendered(self):
        return list(self._rendered)

    def sent(self, receiver):
        """The alerts of each notification."""
        return [
            each["alerts"]
            for each in list(self._notifications)
            if each["receiver"] == receiver and each["groupLabels"]["alertname"] != "Tick"
        ]

    def wait_sent(self, receiver, count=1):
        self.wait(lambda: len(self.sent(receiver)) >= count, f"{count} to {receiver}")
        return self.sent(receiver)

    def flush(self):
        """Return once every group has had its turn, as told by alerts that pass through."""
        for _ in range(2):
            labels = {"alertname": "Tick", "store": uuid.uuid4().hex}
            urllib3.request("POST", f"{self.url}/api/v2/alerts", json=[{"labels": labels}])
            self.wait(
                lambda labels=labels: any(n["groupLabels"] == labels for n in self._notifications),
                "a tick",
            )
