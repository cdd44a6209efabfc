"""Small, full and read-only disks. They are mounted in a namespace that only the test's own commands enter."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from tests.rig.fleet import COMMAND, Fleet


class Disk:
    def __init__(self, folder, megabytes):
        if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
            pytest.skip("mounting a disk needs root")
        self.mount_point = folder / "disk"
        self.mount_point.mkdir()
        script = f'mount -t tmpfs -o size={megabytes}m disk "$0" && echo && cat'
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._keeper = subprocess.Popen(["unshare", "--mount", "sh", "-c", script, self.mount_point], **pipes)
        assert self._keeper.stdout.readline()
        self._enter = ["nsenter", f"--target={self._keeper.pid}", "--mount"]
        # The disk as the test itself reaches it.
        self.folder = Path(f"/proc/{self._keeper.pid}/root{self.mount_point}")
        command = folder / "fleet-on-disk"
        command.write_text(f'#!/bin/sh\nexec {" ".join(self._enter)} --wd="$PWD" {COMMAND} "$@"\n')
        command.chmod(0o755)
        self.fleet, self.home = Fleet(folder, self.mount_point / "home", str(command)), self.folder / "home"

    def run(self, *command):
        subprocess.run([*self._enter, *command], check=True)

    def fill(self):
        """To the last block, with a file that is not fleet's."""
        with contextlib.suppress(OSError), open(self.folder / "ballast", "ab", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 20))
        assert not self.free_bytes()

    def free(self):
        (self.folder / "ballast").unlink()

    def free_bytes(self):
        disk = os.statvfs(self.folder)
        return disk.f_bavail * disk.f_frsize

    def make_read_only(self):
        self.stop_agents()
        self.run("mount", "-o", "remount,ro", self.mount_point)

    def stop_agents(self):
        for start in self.folder.glob("home/agent/*/agents/*/start"):
            subprocess.run([*self._enter, "sh", self.mount_point / start.relative_to(self.folder), "stop"])

    def close(self):
        self.stop_agents()
        self._keeper.communicate()
