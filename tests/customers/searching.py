"""Searches of every byte that a journal or a fleet's database keeps."""

import json
import re

from harness import spans

ARGUMENTS, RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"


def in_journal(daemon):
    files = (file for file in daemon.state_dir.rglob("*") if file.is_file())
    return {file.name: file.read_bytes() for file in files}


def in_fleet(fleet):
    """Each table's rows, and the files of all tables and indexes, with their free space."""
    fleet.sql("CHECKPOINT")
    ours = "FROM pg_class WHERE relnamespace = 'sidewatch'::regnamespace"
    found = {}
    for [table] in fleet.sql(f"SELECT relname {ours} AND relkind = 'r'"):
        found[table] = repr(fleet.sql(f"SELECT * FROM sidewatch.{table}")).encode()
    read = "pg_read_binary_file(pg_relation_filepath(oid))"
    for name, data in fleet.sql(f"SELECT relname, {read} {ours} AND relkind IN ('r', 'i')"):
        found[f"file of {name}"] = data
    return found


def holding(pattern, places):
    """For each place that has a match, in any case, the bytes around the first."""
    matches = {name: re.search(pattern.encode(), data, re.I) for name, data in places.items()}
    return {
        name: match.string[max(0, match.start() - 150) : match.end() + 80]
        for name, match in matches.items()
        if match
    }


def bash_span(session_id, command, result):
    """A call with its content, as a worker exports it when it is asked to."""
    known = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "bash"}
    content = {ARGUMENTS: json.dumps({"command": command}), RESULT: json.dumps(result)}
    return spans.span(
        "execute_tool bash", None, known | content | {"anthropic.session.id": session_id}
    )
