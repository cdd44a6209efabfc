"""A real sshd on loopback, as strict as a host may be: no forwarding, no SFTP, and a home of its own."""

import getpass
import os
import socket
import subprocess
import time

from fleet_agent.bridge import LOCK_VARIABLE
from tests.rig import openssh


def make_key(path, passphrase=""):
    subprocess.run([openssh.find("ssh-keygen"), "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return path


def public_key(path):
    return " ".join(path.with_suffix(".pub").read_text().split()[:2])


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Sshd:
    def __init__(self, folder, variables=None, options=(), prefix=()):
        """`variables` are those of each login, and `options` are lines that outrank the defaults.

        `prefix` is a command that runs sshd, such as `env`.
        """
        self._prefix = prefix
        assert openssh.find("sshd"), "no sshd: `make test` gets one"
        if os.geteuid() == 0:
            openssh.prepare_for_root()
        self.folder, self.home, self.port = folder, folder / "home", free_port()
        self.home.mkdir(parents=True)
        self.host_key, self.user_key = make_key(folder / "host_key"), make_key(folder / "user_key")
        self.known_hosts = folder / "known_hosts"
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {public_key(self.host_key)}\n")
        inherited = {name: os.environ[name] for name in ("PATH", LOCK_VARIABLE) if name in os.environ}
        login = {"HOME": self.home, **inherited, **(variables or {})}
        lines = [
            *options,
            f"ListenAddress 127.0.0.1:{self.port}",
            f'HostKey "{self.host_key}"',
            f'AuthorizedKeysFile "{self.user_key}.pub"',
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in login.items()),
            *("PidFile none", "StrictModes no", "PasswordAuthentication no", "KbdInteractiveAuthentication no"),
            *("AllowTcpForwarding no", "AllowStreamLocalForwarding no", "AllowAgentForwarding no"),
        ]
        (folder / "sshd_config").write_text("\n".join(lines) + "\n")
        # New versions shut out an address after a few refused logins, which the tests make on purpose.
        if not subprocess.run([*self._command(), "-t", "-oPerSourcePenalties=no"], capture_output=True).returncode:
            (folder / "sshd_config").write_text("\n".join([*lines, "PerSourcePenalties no"]) + "\n")
        self.start()

    def _command(self):
        return [openssh.find("sshd"), "-f", self.folder / "sshd_config"]

    def start(self):
        log = self.folder / "sshd.log"
        self.process = subprocess.Popen([*self._prefix, *self._command(), "-D", "-E", log])
        for _ in range(1000):
            assert self.process.poll() is None, log.read_text()
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)
        raise TimeoutError("sshd did not listen")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def entry(self, alias, **options):
        """The lines of an ssh configuration that reach it. An option of None is left out."""
        options = {
            "HostName": "127.0.0.1",
            "Port": self.port,
            "User": getpass.getuser(),
            "IdentityFile": f'"{self.user_key}"',
            "UserKnownHostsFile": f'"{self.known_hosts}"',
            **options,
        }
        return f"Host {alias}\n" + "".join(f"  {key} {value}\n" for key, value in options.items() if value is not None)
