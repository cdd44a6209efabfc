"""Runs git in a repository, without changing its checkout, its index or its refs."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterable, Iterator, Mapping, Sequence

from fleet_proto.errors import FleetError, as_text, last_lines
from fleet_proto.schema.agent_pb2 import Commit, GitAnswer

# Inside a git hook, these would point every command at the hook's repository.
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_OWN_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


@dataclass(frozen=True)
class Git:
    """The questions that need only git's output, so that the repository may be on another machine."""

    # Runs git with these arguments and this input.
    run: Callable[[Sequence[str], bytes], GitAnswer]
    # The repository, as messages name it.
    name: str

    def ask(self, arguments: Sequence[str], stdin: bytes = b"") -> GitAnswer:
        return self.run(arguments, stdin)

    def output(self, *arguments: str) -> bytes:
        return self.checked(self.ask(arguments))

    def checked(self, answer: GitAnswer) -> bytes:
        if answer.status:
            raise FleetError(f"git cannot read {self.name}", "mend what git names", last_lines(answer.errors, 5))
        return answer.output

    def lines(self, *arguments: str) -> list[str]:
        return self.output(*arguments).decode(errors="replace").splitlines()

    def line_if_any(self, *arguments: str) -> str:
        """Returns "" if git fails."""
        answer = self.ask(arguments)
        return "" if answer.status else answer.output.decode(errors="replace").strip()

    @property
    def is_shallow(self) -> bool:
        return self.line_if_any("rev-parse", "--is-shallow-repository") == "true"

    def find(self, ref: str) -> str:
        """Returns a commit's full hash, or "". Like `git checkout`, it takes `main` for `origin/main` if need be."""
        for name in () if ref.startswith("-") else (ref, f"origin/{ref}"):
            found = self.line_if_any("rev-parse", "--verify", "--quiet", name)
            if found.isalnum():
                return self.line_if_any("rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")
        return ""

    def resolve(self, ref: str) -> str:
        found = self.find(ref)
        if found:
            return found
        if self.is_shallow:
            raise FleetError(
                f"{self.name} is a shallow clone, and has no `{ref}`",
                "run `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'` there. "
                "In GitHub Actions, give the checkout `fetch-depth: 0`",
            )
        names = self.lines("for-each-ref", "--count=8", "--sort=-creatordate", "--format=%(refname:short)")
        hint = f"its newest refs are {', '.join(names)}" if names else "it has no commits yet"
        raise FleetError(f"unknown ref: {self.name} has no commit, branch or tag `{ref}`", hint)

    def commits(self, *arguments: str) -> list[Commit]:
        """Lists the commits that `git rev-list` finds with these arguments."""
        commits = []
        for line in self.output("rev-list", "--format=%x00%H%x00%P%x00%ci%x00%s", *arguments, "--").split(b"\n"):
            if line.startswith(b"\0"):
                _, own, parents, date, subject = line.decode(errors="replace").split("\0", 4)
                day, time, zone = date.split() or ("1970-01-01", "00:00:00", "+0000")
                iso = f"{day}T{time}{zone[:3]}:{zone[3:]}"
                commits.append(Commit(hash=own, parents=parents.split(), date=iso, subject=subject[:300]))
        return commits


@dataclass(frozen=True)
class LocalGit:
    """A repository on this machine."""

    folder: Path
    variables: Mapping[str, str]
    name: str = ""

    @property
    def git(self) -> Git:
        return Git(self.run, self.name or as_text(str(self.folder)))

    def at(self, folder: Path, name: str = "") -> LocalGit:
        return LocalGit(folder, self.variables, name)

    def _start(self, arguments: Sequence[str]) -> subprocess.Popen[bytes]:
        if not self.folder.is_dir():
            raise FleetError(f"the folder {self.folder} does not exist", "check `project`")
        variables = {name: value for name, value in self.variables.items() if name not in _OF_ANOTHER_REPOSITORY}
        pipe, variables = subprocess.PIPE, {**variables, **_OWN_VARIABLES}
        try:
            return subprocess.Popen(
                ["git", *arguments], cwd=self.folder, env=variables, stdin=pipe, stdout=pipe, stderr=pipe
            )
        except FileNotFoundError:
            raise FleetError(f"reading {self.git.name} takes git, which is not on PATH", "install git") from None

    def run(self, arguments: Sequence[str], stdin: bytes = b"") -> GitAnswer:
        with self._start(arguments) as process:
            output, errors = process.communicate(stdin)
        return GitAnswer(status=process.returncode, output=output, errors=errors.decode(errors="replace"))

    def paths(self, *arguments: str) -> list[str]:
        """Returns the entries of a listing that git ends with NULs."""
        return [os.fsdecode(entry) for entry in self.git.output(*arguments).split(b"\0") if entry]

    def blobs(self, ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yields each blob's id and contents, leaving out those that the repository lacks."""
        with self._start(["cat-file", "--batch"]) as process:
            assert process.stdin
            assert process.stdout
            assert process.stderr
            for blob in ids:
                process.stdin.write(f"{blob}\n".encode())
                process.stdin.flush()
                header = process.stdout.readline().split()
                if not header:
                    self.git.checked(GitAnswer(status=1, errors=process.stderr.read().decode(errors="replace")))
                if header[-1] != b"missing":
                    yield blob, process.stdout.read(int(header[-1]) + 1)[:-1]
