"""What `fleet gc` prints: the space that it freed here and on each host."""

from fleet_cli.render.documents.encoding import Document
from fleet_cli.render.errors import error_text
from fleet_cli.render.text import table
from fleet_coordinator.hosts.saved import HostState
from fleet_coordinator.store.garbage import Freed
from fleet_coordinator.wording.units import size

_WHY_SKIPPED = {"on demand": "cleaned only if named, since it needs an allocation", "not deployed": "it has no agent"}


def gc_document(here: Freed | None, states: list[HostState]) -> Document:
    own = here and {"freed_bytes": here.bytes, "kept_runs": here.running, "kept_wheel_bytes": here.kept_wheel_bytes}
    return {
        "coordinator": own,
        "lost_wheels": [{"run": run, "wheels": names} for run, names in (here.lost_wheels if here else {}).items()],
        "hosts": [
            {
                "host": state.host.name,
                "status": state.status,
                "error": error_text(state.error.problem) if state.error else None,
                "freed_bytes": state.collected.freed_bytes if state.collected else None,
                "kept_runs": list(state.collected.kept_runs) if state.collected else [],
            }
            for state in states
        ],
    }


def gc_lines(here: Freed | None, states: list[HostState]) -> list[str]:
    def row(name: str, freed: int, runs: list[str]) -> list[str]:
        return [name, size(freed), f"kept what is needed by run {', '.join(runs)}" if runs else ""]

    rows = [["", "freed", ""], *([row("coordinator", here.bytes, here.running)] if here else [])]
    for state in states:
        if state.collected:
            rows.append(row(state.host.name, state.collected.freed_bytes, list(state.collected.kept_runs)))
        else:
            rows.append([state.host.name, "–", _WHY_SKIPPED.get(state.status, state.status)])
    lines = table(rows, right=[1]) + lost_lines(here.lost_wheels if here else {}, "has lost")
    if here and here.kept_wheel_bytes:
        kept = f"Runs keep {size(here.kept_wheel_bytes)} of wheels that may be their only copies"
        lines.append(f"{kept}; `fleet gc --wheels` removes those too.")
    return lines


def lost_lines(lost: dict[str, list[str]], verb: str) -> list[str]:
    return [f"run {run} {verb} {', '.join(names)}" for run, names in lost.items()]
