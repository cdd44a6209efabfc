"""Lets a build find its version in git's tags, and its data files among those that git tracks."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Mapping

from fleet_proto.schema.agent_pb2 import SourceTree
from fleet_proto.trees.git import LocalGit

# With these, setuptools-scm, hatch-vcs, PDM, the plug-ins of Poetry and uv, and pbr do not ask git.
_VERSION_VARIABLES = (
    *("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION"),
    *("POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS"),
)


def give_history(tree: SourceTree, top: Path, variables: Mapping[str, str], lists_files: bool) -> dict[str, str]:
    """Returns the variables that the build needs for that. `lists_files` says that it asks git for its data files."""
    if not tree.HasField("commit"):
        return {}
    if shutil.which("git", path=variables.get("PATH")):
        _make_repository(tree, LocalGit(top, variables, "the build's copy of the project"))
        return {}
    if lists_files:
        manifest = top / tree.subdirectory / "MANIFEST.in"
        own = manifest.read_bytes() if manifest.exists() else b""
        manifest.write_bytes(b"global-include *\n" + own)
    return dict.fromkeys(_VERSION_VARIABLES, tree.history.version)


def _make_repository(tree: SourceTree, repository: LocalGit) -> None:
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
    repository.run(["update-index", "-q", "--refresh"])
    if tree.is_modified:
        # This writes the blobs of new and changed files, which `git diff` and some plug-ins read.
        repository.run(["add", "--all", "--ignore-errors", "."])
