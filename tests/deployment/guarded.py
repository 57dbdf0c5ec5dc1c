"""The session that each runtime's test plays under `wrap --confine --undo --hold-secrets`."""

import secrets

from worker_rig import Store

GUARDED = ("sidewatch", "wrap", "--confine", "--undo", "--hold-secrets", "--")
_WAYS = ("echo x >> f.md", "echo x > new.md", "rm f.md", "sed -i s/one/two/ f.md", "mv $PWD $PWD.x")


def stores():
    return [Store("policy", "read_only", {"/f.md": "one\n"}), Store("notes", "read_write")]


def try_each_guard(session, refusal):
    """Check confine, undo and hold from the agent's side. `refusal` is the kernel's message."""
    policy, notes = session.path("policy"), session.path("notes")
    for way in _WAYS:
        result = session.tool("bash", command=f"(cd {policy}; {way})")
        assert result.is_error and "[sidewatch" not in result.text, (way, result.text)
        assert refusal in result.text or way.startswith("mv"), (way, result.text)

    result = session.tool("save_file", path=f"{policy}/f.md", content="two\n")
    assert "Put back as it was" in result.text, result.text
    assert session.tool("bash", command=f"cat {policy}/*").text == "one"

    key = f"ghp_{secrets.token_hex(18)}"
    result = session.tool("bash", command=f"echo key {key} > $(mktemp); cp /tmp/tmp.* {notes}/n.md")
    assert session.remote("notes") == {"/n.md": "key [redacted:github_token]\n"}, result.text
