"""Hosts side by side."""

from fleet_cli.render import units
from fleet_cli.render.documents import Document
from fleet_cli.render.errors import error_text
from fleet_cli.render.text import styled, table
from fleet_coordinator.analysis.cpus import cpu_name, describe_cpu
from fleet_coordinator.hosts import HostState

_COLOURS = {"ready": "green", "failed": "red"}


def hosts_document(states: list[HostState]) -> Document:
    return {"hosts": [_host(state) for state in states]}


def _host(state: HostState) -> Document:
    facts, welcome = state.facts, state.welcome
    return {
        "host": state.host.name,
        "ssh": state.host.ssh or None,
        "status": state.status,
        "error": error_text(state.error.problem) if state.error else None,
        "arch": facts.arch if facts else None,
        "cpu": cpu_name(facts) if facts else None,
        "cpus": len(facts.usable_cpus) or facts.cpu_count if facts else None,
        "memory_bytes": facts.memory_bytes if facts else None,
        "system": facts.distribution or facts.system if facts else None,
        "kernel": facts.kernel if facts else None,
        "libc": f"{facts.libc} {facts.libc_version}" if facts else None,
        "agent": {
            "version": welcome.version,
            "python": welcome.python.version,
            "folder": welcome.folder,
            "pid": welcome.pid,
        }
        if welcome
        else None,
    }


def hosts_lines(states: list[HostState]) -> list[str]:
    rows = [["host", "ssh", "status", "arch", "cpu", "memory", "system", "libc", "python"]]
    for state in states:
        host, facts = _host(state), state.facts
        row = [host["host"], "" if host["ssh"] in (None, host["host"]) else host["ssh"]]
        row.append(styled(state.status, fg=_COLOURS.get(state.status)))
        row += (
            [facts.arch, describe_cpu(facts), units.size(facts.memory_bytes), host["system"], host["libc"]]
            if facts
            else [""] * 5
        )
        rows.append([*row, state.welcome.python.version if state.welcome else ""])
    return table(rows, right=[5])
