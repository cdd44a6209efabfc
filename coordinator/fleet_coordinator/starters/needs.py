"""Where each module that a script imports is to come from: a side, the script's own files, or an index."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import InputError
from fleet_coordinator.starters.projects import Checkout, checkout_around, is_named_after, module_in, project_of
from fleet_coordinator.starters.scripts import imports, parse


@dataclass(frozen=True)
class Side:
    project: str
    version: str
    settings: dict[str, Any]
    # Known only of a wheel on this machine.
    modules: set[str] | None = None

    def provides(self, module: str, checkout: Checkout) -> bool:
        if self.modules:
            return module in self.modules
        return is_named_after(module, self.project) or (checkout.name == self.project and checkout.provides(module))


@dataclass
class Needs:
    projects: set[str] = field(default_factory=set)
    files: list[Path] = field(default_factory=list)
    # Modules beside the script that would hide a side's, and so stay behind.
    left_out: list[Path] = field(default_factory=list)


def needs_of(script: Path, sides: Sequence[Side]) -> Needs:
    """Follows the imports of the script's own modules too."""
    needs, checkout = Needs(), checkout_around(script)
    sources, seen = [script], set(sys.stdlib_module_names)
    for source in sources:
        for module in sorted(set(imports(parse(source))) - seen):
            seen.add(module)
            beside = module_in(script.parent, module)
            if provider := next((side for side in sides if side.provides(module, checkout)), None):
                if beside == script:
                    raise InputError(
                        f"{script} would be imported in place of the module `{module}` of {provider.project}",
                        f"rename it, for example to {script.with_name(f'bench_{script.name}')}",
                    )
                if beside:
                    needs.left_out.append(beside)
            elif beside is None:
                needs.projects.add(project_of(module))
            elif beside != script:
                needs.files.append(beside)
                sources += sorted(beside.rglob("*.py")) if beside.is_dir() else [beside]
    needs.projects -= {side.project for side in sides}
    return needs
