"""What the commands say and do on a hub's journal."""

import secrets

import pytest
import tomli_w
from click.testing import CliRunner
from msgspec.structs import replace

from deployment.doctoring import doctor, said
from hub.by_hand import SESSION, Hub, Sandbox, bypass, finding, mount, sha
from sidewatch.api import choosing
from sidewatch.api.records import Store
from sidewatch.cli import main
from sidewatch.config import fingerprints
from sidewatch.config.spans import Otlp
from sidewatch.hub.parcel import Sample
from sidewatch.sandbox import link


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path)
    (config := tmp_path / "hub.toml").write_text(
        tomli_w.dumps({"state_dir": str(tmp_path), "host": "hub"})
    )

    def run(command, *args):
        done = CliRunner().invoke(main, [command, "--config", str(config), *args])
        assert done.exit_code == 0, done.output
        return done.output

    hub.run = run
    return hub


def test_an_answer_says_that_it_covers_the_sandboxes(hub):
    Sandbox().send(hub, **bypass(), is_last=True)

    assert "covers only the host hub and what its sandboxes sent, from" in hub.run("summary")


def test_an_unknown_sandbox_is_not_said_to_be_in_a_fleet(hub):
    Sandbox().send(hub, **bypass(), is_last=True)

    assert "No sandbox of that name" in hub.run("findings", "--host", "other")


def test_recover_promises_no_whole_copy_of_what_a_sandbox_masked(hub):
    Sandbox().send(hub, findings=[finding(b"whole")], copies={sha(b"whole"): b"masked"})

    said = hub.run("recover", hub.reported[0].id, "-o", "-")
    assert "masked in this copy" in said and "has it whole" not in said


@pytest.mark.parametrize("what", [["--session", SESSION], ["--store", "policy", "--spans"]])
def test_purge_erases_a_senders_copies_and_sends_nobody_to_its_journal(tmp_path, hub, what):
    note = b"a line that only this customer may have\n"
    Sandbox().send(hub, **bypass(note), is_last=True)
    [found] = hub.listed("findings")
    assert hub.archive.content(found.after_sha256) == note

    assert "journals of" not in hub.run("purge", *what, "--yes")
    assert hub.archive.content(found.after_sha256) is None


def test_a_scrub_keeps_what_was_accepted_at_the_hub(tmp_path, hub):
    token = secrets.token_hex()
    (token_file := tmp_path / "token").write_text(token)
    (in_sandbox := tmp_path / "sandbox").mkdir()
    hub_link = link.load({link.URL: "http://127.0.0.1:9", "SIDEWATCH_HUB_TOKEN": token})
    (in_sandbox / fingerprints.OWN_KEY_FILE).write_bytes(hub_link.secret)
    keyed = fingerprints.load(replace(hub.settings, state_dir=str(in_sandbox)))
    text = f"ghp_{secrets.token_hex(18)}\nghp_{secrets.token_hex(18)}\n"
    accepted, other = hub.settings.content.scanner().scan(text.encode())
    match = {"rule": "secret_in_memory", "fingerprint": keyed.of(accepted.fingerprint(b""))}
    Sandbox().send(hub, findings=[finding(**match, kind=accepted.kind, line=1)], mounts=[mount()])
    hub.run("ack", hub.reported[0].id)

    settings = replace(hub.settings, otlp=Otlp(token_file=str(token_file)))
    is_accepted = choosing.acceptance(settings, Store(id="memstore_1", name="policy"))
    assert is_accepted(accepted) and not is_accepted(other)


def test_doctor_asks_for_no_root_and_no_hook_on_a_hub_with_the_default_settings(tmp_path, start):
    hub, sandbox = start(memory={"root": str(tmp_path / "absent")}), Sandbox()
    store = Sample("sidewatch_memory_store_info", ("policy", "read_only", "manifest"), (1,))
    assert sandbox.post(hub, sandbox.pack(mounts=[mount()], samples=[store])).status == 200
    hub.wait_value("hub_sandboxes", 1)

    results = doctor(hub.config)
    assert not any(said(results, check, "warn") for check in ("roots", "hook", "settings"))
    assert "as a hub" in said(results, "roots")
