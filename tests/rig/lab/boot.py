"""A host's first process: it mounts the host's files, leaves the machine's behind, and becomes sshd.

It runs as a script in new namespaces, and makes the system calls itself because that is far quicker than mount(8).
"""

import ctypes
import json
import os
import socket
import stat
import sys

READ_ONLY, NO_EXEC, REMOUNT, BIND, RECURSIVE = 1, 8, 32, 4096, 16384
NEW_MOUNTS, NEW_USERS, DETACH = 0x20000, 0x10000000, 2
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0)}
LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx"}
# The header of a 64-bit ELF program for aarch64, and the bits of it that matter.
AARCH64 = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
AARCH64_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"

libc = ctypes.CDLL(None, use_errno=True)


def system_call(name, *arguments):
    if getattr(libc, name)(*(os.fsencode(value) if isinstance(value, str) else value for value in arguments)):
        raise OSError(ctypes.get_errno(), f"{name}{arguments}: {os.strerror(ctypes.get_errno())}")


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def mount(kind, target, options=None, flags=0):
    os.makedirs(target, exist_ok=True)
    system_call("mount", kind, target, kind, flags, options)


def bind(source, target, flags=0):
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        write(target, "")
    system_call("mount", source, target, None, BIND | RECURSIVE, None)
    if flags:
        system_call("mount", None, target, None, REMOUNT | BIND | flags, None)


def mount_kernel_files(root, boot_id):
    mount("proc", f"{root}/proc")
    mount("sysfs", f"{root}/sys", flags=READ_ONLY)
    bind("/sys/fs/cgroup", f"{root}/sys/fs/cgroup")
    mount("tmpfs", f"{root}/run", "mode=755")
    os.mkdir(f"{root}/run/sshd")
    write(f"{root}/run/boot_id", boot_id + "\n")
    bind(f"{root}/run/boot_id", f"{root}/proc/sys/kernel/random/boot_id", READ_ONLY)
    mount("tmpfs", f"{root}/dev", "mode=755")
    mount("tmpfs", f"{root}/dev/shm", "mode=1777")
    mount("devpts", f"{root}/dev/pts", "newinstance,ptmxmode=666")
    for name, numbers in DEVICES.items():
        os.mknod(f"{root}/dev/{name}", stat.S_IFCHR, os.makedev(*numbers))
        os.chmod(f"{root}/dev/{name}", 0o666)
    for name, target in LINKS.items():
        os.symlink(target, f"{root}/dev/{name}")


def emulate_aarch64(emulator):
    """A user namespace has a binfmt_misc of its own (since Linux 6.7), so the machine's is left as it is."""
    # Root of the new user namespace has no privileges over the network's.
    write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
    # Only a process that stays outside may map more than one user.
    wait, go = os.pipe()
    if not (mapper := os.fork()):
        os.read(wait, 1)
        for name in ("uid_map", "gid_map"):
            write(f"/proc/1/{name}", "0 0 65536")
        os._exit(0)
    system_call("unshare", NEW_USERS | NEW_MOUNTS)
    os.write(go, b".")
    os.waitpid(mapper, 0)
    mount("binfmt_misc", "/run/binfmt")
    write("/run/binfmt/register", f":aarch64:M::{AARCH64}:{AARCH64_MASK}:{emulator}:PF")


def boot(name, boot_id, roots, binds, emulator, command):
    print(os.readlink("/proc/self"), flush=True)  # /proc is still the machine's.
    os.dup2(2, 1)
    os.umask(0o022)
    socket.sethostname(name)
    bind(roots[0], roots[0])
    for root in roots:
        mount_kernel_files(root, boot_id)
    for source, target, flags in binds:
        bind(source, target, flags)
    os.chdir(roots[0])
    system_call("pivot_root", ".", ".")
    system_call("umount2", ".", DETACH)
    os.chdir("/")
    if emulator:
        emulate_aarch64(emulator)
    os.execve(command[0], command, {})


if __name__ == "__main__":
    boot(**json.loads(sys.argv[1]))
