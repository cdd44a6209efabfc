"""fleet's own clones of git URLs. They use the user's credentials, and store none."""

import fcntl
import hashlib
import os
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fleet_proto.errors import FleetError, last_lines
from fleet_proto.flocks import flock
from fleet_proto.trees.git import LocalGit

_ALL_REFS = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
_URL_VARIABLE = "FLEET_GIT_URL"
_GIVE_LOGIN = '!f() { printf "username=%s\\npassword=%s\\n" "$FLEET_GIT_USER" "$FLEET_GIT_PASSWORD"; }; f'
# Without these, git waits for ever for a server that has gone silent.
_PATIENCE = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "300"}


def without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url)


def _remote_variables(url: str) -> dict[str, str]:
    """Makes the URL git's `origin`. Its password stays off command lines, and out of the user's credential store."""
    parts, settings, variables = urlsplit(url), [("remote.origin.url", url)], {_URL_VARIABLE: url}
    if parts.scheme in ("http", "https") and parts.password:
        helper = f"credential.{parts.scheme}://{parts.netloc.rpartition('@')[2]}.helper"
        settings = [("remote.origin.url", without_login(url)), (helper, ""), (helper, _GIVE_LOGIN)]
        variables |= {"FLEET_GIT_USER": unquote(parts.username or ""), "FLEET_GIT_PASSWORD": unquote(parts.password)}
    words = ("'{}'".format(f"{key}={value}".replace("'", "'\\''")) for key, value in settings)
    return variables | {
        "GIT_CONFIG_PARAMETERS": " ".join([os.environ.get("GIT_CONFIG_PARAMETERS", ""), *words]).strip()
    }


class Mirror:
    def __init__(self, url: str, cache: Path, may_be_local: bool = True) -> None:
        self._folder = cache / "git" / hashlib.sha256(os.fsencode(without_login(url))).hexdigest()[:16]
        protocols = {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git" + (":file" if may_be_local else "")}
        variables = {**_PATIENCE, **os.environ, **protocols, **_remote_variables(url)}
        self.repository = LocalGit(self._folder, variables, without_login(url))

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
        url = server + posixpath.normpath(f"{path}/{url}" if server else parent.folder / path / url)
    is_local = _URL_VARIABLE not in parent.variables or own.startswith(("/", "file:"))
    repository = Mirror(url, cache, is_local).update(commit)
    if not repository.git.find(commit):
        raise FleetError(f"{repository.name} has no commit {commit[:7]}", "push that commit to it")
    return repository
