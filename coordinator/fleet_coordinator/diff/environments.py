"""Compares two environment files or folders, of any forms. They hold no timings, so they give only differences."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from secrets import token_hex
from typing import Self

from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.warnings import Warning
from fleet_coordinator.diff.dumps import masked_variable
from fleet_coordinator.diff.packages import Package, channel_name, differ, packages_of
from fleet_coordinator.spec.environments.addresses import without_secrets
from fleet_coordinator.spec.environments.contents import Contents, contents_of
from fleet_coordinator.spec.environments.listing import Listing
from fleet_coordinator.wording.names import listed
from fleet_proto.privacy.secrets import Secrets

_AFFECTS_SPEED = re.compile(
    r"blas|lapack|blis|mkl|openmp|(^|-)(lib)?[gi]?omp$|tbb|cud(a|nn)|nccl|^nvidia-|rocm|triton|flash-att|xformers|vllm"
    r"|malloc|fftw|onednn|^(py)?torch$|^tensorflow|^jax(lib)?$|^onnxruntime|^num(py|ba|expr)(-base)?$|^llvmlite$"
    r"|^(scipy|pandas|polars|pyarrow|scikit-learn|transformers|cython|uvloop|python|python-abi|platform)$"
)
# `pip freeze` and locks leave these out, though an environment may have them.
_INSTALLERS = ("pip", "setuptools", "wheel", "distribute")
_WITH_VARIABLES = ("environment.yml", "conda environment")
_MOST_UNLISTED = 20
UNLISTED = "not listed"


def affects_speed(difference: Difference) -> bool:
    return difference.kind == "variable" or bool(_AFFECTS_SPEED.search(difference.name.replace("_", "-")))


@dataclass
class EnvironmentDiff:
    names: tuple[str, str]
    sides: tuple[Contents, Contents]
    # Those that often affect speed come first.
    differences: list[Difference] = field(default_factory=list)
    # What one side has, where the other side's file cannot show that it is absent.
    unlisted: list[Difference] = field(default_factory=list)
    # The packages that one side leaves open, within a range that allows the other side's version.
    undecided: list[str] = field(default_factory=list)
    same: int = 0

    @classmethod
    def of(cls, baseline: Listing, candidate: Listing, names: tuple[str, str]) -> Self:
        ours, theirs = contents_of((baseline, candidate))
        found = cls(names, (ours, theirs))
        found._compare_packages()
        found.differences += [each for each in found._settings() if each.baseline != each.candidate]
        for rows in (found.differences, found.unlisted):
            rows.sort(key=lambda each: (not affects_speed(each), None in (each.baseline, each.candidate), each.name))
        return found

    def _compare_packages(self) -> None:
        ours, theirs = map(packages_of, self.sides)
        is_mixed = bool(self.sides[0].conda) != bool(self.sides[1].conda)
        for project in sorted(ours | theirs):
            pair = ours.get(project), theirs.get(project)
            present = [each for each in pair if each]
            name = project if len({each.name for each in present}) > 1 else present[0].name
            names_manager = is_mixed or len({each.manager for each in present}) > 1
            one, other = (each.text(names_manager, name) if each else None for each in pair)
            if len(present) == 1:
                lacking = self.sides[pair.index(None)]
                if _would_list(lacking, present[0]):
                    self.differences.append(Difference("package", name, one, other))
                elif project not in _INSTALLERS:
                    self.unlisted.append(Difference("package", name, one, other))
            elif verdict := differ(*present):
                if one == other:
                    one, other = (f"{one}, file {min(each.hashes, default='')[:8]}" for each in present)
                self.differences.append(Difference("package", name, one, other))
            elif verdict is None:
                self.undecided.append(name)
            else:
                self.same += 1

    def _settings(self) -> Iterator[Difference]:
        ours, theirs = (side.listing for side in self.sides)
        if ours.subdirs and theirs.subdirs:
            yield Difference("setting", "platform", self.sides[0].subdir, self.sides[1].subdir)
        if ours.requires_python and theirs.requires_python:
            yield Difference("setting", "requires-python", ours.requires_python, theirs.requires_python)
        # Other forms give each package's channel instead.
        if ours.form == theirs.form == "environment.yml":
            one, other = (", ".join(map(channel_name, each.channels)) or None for each in (ours, theirs))
            yield Difference("setting", "channels", one, other)
        for key in ("index_url", "extra_index_urls", "find_links"):
            one, other = (_urls(each.settings.get(key)) for each in (ours, theirs))
            yield Difference("setting", key, one, other)
        # The salt is random, so a secret's placeholder shows only that the two values differ.
        secrets, tables = Secrets(token_hex()), [_variables(each) for each in (ours, theirs)]
        for name in sorted(tables[0] | tables[1]):
            one, other = (each.get(name) and masked_variable(name, each[name], secrets) for each in tables)
            if ours.form in _WITH_VARIABLES and theirs.form in _WITH_VARIABLES:
                yield Difference("variable", name, one, other)
            else:
                self.unlisted.append(Difference("variable", name, one, other))

    @property
    def shown(self) -> list[Difference]:
        """The differences, and then what only one side lists. Of many such rows, only those for speed are kept."""
        is_short = len(self.unlisted) <= _MOST_UNLISTED
        return self.differences + [
            replace(each, baseline=UNLISTED) if each.baseline is None else replace(each, candidate=UNLISTED)
            for each in self.unlisted
            if is_short or affects_speed(each)
        ]

    @property
    def warnings(self) -> list[Warning]:
        found = []
        for place, (name, side) in enumerate(zip(self.names, self.sides, strict=True)):
            listing = side.listing
            unlisted = [each.name for each in self.unlisted if (each.baseline, each.candidate)[place] is None]
            if "python" in unlisted:
                unlisted.remove("python")
                found.append(Warning("missing-evidence", f"{name} does not say which Python it has"))
            if unlisted:
                text = f"{name} {_limit(listing)}, so it cannot show that it lacks {listed(unlisted)}"
                found.append(Warning("missing-evidence", text))
            if len(listing.subdirs) > 1 or (listing.pip_extent == "lock" and not listing.conda):
                python = "" if listing.conda else f" and Python {side.python}"
                found.append(
                    Warning(
                        "one-platform", f"{name} may serve several platforms, and was read for {side.subdir}{python}"
                    )
                )
            found += [Warning("left-out", text) for text in listing.omissions]
        if self.undecided:
            text = f"one side gives no exact version of {listed(self.undecided)}, so the two may differ there too"
            found.append(Warning("missing-evidence", text))
        return found


def _is_partial(listing: Listing) -> bool:
    return listing.pip_extent == "wishes" or bool(listing.conda and listing.conda_extent == "wishes")


def _would_list(side: Contents, package: Package) -> bool:
    """Whether the side's file would list this package of the other side, if it were installed."""
    listing = side.listing
    if package.name == "python" or _is_partial(listing):
        return False
    if package.name in _INSTALLERS:
        return bool(listing.conda) or listing.form in ("venv", "pip list")
    if package.manager != "conda":
        return listing.form != "conda list --explicit" or bool(side.pip)
    # pip's lists are also made in conda environments, where they show none of the native libraries.
    is_for_python = bool(re.match(r"(\w+_)?py(\d|h|_)", package.build))
    return bool(listing.conda) or is_for_python or listing.form == "venv" or listing.pip_extent == "lock"


def _limit(listing: Listing) -> str:
    if _is_partial(listing):
        return "lists only some of its packages"
    return "lists no more than conda's packages" if listing.conda else "lists no more than pip's packages"


def _urls(value: object) -> str | None:
    return without_secrets(", ".join(value) if isinstance(value, list) else str(value)) if value else None


def _variables(listing: Listing) -> dict[str, str]:
    table = listing.settings.get("env")
    return {name: value.replace("$$", "$") for name, value in table.items()} if isinstance(table, dict) else {}
