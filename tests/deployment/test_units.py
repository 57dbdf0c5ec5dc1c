"""The unit and its drop-ins, as systemd reads them. test_booted.py runs them."""

import subprocess

import pytest

from harness import needs

SHIPPED = needs.REPOSITORY / "systemd"


def shipped(name):
    """`verify` wants the program to exist."""
    return (SHIPPED / name).read_text().replace("/opt/sidewatch/bin/sidewatch", "/bin/true")


@pytest.fixture
def units(tmp_path):
    (tmp_path / "sidewatch.service").write_text(shipped("sidewatch.service"))
    (tmp_path / "worker.service").write_text("[Service]\nExecStart=/bin/true\n")
    return tmp_path


def drop_in(units, unit, name):
    (units / f"{unit}.d").mkdir(exist_ok=True)
    (units / f"{unit}.d" / name).write_text(shipped(name))


def analyze(*args):
    command = [needs.program("systemd-analyze"), *args]
    return subprocess.run(command, capture_output=True, text=True)


def test_systemd_knows_every_key(units):
    drop_in(units, "sidewatch.service", "writer-identity.conf")
    drop_in(units, "worker.service", "worker.conf")
    drop_in(units, "worker.service", "guards.conf")
    verify = "verify", "--recursive-errors=no", *units.glob("*.service")
    done = analyze(*verify)
    assert done.returncode == 0, done.stderr

    for unit in ("sidewatch", "worker"):
        (units / f"{unit}.service.d" / "typo.conf").write_text("[Service]\nProtectSistem=yes\n")
    assert analyze(*verify).stderr.count("ProtectSistem") >= 2, "drop-ins are read"


@pytest.mark.parametrize("writer_identity", [False, True])
def test_the_exposure_score_is_at_most_two_and_a_half(units, writer_identity):
    if writer_identity:
        drop_in(units, "sidewatch.service", "writer-identity.conf")
    done = analyze("security", "--offline=true", "--threshold=25", units / "sidewatch.service")
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("Service has administrator privileges" in done.stdout) == writer_identity
