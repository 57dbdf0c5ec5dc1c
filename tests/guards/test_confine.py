"""Each mechanism with a real shell, and how `confined` chooses among them."""

import contextlib
import os
import pty
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from guards.scene import NO_MOUNTING
from harness import needs
from memory.rows import BYPASSES, MARKER, MEMORIES
from sidewatch.worker import ConfinementError, confined
from sidewatch.worker.confine import journals, shell

BASH = ["/bin/bash", "--noprofile", "--norc"]
OTHER_WAYS = [
    "chmod u+w f.md; echo x >> f.md",
    "ln -s $PWD/f.md $OUT/symlink; echo x >> $OUT/symlink",
    "echo x >> /proc/self/cwd/f.md",
    "echo x | tee -a ../notes/../policy/f.md",
    "tar c g.md | tar x --transform s/g/f/",
    "find . -delete",
    "bash -c 'echo x > f.md'",
    "env -i setsid sh -c 'echo x > f.md'",
    "mv ../policy ../other",
    "mv $(dirname $PWD) $(dirname $PWD).moved",
    "mount -o remount,rw $PWD; echo x >> f.md",
    "umount -l $PWD; cd $PWD; echo x >> f.md",
]


@pytest.fixture
def place():
    """Not under /tmp, which would rule Landlock out."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sidewatch-") as folder:
        top = Path(folder)
        for name in ("work", "memory/notes", "memory/policy/sub"):
            (top / name).mkdir(parents=True)
        store = top / "memory/policy"
        for path, content in (MEMORIES | {MARKER: "version 1"}).items():
            (store / path[1:]).write_text(content)
        yield SimpleNamespace(top=top, work=top / "work", store=store)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def context(place, **changes):
    facts = {"env": None, "workdir": place.work, "read_only_roots": [place.store]}
    return SimpleNamespace(session=SimpleNamespace(id="sesn_1"), **facts | changes)


def run(place, script, env):
    options = {"capture_output": True, "text": True, "errors": "replace", "timeout": 60}
    return subprocess.run(BASH, input=script, env=env, cwd=place.work, **options)


@pytest.fixture(params=["bind", "landlock", "user_namespace"])
def env(request, place):
    if request.param == "bind":
        needs.mount_namespaces()
    base = {"PATH": os.environ["PATH"], "HOME": str(place.work), "OUT": str(place.work)}
    return shell.environment(base, [request.param, str(place.store)], every_shell=True)


def test_no_command_changes_the_store(place, env):
    before = contents(place.store)
    rows = [row.command for row in BYPASSES.values() if ": /" not in row.command]
    ways = [row for row in rows if "cd .." not in row and "sleep" not in row] + OTHER_WAYS

    done = run(place, "".join(f"(cd {place.store}; {way})\n" for way in ways) + "echo end", env)

    assert done.stdout.endswith("end\n"), done.stderr
    assert contents(place.store) == before


def test_honest_work_goes_on(place, env):
    script = f"""set -e
        grep -rq one {place.store}; cp -r {place.store} copy; echo x >> copy/f.md
        echo x > new; {sys.executable} -Sc 'import os; os.rename("new", "../memory/notes/new")'
        mkdir ../memory/notes/a; mv ../memory/notes/new ../memory/notes/a; rm -r ../memory/notes/a
        rm "$(mktemp)"; echo x > /dev/null; echo x > /dev/stderr
        git init -q .; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a
        yes | head -n 1
    """
    done = run(place, script, env)
    assert (done.returncode, done.stdout, done.stderr) == (0, "y\n", "x\n")


def test_the_shell_sees_what_the_worker_pulls_and_does_not_hold_up_the_teardown(place, env):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(BASH, env=env, cwd=place.work, **pipes) as bash:
        for version in ("two\n", "three\n"):
            (place.store / "new").write_text(version)
            (place.store / "new").rename(place.store / "f.md")
            print(f"cat {place.store}/f.md", file=bash.stdin)
            assert bash.stdout.readline() == version
        subprocess.run(["rm", "-r", place.store], check=True)


def test_a_shell_on_a_terminal_is_confined_too(place, env):
    """As the Go SDK starts it. Such a shell reads no BASH_ENV."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(BASH, env=env, cwd=place.work, start_new_session=True, **streams) as bash:
        os.write(ours, f"echo x >> {place.store}/f.md; exit $((40 + $?))\n".encode())
        assert bash.wait(60) == 41
    os.close(ours), os.close(theirs)


def test_the_shell_has_the_environment_that_it_would_have_had_but_no_credential(place):
    (place.work / "mine").write_text("export GREETING=hello")
    given = {"PATH": os.environ["PATH"], "BASH_ENV": str(place.work / "mine"), "ODD": "a'b\n$c"}
    session = context(place, env=given | {"ANTHROPIC_API_KEY": "made-up", "anthropic_x": "1"})

    confined(lambda _: [])(session)

    script = "env | sort; grep SigIgn /proc/self/status"
    assert run(place, script, session.env).stdout == run(place, script, given).stdout


def test_a_factory_that_sets_the_environment_is_confined_all_the_same(place):
    def tools(session):
        session.env = {"PATH": os.environ["PATH"], "MINE": "1"}
        return ["tool"]

    assert confined(tools, required=True)(session := context(place)) == ["tool"]
    assert run(place, f"echo $MINE; echo x >> {place.store}/f.md", session.env).stdout == "1\n"
    assert (place.store / "f.md").read_text() == MEMORIES["/f.md"]


def test_a_session_with_nothing_to_protect_is_not_confined(place, monkeypatch):
    monkeypatch.setattr(journals, "to_hide", lambda _: [])
    monkeypatch.setenv("ANTHROPIC_ENVIRONMENT_KEY", "made-up")
    confined(lambda _: [], required=True)(session := context(place, read_only_roots=[]))
    assert not {"ANTHROPIC_ENVIRONMENT_KEY", "SIDEWATCH_CONFINE"} & session.env.keys()


@pytest.mark.parametrize("required", [False, True])
def test_a_shell_that_skips_the_start_up_file_is_noticed(place, caplog, required):
    (place.store / MARKER[1:]).unlink()
    before, session = contents(place.store), context(place, env={"POSIXLY_CORRECT": "1"})

    with pytest.raises(ConfinementError) if required else contextlib.nullcontext():
        confined(lambda _: [], required=required)(session)

    assert "the probe shell could still write" in caplog.text
    assert contents(place.store) == before
    assert run(place, "echo works", session.env).stdout == "works\n"


def test_a_list_of_tools_is_refused_with_the_fix():
    with pytest.raises(TypeError, match="takes a function"):
        confined([])


def test_the_mechanism_that_breaks_least_is_chosen(place):
    needs.mount_namespaces()
    code = "import sys; from sidewatch.worker.confine.shell import probe"
    code += "; print(*(probe(sys.argv[1:2], {}, workdir).mechanism for workdir in sys.argv[2:]))"
    command = [*NO_MOUNTING, sys.executable, "-c", code, place.store, place.work, place.top]

    assert shell.probe([str(place.store)], {}, place.work).mechanism == "bind"
    # Under Landlock, a workdir above the store would take no new file.
    assert subprocess.check_output(command, text=True) == "landlock user_namespace\n"


def test_landlock_holds_in_the_workdir_root_and_the_log_says_to_set_another(place):
    needs.mount_namespaces()
    code = "import sys; from sidewatch.worker.confine import shell"
    code += "; shell.report('sesn_1', held := shell.probe(sys.argv[1:], {}, '/')); print(held[0])"
    command = [*NO_MOUNTING, sys.executable, "-c", code, place.store]

    done = subprocess.run(command, cwd="/", capture_output=True, text=True)

    assert done.stdout == "landlock\n"
    assert "Give the worker a workdir" in done.stderr
