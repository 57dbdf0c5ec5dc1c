"""The image, Compose and run-session.sh under a real Docker, with the Go worker."""

import json
import re
import secrets

import pytest

from deployment.docker import engine
from deployment.guarded import GUARDED, stores, try_each_guard
from deployment.network import HOST, own_network
from harness import needs
from harness.daemon import PROGRAM
from harness.waiting import wait_for
from worker_rig import Rig

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("docker")]

WORKER_UID = 4242
LANDLOCK = "Permission denied"
CREDENTIALS = [f"--env=ANTHROPIC_{n}" for n in ("BASE_URL", "ENVIRONMENT_ID", "ENVIRONMENT_KEY")]
MANUAL = (needs.REPOSITORY / "docs" / "containers.md").read_text()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with own_network(), engine(tmp_path_factory.mktemp("docker")) as docker:
        docker.build_images()
        docker.run(f"echo worker:x:{WORKER_UID}:{WORKER_UID}::/:/bin/sh >> /etc/passwd")
        # Where that user can run them.
        docker.run("install -Dt /opt/bin $(which docker) agent-worker/worker config/run-session.sh")
        yield docker


@pytest.fixture
def docker(built):
    """With the folders that the manual has an operator make, and with no container afterwards."""
    built.run("install -d -o worker /mnt/memory /run/sidewatch")
    yield built
    wait_for(lambda: not built.run("docker ps -aq | xargs -r docker rm -fv || :; docker ps -aq"))
    built.run("docker volume prune -f; rm -r /mnt/memory /run/sidewatch")


def worker(docker, *command, **options):
    return Rig("/mnt/memory", command=[*docker.enter, *command], host=HOST, timeout=120, **options)


def start_the_image(docker, flags=""):
    """With the manual's command, and these flags added."""
    [command] = re.findall(r"^docker run -d --name sidewatch .*?[^\\]\n", MANUAL, re.S | re.M)
    docker.run(f"{command.rpartition(' ')[0]} {flags} sidewatch")
    wait_until_healthy(docker, "sidewatch")


def wait_until_healthy(docker, container):
    def log():
        return docker.run(f"docker logs {container} 2>&1")

    wait_for(lambda: '"started"' in log() or not docker.run("docker ps -q"), "the start", 60, log)
    assert '"started"' in log(), log()
    [image] = json.loads(docker.run(f"docker inspect {container}"))
    kind, *check = image["Config"]["Healthcheck"]["Test"]
    assert kind == "CMD"
    docker.run(f"docker exec {container} {' '.join(check)}")


def findings(docker, container, *rules):
    """The daemon's findings by rule, once it has one of each of these."""

    def read():
        lines = docker.run(f"docker exec {container} sidewatch findings --json").splitlines()
        return {finding["rule"]: finding for finding in map(json.loads, lines)}

    wait_for(lambda: set(rules) <= read().keys(), f"the findings {rules}", 60, lambda: str(read()))
    return read()


def assert_each_guard_reported(docker, container):
    rules = {"bypass_blocked", "bypass_write", "secret_in_memory"}
    found = findings(docker, container, *rules)
    assert found.keys() == rules
    assert found["bypass_write"]["undone"] and found["secret_in_memory"]["held"]


def test_the_image_is_not_roots_and_carries_no_build_leftovers(docker):
    script = "id -u; du -sm /opt/sidewatch | cut -f1; ls -d /source /opt/sidewatch/bin/pip || :"
    uid, size = docker.run(f"docker run --entrypoint sh sidewatch -c '{script}'").split()
    print(f"The image adds {size} MiB to its base.")
    assert uid == "1000"
    assert int(size) < 100


def test_the_image_passes_its_canary_as_the_manual_runs_it(docker):
    start_the_image(docker)
    assert "0 failures" in docker.run("docker exec sidewatch sidewatch doctor --canary")


@pytest.mark.parametrize("ran_before", [False, True], ids=["at-first", "later"])
def test_the_image_names_the_writer_with_the_manuals_flags(docker, ran_before):
    if ran_before:
        start_the_image(docker)
        docker.run("docker stop sidewatch; docker rm sidewatch")
    [flags] = re.findall(r"^\| Writer identity \| `(.*?)`", MANUAL, re.M)
    start_the_image(docker, flags)
    run = ["docker", "run", f"--user={WORKER_UID}", "--volume=/mnt/memory:/mnt/memory"]
    run += [*CREDENTIALS, "--entrypoint=worker", "agent-worker"]

    with worker(docker, *run) as rig, rig.session(stores()) as session:
        wait_for(lambda: "policy" in docker.run("docker exec sidewatch sidewatch stores"))
        session.tool("bash", command=f"echo x >> {session.path('policy', 'f.md')}")
        found = findings(docker, "sidewatch", "bypass_write")["bypass_write"]

    assert (found["evidence"], found["writer"]["command"]) == ("writer", "/bin/bash")


def test_a_daemon_that_cannot_make_its_socket_names_the_folder_to_mend(docker):
    with pytest.raises(AssertionError, match=r"cannot listen on /run/sidewatch/hook\.sock"):
        start_the_image(docker, "--user 0")


@pytest.mark.parametrize("workdir", ["/", "/root"])
def test_root_is_confined_with_dockers_defaults(docker, workdir):
    run = ["docker", "run", "--user=0", f"--workdir={workdir}", *CREDENTIALS, "--entrypoint=env"]
    with worker(docker, *run, "agent-worker", *GUARDED, "worker") as rig:
        with rig.session(stores()) as session:
            try_each_guard(session, LANDLOCK)
            assert not session.tool("bash", command="mkdir /root/a /usr/local/b").is_error
        assert ("Give the worker a workdir" in rig.worker_log()) == (workdir == "/")


def test_compose_runs_a_guarded_worker_beside_the_daemon(docker):
    (docker.folder / "mine.yaml").write_text("services: {worker: {command: [worker]}}")
    compose = ["env", f"WORKER_UID={WORKER_UID}", "docker-compose", "--profile=worker"]
    compose += ["--file=config/compose.yaml", "--file=mine.yaml"]
    up = ["up", "--no-build", "--pull=never", "sidewatch", "worker"]

    with worker(docker, *compose, *up) as rig:
        wait_until_healthy(docker, "sidewatch-sidewatch-1")
        with rig.session(stores()) as session:
            try_each_guard(session, LANDLOCK)
        assert_each_guard_reported(docker, "sidewatch-sidewatch-1")


def test_a_sandbox_image_from_the_recipe_reaches_the_hub_of_compose(docker):
    token = f"SIDEWATCH_HUB_TOKEN={secrets.token_hex()}"
    compose, hub = (
        f"env {token} docker-compose --file=config/hub/compose.yaml",
        "sidewatch-hub-hub-1",
    )
    docker.run(f"{compose} up --detach --no-build --pull=never hub")
    docker.run(
        "printf 'FROM base\\nCOPY worker /usr/local/bin/' | docker build -t mine -f- agent-worker"
    )
    docker.run(
        "docker build -f config/hub/sandbox.Dockerfile --build-arg SANDBOX_IMAGE=mine -t box ."
    )
    wait_until_healthy(docker, hub)
    run = ["docker", "run", "--read-only", "--cap-drop=ALL", "--workdir=/work", *CREDENTIALS]
    run += [f"--tmpfs={folder}:mode=1777,exec" for folder in ("/tmp", "/work", "/mnt/memory")]
    run += [f"--env={token}", f"--env=SIDEWATCH_HUB_URL=http://{HOST}:4318"]

    with worker(docker, *run, "box", "worker") as rig, rig.session(stores()) as session:
        try_each_guard(session, LANDLOCK)
        assert_each_guard_reported(docker, hub)
    # Alertmanager's image is not to be had here, so that check is the one that fails.
    checks = docker.run(f"docker exec {hub} sidewatch doctor --canary --json || :").splitlines()
    status = {each["check"]: each["status"] for each in map(json.loads, checks)}
    assert [name for name in status if status[name] != "ok"] == ["alertmanager"], checks
    assert status["canary"] == "ok"


@pytest.mark.parametrize("is_wrapped", [False, True], ids=["plain", "wrapped-poller"])
def test_the_session_script_runs_a_guarded_container_for_each_session(docker, is_wrapped):
    docker.run("install -d -o worker -m 700 /mnt/memory/roots")
    for_hosts = (needs.REPOSITORY / "docs" / "host.md").read_text()
    [receiver] = re.findall(r'^grpc = "(.*?)" .* bridge$', for_hosts, re.M)
    settings = f"-e SIDEWATCH_OTLP_GRPC={receiver} -e 'SIDEWATCH_MEMORY_ROOT=/mnt/memory/roots/*'"
    start_the_image(docker, settings)
    env = {"WORKER_IMAGE": "agent-worker", "WORKER_COMMAND": "worker run"}
    env |= {"MEMORY_ROOTS": "/mnt/memory/roots"}
    poller = [*PROGRAM, *GUARDED[1:]] if is_wrapped else []
    poller += ["setpriv", f"--reuid={WORKER_UID}", f"--regid={WORKER_UID}", "--groups=0"]
    poller += ["/opt/bin/worker", "poll", "/opt/bin/run-session.sh", "--env=RIG_MAX_IDLE"]

    with worker(docker, *poller, env=env) as rig:
        with rig.session(stores()) as session:
            try_each_guard(session, LANDLOCK)
        wait_for(lambda: not docker.run("ls /mnt/memory/roots"), "the root to be removed")

    assert_each_guard_reported(docker, "sidewatch")
    runs = "docker exec sidewatch sidewatch runs --json"
    wait_for(lambda: session.id in docker.run(runs), "the session's run", 60)
    checks = docker.run("docker exec sidewatch sidewatch doctor --json").splitlines()
    # It is right to warn that this receiver has no token.
    faults = [each for each in map(json.loads, checks) if each["status"] != "ok"]
    assert [each for each in faults if "token" not in each["message"]] == []
