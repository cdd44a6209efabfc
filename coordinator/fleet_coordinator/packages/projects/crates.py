"""Gets a Rust project's crates with the coordinator's cargo, so that a host can build it offline."""

import asyncio
import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from fleet_deploy import subprocesses
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.schema.agent_pb2 import SourceTree
from fleet_proto.trees.snapshots import Snapshot, entries_of

_MANIFESTS = (b"Cargo.toml", b"Cargo.lock")


async def crates_for(snapshot: Snapshot, cache: Path) -> list[SourceTree.Entry]:
    """Returns the files to put beside the tree, and adds them to the snapshot's contents.

    Without cargo here there are none, and the host has to have the crates.
    """
    tree = snapshot.tree
    manifests = [entry for entry in tree.entries if os.path.basename(entry.path) in _MANIFESTS]
    has_crate = any(entry.path.endswith(b"Cargo.toml") for entry in manifests)
    if not (has_crate and re.search(rb"maturin|setuptools[-_]rust", tree.pyproject) and shutil.which("cargo")):
        return []
    key = hashlib.sha256(repr([tree.subdirectory, *((each.path, each.blob) for each in manifests)]).encode())
    folder = cache / "crates" / key.hexdigest()[:16]
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-") as name:
            await _vendor(snapshot, Path(name, "work"))
            if not folder.exists():
                Path(name, "work").rename(folder)

    def add() -> list[SourceTree.Entry]:
        paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
        return entries_of({str(path.relative_to(folder)): snapshot.contents.add_file(path) for path in paths})

    return await asyncio.to_thread(add)


async def _vendor(snapshot: Snapshot, folder: Path) -> None:
    """Leaves the crates in the folder, with a configuration that leads cargo to them from any folder below it.

    A host lays the folder over its own, which has the project in `tree`.
    """
    tree, top = snapshot.tree, folder / "tree"
    # cargo reads the manifests, and only checks that the sources exist.
    entries = [entry for entry in tree.entries if entry.path.endswith((*_MANIFESTS, b".rs"))]
    texts = dict(snapshot.contents.read(entry.blob for entry in entries if entry.path.endswith(_MANIFESTS)))
    for entry in entries:
        path = top / os.fsdecode(entry.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(texts.get(entry.blob, b""))
    own = top / tree.subdirectory
    named = (own / os.fsdecode(path) for path in re.findall(rb"[\w./-]*Cargo\.toml", tree.pyproject))
    nearest = sorted(top.rglob("Cargo.toml"), key=lambda path: (not path.is_relative_to(own), len(path.parts)))
    manifest = next((path for path in named if path.is_file()), nearest[0])
    done = await subprocesses.run(["cargo", "vendor", f"--manifest-path={manifest}", "crates"], os.environ, folder)
    if done.returncode:
        hint = "check that cargo on the coordinator reaches its registry"
        raise FleetError("cargo cannot get the project's crates", hint, last_lines(done.stderr, 8))
    # cargo uses a vendored git dependency only with a lock file, so one that it has just written goes along.
    locks = {path: path.read_bytes() for path in top.rglob("Cargo.lock")}
    shutil.rmtree(top)
    for path, text in locks.items():
        if text not in texts.values():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
    (folder / ".cargo").mkdir()
    (folder / ".cargo" / "config.toml").write_text(done.stdout)
