import base64
import gzip
import json

import pytest
from google.protobuf.json_format import MessageToDict

from cli import commands
from harness import spans

GOOD, BAD = spans.run("good"), spans.run("bad", root={"run.cycle_count": 7, "task.kind": None})


def as_json(some, **options):
    document = MessageToDict(spans.request(some))
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span.update({k: base64.b64decode(v).hex() for k, v in span.items() if k.endswith("Id")})
    return json.dumps(document, **options)


FORMS = {
    "protobuf": lambda some: spans.request(some).SerializeToString(),
    "json": lambda some: as_json(some, indent=2).encode(),
    "json lines": lambda some: "".join(as_json([span]) + "\n" for span in some).encode(),
    "json list": lambda some: f"[{','.join(as_json([span]) for span in some)}]".encode(),
    "base64 ids": lambda some: json.dumps(MessageToDict(spans.request(some))).encode(),
    "base64 ids in snake case": lambda some: json.dumps(
        MessageToDict(spans.request(some), preserving_proto_field_name=True)
    ).encode(),
    "Tempo": lambda some: json.dumps(
        {"batches": MessageToDict(spans.request(some))["resourceSpans"]}
    ).encode(),
    "Tempo v2": lambda some: json.dumps({"trace": MessageToDict(spans.request(some))}).encode(),
    "as Windows saves it": lambda some: "\r\n\r\n".join(
        ["", *(as_json([s]) for s in some * 2)]
    ).encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_findings_and_exit_status(tmp_path, form):
    (tmp_path / "good").write_bytes(FORMS[form](GOOD))
    (tmp_path / "bad").write_bytes(FORMS[form](BAD))

    assert commands.run("check", tmp_path / "good").output == "10 spans in 1 run: no violation\n"
    found = commands.records("check", tmp_path / "good", tmp_path / "bad", status=1)
    assert [f["rule"] for f in found] == ["attribute_missing", "cycle_count_mismatch"]
    assert all(f["source"].startswith(str(tmp_path / "bad")) for f in found)


def test_a_run_may_be_spread_over_files_and_standard_input(tmp_path):
    (tmp_path / "root").write_text(as_json(GOOD[-1:]))

    assert (
        "no violation"
        in commands.run("check", tmp_path / "root", "-", input=as_json(GOOD[:-1])).output
    )


def test_the_users_own_convention_applies(tmp_path):
    (tmp_path / "own.toml").write_text('[spans."agent.run".attributes]\n"team" = {}')
    (tmp_path / "sidewatch.toml").write_text('conventions.files = ["own.toml"]')

    result = commands.run(
        "check", "--config", tmp_path / "sidewatch.toml", "-", input=as_json(GOOD), status=1
    )

    assert "agent.run has no team" in result.output


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "has no spans"),
        (b'{"spans": []}', "has no spans"),
        (as_json(GOOD)[:-40].encode(), "not valid JSON"),
        (f"[{as_json(GOOD)}, 1]".encode(), "must be a JSON object"),
        (as_json(GOOD).encode("utf-16"), "UTF-16"),
        (gzip.compress(as_json(GOOD).encode()), "gunzip"),
        (b"just some words", "neither OTLP/JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_otlp_fails_with_its_cause(data, cause):
    assert cause in commands.run("check", "-", input=data, status=2).output
