"""Works out where each module that a script imports comes from: a compared package, a local file, or an index."""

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
    """One of the wheels or versions to compare, which becomes a variant."""

    project: str
    version: str
    settings: dict[str, Any]
    # The top-level modules, which are known only for a wheel on this machine.
    modules: set[str] | None = None

    def provides(self, module: str, checkout: Checkout) -> bool:
        if self.modules:
            return module in self.modules
        return is_named_after(module, self.project) or (checkout.name == self.project and checkout.provides(module))


@dataclass
class Needs:
    projects: set[str] = field(default_factory=set)
    files: list[Path] = field(default_factory=list)
    # Modules next to the script that are not shipped, since they would shadow a compared package.
    left_out: list[Path] = field(default_factory=list)


def needs_of(script: Path, sides: Sequence[Side]) -> Needs:
    """Returns the packages and files that a script needs, following the imports of its local modules too."""
    needs, checkout = Needs(), checkout_around(script)
    sources, seen = [script], set(sys.stdlib_module_names)
    for source in sources:
        for module in sorted(set(imports(parse(source))) - seen):
            seen.add(module)
            local = module_in(script.parent, module)
            if provider := next((side for side in sides if side.provides(module, checkout)), None):
                if local == script:
                    raise InputError(
                        f"{script} would be imported in place of the module `{module}` of {provider.project}",
                        f"rename it, for example to {script.with_name(f'bench_{script.name}')}",
                    )
                if local:
                    needs.left_out.append(local)
            elif local is None:
                needs.projects.add(project_of(module))
            elif local != script:
                needs.files.append(local)
                sources += sorted(local.rglob("*.py")) if local.is_dir() else [local]
    needs.projects -= {side.project for side in sides}
    return needs
