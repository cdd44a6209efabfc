"""Finds OpenSSH's programs. As a script, it gets conda-forge's build into .tools/ if the machine's will not do."""

import asyncio
import os
import pwd
import re
import shutil
import subprocess

from tests.rig.paths import ROOT

PREFIX = ROOT / ".tools" / "openssh"
# For a machine whose own ssh is older than 10, which has Match keywords that asyncssh lacks.
RECENT = PREFIX.with_name("openssh-10")
PROGRAMS = ("ssh", "sshd", "ssh-keygen", "ssh-agent", "ssh-add")


def find(program):
    return shutil.which(program, path=f"{PREFIX}/sbin:{PREFIX}/bin:{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")


def recent_ssh():
    for ssh in filter(None, (find("ssh"), shutil.which("ssh", path=RECENT / "bin"))):
        if re.search(r"OpenSSH_\d\d", subprocess.run([ssh, "-V"], capture_output=True, text=True).stderr):
            return ssh
    return None


async def install(prefix, package="openssh"):
    import rattler

    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, cache_dir=PREFIX.parent / "cache", show_progress=False)


def prepare_for_root():
    """Started by root, sshd drops its privileges into this user and one of these folders."""
    try:
        pwd.getpwnam("sshd")
    except KeyError:
        subprocess.run(["useradd", "--system", "--no-create-home", "--shell", "/bin/false", "sshd"], check=True)
    for folder in ("/run/sshd", "/var/empty"):
        os.makedirs(folder, mode=0o755, exist_ok=True)


if __name__ == "__main__":
    if not all(map(find, PROGRAMS)):
        print(f"This machine has no sshd, so one goes into {PREFIX}")
        asyncio.run(install(PREFIX))
    if not recent_ssh():
        try:
            asyncio.run(install(RECENT))
        except Exception as error:
            print(f"The test that takes OpenSSH 10 will be skipped: {error}")
    print("sshd:", find("sshd"), flush=True)
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
