"""Packs Python interpreters from conda-forge, for hosts that lack the version that is needed."""

import asyncio
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fleet_deploy.archives import sha256_of
from fleet_deploy.conda.packages import SUBDIRS, run_conda
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import Interpreter


@dataclass(frozen=True)
class PackedPython:
    archive: Path
    sha256: str
    version: str

    @property
    def folder(self) -> str:
        """The interpreter's folder, relative to the host's shared folder."""
        return f"pythons/{self.sha256[:16]}"

    @property
    def interpreter(self) -> Interpreter:
        minor = int(self.version.split(".")[1])
        abi = f"cp3{minor}{'m' if minor < 8 else ''}"
        return Interpreter(path=f"{self.folder}/bin/python3", version=self.version, abi=abi, identity=self.sha256)


class PythonCache:
    """Packs each interpreter once, even if many hosts ask for it at the same time."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._packing = asyncio.Lock()

    async def packed(self, version: str, arch: str, libc: str, libc_version: str = "2.17") -> PackedPython:
        subdir = SUBDIRS.get((libc, arch))
        if subdir is None:
            raise FleetError(f"conda-forge has no Python for {arch} with {libc}", f"install Python {version} there")
        # Prefer the build for the oldest glibc: it runs on every host, so all hosts get the same interpreter.
        for glibc in dict.fromkeys(["2.17", libc_version if libc == "glibc" else "2.17"]):
            folder = self._cache / "pythons" / f"{version}-{subdir}-{glibc}"
            async with self._packing:
                if folder.exists() or await self._pack(folder, version, subdir, glibc):
                    return PackedPython(folder / "python.tar.gz", **json.loads((folder / "python.json").read_text()))
        raise FleetError(
            f"conda-forge has no Python {version} for {arch} with {libc} {libc_version}",
            "ask for another version, or give the path of an interpreter on the host as `python`",
        )

    async def _pack(self, folder: Path, version: str, subdir: str, glibc: str) -> bool:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-") as name:
            work = Path(name)
            if await run_conda(f"Python {version}", ["python", version, subdir, glibc], self._cache, work) is not None:
                return False
            facts = json.loads((work / "python.json").read_text()) | {"sha256": sha256_of(work / "python.tar.gz")}
            (work / "done").mkdir()
            (work / "done" / "python.json").write_text(json.dumps(facts))
            (work / "python.tar.gz").rename(work / "done" / "python.tar.gz")
            if not folder.exists():  # Another coordinator may have been first.
                (work / "done").rename(folder)
        return True
