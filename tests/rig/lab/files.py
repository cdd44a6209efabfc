"""The files of a host: its own /etc, /tmp and /scratch, around programs that it borrows read-only."""

import os
import shutil
import uuid

from tests.rig.lab.boot import READ_ONLY
from tests.rig.lab.commands import call

USER, OTHER_USER = "tester", "stranger"
IDS = {"root": 0, "sshd": 100, USER: 42001, OTHER_USER: 42002}
HOMES = {"root": "/root", "sshd": "/run/sshd", USER: f"/home/{USER}", OTHER_USER: f"/home/{OTHER_USER}"}

_BORROWED = (
    *("bin", "sbin", "lib", "lib64"),
    *(f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64", "libexec", "include", "share")),
    *(f"etc/{name}" for name in ("alternatives", "csh", "fish", "python3", "python3.11")),
)
_COPIED = ("ld.so.cache", "os-release", "profile", "bash.bashrc", "csh.cshrc", "csh.login", "protocols", "services")
_FOLDERS = {
    **dict.fromkeys(("etc", "home", "opt", "usr", "usr/local", "usr/local/bin", "var", "var/log"), 0o755),
    **dict.fromkeys(("tmp", "var/tmp", "scratch"), 0o1777),
    "root": 0o700,
}


def make_folder(path, mode=0o755, owner="root"):
    path.mkdir(parents=True)
    path.chmod(mode)
    os.chown(path, IDS[owner], IDS[owner])
    return path


def write_file(path, text, mode=0o644):
    path.write_text(text)
    path.chmod(mode)


def lay_out(root, userland):
    """Returns what must be mounted at each boot."""
    make_folder(root)
    for name, mode in _FOLDERS.items():
        make_folder(root / name, mode)
    make_folder(root / "home" / OTHER_USER, owner=OTHER_USER)
    for name in _COPIED:
        if (userland / "etc" / name).exists():
            shutil.copy(userland / "etc" / name, root / "etc")
    binds = []
    for name in _BORROWED:
        if (userland / name).is_symlink():
            (root / name).symlink_to((userland / name).readlink())
        elif (userland / name).exists():
            binds.append((userland / name, root / name, READ_ONLY))
    return binds


def identity(name, address, shell, password):
    """The text of each file in /etc that makes a host itself."""
    shells = {"sshd": "/bin/false", USER: shell}
    hashes = {USER: call("openssl", "passwd", "-6", "-stdin", input=password).strip()} if password else {}
    return {
        "hostname": f"{name}\n",
        "machine-id": f"{uuid.uuid4().hex}\n",
        "hosts": f"127.0.0.1 localhost\n{address} {name}\n",
        "nsswitch.conf": "".join(f"{table}: files\n" for table in ("passwd", "group", "shadow", "hosts")),
        "passwd": "".join(f"{u}:x:{n}:{n}::{HOMES[u]}:{shells.get(u, '/bin/sh')}\n" for u, n in IDS.items()),
        "group": "".join(f"{user}:x:{number}:\n" for user, number in IDS.items()),
        "shadow": "".join(f"{user}:{hashes.get(user, '*')}:::::::\n" for user in IDS),
    }
