"""Mixes two versions of a package: the *base*, with some statements and files from the *donor*.

Moved code may use imports, helpers, methods and modules that the base lacks. Those are brought along.
"""

import io
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fleet_coordinator.packages.code.comparison import Comparison
from fleet_coordinator.packages.code.splicing import spliced
from fleet_coordinator.packages.code.statements import Import, Statement, flattened
from fleet_coordinator.packages.code.versions import Module, is_test, module_path

# A file, and the name of a statement in it or "" for all of it.
Place = tuple[str, str]

# The name that `from __future__ import annotations` binds.
_LAZY_ANNOTATIONS = "annotations"
# A method that more files define is too common a name to be brought from all of them.
_MOST_DEFINING_FILES = 8


@dataclass(frozen=True)
class Mixture:
    # A zip of the files to write. Equal mixtures give equal bytes.
    archive: bytes
    removed: list[str]


class Mixer:
    def __init__(self, comparison: Comparison, is_reversed: bool) -> None:
        """The base is the slow version, or in reverse the fast one."""
        self._comparison, self._is_reversed = comparison, is_reversed
        versions = comparison.slow, comparison.fast
        self._base, self._donor = versions[::-1] if is_reversed else versions
        self._differing = set(comparison.files)

    def _modules(self, path: str) -> tuple[Module, Module] | None:
        """Returns the base's version of a file and the donor's."""
        modules = self._comparison.modules(path)
        return modules and (modules if self._is_reversed else (modules[1], modules[0]))

    def needs(self, path: str, name: str) -> list[str]:
        """Returns the file's other statements that move along with this one, except for additions that it only uses."""
        modules = self._modules(path)
        assert modules
        found = [name]
        for each in found:
            found += [other for other in dict.fromkeys(_needed_in_file(*modules, each)) if other not in found]
        inherited = {member for each in found for member in _pulled_up(*modules, each)}
        return [other for other in found[1:] if other in modules[0].named or other in inherited]

    def mix(self, places: Iterable[Place]) -> Mixture:
        waiting, names = list(places), dict[str, set[str]]()
        # With every file replaced there is nothing to bring, and no need to read them.
        kept = self._differing - {path for path, name in waiting if not name}
        is_whole = all(is_test(path) or self._comparison.is_equivalent(path) for path in kept)
        while waiting:
            path, name = waiting.pop()
            if path in self._differing and name not in names.setdefault(path, set()):
                names[path].add(name)
                waiting += [] if is_whole else self._brought(path, name)
        removed = sorted(path for path in names if path not in self._donor.files)
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as files:
            for path in sorted(names.keys() - removed):
                modules = None if "" in names[path] else self._modules(path)
                text = modules and spliced(modules[0].statements, modules[1].statements, names[path])
                content = self._donor.read(path) if text is None else text.encode()
                files.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED, compresslevel=1)
        return Mixture(archive.getvalue(), removed)

    def _brought(self, path: str, name: str) -> Iterator[Place]:
        if path not in self._base.files:
            folders = path.split("/")[:-1]
            for folder in ("/".join(folders[: depth + 1]) for depth in range(len(folders))):
                if f"{folder}/__init__.py" not in self._base.files:
                    yield f"{folder}/__init__.py", ""
        if not (modules := self._modules(path)):
            return
        base, donor = modules
        if name:
            yield from ((path, other) for other in _needed_in_file(base, donor, name))
        for statement in _moved(base, donor, name) if name else flattened(donor.statements):
            for wanted in statement.uses.imports:
                yield from self._imported(wanted, path)
            for attribute in statement.uses.attributes:
                yield from self._new_definitions(attribute)

    def _imported(self, wanted: Import, importer: str) -> Iterator[Place]:
        """Yields what the base lacks for an import to succeed."""
        module = module_path(wanted, importer)
        for each in (module, f"{module}/{wanted.name}"):
            if (path := self._donor.file_of(each)) and not self._base.file_of(each):
                yield path, ""
        path = self._base.file_of(module)
        if path and path in self._differing and (modules := self._modules(path)):
            base, donor = modules
            if wanted.name not in base.definers:
                yield from ((path, name) for name in donor.definers.get(wanted.name, ()) if name not in base.named)

    def _new_definitions(self, attribute: str) -> Iterator[Place]:
        """Yields the donor's definitions of this name, if the base has none anywhere."""
        paths = self._donor.definitions.get(attribute, set())
        if attribute in self._base.definitions or len(paths) > _MOST_DEFINING_FILES:
            return
        for path in paths:
            if path in self._base.files and (modules := self._modules(path)) and attribute not in modules[0].words:
                yield from ((path, name) for name in _definers(modules[1], attribute))


def _moved(base: Module, donor: Module, name: str) -> Iterable[Statement]:
    """Returns the donor's statements that move under a name. A class that both versions have keeps its members."""
    return donor.named.get(name, ()) if base.is_class(name) else donor.with_members(name)


def _definers(module: Module, word: str) -> list[str]:
    """Returns the statements that define a name in the module or in any of its classes."""
    return [name for key, names in module.definers.items() if key.rpartition(".")[2] == word for name in names]


def _mentions(module: Module, user: str, binds: set[str], is_member: bool) -> bool:
    """Whether the statements with the name `user` need any of these names."""
    evaluates_annotations = _LAZY_ANNOTATIONS not in module.definers
    return any(
        binds & uses.names
        or (is_member and binds & uses.attributes)
        or (evaluates_annotations and binds & uses.annotations)
        for uses in (statement.uses for statement in module.named.get(user, ()))
    )


def _pulled_up(base: Module, donor: Module, name: str) -> list[str]:
    """Returns the members that a class has in one version, and in the other inherits from a new base class."""
    if not (base.is_class(name) and donor.is_class(name)):
        return []
    found = []
    for owner, heir in ((base, donor), (donor, base)):
        parents = heir.named[name][-1].uses.names - owner.named[name][-1].uses.names
        members = (member for member in owner.named[name][-1].members or () if member.name not in heir.named)
        found += [m.name for m in members if any(f"{p}.{word}" in heir.definers for p in parents for word in m.binds)]
    return found


def _needed_in_file(base: Module, donor: Module, name: str) -> Iterator[str]:
    # Without its base classes or without those members, a class would act as it does in neither version.
    yield from _pulled_up(base, donor, name)
    if name in _pulled_up(base, donor, name.rpartition(".")[0]):
        yield name.rpartition(".")[0]
    if name not in donor.named:
        # What is removed must not be used any more.
        binds = {word for statement in base.named.get(name, ()) for word in statement.binds}
        for other in base.named:
            if _mentions(base, other, binds, "." in name) and not _mentions(donor, other, binds, "." in name):
                scope = other.rpartition(".")[0]
                yield scope if scope in base.named and scope not in donor.named else other
        return
    scope = "".join(name.rpartition(".")[:2])
    for uses in (statement.uses for statement in _moved(base, donor, name)):
        notes = {_LAZY_ANNOTATIONS} if uses.annotations and _LAZY_ANNOTATIONS in donor.definers else uses.annotations
        for key in {prefix + word for word in uses.names | notes for prefix in ("", scope)} - base.definers.keys():
            yield from donor.definers.get(key, ())
        for word in (uses.attributes | uses.stores) - base.words.keys():
            yield from _definers(donor, word)
            yield from _initialisers(donor, word, scope)


def _initialisers(donor: Module, attribute: str, scope: str) -> Iterator[str]:
    """Yields the statements that give a class's instances an attribute, or room for it."""
    for name in (f"{scope}{each}" for each in ("__init__", "__new__", "__post_init__", "__slots__")):
        for statement in donor.named.get(name, ()):
            if attribute in statement.uses.stores or (name.endswith("__slots__") and attribute in statement.text):
                yield name
