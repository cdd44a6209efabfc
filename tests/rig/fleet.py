"""The installed `fleet` command, with a FLEET_HOME and an ssh configuration of its own."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.rig import forked

COMMAND = str(Path(sys.executable).parent / "fleet")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Fleet:
    # The tests turn this on. Benchmarks leave it off, since they time whole commands.
    may_fork = False

    def __init__(self, folder, home=None, command=COMMAND):
        self.folder, self.home, self.command = folder, home or folder / "home", command
        self.ssh_config = folder / "ssh_config"
        folder.mkdir(parents=True, exist_ok=True)
        self.ssh_config.touch()
        # Without bytecode, each of several hundred commands would compile all of fleet again.
        dropped = "SSH_AUTH_SOCK", "PYTHONDONTWRITEBYTECODE"
        self.variables = {name: value for name, value in os.environ.items() if name not in dropped}
        self.variables |= {"FLEET_HOME": str(self.home), "FLEET_SSH_CONFIG": str(self.ssh_config)}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, *arguments, variables=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [self.command, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=self.variables | (variables or {}), text=True, **options)

    @staticmethod
    def finish(process, status=None, timeout=600):
        try:
            out, err = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            raise
        return _checked(Outcome(process.returncode, out, err), status)

    def __call__(self, *arguments, status=0, variables=None, timeout=600):
        all_variables = self.variables | (variables or {})
        if not self._can_fork(all_variables):
            return self.finish(self.start(*arguments, variables=variables), status, timeout)
        done = forked.run([self.command, *map(str, arguments)], self.folder, all_variables, timeout)
        return _checked(Outcome(done.returncode, done.stdout, done.stderr), status)

    def _can_fork(self, variables):
        """A fork would miss another command, what Python reads as it starts, and a thread's seccomp filter."""
        changed = [name for name, value in variables.items() if os.environ.get(name) != value]
        return (
            self.may_fork
            and self.command == COMMAND
            and not any(name.startswith(("PYTHON", "LD_", "LC_", "LANG", "TZ", "TMPDIR")) for name in changed)
            and threading.current_thread() is threading.main_thread()
        )

    def run(self, spec, *arguments, status=0, variables=None):
        """The JSON document of running a spec's text."""
        return self("run", self.write("spec.toml", spec), "--json", *arguments, status=status, variables=variables).json


def _checked(outcome, status):
    assert "Traceback (most recent call last)" not in outcome.err, outcome.err
    assert status is None or outcome.status == status, f"status {outcome.status}\n{outcome.out}\n{outcome.err}"
    return outcome


def stop_agents(folder):
    """Those whose folders lie anywhere below this one."""
    for pattern in ("**/agent/*/agents/*/start", "**/.fleet-agent*/*/agents/*/start"):
        for start in folder.glob(pattern):
            subprocess.run(["sh", start, "stop"], capture_output=True)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def is_alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def cell(document, variant="default", host="local"):
    (found,) = (cell for cell in document["cells"] if (cell["variant"], cell["host"]) == (variant, host))
    return found


def warning_kinds(document):
    return {warning["kind"] for warning in document["warnings"]}


def warnings_of(document, kind):
    return " ".join(warning["summary"] for warning in document["warnings"] if warning["kind"] == kind)


def host_states(outcome):
    return {host["host"]: host for host in outcome.json["hosts"]}


def hotspots(comparison, level):
    return [hotspot for hotspot in comparison["hotspots"] if hotspot["level"] == level]
