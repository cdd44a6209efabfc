"""Lets a build find its version in git's tags, and its data files among those that git tracks."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Mapping

from fleet_agent.builds.blobs import BlobStore
from fleet_proto.schema.agent_pb2 import SourceTree
from fleet_proto.trees.git import LocalGit

# With these, setuptools-scm, hatch-vcs, PDM, the plug-ins of Poetry and uv, and pbr do not ask git.
_VERSION_VARIABLES = (
    *("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION"),
    *("POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS"),
)


def give_history(
    tree: SourceTree, store: BlobStore, top: Path, variables: Mapping[str, str], lists_files: bool
) -> dict[str, str]:
    """Returns the variables that the build needs for that. `lists_files` says that it asks git for its data files."""
    if not tree.HasField("commit"):
        return {}
    if shutil.which("git", path=variables.get("PATH")):
        own = {**variables, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_DEFAULT_REF_FORMAT": "files"}
        _make_repository(tree, store, LocalGit(top, own, "the build's copy of the project"))
        return {}
    if lists_files:
        manifest = top / tree.subdirectory / "MANIFEST.in"
        lines = manifest.read_bytes() if manifest.exists() else b""
        manifest.write_bytes(b"global-include *\n" + lines)
    return dict.fromkeys(_VERSION_VARIABLES, tree.history.version)


def _make_repository(tree: SourceTree, store: BlobStore, repository: LocalGit) -> None:
    git, history, folder = repository.git, tree.history, repository.folder / ".git"
    git.output("init", "--quiet", "--template=", *(["--object-format=sha256"] if len(tree.commit.hash) > 40 else []))
    git.checked(repository.run(["index-pack", "--stdin"], history.pack))
    (folder / "HEAD").write_text(f"{tree.commit.hash}\n")
    tags = sorted(history.tags.items())
    (folder / "packed-refs").write_bytes("".join(f"{target} refs/tags/{name}\n" for name, target in tags).encode())
    if history.shallow:
        (folder / "shallow").write_text("".join(f"{commit}\n" for commit in history.shallow))
    # Some builds run `git submodule update`, and the files are there already.
    for name in history.submodules:
        git.output("config", f"submodule.{name}.update", "none")
    git.output("config", "core.autocrlf", "false")
    git.output("read-tree", "HEAD")
    # `git archive` and `git diff` read the files' contents. Older setuptools-scm lists the data files with the former.
    blobs = store.paths(entry.split()[1] for entry in repository.paths("ls-files", "-z", "--stage"))
    writing = ["-c", "core.looseCompression=0", "hash-object", "-w", "--no-filters", "--stdin-paths"]
    git.checked(repository.run(writing, b"".join(bytes(path) + b"\n" for path in blobs)))
    repository.run(["update-index", "-q", "--refresh"])
    if tree.is_modified:
        # New files count as tracked, so that they reach the wheel.
        repository.run(["add", "--all", "--force", "--ignore-errors", "."])
