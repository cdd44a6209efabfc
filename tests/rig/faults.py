"""Seeded faults in real runs on a lab host, and the checks that nothing was lost to them."""

import contextlib
import itertools
import os
import random
import re
import signal
import sqlite3
import time

from fleet_proto.schema.agent_pb2 import Event
from tests.rig.fleet import wait_for
from tests.rig.wheels import make_wheel
from tests.rig.workloads import unprofiled

KINDS = ("coordinator", "agent", "worker", "link", "disk")
PHASES = ("shipping", "building", "measuring")
# The worker of each phase is the bridge, uv or the compiler of bytecode, and the trial.
_WORKERS = {"shipping": "bridge.py connect", "building": "/uv | compileall ", "measuring": "probe/__main__.py"}
ROUNDS, MODULES, PAYLOAD_BYTES = 3, 150, 40_000_000

# It fails in an environment that lacks any part of the wheel, and leaves a child for fleet to end.
_WORKLOAD = f"""
import importlib, os, subprocess, time, uuid
import bulky

def build():
    assert os.path.getsize(os.path.dirname(bulky.__file__) + "/payload") == {PAYLOAD_BYTES}
    assert all(importlib.import_module(f"part{{n}}").f99() == 99 for n in range({MODULES}))
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    name = uuid.uuid4().hex
    open(f"/scratch/trial-{{name}}", "w").close()
    time.sleep(0.1)
    return lambda: name
"""
# The same as a server, which answers with its name.
_SERVER = f"""{_WORKLOAD}
import http.server

name = build()().encode()

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.002)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(name)

    def log_message(self, *_):
        pass

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def fault_of(seed):
    """Any 15 seeds in a row give each kind in each phase, and any 5 give each kind."""
    return KINDS[seed % len(KINDS)], PHASES[seed % len(PHASES)]


class Faults:
    code, what = _WORKLOAD, 'workload = "bench.py"'
    workers = _WORKERS
    # The longest wait between the beginning of a trial and its fault.
    trial_seconds = 0.08
    # Whether a run whose trials have begun may finish on a full disk.
    may_need_no_space = False

    def __init__(self, fleet, lab):
        self.fleet, self.host = fleet, lab.add("victim", home_megabytes=500)
        fleet.variables["FLEET_SSH_CONFIG"] = str(lab.ssh_config)
        source = "".join(f"def f{n}():\n    return {n}\n" for n in range(100))
        files = {f"part{n}.py": source for n in range(MODULES)} | {"payload": random.Random(0).randbytes(PAYLOAD_BYTES)}
        wheel = make_wheel(fleet.folder, "bulky", "1.0", files=files)
        fleet.write("bench.py", self.code)
        spec = f'hosts = ["victim"]\n{self.what}\nwheel = "{wheel.name}"\n{unprofiled(ROUNDS)}\n'
        fleet.write("spec.toml", spec + "[variants.a]\n[variants.b]")
        fleet("deploy", "victim")
        self.folder = self.host.home / ".fleet-agent" / "shared"

    def survive(self, seed):
        """Injects one fault, finishes the run and checks it. Returns how often it had to be resumed."""
        dice, (kind, phase) = random.Random(seed), fault_of(seed)
        # A phase may be over before the host is frozen, and then the run was not tested.
        for _ in range(10):
            self._reset()
            process = self.fleet.start("run", "spec.toml", "--json")
            stored = self._inject(process, kind, phase, dice)
            outcome = self.fleet.finish(process, timeout=300)
            if stored is not None:
                break
        assert stored is not None, f"the run never stayed in its {phase} phase"
        expected = {"coordinator": -signal.SIGKILL, "disk": 3}.get(kind, 0)
        if (kind, phase) == ("disk", "measuring") and self.may_need_no_space and outcome.status == 0:
            expected = 0
        assert outcome.status == expected, f"status {outcome.status}\n{outcome.err}"
        assert ("no space is left" in outcome.err) == (expected == 3), outcome.err
        document = self.fleet("resume", "last", "--json").json if outcome.status else outcome.json
        self._check(document, stored)
        return int(outcome.status != 0)

    def _reset(self):
        self.fleet("gc", "victim")
        assert not [*self.folder.glob("envs/*"), *self.folder.glob("files/*")]
        for note in self.host.scratch.glob("trial-*"):
            note.unlink()

    def _pids(self, part):
        return [
            pid for pid, command in self.host.processes() if re.search(part, command) and not command.startswith("sshd")
        ]

    def _is_in(self, phase, trial):
        if phase == "shipping":
            return any(self.folder.glob("files/partial-*"))
        if phase == "building":
            return any(not (venv / "fleet-ready").exists() for venv in self.folder.glob("envs/*"))
        return len(list(self.host.scratch.glob("trial-*"))) == trial

    def _inject(self, process, kind, phase, dice):
        """The trials that were stored before the fault, or None if the phase was missed."""
        # The last round may need no more space, so the disk is filled before it.
        trial = dice.randint(1, 2 * (ROUNDS - 1 if kind == "disk" else ROUNDS))
        while process.poll() is None and not self._is_in(phase, trial):
            time.sleep(0.002)
        time.sleep(dice.uniform(0, {"shipping": 0.05, "building": 0.3, "measuring": self.trial_seconds}[phase]))
        frozen = self._signal(self._pids(""), signal.SIGSTOP)
        try:
            workers = self._pids(self.workers[phase])
            if not (workers and self._is_in(phase, trial)):
                return None
            stored = self._stored_trials()
            if kind == "coordinator":
                process.kill()
            elif kind in ("agent", "worker"):
                self._signal(self._pids("fleet_agent.server.daemon") if kind == "agent" else workers, signal.SIGKILL)
            else:
                self.host.cut() if kind == "link" else self.host.fill_disk()
        finally:
            self._signal(frozen, signal.SIGCONT)
        if kind == "link":
            # Half of the cuts outlast the keepalives.
            time.sleep(dice.choice([dice.uniform(0.2, 3), dice.uniform(11, 13)]))
            self.host.heal()
        elif kind == "disk":
            wait_for(lambda: process.poll() is not None)
            self.host.free_disk()
        return stored

    @staticmethod
    def _signal(pids, number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids

    def _stored_trials(self):
        """From each trial's samples to the name that its process gave itself, read without fleet's own code."""
        query = "SELECT record FROM events WHERE kind = 'result' AND run = (SELECT id FROM runs ORDER BY started DESC)"
        with contextlib.closing(sqlite3.connect(self.fleet.home / "fleet.sqlite")) as database:
            results = [Event.FromString(data).result for (data,) in database.execute(query)]
        return [(tuple(r.series[0].samples), r.value.preview.strip("'")) for r in results if not r.HasField("failure")]

    def _check(self, document, stored_before):
        assert (document["status"], [cell["trials"] for cell in document["cells"]]) == ("complete", [ROUNDS] * 2)
        stored = self._stored_trials()
        assert set(stored_before) <= set(stored), "a stored trial was lost"
        names = [name for _, name in stored]
        counted = [
            dict(stored)[tuple(trial)] for trial in itertools.chain(*(cell["samples"] for cell in document["cells"]))
        ]
        assert len(set(names)) == len(names), "a trial was stored twice"
        assert len(set(counted)) == 2 * ROUNDS, "a trial was counted twice"
        assert all((self.host.scratch / f"trial-{name}").exists() for name in counted)

        # The idle agent alone may stay. After a cut, the old login goes when its retransmissions get through.
        with contextlib.suppress(AssertionError):
            wait_for(lambda: len(self.host.processes()) <= 1, 60)
        assert [command for _, command in self.host.processes() if "fleet_agent.server.daemon" not in command] == []
        assert list((self.host.root / "tmp").glob("fleet-*")) == []
        for venv in self.folder.glob("envs/*"):
            assert (venv / "fleet-ready").exists()
            assert len(list(venv.glob("lib/*/site-packages/__pycache__/part*.pyc"))) == MODULES


class ServerFaults(Faults):
    """The faults hit a server while it starts, warms up or is under load."""

    code, what = _SERVER, 'server.command = ["python", "bench.py"]\nload = { connections = 2, duration = 0.25 }'
    workers = _WORKERS | {"measuring": "python bench.py"}
    trial_seconds = 0.8
    may_need_no_space = True
