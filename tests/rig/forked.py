"""Runs the `fleet` command in a process that is forked from one which has already done the imports.

Imports are three quarters of a small command's CPU time, and the tests run about a thousand commands.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        __name__,
        "asyncssh",
        "httpx",
        "fleet_cli.main",
        "fleet_cli.measuring",
        "fleet_cli.render.documents.run",
        "fleet_cli.render.results.runs",
        "fleet_coordinator.catalogue.index",
        "fleet_coordinator.runs.resume",
        "fleet_deploy.ssh.in_process.connection",
    ]
)


def run(command, folder, variables, timeout):
    """Like subprocess.run, with an empty stdin and the output captured as text."""
    with tempfile.TemporaryDirectory() as name:
        outputs = Path(name, "stdout"), Path(name, "stderr")
        process = _context.Process(target=_main, args=(command, folder, variables, outputs))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(command, timeout)
        return subprocess.CompletedProcess(command, process.exitcode, *(path.read_text() for path in outputs))


def _main(command, folder, variables, outputs):
    from fleet_cli.main import main

    for descriptor, path in enumerate(outputs, 1):
        with path.open("w") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = command
    main()
