"""Seeded faults in the trials of a group on the lab, and the checks that nothing was lost to them."""

import contextlib
import os
import random
import signal
import sqlite3
import time

from fleet_proto.schema.agent_pb2 import Event
from tests.rig.fleet import wait_for
from tests.rig.groups import JOB, WINDOW, group_of, group_spec
from tests.rig.workloads import unprofiled

KINDS = ("coordinator", "agent", "rank", "link", "power")
ROUNDS = 3
_PARTS = {"agent": "fleet_agent.server.daemon", "rank": "job.py"}


def fault_of(seed):
    """Any 10 seeds in a row give each kind on each member."""
    return KINDS[seed % len(KINDS)], ("first", "second")[seed % 2]


class GroupFaults:
    def __init__(self, fleet, lab):
        self.fleet, self.hosts = fleet, {name: lab.add(name) for name in ("first", "second")}
        fleet.variables["FLEET_SSH_CONFIG"] = str(lab.ssh_config)
        fleet.write("job.py", JOB)
        variables = 'env = { NOTES = "/scratch", HOLD = "/scratch/hold", PAUSE = "0.03" }'
        rest = f"{WINDOW}{variables}\n{unprofiled(ROUNDS)}\nvariants = {{ a = {{}}, b = {{}} }}"
        self.spec = fleet.write("group.toml", group_spec(self.hosts, rest))

    def survive(self, seed):
        """Injects one fault, finishes the run and checks it. Returns how often it had to be resumed."""
        dice, (kind, name) = random.Random(seed), fault_of(seed)
        host, trial = self.hosts[name], dice.randint(1, 2 * ROUNDS - 1)
        for note in host.scratch.glob("trial-*"):
            note.unlink()
        patience = {"FLEET_RECONNECT_SECONDS": "1"} if kind == "power" else {}
        process = self.fleet.start("run", self.spec, "--json", variables=patience)
        wait_for(lambda: len(list(host.scratch.glob("trial-*"))) >= trial or process.poll() is not None)
        (host.scratch / "hold").touch()
        try:
            # The trial may have ended just before the hold, and then the next one is held.
            time.sleep(0.5)
            wait_for(lambda: self._pids(host, "rank") or process.poll() is not None)
            stored = self._stored_trials()
            self._inject(kind, host, process)
        finally:
            (host.scratch / "hold").unlink()
        if kind == "link":
            # Half of the cuts outlast the keepalives.
            time.sleep(dice.choice([dice.uniform(0.2, 3), dice.uniform(11, 13)]))
            host.heal()
        outcome = self.fleet.finish(process, timeout=300)
        assert outcome.status == {"coordinator": -signal.SIGKILL, "power": 3}.get(kind, 0), outcome.err
        if kind == "power":
            error = outcome.json["hosts"][0]["error"]
            assert f"{name} (node" in error, error
            assert "with pid" in error, error
            host.power_on()
        self._check_nothing_left()
        self._check(self.fleet("resume", "last", "--json").json if outcome.status else outcome.json, stored)
        self._check_nothing_left()
        return int(outcome.status != 0)

    def _inject(self, kind, host, process):
        if kind == "coordinator":
            process.kill()
        elif kind == "link":
            host.cut()
        elif kind == "power":
            host.stop()
        else:
            for pid in self._pids(host, kind):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    @staticmethod
    def _pids(host, part):
        return [pid for pid, command in host.processes() if _PARTS[part] in command and "warden" not in command]

    def _stored_trials(self):
        query = "SELECT record FROM events WHERE kind = 'result' AND run = (SELECT id FROM runs ORDER BY started DESC)"
        with contextlib.closing(sqlite3.connect(self.fleet.home / "fleet.sqlite")) as database:
            return [Event.FromString(data).result.trial for (data,) in database.execute(query)]

    def _check(self, document, stored_before):
        assert (document["status"], [cell["trials"] for cell in document["cells"]]) == ("complete", [ROUNDS] * 2)
        stored = self._stored_trials()
        assert set(stored_before) <= set(stored), "a stored trial was lost"
        assert len(set(stored)) == len(stored), "a trial was stored twice"
        counted = [tuple(trial) for cell in document["cells"] for trial in cell["samples"]]
        assert len(set(counted)) == 2 * ROUNDS, "a trial was counted twice"
        assert all(member["libraries"] for cell in group_of(document)["cells"] for member in cell["members"])

    def _check_nothing_left(self):
        def left():
            commands = [command for host in self.hosts.values() for _, command in host.processes()]
            listeners = (host.run("cat /proc/net/tcp").stdout.splitlines()[1:] for host in self.hosts.values())
            ports = [f[1] for lines in listeners for f in map(str.split, lines) if f[3] == "0A" and f[1][-4:] != "0016"]
            return [*(command for command in commands if _PARTS["agent"] not in command), *ports]

        # After a cut, the old login goes when its retransmissions get through.
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not left(), 60)
        assert left() == []
