"""fleet's own clones of git URLs. They use the user's credentials, and store none."""

import fcntl
import hashlib
import os
import re
from pathlib import Path
from urllib.parse import urljoin

from fleet_proto.errors import FleetError, last_lines
from fleet_proto.flocks import flock
from fleet_proto.trees.git import LocalGit

_ALL_REFS = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
_URL_VARIABLE = "FLEET_GIT_URL"


def without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url)


class Mirror:
    def __init__(self, url: str, cache: Path, may_be_local: bool = True) -> None:
        self._folder = cache / "git" / hashlib.sha256(os.fsencode(without_login(url))).hexdigest()[:16]
        # Other users can read a command line, so the URL goes into git's settings by a variable.
        setting = "'remote.origin.url={}'".format(url.replace("'", "'\\''"))
        variables = {
            "GIT_CONFIG_PARAMETERS": f"{os.environ.get('GIT_CONFIG_PARAMETERS', '')} {setting}".strip(),
            "GIT_ALLOW_PROTOCOL": "https:http:ssh:git" + (":file" if may_be_local else ""),
            _URL_VARIABLE: url,
        }
        self.repository = LocalGit(self._folder, os.environ | variables, without_login(url))

    def update(self, *refs: str) -> LocalGit:
        """Fetches all branches and tags, and the refs. Hashes that the clone already has need no fetch."""
        self._folder.mkdir(parents=True, exist_ok=True)
        git = self.repository.git
        with (self._folder / "fleet.lock").open("a") as lock:
            flock(lock.fileno(), fcntl.LOCK_EX)
            git.output("init", "--quiet", "--bare", "--template=")
            if refs and all(re.fullmatch(r"[0-9a-f]{7,}", ref) and git.find(ref).startswith(ref) for ref in refs):
                return self.repository
            self._fetch()
            # Such as pull/12/head, or a commit that no branch leads to.
            for ref in (ref for ref in refs if not ref.startswith("-")):
                if ref.removeprefix("refs/").startswith(("pull/", "merge-requests/")) or not git.find(ref):
                    git.ask(["fetch", "--quiet", "origin", f"+{ref}:refs/{ref.removeprefix('refs/')}"])
        return self.repository

    def _fetch(self) -> None:
        git = self.repository.git
        answer = git.ask(["-c", "gc.auto=0", "fetch", "--quiet", "--prune", "--update-shallow", "origin", *_ALL_REFS])
        if answer.status:
            hint = "check the URL, and that `git ls-remote` reads it without asking for a password"
            raise FleetError(f"git cannot fetch {git.name}", hint, last_lines(without_login(answer.errors), 5))
        head = git.line_if_any("ls-remote", "origin", "HEAD").partition("\t")[0]
        if head and git.find(head):
            git.output("update-ref", "--no-deref", "HEAD", head)


def clone_submodule(cache: Path, parent: LocalGit, url: str, commit: str) -> LocalGit:
    """A relative URL starts at the parent's. As in git, a remote repository may not name one on this machine."""
    own = parent.variables.get(_URL_VARIABLE) or parent.git.line_if_any("config", "remote.origin.url")
    own = own or str(parent.folder)
    if url.startswith(("./", "../")):
        server, path = re.fullmatch(r"(\w+://[^/]*|[^/]+:|)(.*)", own).groups()  # type: ignore[union-attr]
        joined = urljoin(f"file:///{path.strip('/')}/", url).removeprefix("file:///")
        url = server + ("/" if path.startswith("/") else "") + joined
    is_local = _URL_VARIABLE not in parent.variables or own.startswith(("/", "file:"))
    repository = Mirror(url, cache, is_local).update(commit)
    if not repository.git.find(commit):
        raise FleetError(f"the submodule {repository.name} has no commit {commit[:7]}", "push that commit to it")
    return repository
