"""What a repository says about its submodules."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from fleet_proto.trees.git import LocalGit


@dataclass(frozen=True)
class Submodule:
    name: str
    url: str
    # `git submodule update` passes over it.
    is_optional: bool


def _settings(repository: LocalGit, *source: str) -> dict[str, str]:
    answer = repository.run(["config", "-z", *source, "--get-regexp", r"^submodule\."])
    return dict(entry.partition("\n")[::2] for entry in os.fsdecode(answer.output).split("\0"))


def submodules_of(repository: LocalGit, commit: str) -> dict[str, Submodule]:
    """Returns them by path. Without a commit, it reads the working tree's list. The user's own settings outrank it."""
    listed = _settings(repository, *(["--blob", f"{commit}:.gitmodules"] if commit else ["--file", ".gitmodules"]))
    keys = [key[: -len(".path")] for key in listed if re.fullmatch(r"submodule\..+\.path", key)]
    values = {**listed, **_settings(repository)} if keys else {}
    return {
        listed[f"{key}.path"].rstrip("/"): Submodule(
            key.partition(".")[2], values.get(f"{key}.url", ""), values.get(f"{key}.update") == "none"
        )
        for key in keys
    }
