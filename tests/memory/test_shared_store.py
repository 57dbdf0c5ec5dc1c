"""Two sessions of one wrapped worker that have the same read_only store."""

import threading

import pytest

from harness.daemon import PROGRAM
from harness.workers import worker
from memory.by_hand import summary
from memory.scene import LANGUAGES, wait_until_gone
from worker_rig import Store

TWO_PROCESSES = ["sh", "-c", 'unset SIDEWATCH_HOOK_SOCKET; "$@" & exec "$@"', "sh"]
"""Each takes one session. Neither has a hook of its own."""


@pytest.mark.long
@pytest.mark.parametrize("language", LANGUAGES)
def test_one_session_syncs_while_the_other_tears_down(daemon, language):
    memories = {f"/{n % 5}/{n}.md": f"memory {n}\n" for n in range(100)}
    policy, done = Store("policy", "read_only", memories), threading.Event()
    env = {"SIDEWATCH_HOOK_SOCKET": daemon.hook_socket, "RIG_SYNC_SECONDS": "0.05"}
    prefix = [*PROGRAM, "wrap", "--", *TWO_PROCESSES]

    def keep_syncing():
        while not done.wait(0.05):
            staying.remote_put("policy", "/0/0.md", f"version {len(rig.api.requests)}\n")
            staying.tool("bash", command=f"echo {len(rig.api.requests)}")

    with worker(daemon, language, hook=False, env=env, prefix=prefix) as rig:
        with rig.session([policy]) as staying:
            (syncing := threading.Thread(target=keep_syncing)).start()
            try:
                for _ in range(8):
                    with rig.session([Store("second", "read_only", id=policy.id)]) as leaving:
                        leaving.tool("bash", command="true")
            finally:
                done.set()
                syncing.join()
            assert len(rig.requests("/memories/mem_")) > 1, "no pull took place"
            staying.tool("bash", command=f"rm {staying.path('policy', '/1/1.md')}")
        wait_until_gone(daemon, ["policy", "second"])

    assert summary(daemon) == [("bypass_write", "policy", "/1/1.md")]
