"""A scheduler in a shell script, and a suite whose figures no load changes and whose benchmarks can be held up."""

import os
import signal

from fleet_agent.bridge import LOCK_VARIABLE
from tests.rig.fleet import is_alive, wait_for

# Each allocation takes a number. It stays queued while that is above the limit, and counts as a machine of its own.
_ALLOCATE = f"""
cd "$1"; shift
number=1
until mkdir "job-$number" 2>/dev/null; do number=$((number + 1)); done
echo $$ > "job-$number/pid"
while [ $number -gt "$(cat limit)" ]; do sleep 0.1; done
test ! -e closed || exit 1
test -e one-machine || export {LOCK_VARIABLE}="${LOCK_VARIABLE}-$number"
JOB=$number exec "$@"
"""
_SUITE = """
import os, pathlib, time
STATE, SIDE, JOB = pathlib.Path(os.environ["STATE"]), os.environ["SIDE"], os.environ.get("JOB", "0")

def calls():
    return [line.split() for line in (STATE / "calls").read_text().splitlines()]

def track_n(n):
    with open(STATE / "calls", "a") as file:
        file.write(f"{n} {SIDE} {JOB} {os.getpid()}\\n")
    while len({call[2] for call in calls()}) < int((STATE / "quorum").read_text()):
        time.sleep(0.05)
    hold = STATE / f"hold-{n}"
    if SIDE == "new" and hold.exists():
        if len({call[3] for call in calls() if call[:2] == [str(n), SIDE]}) >= int(hold.read_text()):
            hold.unlink()
            (STATE / f"held-{JOB}").touch()
            while (STATE / f"held-{JOB}").exists():
                time.sleep(0.05)
    return 30 if SIDE == "new" and n in SLOWER else 10
track_n.params = list(range(6))
SLOWER = 0, 1
"""
NAMES = [f"b.track_n({n})" for n in range(6)]
# A plain gap is suspected after two sweeps, so the third process of a side is that of its confirmation.
IN_SWEEP, IN_CONFIRMATION = 1, 3


class Cluster:
    """Saves the host `cluster`, whose allocations all have `node` as their home."""

    def __init__(self, fleet, node):
        self.fleet, self.state = fleet, fleet.folder / "state"
        self.state.mkdir()
        self.set("limit", 1)
        self.set("quorum", 0)
        fleet.write("benchmarks/__init__.py", "")
        fleet.write("benchmarks/b.py", _SUITE)
        fleet("deploy", "cluster", "--via", f"env HOME={node} sh {fleet.write('allocate', _ALLOCATE)} {self.state}")
        self.reset()

    def reset(self, limit=99):
        """Starts the numbers of allocations and the record of calls anew."""
        self.assert_all_given_back()
        for job in self.state.glob("job-*"):
            (job / "pid").unlink()
            job.rmdir()
        self.set("limit", limit)
        self.set("calls", "")

    def set(self, name, value):
        (self.state / "partial").write_text(str(value))
        (self.state / "partial").replace(self.state / name)

    def spec(self, where, rest=""):
        text = f'{where}\nsuite = "benchmarks"\npass_env = ["JOB"]\nenv.STATE = "{self.state}"\n{rest}\n'
        text += 'measure.profile = false\nmeasure.timeout = "10m"\n'
        return self.fleet.write("spec.toml", text + 'variants.old.env.SIDE = "old"\nvariants.new.env.SIDE = "new"\n')

    def held_job(self, process):
        """Waits until a benchmark is held up, and returns its allocation's number."""
        wait_for(lambda: any(self.state.glob("held-*")) or process.poll() is not None, 300)
        assert process.poll() is None, process.communicate()
        return next(self.state.glob("held-*")).name.removeprefix("held-")

    def release(self):
        for held in self.state.glob("held-*"):
            held.unlink()

    def preempt(self, job):
        os.kill(int((self.state / f"job-{job}/pid").read_text()), signal.SIGKILL)

    def called(self):
        """The benchmarks that have been called."""
        return {NAMES[int(line.split()[0])] for line in (self.state / "calls").read_text().splitlines()}

    def assert_all_given_back(self):
        wait_for(lambda: not any(is_alive(int(pid.read_text())) for pid in self.state.glob("job-*/pid")), 60)
