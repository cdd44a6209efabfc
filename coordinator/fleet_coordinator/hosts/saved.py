"""The work of `fleet deploy`, `hosts`, `gc` and `undeploy` on the saved hosts."""

import asyncio
import contextlib
import copy
import re
import shlex
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.progress import Deploying, Done, Failed, Progress, Step, Working
from fleet_coordinator.spec.pools import host_of
from fleet_coordinator.spec.tags import expand_tags
from fleet_coordinator.store.store import Store
from fleet_deploy.deployer import Deployer, DeployPolicy, LeftoverFolders, NotDeployed, is_local
from fleet_proto.errors import FleetError, as_text
from fleet_proto.schema.agent_pb2 import Collected, CollectRequest, Welcome
from fleet_proto.schema.evidence_pb2 import HostFacts
from fleet_proto.schema.records_pb2 import SavedHost


@dataclass(frozen=True)
class HostState:
    host: SavedHost
    status: Literal["ready", "on demand", "not deployed", "removed", "failed"]
    welcome: Welcome | None = None
    error: FleetError | None = None
    collected: Collected | None = None
    # Folders on other machines that undeploying could not reach.
    unseen: Sequence[str] = ()
    # Folders that undeploying left in place, because they hold files that fleet did not make.
    left: Sequence[str] = ()

    @property
    def facts(self) -> HostFacts | None:
        """The host's current facts, or the saved ones if it was not reached."""
        if self.welcome:
            return self.welcome.facts
        return self.host.facts if self.host.facts.arch and self.status != "removed" else None


@dataclass(frozen=True)
class HostOptions:
    """The options of `fleet deploy`. None keeps the saved value."""

    ssh: str | None = None
    via: str | None = None
    folder: str | None = None
    tags: tuple[str, ...] = ()
    untags: tuple[str, ...] = ()


def address_of(name: str, saved: dict[str, SavedHost]) -> SavedHost:
    """Returns the saved host of this name. Any other name but `local` is taken as an ssh destination."""
    if name not in saved and host_of(name) != name:
        member = copy.deepcopy(address_of(host_of(name), saved))
        member.name = name
        return member
    return saved.get(name) or SavedHost(name=name, ssh="" if name == "local" else name)


def remember(store: Store, agent: Agent) -> None:
    """Saves a host that has an agent, so that `fleet hosts` shows it and `fleet undeploy` can clean it."""
    if not is_local(agent.host) or agent.host.tags:
        _update_from_welcome(agent.host, agent.welcome)
        store.save_host(agent.host)


def remember_use(store: Store, agent: Agent) -> None:
    """Like `remember`, for a run. All allocations of one host add their machines to that host's entry."""
    name = host_of(agent.name)
    if agent.host.via and name in store.saved_hosts():
        store.update_hosts([name], lambda host: _update_from_welcome(host, agent.welcome))
    elif name == agent.name:
        remember(store, agent)


def _update_from_welcome(host: SavedHost, welcome: Welcome) -> None:
    host.facts.CopyFrom(welcome.facts)
    if welcome.folder not in host.machine_folders and not is_local(host):
        host.machine_folders.append(welcome.folder)


class Hosts:
    def __init__(self, store: Store, progress: Progress) -> None:
        self._store = store
        self._progress = progress
        self._saved = store.saved_hosts()
        self._deployer = Deployer(store.home.local_agent, store.home.cache, progress.ask)

    def known(self, names: Sequence[str]) -> list[SavedHost]:
        """Returns the saved hosts with these names or tags. With no names, returns `local` and all saved hosts."""
        known = list(dict.fromkeys(["local", *self._saved]))
        chosen = expand_tags(names, self._saved) or known
        for name in chosen:
            if name not in known:
                raise InputError(f"unknown host: `{name}` is not saved", suggest(name, known, "saved hosts"))
        return [address_of(name, self._saved) for name in chosen]

    async def deploy(self, names: Sequence[str], options: HostOptions) -> list[HostState]:
        names = expand_tags(names, self._saved)
        _check_options(names, options)
        hosts = [address_of(name, self._saved) for name in names]
        for host in hosts:
            if options.via and host.name not in self._saved:
                host.ssh = ""  # With --via, a new name is a label and not an ssh destination.
            for key in ("ssh", "via", "folder"):
                if getattr(options, key) is not None:
                    setattr(host, key, getattr(options, key).strip())
            host.ssh = host.ssh or ("" if host.via or host.name == "local" else host.name)
            host.tags[:] = sorted({*host.tags, *options.tags} - set(options.untags))
            if is_local(host):
                self._store.forget_host(host.name)
        return await self._on_each(hosts, partial(self._visit, deploy="as needed"))

    async def survey(self, names: Sequence[str]) -> list[HostState]:
        states = await self._on_each(self.known(names), partial(self._visit, deploy="never"), skip_scheduled=True)
        # Save all hosts in one commit, since each commit waits for the disk and would delay the other hosts' logins.
        if seen := {state.host.name: state.welcome for state in states if state.welcome}:
            self._store.update_hosts(seen, lambda host: _update_from_welcome(host, seen[host.name]))
        return states

    async def collect(self, names: Sequence[str]) -> list[HostState]:
        """Frees the hosts' caches. A host behind a scheduler takes an allocation, so it is cleaned only if named."""
        visit = partial(self._visit, deploy="use any version", collect=True)
        return await self._on_each(self.known(names), visit, skip_scheduled=not names)

    async def undeploy(self, names: Sequence[str], only_forget: bool) -> list[HostState]:
        stored = set(self._store.run_ids())
        records = (self._store.record(run) for run in self._store.running_runs() if run in stored)
        running = {run.id: [*run.hosts, *(m for group in run.host_groups for m in group.members)] for run in records}

        async def remove(host: SavedHost) -> HostState:
            if run := next((run for run, hosts in running.items() if host.name in map(host_of, hosts)), None):
                raise FleetError(f"its agent is working for a run, {run}", "wait for that run to end, or interrupt it")
            remains = LeftoverFolders()
            if not only_forget:
                report = self._progress.report
                report(Working(host.name, Step.REMOVING_AGENT))
                remains = await self._deployer.undeploy(host, lambda *line: report(Deploying(host.name, *line)))
            self._store.forget_host(host.name)
            return HostState(host, "removed", unseen=remains.unseen, left=remains.left)

        return await self._on_each(self.known(names), remove)

    async def _visit(self, host: SavedHost, deploy: DeployPolicy, collect: bool = False) -> HostState:
        try:
            agent = await Agent.connect(host, self._deployer, self._progress, deploy)
        except NotDeployed:
            return HostState(host, "not deployed")
        async with contextlib.aclosing(agent):
            if collect:  # Cleaning writes nothing to the store, whose disk may be full.
                self._progress.report(Working(agent.name, Step.COLLECTING))
                collected = await agent.call_queued(lambda link: link.stub.Collect(self._collect_request(link.login)))
                return HostState(host, "ready", agent.welcome, collected=collected)
            if deploy == "as needed":
                remember(self._store, agent)
            return HostState(host, "ready", agent.welcome)

    def _collect_request(self, login: str) -> CollectRequest:
        """Lists the ended runs just before the request is sent, since one may be resumed while fleet connects."""
        running = self._store.running_runs()
        return CollectRequest(ended_runs=[run for run in self._store.run_ids() if run not in running], login=login)

    async def _on_each(
        self, hosts: list[SavedHost], act: Callable[[SavedHost], Awaitable[HostState]], skip_scheduled: bool = False
    ) -> list[HostState]:
        """Acts on all hosts at once. `skip_scheduled` skips those behind a scheduler, which take an allocation."""

        async def on_one(host: SavedHost) -> HostState:
            try:
                return HostState(host, "on demand") if skip_scheduled and host.via else await act(host)
            except FleetError as error:
                self._progress.report(Failed(host.name, error))
                return HostState(host, "failed", error=error)
            finally:
                self._progress.report(Done(host.name))

        tasks = [asyncio.create_task(on_one(host)) for host in hosts]
        # Unlike a plain gather, this lets every host finish tidying up after an interrupt.
        await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result() for task in tasks]


def _check_options(names: Sequence[str], options: HostOptions) -> None:
    for name in (name for name in names if host_of(name) != name):
        raise InputError(f"`{name}` is how a pool names an allocation", f"use `{host_of(name)}`, or another name")
    for option in ("ssh", "via", "folder"):
        text = getattr(options, option) or ""
        if as_text(text) != text or "\n" in text:
            raise InputError(f"--{option} must be one line of UTF-8 text", "choose another")
    if ":" in (options.folder or ""):
        raise InputError("--folder cannot have a colon, which would split PATH", "choose another folder")
    try:
        shlex.split(options.via or "")
    except ValueError as error:
        raise InputError(f"--via is not a complete command: {str(error).lower()}", "check its quotes") from None
    if options.ssh is not None and len(names) > 1:
        raise InputError("--ssh gives the address of one host", "run `fleet deploy NAME --ssh USER@HOST` for each")
    if "local" in names and (options.ssh or options.via or options.folder):
        raise InputError("`local` is this machine, and lives in FLEET_HOME", "choose another name for the host")
    if re.search(r"(^|\s)(--pty|-it|-ti|--tty)(\s|$)", options.via or ""):
        raise InputError("--via must not ask for a terminal, which would mangle the stream", "remove that option")
    for tag in options.tags:
        if not re.fullmatch(r"[\w.+-]+", tag):
            raise InputError(f"`{tag}` cannot be a tag", "use letters, digits, dots and dashes, and one --tag for each")
