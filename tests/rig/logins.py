"""Logins made in the test's own process, and the agents, authorities and servers that they need."""

import asyncio
import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import textwrap
from pathlib import Path

import pytest

from fleet_deploy.ssh.credentials import Credentials
from fleet_deploy.ssh.login import ssh_shell
from tests.rig import openssh
from tests.rig.fleet import wait_for
from tests.rig.sshd import free_port

SYSTEM_PATH = f"{os.environ['PATH']}:/usr/sbin"


def program(name):
    return shutil.which(name, path=SYSTEM_PATH) or pytest.skip(f"this machine has no {name}")


def call(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


class User:
    """Somebody with an ssh configuration, who gives `answers` in turn and then no more."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.config = folder, folder / "ssh_config"
        self.answers, self.asked, self.told = [], [], []
        self.ssh, self._keygen, self._calls = openssh.find("ssh"), openssh.find("ssh-keygen"), folder / "ssh_calls"
        self._monkeypatch = monkeypatch
        (folder / "bin").mkdir()
        wrapper = folder / "bin" / "ssh"
        wrapper.write_text(f'#!/bin/sh\necho "$1" >>{self._calls}\nexec {self.ssh} "$@"\n')
        wrapper.chmod(0o755)
        self._calls.touch()
        monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")
        monkeypatch.setenv("FLEET_SSH_CONFIG", str(self.config))
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    def uninstall_ssh(self):
        self._monkeypatch.setenv("PATH", str(self.folder / "no programs"))

    @property
    def piped(self):
        """Whether fleet has started `ssh` for more than the configuration."""
        return any(flag != "-G" for flag in self._calls.read_text().split())

    def keygen(self, *arguments):
        return call(self._keygen, "-q", *arguments)

    def certify(self, key, authority, principal=None, *flags):
        self.keygen("-s", authority, "-I", "test", "-n", principal or getpass.getuser(), *flags, f"{key}.pub")
        return Path(f"{key}-cert.pub")

    def ssh_logs_in(self, host):
        command = [self.ssh, "-F", self.config, "-oBatchMode=yes", host, "true"]
        return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).returncode

    async def _ask(self, prompt, _secret):
        self.asked.append(prompt)
        return self.answers.pop(0) if self.answers else None

    def log_in(self, *hosts, script="echo $((6 * 7))", output="42"):
        """To all at once, as one command does."""

        async def visit(host, credentials):
            shell = await ssh_shell(host, credentials, self.told.append)
            try:
                assert await shell.run(script) == (0, output)
            finally:
                await shell.close()

        async def visit_all():
            credentials = Credentials(self._ask)
            await asyncio.gather(*(visit(host, credentials) for host in hosts))

        asyncio.run(visit_all())


@contextlib.contextmanager
def running(*command, **options):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def ssh_agent(path, keys):
    with running(openssh.find("ssh-agent"), "-D", "-a", path):
        wait_for(path.exists)
        call(openssh.find("ssh-add"), "-q", *keys, env={"SSH_AUTH_SOCK": str(path)})
        yield


def compiled(name, folder):
    library = folder / f"{name}.so"
    call(program("cc"), "-shared", "-fPIC", "-o", library, Path(__file__).with_name(f"{name}.c"))
    return library


def with_mounts(mounts):
    """The start of a command that sees other files at some paths. The machine's own stay as they are."""
    if subprocess.run([program("unshare"), "--mount", "true"], capture_output=True).returncode:
        pytest.skip("a mount namespace takes root")
    binds = [shlex.join([program("mount"), "--bind", str(source), target]) for target, source in mounts.items()]
    return [program("unshare"), "--mount", "/bin/sh", "-c", " && ".join([*binds, 'exec "$@"']), "sh"]


def prompting(folder, prompt):
    """The arguments of an sshd that asks through PAM, and the file of the answers that it gets."""
    if not (Path("/etc/pam.d/sshd").exists() and openssh.find("sshd") == "/usr/sbin/sshd"):
        pytest.skip("this sshd may have no PAM")
    services, received = folder / "pam.d", folder / "received"
    services.mkdir()
    received.touch()
    lines = [f"auth required {compiled('pam_prompt', folder)} [{prompt}] {received}"]
    lines += [f"{kind} required pam_permit.so" for kind in ("account", "session")]
    (services / "sshd").write_text("\n".join(lines) + "\n")
    options = ["UsePAM yes", "KbdInteractiveAuthentication yes", "PubkeyAuthentication no", "PermitRootLogin yes"]
    return {"options": options, "prefix": with_mounts({"/etc/pam.d": services})}, received


@contextlib.contextmanager
def kerberos(folder):
    """A realm on loopback in which the user has a ticket. Gives the variables of its clients and servers."""
    port, keytab = free_port(), folder / "keytab"
    realm = f"""
        [libdefaults]
        default_realm = FLEET.TEST
        dns_lookup_kdc = false
        dns_canonicalize_hostname = false
        qualify_shortname = ""
        rdns = false
        [realms]
        FLEET.TEST = {{
            kdc = 127.0.0.1:{port}
            kdc_listen = 127.0.0.1:{port}
            kdc_tcp_listen = 127.0.0.1:{port}
            database_name = {folder}/principals
            key_stash_file = {folder}/stash
        }}
    """
    (folder / "krb5.conf").write_text(textwrap.dedent(realm))
    variables = dict.fromkeys(("KRB5_CONFIG", "KRB5_KDC_PROFILE"), str(folder / "krb5.conf"))
    variables |= {"KRB5CCNAME": f"{folder}/tickets", "KRB5_KTNAME": str(keytab), "KRB5RCACHEDIR": str(folder)}
    call(program("kdb5_util"), "create", "-s", "-P", "master", env=variables)
    for principal in (getpass.getuser(), "host/127.0.0.1"):
        for query in (f"addprinc -randkey {principal}", f"ktadd -k {keytab} {principal}"):
            call(program("kadmin.local"), "-q", query, env=variables)
    with running(program("krb5kdc"), "-n", env=variables):
        wait_for(lambda: _listens(port), 30)
        call(program("kinit"), "-k", "-t", keytab, getpass.getuser(), env=variables)
        yield variables


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
