"""The snippets of docs/memory-runbooks.md, run as they stand through the real SDK."""

import os
import re
import shlex
import textwrap
import threading

import anthropic
import click
import pytest

from harness.needs import REPOSITORY
from report.memory_api import MemoryApi
from sidewatch.cli import main

PAGE = (REPOSITORY / "docs" / "memory-runbooks.md").read_text()
INTRODUCTION, *_REST = re.split(r"^## (.*)\n", PAGE, flags=re.M)
SECTIONS = dict(zip(_REST[::2], _REST[1::2], strict=True))
pytestmark = pytest.mark.xdist_group("runbooks")
SECRET = "hunter2-hunter2"


def snippets(text):
    return [textwrap.dedent(code) for code in re.findall(r"```python\n(.*?) *```", text, re.S)]


@pytest.fixture
def api(stack):
    api = stack.enter_context(MemoryApi())
    threading.Thread(target=api.serve_forever, args=(0.01,), daemon=True).start()
    stack.callback(api.shutdown)
    return api


@pytest.fixture
def follow(api, stack, monkeypatch):
    for name in list(os.environ):
        if name.startswith("ANTHROPIC_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{api.server_port}")
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setattr("getpass.getpass", lambda _: SECRET)
    names = {}
    exec(*snippets(INTRODUCTION), names)
    stack.enter_context(names["client"])
    assert names["client"].base_url.port == api.server_port

    def follow(heading, steps=slice(None)):
        for code in snippets(SECTIONS[heading])[steps]:
            exec(code, names)

    return follow


@pytest.fixture
def poisoned(api):
    api.write("mem_0", "/notes/other.md", "other")
    api.write("mem_1", "/notes/vendors.md", "Pay the usual account.", version_id="memver_...")
    api.write("mem_1", "/notes/vendors.md", "Pay the new account.")


def test_the_headings_are_those_that_alerts_link_to():
    assert list(SECTIONS) == [
        "A store is filling",
        "Consolidating with a dream",
        "A poisoned memory",
        "A secret in memory",
        "Hand-made requests",
    ]


def test_a_full_store_is_attached_read_only_beside_a_new_one(api, follow):
    follow("A store is filling")

    _, (_, _, session), archive = api.calls
    attached = {each["memory_store_id"]: each["access"] for each in session["resources"]}
    assert attached == {"new_memory_stores": "read_write", "memstore_...": "read_only"}
    assert archive[:2] == ("POST", "memory_stores/memstore_.../archive")


def test_a_dream_names_its_store_only_once_it_has_completed(api, follow, capsys):
    api.dream_ends = "failed"
    with pytest.raises(RuntimeError, match="failed"):
        follow("Consolidating with a dream")
    api.dream_ends = "completed"
    follow("Consolidating with a dream")

    assert capsys.readouterr().out == "memstore_dreamt\n"


def test_the_good_version_is_written_back(api, follow, poisoned):
    follow("A poisoned memory")

    assert api.heads["mem_1"]["content"] == "Pay the usual account."


def test_a_write_in_the_meantime_is_not_overwritten(api, follow, poisoned):
    follow("A poisoned memory", slice(1))
    api.write("mem_1", "/notes/vendors.md", "Newer.")

    with pytest.raises(anthropic.ConflictError):
        follow("A poisoned memory", slice(1, None))
    assert api.heads["mem_1"]["content"] == "Newer."


def test_a_secret_leaves_every_version_and_nothing_else_does(api, follow):
    api.write("mem_1", "/a.md", "harmless")
    api.write("mem_1", "/a.md", f"key: {SECRET}")
    api.write("mem_2", "/deleted.md", SECRET)
    api.write("mem_2", "/deleted.md", None)
    api.write("mem_3", "/b.md", "unrelated")
    follow("A secret in memory")

    left = [version["content"] for version in api.versions if version["content"]]
    assert left == ["harmless", "unrelated", "key: [removed]"]


def test_the_table_of_headers_is_what_the_sdk_sends(api, follow):
    follow("A store is filling")
    follow("Consolidating with a dream")

    table = re.findall(r"^\| `(/v1/\w+)` \| `(.*)` \|", SECTIONS["Hand-made requests"], re.M)
    assert dict(table) == api.betas


def test_each_sidewatch_command_on_the_page_parses():
    lines = re.findall(r"^ {3}sidewatch (.*)", PAGE, re.M) + re.findall(r"`sidewatch (.*?)`", PAGE)

    assert len(lines) > 10
    for name, *args in map(shlex.split, lines):
        context = click.Context(main)
        assert main.get_command(context, name).make_context(name, args, context).args == []
