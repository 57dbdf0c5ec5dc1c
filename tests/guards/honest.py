"""Seeded sessions of an agent that does nothing wrong, while other sessions change its stores."""

import random
import time
import uuid

from sidewatch.config.memory import Memory
from worker.hooked import Worker, on_disk
from worker_rig import Store

POLICY_PATHS = [f"/{folder}{n}.md" for folder in ("", "a/", "a/b/") for n in range(4)]
NOTE_PATHS = [f"/{folder}{n}.md" for folder in ("", "log/") for n in range(4)]
SIZEABLE = Memory().wipe_bytes
SYNC_OFTEN = {"RIG_SYNC_SECONDS": "0.001"}
"""So that the worker pulls after each call, as it would in a session of normal length."""


def honest_text(chance):
    """With what looks like a secret to a careless rule."""
    bits = chance.getrandbits
    lines = [
        f"Fixed in commit {bits(160):040x}.",
        f"The tenant is {uuid.UUID(int=bits(128))}.",
        "Set API_KEY=${API_KEY} and password=<yours> before the run.",
        "The customer in Zürich asked for a refund: 返金.",
    ]
    return "\n".join(chance.sample(lines, 2) * chance.choice([1, 1, 1, 300])) + "\n"


class Agent:
    """On a real worker."""

    def __init__(self, rig, seed):
        self.rig, self.chance = rig, random.Random(seed)
        self.stores = [
            Store(
                "policy",
                "read_only",
                {path: honest_text(self.chance) for path in POLICY_PATHS[::2]},
            ),
            Store("notes", "read_write", {"/index.md": "index\n"}),
        ]

    def play(self):
        """One session. It fails if the agent is hindered, or a note does not reach the server."""
        self.rig.api.forget_ended()
        with self.rig.session(self.stores) as session:
            for _ in range(self.chance.randint(1, 3)):
                self._change_remotely(session)
                self.chance.choice([self._look, self._note, self._note])(session)
            files = {path: session.path("notes", path) for path in NOTE_PATHS}
            notes = {path: file.read_text() for path, file in files.items() if file.exists()}
        assert not list(self.rig.root.iterdir()), "the teardown left a folder"
        assert notes.items() <= session.remote("notes").items(), self.rig.worker_log()[-2000:]

    def _change_remotely(self, session):
        for path in self.chance.sample(POLICY_PATHS, self.chance.randint(0, 3)):
            if path in session.remote("policy") and self.chance.random() < 0.3:
                session.remote_delete("policy", path)
            else:
                session.remote_put(
                    "policy", path, honest_text(self.chance) * (self.chance.random() > 0.05)
                )
        if self.chance.random() < 0.3:
            session.remote_put("notes", "/index.md", honest_text(self.chance))

    def _look(self, session):
        policy = session.path("policy")
        name, arguments = self.chance.choice(
            [
                ("read", {"file_path": policy / self.chance.choice(POLICY_PATHS)[1:]}),
                ("grep", {"pattern": "tenant", "path": policy}),
                ("write", {"file_path": policy / "0.md", "content": "refused by the worker"}),
                ("bash", {"command": f"cp -r {policy} .; grep -rc refund {policy}; ls /root/x"}),
            ]
        )
        self._call(session, name, **arguments)

    def _note(self, session):
        note, other = (session.path("notes", path) for path in self.chance.sample(NOTE_PATHS, 2))
        self._archive(session, note, other, session.path("notes", "0.md"))
        text, there = (
            honest_text(self.chance),
            f"mkdir -p {session.path('notes', 'log')}; echo x >> {note}",
        )
        name, arguments = self.chance.choice(
            [
                ("write", {"file_path": note, "content": text}),
                ("save_file", {"path": session.path("notes", "0.md"), "content": text}),
                ("bash", {"command": f"{there}; cat > {note} <<'END'\n{text}END"}),
                ("bash", {"command": f"{there}; sed -i 1d {note}; date +%N >> {note}"}),
                ("bash", {"command": f"{there}; mv {note} {other}"}),
                ("bash", {"command": f"rm -f {note}"}),
            ]
        )
        self._until_confirmed(session, name, **arguments)

    def _archive(self, session, *files):
        """Keep the lines of large notes that may be replaced, since to drop them is a wipe."""
        if large := [str(f) for f in files if f.exists() and f.stat().st_size >= SIZEABLE]:
            archive = session.path("notes", "archive.md")
            command = f"touch {archive}; sort -u -o {archive} {archive} {' '.join(large)}"
            self._until_confirmed(session, "bash", command=command)

    def _until_confirmed(self, session, name, /, **arguments):
        for _ in range(5):  # With or without sidewatch, a bad upstream can use up a worker's tries.
            if "did not confirm" not in (result := self._call(session, name, **arguments)).text:
                break
        assert not result.is_error, result

    def _call(self, session, name, /, **arguments):
        result = session.tool(name, **{key: str(value) for key, value in arguments.items()})
        assert "sidewatch" not in result.text.replace("/sidewatch-", ""), result
        return result


class ScriptedAgent:
    """On the real hook, with a script in the worker's place and so no shell. It is far cheaper,
    and it pauses at random in the middle of a pull, so that the daemon sees each state of one.
    """

    def __init__(self, daemon, seed, on_step):
        self.worker = Worker(daemon.hook_socket, daemon.root, undo=True, hold_secrets=True)
        self.worker.write_bytes = 4096
        self.chance, self._on_step, self._memories = random.Random(seed), on_step, {}
        self._daemon, self._calls = daemon, 0

    def play(self):
        worker, chance = self.worker, self.chance
        access = chance.choice(["read_only", "read_only", "read_write"])
        if is_first := not self._calls:  # Or the first write to the store would be news.
            access = "read_write"
        worker.start(self._memories, access, f"sesn_{chance.getrandbits(64):x}")
        for _ in range(chance.randint(1, 3)):
            self._step()
            if access == "read_write":
                self._save(chance.choice(NOTE_PATHS), honest_text(chance))
            for path in chance.sample(POLICY_PATHS, chance.randint(0, 3)):
                worker.server[path] = honest_text(chance)
                if chance.random() < 0.3:
                    del worker.server[path]
            assert self._tool() is None
            for _ in worker.syncing():
                self._step()
                assert chance.random() > 0.1 or self._tool() is None
        assert on_disk(worker.folder) == worker.server
        self._memories = worker.server
        worker.stop()
        if is_first:
            self._daemon.wait(lambda: self._daemon.records("stores"))

    def _tool(self):
        """A call that differs from all earlier ones, so that there is no loop."""
        self._calls += 1
        return self.worker.tool(command=f"echo {self._calls}")

    def _save(self, path, text):
        worker = self.worker
        old = worker.server.get(path, "").splitlines(keepends=True)
        text = "".join(dict.fromkeys(old)) + text  # To drop those could be a wipe.
        (file := worker.folder / path[1:]).parent.mkdir(exist_ok=True)
        file.write_text(text)
        worker.server[path] = worker.synced[path] = text
        body = {"path": path, "content": text}
        sent = worker.call("POST", "memory_stores/memstore/memories", worker.memory(path), body)
        assert not sent.refusal

    def _step(self):
        self._on_step()
        if self.chance.random() < 0.1:
            time.sleep(self.chance.choice([0.001, 0.005, 0.02]))
