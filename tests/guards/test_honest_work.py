"""With every guard on, honest sessions get no page, no repair and no held upload."""

import os
import random
import signal

import pytest

from guards.honest import SYNC_OFTEN, Agent, ScriptedAgent
from guards.scene import WAYS, scene
from memory.scene import wait_until_gone
from worker_rig.memory_stores import Refusal

GUARDS = ["confine", "undo", "hold-secrets"]
ROUNDS = int(os.environ.get("HONEST_ROUNDS", 12))
USERS = ("root", "nobody", "root-in-a-container", "root")


class Outages:
    """Ends or freezes the daemon at some step of the worker, for up to three sessions."""

    def __init__(self, daemon, seed):
        self._daemon, self._chance = daemon, random.Random(seed)
        self._signal, self._steps_left, self._sessions_left = None, 0, 0

    def during(self, sessions, every, play):
        for number in range(sessions):
            if number % every == 2:
                self._begin()
            play()
            self._after_session()
        self._end()

    def _begin(self):
        self._signal = self._chance.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
        self._steps_left = self._chance.randint(1, 12)
        self._sessions_left = self._chance.randint(1, 3)

    def _after_session(self):
        if self._signal and self._steps_left <= 0:
            self._sessions_left -= 1
            if self._sessions_left <= 0:
                self._end()

    def _end(self):
        if self._signal == signal.SIGSTOP:
            self._daemon.process.send_signal(signal.SIGCONT)
        elif self._signal and self._steps_left <= 0:
            self._daemon.process.wait(60)
            self._daemon.start()
        self._signal, self._steps_left = None, 0

    def step(self, *_):
        self._steps_left -= 1
        if self._steps_left == 0:
            self._daemon.process.send_signal(self._signal)


def assert_silent(daemon):
    daemon.wait_value("hook_connections", 1)
    wait_until_gone(daemon, ["policy", "notes", "store"])
    daemon.stop()
    assert daemon.findings() == []
    assert "Traceback" not in daemon.log()


def play_with_outages(way, user, seed, sessions, every):
    with scene(way, user, GUARDS, env=SYNC_OFTEN) as (daemon, rig, _):
        outages = Outages(daemon, seed)
        rig.api.before.append(outages.step)
        outages.during(sessions, every, Agent(rig, seed).play)
        assert_silent(daemon)
        assert "sidewatch memory hook" not in rig.worker_log()


@pytest.mark.slow
def test_a_few_sessions_and_a_restart():
    play_with_outages("wrap-node", "root", seed=0, sessions=6, every=6)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_sessions_of_the_real_workers(seed):
    play_with_outages(WAYS[seed % 3], USERS[seed % 4], seed, 100, every=25)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(10))
def test_ten_thousand_sessions_of_a_scripted_worker(daemon, caplog, seed):
    outages = Outages(daemon, seed)
    outages.during(1000, 200, ScriptedAgent(daemon, seed, outages.step).play)
    assert_silent(daemon)
    assert [text for text in caplog.messages if "cannot reach its daemon" not in text] == []


class BadUpstream:
    """Spoils a third of the requests, but none twice in a row, so that a retry gets through."""

    KINDS = ("slow", "refused", "reset", "reset_after", "failed_after", "cut")

    def __init__(self, api, seed):
        self.seen, self._api, self._chance, self._last = set(), api, random.Random(seed), {}
        api.before.append(self._before)
        api.after.append(self._after)
        api.cuts = lambda request: (
            self._is(request, "cut") or ("stream" in request.path and self._roll())
        )

    def _roll(self):
        return self._chance.random() < 1 / 3

    def _is(self, request, kind):
        return self._last.get((request.method, request.path)) == kind

    def _before(self, request):
        key = request.method, request.path
        # Without wrap too, a work item whose poll or ack is lost waits for its lease to run out.
        is_spared = self._last.get(key) or "/work/" in request.path or not self._roll()
        kinds = self.KINDS if "/memories" in request.path else self.KINDS[:-1]
        kind = self._last[key] = None if is_spared else self._chance.choice(kinds)
        if kind == "cut" and request.query.get("view") == "full" and request.path.endswith("ies"):
            kind = self._last[key] = "slow"  # No worker asks again for a download that was cut.
        self.seen.add(kind)
        if kind == "slow":
            self._api.changed.wait_for(lambda: False, 1.5)
        elif kind == "refused":
            raise Refusal(self._chance.choice([429, 500, 529]), "not now")
        elif kind == "reset":
            raise ConnectionResetError

    def _after(self, request):
        if self._is(request, "reset_after"):
            raise ConnectionResetError
        if self._is(request, "failed_after"):
            raise Refusal(500, "it took effect all the same")


@pytest.mark.long
@pytest.mark.parametrize("way", ["bare-python", "bare-node", *WAYS])
def test_under_a_bad_upstream_sessions_go_as_they_do_without_sidewatch(way):
    with scene(way, "root", GUARDS, env=SYNC_OFTEN) as (daemon, rig, _):
        agent, upstream = Agent(rig, 0), BadUpstream(rig.api, 0)
        for _ in range(20):
            agent.play()
        assert upstream.seen >= set(upstream.KINDS)
        if way in WAYS:
            assert_silent(daemon)
