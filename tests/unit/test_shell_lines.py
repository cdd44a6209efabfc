"""Which failures inside a shell line count as crashes. The lines run in a real shell, with the real hook."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fleet_agent
from fleet_agent.trials.programs.shells.traps import Shell

FILES = {
    "crash.py": "raise RuntimeError('out of memory')",
    "many.py": "for n in range(10**6): print(n)",
    "fine.py": "print('done')",
    "quits.py": "import sys; sys.exit(3)",
    "segv.py": "import os; os.kill(os.getpid(), 11)",
    "logged.sh": "python crash.py 2>&1 | tee log\necho done",
    "one.py": "import sys; sys.exit('no GPU')",
    "quiet.sh": "#!/bin/bash\n[[ $0 = $BASH_SOURCE ]] || exit 9\nmkdir $1\npython $1/../quits.py | tee log",
    "chores.sh": "mv a b\ncat absent | wc -l\npython fine.py $1\necho $#",
    "guarded.sh": "python crash.py \\\n  --fast || python fine.py",
}


def run(line, folder, shell="/bin/sh"):
    """The line's output and status, and the crash in it."""
    for name, text in FILES.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "PYTHONPATH": str(Path(fleet_agent.__file__).parent / "probe" / "hook"),
        "FLEET_PROBE": f"time:{folder}",
    }
    traced = Shell([shell, "-c", line], folder, folder)
    ran = subprocess.run(traced.words, cwd=folder, env=variables, capture_output=True, text=True)
    return ran.stdout, ran.returncode, traced.crash(ran.stderr.splitlines())


@pytest.mark.parametrize("shell", ["/bin/sh", "bash"])
@pytest.mark.parametrize(
    ("line", "command", "status"),
    [
        ("python crash.py 2>&1 | tee log", "python crash.py 2>&1", 1),
        ("python quits.py | grep -v x | sort >/dev/null", "python quits.py", 3),
        ("echo 1 | python quits.py | cat", "python quits.py", 3),
        ("python segv.py |tee log && echo done", "python segv.py", 139),
        ("python quits.py; echo done", "python quits.py", 3),
        ("python quits.py && echo good; echo done", "python quits.py", 3),
        ("cd .\npython quits.py | cat\nrm nothing\necho done", "python quits.py", 3),
        ("(python quits.py | tee log)", "python quits.py", 3),
        ('echo "$(python quits.py | cat)"', "python quits.py", 3),
        ("{ echo; python quits.py; } | cat", "python quits.py", 3),
        ("for n in 1 2; do python quits.py | cat; done; true", "python quits.py", 3),
        ("trap 'echo bye' EXIT; python quits.py | cat", "python quits.py", 3),
        ("python quits.py | cat; rm nothing || true", "python quits.py", 3),
        ("job() { python quits.py | cat; }; job", "python quits.py", 3),
        ("no-such-program | cat", "no-such-program", 127),
        ("python quits.py & python fine.py & wait", "", 3),
        ("sh logged.sh", "python crash.py 2>&1", 1),
        ("bash -eu quiet.sh a", "python $1/../quits.py", 3),
        ("./quiet.sh a", "python $1/../quits.py", 3),
        ("cd . && sh logged.sh", "python crash.py", 1),
        ("bash -ec 'python segv.py | tee log'", "python segv.py", 139),
        ("rm nothing; python one.py; echo done", "python one.py", 1),
        ("grep -q absent fine.py && echo; python one.py; echo done", "python one.py", 1),
        ("grep absent fine.py | wc -l; python one.py | cat", "python one.py", 1),
        ("python quits.py | while read line; do echo $line; done", "python quits.py", 3),
        ("python quits.py | grep result || true", "python quits.py", 3),
        ("python quits.py 2>/dev/null | cat", "python quits.py 2> /dev/null", 3),
        ("grep -E '(' fine.py | wc -l", "grep -E '(' fine.py", 2),
        ("find nowhere | wc -l", "find nowhere", 1),
    ],
)
def test_a_crash_that_the_shell_passes_over_is_seen(tmp_path, shell, line, command, status):
    _, returned, crash = run(line, tmp_path, shell)
    assert (returned, crash.command, crash.status) == (0, command, status)


@pytest.mark.parametrize(
    "line",
    [
        "yes | head -1",
        "yes | head -1 && echo next",
        "python many.py | head -1",
        "python many.py 2>&1 | head -1",
        "python fine.py | grep absent | wc -l",
        "grep absent fine.py | wc -l; python fine.py | cat | cat",
        "rm nothing; python fine.py | cat",
        "python crash.py || true",
        "python crash.py >/dev/null 2>&1 | cat || echo failed",
        "python quits.py && echo good || echo bad; echo done",
        "(echo; python quits.py; echo) || true",
        "{ python quits.py || true; } | cat",
        "if python crash.py; then echo good; else echo bad; fi",
        "! python quits.py; echo done",
        "for n in 1 2; do python quits.py && break; done; echo done",
        "python -c 'import absent' 2>/dev/null || echo absent",
        "sleep 9 & kill $!; wait $!; echo done",
        "timeout 0.01 sleep 9; echo done",
        "sh guarded.sh",
        "cd . && sh guarded.sh",
        "sh chores.sh one 'two words'",
        "ls *.py | xargs grep -l absent | wc -l",
        "seq 100000 | xargs -n1000 echo | head -1",
        "python -c 'import absent' 2>/dev/null && echo has; echo done",
        "echo {a,b}; echo",
        "mv a b 2>/dev/null; cd build 2>/dev/null; echo done",
        "python quits.py; code=$?; [ $code = 3 ]",
        "X=1 timeout -s KILL 0.01 sleep 9; env grep absent fine.py | wc -l",
        "seq 3 | while read n; do echo $n | grep 9; done | wc -l",
        "echo a; (grep absent fine.py); found=$(cat fine.py | grep absent); echo done",
        "f() { echo in; }; rm nothing; f; echo $(echo x)",
        "sleep 9 & kill $!; wait; echo done",
        "n=0; while [ $n -lt 3 ]; do n=$((n + 1)); done; echo $n | cat",
        r"echo 'a\tb'; printf '%s\n' $0 $#; false; echo $?",
        "f() { return 1; }; f || echo no; set -eu; echo yes | cat",
        "exec >out; echo 1 | cat; exec python fine.py",
        "cat <<END | cat\nhere $0\nEND",
        "echo a b | while read x y; do echo $y; done",
    ],
)
def test_other_lines_do_what_they_do_under_sh(tmp_path, line):
    output, returned, crash = run(line, tmp_path)
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    plain = subprocess.run(["/bin/sh", "-c", line], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (output, returned, crash) == (plain.stdout, 0, None)


@pytest.mark.parametrize("line", ["echo; exit 5", "echo | sh -c 'exit 5'", "nohup sh -c 'exit 5' >log 2>&1 &"])
def test_the_lines_own_status_stands(tmp_path, line):
    assert run(line, tmp_path)[1] == 5


def test_the_traps_leave_bashs_own_variables_alone(tmp_path):
    line = 'echo one two; echo $_; grep -q x /dev/null | true; echo "${PIPESTATUS[@]}"'
    assert run(line, tmp_path, "bash") == ("one two\ntwo\n1 0\n", 0, None)


@pytest.mark.parametrize("job", ["quits.py", "segv.py"])
def test_a_crash_whose_output_is_kept_in_a_variable_is_seen(tmp_path, job):
    assert job in run(f'out=$(python {job}); echo "$out"', tmp_path)[2].command
