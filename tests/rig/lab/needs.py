"""What the lab needs of the machine, and how to install it."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.rig.lab.commands import SYSTEM_PATH, call

# Hosts see the machine's /usr and nothing else of it, so only the system's own programs will do.
PACKAGES = {
    "fish": "fish",
    "ip": "iproute2",
    "munged": "munge",
    "nft": "nftables",
    "nsenter": "util-linux",
    "openssl": "openssl",
    "ps": "procps",
    "python3": "python3",
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "srun": "slurm-client",
    "ssh": "openssh-client",
    "sshd": "openssh-server",
    "tcsh": "tcsh",
}
# For tests outside the lab: compiled libraries, profiles, and logins with Kerberos or a smart card.
OTHER_PACKAGES = {
    "gcc": "gcc",
    "git": "git",
    "kadmin.local": "krb5-admin-server",
    "kinit": "krb5-user",
    "krb5kdc": "krb5-kdc",
    "perf": "linux-perf",
    "softhsm2-util": "softhsm2",
}


def _missing(packages):
    return [package for program, package in packages.items() if not shutil.which(program, path=SYSTEM_PATH)]


@functools.cache
def _unfit():
    if sys.platform != "linux" or os.geteuid() != 0:
        return "the lab needs root on Linux"
    try:
        call("unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "true")
    except (OSError, RuntimeError):
        return "the lab needs namespaces, which this machine refuses"
    return None


def unavailable():
    """Why no lab can run here, or None."""
    if reason := _unfit():
        return reason
    if missing := _missing(PACKAGES):
        return f"the lab needs {', '.join(missing)}: run `python -m tests.rig.lab prepare`"
    return None


def install(packages=PACKAGES | OTHER_PACKAGES):
    """`packages` names the Debian package of each program."""
    missing = _missing(packages)
    if not missing or _unfit() or not shutil.which("apt-get", path=SYSTEM_PATH):
        return
    print("Installing", *missing, file=sys.stderr, flush=True)
    update_package_lists()
    with _no_services():
        command = ["apt-get", "install", "--yes", "--no-install-recommends", "-oDPkg::Lock::Timeout=300", *missing]
        call(*command, variables={"DEBIAN_FRONTEND": "noninteractive"})


def update_package_lists():
    # One source out of reach is no reason to stop, since it may hold nothing that the lab needs.
    subprocess.run(["apt-get", "update"], stdin=subprocess.DEVNULL, capture_output=True)


@contextlib.contextmanager
def _no_services():
    policy, saved = Path("/usr/sbin/policy-rc.d"), Path("/usr/sbin/policy-rc.d.before-fleet-lab")
    if os.path.lexists(policy) and not os.path.lexists(saved):
        policy.rename(saved)
    try:
        policy.write_text("#!/bin/sh\nexit 101\n")
        policy.chmod(0o755)
        yield
    finally:
        policy.unlink(missing_ok=True)
        if os.path.lexists(saved):
            saved.rename(policy)
