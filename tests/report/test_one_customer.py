"""A report on a session or a store holds no byte of another customer's."""

import time

import pytest
from msgspec.structs import replace

from cli import commands
from report.journals import Journal, invoke, summary
from sidewatch.findings.records import Change, LinkedCall
from sidewatch.journal.memory import Update
from spans.genai import Agent


def add_customer(journal, name, other):
    """Add records of every kind. Each name, path and text in them has the customer's name."""
    session = {"session_id": f"sesn_{name}"}
    store = {"store": f"{name}-notes", "store_id": f"memstore_{name}", **session}
    files = {f"{name}-big.md": b"x" * 200_000}
    journal.add_store(store["store"], files, store_id=store["store_id"], **session)
    agent = Agent(f"{name}-agent", start=time.time() - 20)
    agent.chat(f"{name}-model")
    agent.tool(f"{name}_tool", f"{name} argument", f"{name} result", error=True)
    facts = {"session.id": f"sesn_{name}", "gen_ai.agent.version": f"{name}-7"}
    journal.add_spans(agent.end(facts | {"error.type": f"{name}_error"}, error=True))
    for _ in range(4):
        agent = Agent(name, start=time.time() - 60)
        for text in ("a rarer error", f"no {name} index", f"no {name} index"):
            agent.tool(f"{name}_search", error=True).status.message = text
        journal.add_spans(agent.end({"session.id": f"sesn_{name}"}))
    at_once = tuple(
        LinkedCall(f"{n}_tool", "ab" * 16, "cd" * 8, n, f"sesn_{n}") for n in (name, other)
    )
    for rule in ("bypass_write", "file_lost", "secret_in_memory", "bypass_blocked"):
        journal.add_finding(
            rule,
            after=f"{name} text\n".encode(),
            path=f"/{name}.md",
            message=f"{rule} of {name}.",
            link="overlap",
            candidates=at_once,
            **store,
        )
    journal.add_finding("bypass_write", time=time.time() - 3 * 86_400, path="/old.md", **store)
    now = time.time()
    change = Change(
        id=name,
        time=now,
        path=f"/{name}-links.md",
        operation="create",
        verdict="local",
        window=(now, now),
        new_addresses=((1, 0),),
        **store,
    )
    journal.memory.apply(Update(changes={change.id: change}), 2**30)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    journal = Journal(tmp_path_factory.mktemp("host"), host="worker-3")
    add_customer(journal, "acme", "zorg")
    add_customer(journal, "zorg", "acme")
    add_customer(journal, "acme2zorg", "acme")  # Its ids begin as acme's do.
    yield journal
    journal.close()


@pytest.mark.parametrize(
    "subject", ["--session sesn_acme", "--store acme-notes", "--store memstore_acme"]
)
def test_it_has_all_of_one_customer_and_nothing_of_another(shared, subject):
    page = shared.report(*subject.split(), "--content")

    own = "acme_tool", "acme argument", "acme text", "/acme-links.md", "bypass_blocked of acme"
    assert [
        text for text in (*own, "no acme index", "1 of 5 runs failed") if text not in page
    ] == []
    assert "zorg" not in page.lower()


def test_the_whole_report_has_what_the_narrow_ones_leave_out(shared):
    page = shared.report("--content")

    assert all(text in page for text in ("zorg argument", "zorg-big.md", "no zorg index"))


def test_a_failing_tool_is_the_first_line_and_its_text_is_content(shared):
    page = shared.report("--session", "sesn_acme")

    assert page.text("attention").startswith("warning The tool acme_search is failing in acme 12 ")
    assert "no acme index" not in page
    quoted = shared.report("--session", "sesn_acme", "--content").text("attention")
    assert 'most often with "no acme index"' in quoted
    first = commands.run("summary", "--session", "sesn_acme", "--config", shared.config).stdout
    assert first.splitlines()[0].endswith('most often with "no acme index".')


def test_a_failed_run_names_its_host_stores_and_version(journal):
    journal.add_store("notes", store_id="memstore_1", session_id="sesn_1")
    facts = {"host": "pod-7", "agent": "billing", "agent_version": "42", "session_id": "sesn_1"}
    journal.add_runs([summary("failure", store_ids=("memstore_1", "memstore_2"), **facts)])

    expected = "host pod-7 agent billing version 42 stores memstore_2, notes"
    assert expected in journal.report().text("failures")


def test_a_shared_store_shows_nothing_of_the_other_stores_that_its_sessions_had(journal):
    add_customer(journal, "zorg", "zorg")
    journal.add_store("policy", store_id="memstore_policy", session_id="sesn_zorg")
    page = journal.report("--store", "policy", "--content")

    assert "1 of 5 runs failed" in page
    theirs = "zorg-notes", "memstore_zorg", "zorg argument", "zorg result", "zorg.md", "zorg index"
    assert [text for text in theirs if text in page] == []


def test_a_session_is_reported_from_its_start_however_long_ago(journal):
    journal.add_runs([summary("failure", 3 * 86_400, session_id="sesn_1")])

    assert "1 of 1 run failed" in journal.report("--session", "sesn_1")


def test_two_stores_with_one_folder_are_told_apart_by_id(journal):
    for name in ("acme", "zorg"):
        found = journal.add_finding("bypass_write", store="notes", store_id=name, path=f"/{name}")
    journal.memory.apply(
        Update(findings={"0" * 16: replace(found, id="0" * 16, store_id=None)}), 2**30
    )

    assert "names 2 stores" in invoke(journal.config, "--store", "notes", "-o", "-").output
    assert "zorg" not in journal.report("--store", "acme")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("--session", "sesn_"), "names 3 sessions"),
        (("--store", "*-notes"), "names 3 stores"),
        (("--session", "sesn_none"), "has no session sesn_none"),
        (("--session", " "), "is empty"),
        (("--store", ""), "is empty"),
        (("--session", "sesn_acme", "--store", "acme-notes"), "not both"),
    ],
)
def test_a_name_that_is_not_one_subjects_is_refused(shared, args, message):
    done = invoke(shared.config, *args, "-o", "-")

    assert done.exit_code == 2 and message in done.output and "<html" not in done.output


def test_explain_lists_what_the_hook_found_in_any_work_item_of_the_session(journal):
    journal.add_runs(summary("success", ago, session_id="sesn_1") for ago in (7200, 1))
    blocked = journal.add_finding("bypass_blocked", session_id="sesn_1", time=time.time() - 7202)
    held = journal.add_finding("secret_in_memory", session_id="sesn_1", held=True)
    journal.add_finding("bypass_blocked", session_id="sesn_12")

    def listed(name):
        [story] = commands.records("explain", name, "--config", journal.config)
        return {finding["id"] for finding in story["findings"]}, story["trace_id"]

    of_session, latest_trace = listed("sesn_1")
    assert of_session == {blocked.id, held.id}
    assert listed(latest_trace)[0] == {held.id}
