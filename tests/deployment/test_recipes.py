"""The compose file, the Kubernetes manifests and the scripts, as far as no engine is needed."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from harness import needs
from sidewatch.cli import main
from sidewatch.config import sources
from sidewatch.config.tables import Address
from sidewatch.worker.wrap import TEARDOWN_SECONDS

CONFIG = needs.REPOSITORY / "config"
UNITS = needs.REPOSITORY / "systemd"


def documents(path):
    return list(yaml.safe_load_all((CONFIG / path).read_text()))


def compose_command():
    beside_python = str(Path(sys.executable).with_name("docker-compose"))
    for command in (["docker", "compose"], [beside_python]):
        probe = [*command, "version"]
        if shutil.which(command[0]) and not subprocess.run(probe, capture_output=True).returncode:
            return command
    pytest.skip("needs docker compose")


def test_compose_reads_its_file_and_every_file_it_mounts_is_shipped():
    command = [*compose_command(), "--file", CONFIG / "compose.yaml"]
    command += ["--profile", "worker", "--profile", "fleet", "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"]
    assert {service["network_mode"] for service in services.values()} == {"host"}
    mounts = [mount for service in services.values() for mount in service["volumes"]]
    shipped = [Path(m["source"]) for m in mounts if m["source"].startswith(str(CONFIG))]
    assert shipped
    assert [path for path in shipped if not path.exists()] == []
    for service, target in (("sidewatch", "/mnt/memory"), ("worker", "/run/sidewatch")):
        assert [m["read_only"] for m in services[service]["volumes"] if m["target"] == target] == [
            True
        ]


def test_the_compose_services_listen_where_their_clients_look():
    [compose], [prometheus] = documents("compose.yaml"), documents("prometheus/prometheus.yml")
    [grafana] = documents("grafana/provisioning/datasources/prometheus.yml")
    [alertmanager] = prometheus["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"]
    source = grafana["datasources"][0]["url"].removeprefix("http://")
    for name, address in (("alertmanager", alertmanager), ("prometheus", source)):
        assert f"--web.listen-address={address}" in compose["services"][name]["command"]
    settings = sources.load(CONFIG / "sidewatch.toml", environ={})
    assert prometheus["scrape_configs"][0]["static_configs"][0]["targets"] == [
        settings.metrics.listen
    ]


def test_the_manifests_meet_the_schemas_of_the_oldest_kubernetes_with_sidecars():
    for document in documents("kubernetes/worker.yaml"):
        assert kubernetes_validate.validate(document, "1.29", strict=True) == "1.29"


def test_the_pod_is_scraped_as_the_job_sidewatch_until_its_last_moment(tmp_path):
    config_map, deployment = documents("kubernetes/worker.yaml")
    [monitor] = documents("kubernetes/operator/podmonitor.yaml")
    (tmp_path / "sidewatch.toml").write_text(config_map["data"]["sidewatch.toml"])
    settings = sources.load(tmp_path / "sidewatch.toml", environ={})
    metrics = settings.metrics
    pod, [endpoint] = deployment["spec"]["template"], monitor["spec"]["podMetricsEndpoints"]
    [sidecar] = pod["spec"]["initContainers"]

    assert sidecar["restartPolicy"] == "Always"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    ports = {port["name"]: port["containerPort"] for port in sidecar["ports"]}
    assert Address.parse("", metrics.listen) == ("0.0.0.0", ports[endpoint["port"]])
    labels = {each["targetLabel"]: each.get("replacement") for each in endpoint["relabelings"]}
    assert labels["job"] == "sidewatch"
    interval = int(endpoint["interval"].removesuffix("s"))
    assert 2 * interval < metrics.last_scrape_seconds
    stop_seconds = TEARDOWN_SECONDS + settings.drain_seconds + metrics.last_scrape_seconds + 6
    assert stop_seconds < pod["spec"]["terminationGracePeriodSeconds"]


def test_the_unit_and_compose_have_the_memory_cap_of_the_pod():
    [compose], [_, deployment] = documents("compose.yaml"), documents("kubernetes/worker.yaml")
    [sidecar] = deployment["spec"]["template"]["spec"]["initContainers"]
    mib = sidecar["resources"]["limits"]["memory"].removesuffix("Mi")

    assert compose["services"]["sidewatch"]["mem_limit"] == f"{mib}m"
    assert f"MemoryMax={mib}M" in (UNITS / "sidewatch.service").read_text().splitlines()


def test_each_recipe_starts_the_worker_with_guards_that_wrap_has():
    [compose], [_, deployment] = documents("compose.yaml"), documents("kubernetes/worker.yaml")
    [worker] = deployment["spec"]["template"]["spec"]["containers"]
    service = compose["services"]["worker"]
    unit = (UNITS / "guards.conf").read_text().rpartition("ExecStart=")[2].splitlines()[0]

    for _program, name, *arguments in (
        worker["command"] + worker["args"],
        service["entrypoint"] + service["command"],
        unit.split(),
    ):
        given = main.get_command(None, name).make_context(name, arguments).params
        assert given["confine"] and given["undo"] and given["hold_secrets"]
        assert given["command"][-1].endswith("worker.py")


@pytest.mark.parametrize(
    ("file", "setting"),
    [
        (UNITS / "worker.conf", "TimeoutStopSec="),
        (CONFIG / "compose.yaml", "stop_grace_period: "),
        (CONFIG / "run-session.sh", "--stop-timeout "),
    ],
)
def test_each_recipe_waits_for_the_workers_teardown(file, setting):
    [seconds] = re.findall(rf"{setting}(\d+)", file.read_text())
    assert int(seconds) > TEARDOWN_SECONDS


def test_the_scripts_pass_shellcheck():
    scripts = [*CONFIG.glob("*.sh"), *(needs.REPOSITORY / ".ci").iterdir()]
    scripts += (needs.REPOSITORY / "daemon").rglob("*.bash")
    done = subprocess.run([needs.program("shellcheck"), *scripts], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
