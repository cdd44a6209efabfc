"""Finds the commit of the git repository that holds a spec."""

import contextlib
import os
from pathlib import Path

from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Run
from fleet_proto.trees.git import LocalGit


def note_commit(run: Run, spec: Path, secrets: Secrets) -> None:
    """Leaves the run as it is where there is no git, no repository or no commit."""
    git = LocalGit(spec.absolute().parent, os.environ).git
    with contextlib.suppress(FleetError, OSError):
        for commit in git.commits("--max-count=1", "HEAD"):
            run.is_modified = bool(git.output("status", "--porcelain", "--untracked-files=no"))
            commit.subject = secrets.mask(commit.subject)
            run.commit.CopyFrom(commit)
