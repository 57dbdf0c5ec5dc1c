"""The real Anthropic worker beside a daemon."""

import functools
import subprocess

from harness import needs
from harness.daemon import PROGRAM, sidewatch
from worker_rig import Rig


def worker(daemon, language="python", hook=True, root=None, env=None, **options):
    env = ({"SIDEWATCH_HOOK_SOCKET": daemon.hook_socket} if hook else {}) | (env or {})
    if language == "node":
        env["NODE_PATH"] = str(needs.node_modules())
        if hook:
            env["RIG_HOOK_MODULE"] = str(_compiled_hook(daemon.folder.parent))
    if language == "go":
        needs.go_worker()
        if hook:  # Its only one is that of `wrap`.
            options["prefix"] = [*PROGRAM, "wrap", "--"]
    endpoint = f"http://{daemon.grpc}"
    return Rig(
        root or daemon.root,
        otlp_endpoint=endpoint,
        worker=language,
        env=env,
        timeout=240,
        **options,
    )


@functools.cache
def _compiled_hook(folder):
    """As a user gets it: printed by the command, and compiled with strict checks."""
    modules = needs.node_modules()
    (folder / "memory-hook.mts").write_text(sidewatch("hook").stdout)
    checks = ["--strict", "--noUncheckedIndexedAccess", "--exactOptionalPropertyTypes"]
    target = ["--module", "nodenext", "--target", "es2022"]
    types = ["--typeRoots", modules / "@types", "--types", "node", "--skipLibCheck"]
    command = [modules / ".bin" / "tsc", *checks, *target, *types, "memory-hook.mts"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return folder / "memory-hook.mjs"
