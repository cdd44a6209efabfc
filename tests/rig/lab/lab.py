"""The lab as a whole: its hosts, and the ssh configuration that reaches them."""

import contextlib
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rig.lab import files
from tests.rig.lab.commands import Tether
from tests.rig.lab.host import Host
from tests.rig.lab.needs import unavailable
from tests.rig.lab.network import Network
from tests.rig.lab.slurm import Cluster
from tests.rig.lab.slurm_nodes import Node, join
from tests.rig.sshd import make_key, public_key

_SMALL_DISK = 'mount -t tmpfs -o "size=$1m" none "$0" || exit; echo ready; read -r _; umount --lazy "$0"'


class Lab:
    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.ssh_config, self.known_hosts = self.folder / "lab_ssh_config", self.folder / "lab_known_hosts"
        self.hosts, self._disks = {}, self.folder / "lab_hosts"

    def __enter__(self):
        if reason := unavailable():
            raise RuntimeError(reason)
        with contextlib.ExitStack() as self._undo:
            files.make_folder(self._disks, 0o700)
            self._undo.callback(shutil.rmtree, self._disks)
            self.user_key = make_key(self._disks / "user_key")
            self._network = Network()
            self._undo.callback(self._network.close)
            self.ssh_config.write_text("")
            self.known_hosts.write_text("")
            self._undo = self._undo.pop_all()
        return self

    def __exit__(self, *_):
        with self._undo:
            # Each takes a moment to die, so all are told before any is waited for.
            for host in self.hosts.values():
                host.kill()

    def add(self, name, kind="plain", shell="/bin/sh", **traits):
        """The traits are those of `_start`."""
        return self._publish(self._start(Host, name, kind, shell, **traits))

    def add_slurm(self, name, **traits):
        return self._publish(self._start(Cluster, name, **traits))

    def add_slurm_nodes(self, names):
        """The nodes share the first one's home."""
        first = self._publish(self._start(Node, names[0]))
        return join([first, *(self._publish(self._start(Node, name, home=first.home)) for name in names[1:])])

    def add_many(self, names):
        with ThreadPoolExecutor(2 * os.cpu_count()) as pool:
            return [self._publish(host) for host in pool.map(lambda name: self._start(Host, name), names)]

    def _start(
        self,
        make,
        name,
        kind="plain",
        shell="/bin/sh",
        home=None,
        behind=None,
        password=None,
        noexec_home=False,
        home_megabytes=None,
        sshd_options=(),
    ):
        assert re.fullmatch(r"[A-Za-z0-9][\w.-]*", name), f"{name!r} is no host name"
        assert not (home and home_megabytes), "a shared home has the size that its first host gave it"
        folder = files.make_folder(self._disks / name)
        host = make(
            name,
            folder,
            self._network,
            public_key(self.user_key),
            home or self._make_home(folder / "disk", home_megabytes),
            kind=kind,
            shell=shell if "/" in shell else f"/usr/bin/{shell}",
            behind=behind,
            password=password,
            noexec_home=noexec_home,
            options=sshd_options,
        )
        self.hosts[name] = host
        self._undo.callback(host.stop)
        host.start()
        if behind:
            behind.allow_forwarding()
        return host

    def _make_home(self, disk, megabytes):
        disk.mkdir()
        if megabytes:
            self._undo.callback(Tether("sh", "-c", _SMALL_DISK, disk, megabytes).release)
        # Open to others, as on many clusters, so that only fleet's own care keeps them out.
        return files.make_folder(disk / "home", 0o755, files.USER)

    def _publish(self, host):
        options = {
            "HostName": host.address,
            "User": host.user,
            "IdentityFile": f'"{self.user_key}"',
            "IdentitiesOnly": "yes",
            "UserKnownHostsFile": f'"{self.known_hosts}"',
            # Once the lab is gone so is this address, and a late login fails instead of taking the default route.
            **({"ProxyJump": host.behind.name} if host.behind else {"BindAddress": self._network.address}),
        }
        with self.known_hosts.open("a") as file:
            file.write(f"{host.address} {public_key(host.host_key)}\n")
        with self.ssh_config.open("a") as file:
            file.write(f"Host {host.name}\n" + "".join(f"  {key} {value}\n" for key, value in options.items()))
        return host
