"""The names of a program's processes, when /proc and the loader's log disagree."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from fleet_agent.trials.programs.maps import Mapper

pytestmark = pytest.mark.skipif("CS_GNU_LIBC_VERSION" not in os.confstr_names, reason="needs the log of glibc's loader")


def names_seen(folder, *command):
    """Looks at the command's processes only once: after it has printed a PID, and before it gets a line of input."""
    variables = {"PATH": os.defpath, "LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(folder / "loader")}
    mapper = Mapper()
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        mapper.look([int(shell.stdout.readline())])
        shell.communicate(b"\n")
    mapper.finish(SimpleNamespace(folder=folder, variables=variables, reports=dict))
    return sorted(process.name for process in mapper.processes)


def test_a_forked_shell_that_is_seen_before_its_exec_gets_the_name_of_its_program(tmp_path):
    assert names_seen(tmp_path, "bash", "-c", "(echo $BASHPID; read; exec sleep 0); :") == ["bash", "sleep"]


def test_a_shell_that_is_seen_before_it_replaces_itself_gets_the_name_of_its_program(tmp_path):
    assert names_seen(tmp_path, "bash", "-c", "echo $$; read; exec sleep 0") == ["sleep"]


def test_a_shell_that_runs_no_other_program_keeps_its_name(tmp_path):
    assert names_seen(tmp_path, "bash", "-c", "echo $$; read") == ["bash"]
