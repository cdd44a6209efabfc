"""One host of the lab, and the faults that it can suffer."""

import contextlib
import errno
import functools
import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

from tests.rig.fleet import wait_for
from tests.rig.lab import boot, files, userlands
from tests.rig.lab.commands import SYSTEM_PATH
from tests.rig.lab.files import HOMES, IDS, OTHER_USER, USER
from tests.rig.sshd import make_key

_SSHD = "/usr/sbin/sshd"


@functools.cache
def _without_penalties():
    """New versions shut out an address after a few refused logins, which the tests make on purpose."""
    tried = subprocess.run([_SSHD, "-t", "-f/dev/null", "-oPerSourcePenalties=no"], capture_output=True, text=True)
    return [] if "Bad configuration option" in tried.stderr else ["PerSourcePenalties no"]


class Host:
    user, other_user = USER, OTHER_USER

    def __init__(self, name, folder, network, user_key, home, *, kind, shell, behind, password, noexec_home, options):
        self.name, self.kind, self.home, self.behind = name, kind, home, behind
        self._network, self._userland, self._process = network, userlands.get(kind), None
        self._port = network.plug()
        self.address = self._port.address
        if behind:
            self._port.admit_only(behind.address)

        # sshd always runs on the machine's programs. On a host of another kind, it shuts each login in with others.
        self._outer, self._console = folder / "root", folder / "console"
        self.root = self._outer if kind == "plain" else self._outer / "guest"
        self.scratch, self.log = self.root / "scratch", self._outer / "var/log/sshd"
        self._roots = {self._outer: Path("/"), self.root: self._userland.root}
        self._binds = [(home, self.root / "home" / USER, boot.NO_EXEC if noexec_home else 0)]
        identity = files.identity(name, self.address, shell, password)
        for root, programs in self._roots.items():
            self._binds += files.lay_out(root, programs)
            for file, text in identity.items():
                files.write_file(root / "etc" / file, text, 0o600 if file == "shadow" else 0o644)
        if self._userland.emulator:
            self._binds.append((self._userland.emulator, self._outer / "qemu", boot.READ_ONLY))

        self.host_key = make_key(files.make_folder(self._outer / "etc/ssh") / "host_key")
        files.write_file(self._outer / "etc/ssh/authorized_keys", user_key + "\n")
        self._options, self._has_password, self._forwards = options, bool(password), False
        self._configure_sshd()

    def _configure_sshd(self):
        lines = [
            *self._options,
            *("HostKey /etc/ssh/host_key", "AuthorizedKeysFile /etc/ssh/authorized_keys", "AddressFamily inet"),
            *("PidFile none", "KbdInteractiveAuthentication no", *_without_penalties()),
            "PubkeyAuthentication no" if self._has_password else "PasswordAuthentication no",
            f"AllowTcpForwarding {'yes' if self._forwards else 'no'}",
            *("AllowStreamLocalForwarding no", "AllowAgentForwarding no"),
            f"ChrootDirectory {'none' if self.root == self._outer else '/guest'}",
            *(f"SetEnv {variable}" for variable in self._userland.variables),
        ]
        files.write_file(self._outer / "etc/ssh/sshd_config", "\n".join(lines) + "\n")

    def allow_forwarding(self):
        if not self._forwards:
            self._forwards = True
            self._configure_sshd()
            if self._process:
                with self._until_listening():
                    os.kill(self.pid, signal.SIGHUP)

    @contextlib.contextmanager
    def _until_listening(self):
        def listeners():
            assert self._process.poll() is None, f"{self.name}: {self._console.read_text()}{self.log.read_text()}"
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                sockets = map(str.split, Path(f"/proc/{self.pid}/net/tcp").read_text().splitlines())
                return {fields[9] for fields in sockets if fields[1].endswith(":0016") and fields[3] == "0A"}
            return set()

        before = listeners() if self._process else set()
        yield
        wait_for(lambda: listeners() - before)

    def start(self):
        plan = {
            "name": self.name,
            # Until it has rebooted, a host owns up to sharing this machine's kernel.
            "boot_id": uuid.uuid4()
            if self.log.exists()
            else Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            "roots": list(self._roots),
            "binds": self._binds,
            "emulator": self._userland.emulator and "/qemu",
            "command": [_SSHD, "-D", "-E", "/var/log/sshd"],
        }
        command = [
            *("nsenter", f"--target={self._network.pid}", "--pid", f"--net={self._port.namespace}"),
            *("unshare", "--mount", "--uts", "--ipc", "--pid", "--fork"),
            *(sys.executable, "-I", "-S", boot.__file__, json.dumps(plan, default=str)),
        ]
        self.log.touch()
        with self._until_listening(), self._console.open("w") as console:
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": console}
            process = subprocess.Popen(command, env={"PATH": SYSTEM_PATH}, start_new_session=True, **streams)
            with process.stdout:
                line = process.stdout.readline()
            assert line, f"{self.name}: status {process.wait()}: {self._console.read_text()}"
            self._process, self.pid = process, int(line)

    def kill(self):
        """The kernel ends a whole PID namespace with its first process."""
        if self._process and self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def stop(self):
        self.kill()
        if self._process:
            self._process.wait()
        self._process = None

    def enter(self, user=None):
        """The words that run a command on the host, in the user's home."""
        assert self._process, f"{self.name} is off"
        user = user or USER
        root = Path(f"/proc/{self.pid}/root") / self.root.relative_to(self._outer)
        return [
            *("/usr/bin/nsenter", f"--target={self.pid}", "--mount", "--uts", "--ipc", "--net", "--pid"),
            *(["--user"] if self._userland.emulator else []),
            *(f"--root={root}", f"--wd={root}{HOMES[user]}", f"--setuid={IDS[user]}", f"--setgid={IDS[user]}"),
            *("/usr/bin/env", "-i", f"HOME={HOMES[user]}", f"USER={user}", f"LOGNAME={user}"),
            *(f"PATH=/usr/local/bin:{SYSTEM_PATH}", *self._userland.variables),
        ]

    def run(self, shell_text, user=None, timeout=600):
        """As the user who logs in, unless `user` is "root" or `other_user`. It works while the link is cut."""
        command = [*self.enter(user), "/bin/sh", "-c", shell_text]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout)

    def write(self, name, text, mode=0o644):
        """A file in the home that belongs to the user, as do the folders made for it."""
        path = self.home / name
        for folder in reversed(path.parents):
            if not folder.exists():
                files.make_folder(folder, owner=USER)
        files.write_file(path, text, mode)
        os.chown(path, IDS[USER], IDS[USER])
        return path

    def processes(self):
        if not self._process:
            return []
        namespace, found = os.readlink(f"/proc/{self.pid}/ns/pid"), []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if pid != self.pid and os.readlink(f"/proc/{pid}/ns/pid") == namespace:
                    words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
                    if words:  # A zombie has none.
                        found.append((pid, words.replace("\0", " ").strip()))
        return found

    def cut(self):
        self._port.block("cut")

    def heal(self):
        self._port.unblock("cut")

    def reboot(self):
        """Its connections are closed at once. For a host that falls silent, power it off and on."""
        self.stop()
        self.power_on()

    def power_off(self):
        self._port.block("unpowered")
        self.stop()

    def power_on(self):
        if not self._process:
            self.start()
        self._port.unblock("unpowered")

    def _ballast(self):
        assert self.home.parent.is_mount(), f"{self.name} was not given home_megabytes"
        return self.home.parent / "ballast"

    def fill_disk(self):
        with self._ballast().open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free_disk(self):
        self._ballast().unlink(missing_ok=True)
