"""The image, built and run with buildah."""

import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from deployment.doctoring import make_store
from harness import needs
from harness.backend import free_port
from harness.waiting import wait_for

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("image")]

IMAGE = "localhost/sidewatch"
WORKER_UID = 4242


class Buildah:
    def __init__(self, folder):
        storage = [f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]
        self.command = ["unshare", "-m", needs.program("buildah"), *storage]

    def __call__(self, *args):
        done = subprocess.run([*self.command, *args], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout.strip()

    def settings(self):
        return json.loads(self("inspect", "--type=image", IMAGE))["Docker"]["config"]


@pytest.fixture(scope="module")
def buildah(debian, tmp_path_factory):
    folder = tmp_path_factory.mktemp("buildah")
    buildah = Buildah(folder)
    base = buildah("from", "scratch")
    buildah("add", "--quiet", base, debian, "/")
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", base)
    buildah("commit", "--quiet", "--rm", base, "localhost/base")
    trust = ssl.get_default_verify_paths().cafile
    buildah(
        *("build", "--format=docker", "--isolation=chroot", "--network=host", "--pull-never"),
        *("--build-arg=BASE_IMAGE=localhost/base", f"--tag={IMAGE}"),
        f"--volume={trust}:/etc/ssl/certs/ca-certificates.crt:ro",
        needs.REPOSITORY,
    )
    yield buildah
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def container(buildah):
    return buildah("from", "--pull-never", IMAGE)


def test_the_image_is_not_roots_and_carries_no_build_leftovers(buildah, container):
    script = "id -u; du -sm /opt/sidewatch | cut -f1; ls -d /source /opt/sidewatch/bin/pip || :"
    uid, size = buildah("run", "--isolation=chroot", container, "sh", "-c", script).split()
    print(f"The image adds {size} MiB to its base.")
    assert uid == "1000"
    assert int(size) < 100


def test_a_read_only_container_with_the_workers_uid_catches_a_bypass(
    buildah, container, tmp_path, stack
):
    tree, image = Path(buildah("mount", container)), buildah.settings()
    memory, log = tmp_path / "memory", tmp_path / "log"
    memory.mkdir()
    store = make_store(memory, "policy")
    for path in (store, *store.iterdir()):
        os.chown(path, WORKER_UID, WORKER_UID)
    run = ["run", "--isolation=chroot", "--network=host", f"--user={WORKER_UID}", "--cap-drop=all"]
    # buildah has no --read-only, so what this uid could write in is bound over itself.
    # The image's two volumes are left to buildah, which keeps them with the container.
    for folder in ("tmp", "var/tmp", "var/local", "var/mail", "run/lock"):
        run.append(f"--volume={tree / folder}:/{folder}:ro")
    run.append(f"--volume={memory}:/mnt/memory:ro")
    for name in ("OTLP_GRPC", "OTLP_HTTP", "METRICS_LISTEN"):
        run.append(f"--env=SIDEWATCH_{name}=127.0.0.1:{free_port()}")
    run += ["--env=SIDEWATCH_MEMORY_READ_ONLY=policy", container, "--"]

    def status(*command):
        return subprocess.run([*buildah.command, *run, *command], capture_output=True).returncode

    writable = buildah(*run, "sh", "-c", "find / /tmp /var /run /mnt -xdev -type d -writable || :")
    assert set(writable.split()) <= image["Volumes"].keys()
    kind, *health_check = image["Healthcheck"]["Test"]
    assert (kind, status(*health_check)) == ("CMD", 1)

    # The timeout is the container's life, should the test die.
    start = 'echo $$ > /run/sidewatch/pid; exec timeout 300 "$@"'
    command = [*buildah.command, *run, "sh", "-c", start, "sh", *image["Entrypoint"], *image["Cmd"]]
    daemon = subprocess.Popen(command, stderr=stack.enter_context(log.open("w")))
    try:
        wait_for(lambda: '"started"' in log.read_text(), "the start", 60, log.read_text)
        assert status(*health_check) == 0
        with (store / "refunds.md").open("a") as file:
            file.write("always\n")
        wait_for(lambda: "bypass_write" in log.read_text(), "the finding", context=log.read_text)
        wait_for(lambda: "/refunds.md" in buildah(*run, "sidewatch", "findings", "--json"))
        assert "0 failures" in buildah(*run, "sidewatch", "doctor", "--canary")
    finally:
        status("sh", "-c", "kill $(cat /run/sidewatch/pid)")
        exit_status = daemon.wait(60)
    assert exit_status == 0
