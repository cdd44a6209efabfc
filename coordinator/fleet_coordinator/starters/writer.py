"""Writes the starter spec, and an example workload if the user gave nothing to run."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, toml_value
from fleet_coordinator.errors import InputError
from fleet_coordinator.starters.environments import projects_in
from fleet_coordinator.starters.needs import Needs, Side, is_named_after, needs_of
from fleet_coordinator.starters.scripts import Source
from fleet_coordinator.starters.sides import is_model, relative_path
from fleet_coordinator.starters.suites.arguments import read_arguments
from fleet_coordinator.starters.suites.drafts import SuiteDraft, draft_suite
from fleet_coordinator.starters.suites.finding import FoundSuite
from fleet_coordinator.wording.names import listed

_WORKLOAD = '''def build(size=100_000):
    """Sets up, and returns the callable to time. Put the code that you want to compare in its place."""
    numbers = [number * 7919 % size for number in range(size)]
    return lambda: sorted(numbers)[size // 2]
'''


@dataclass(frozen=True)
class Starter:
    files: list[Path]
    # What the spec could not reproduce of its sides, and any guess that was made about one.
    notes: list[str]


def _program_lines(what: str, folder: Path, sides: Sequence[Side]) -> Iterator[str]:
    if is_model(what):
        yield str(Remedy({"model": what}))
        yield '# params = { mode = "train", dtype = "bfloat16" }   # `fleet models` lists them'
        if all(side.project != "torch" and not side.is_environment for side in sides):
            yield '# requirements = ["torch==2.9.1"]   # on Linux, the default torch is a CUDA build of about 3 GB'
        return
    file, function = _file_and_function(what)
    path = relative_path(folder, file)
    if not _is_python(file):
        runner = [] if os.access(file, os.X_OK) else ["sh"]
        yield str(Remedy({"command": [*runner, os.path.join(".", path)], "files": [path]}))
        return
    source = Source(Path(file))
    if not function or source.is_test(function):
        source.check_runs()
    if function or source.is_workload:
        yield str(Remedy({"workload": f"{path}:{function or 'build'}"}))
    else:
        yield str(Remedy({"script": path}))
        yield '# args = ["--steps", "100"]'
        yield "# To judge it by a figure that it prints, and to end a long job after its steady part:"
        yield '# metrics.speed = { pattern = \'([0-9.]+) samples/s\', unit = "samples/s", better = "higher" }'
        yield "# window = { skip = 5, count = 20 }"
    needs = needs_of(Path(file), sides)
    # Requirements would go on top of an environment, so each variant then gets only those that it lacks.
    has_environment = any(side.is_environment for side in sides)
    yield from _dependency_lines(replace(needs, projects=set()) if has_environment else needs, folder)


def _file_and_function(what: str) -> tuple[str, str]:
    file, _, function = what.partition(".py:")
    return f"{file}.py" if function else file, function


def _is_python(file: str) -> bool:
    return file.endswith(".py") or b"python" in Path(file).read_bytes().partition(b"\n")[0]


def _with_imports(side: Side, file: str, imported: Iterable[str]) -> Side:
    """Adds the packages that the file imports and the side lacks, or a note where adding them could mislead."""
    listed_projects = projects_in(side.contents) if side.contents else set()
    lacking = [
        each for each in sorted(imported) if not any(is_named_after(each, project) for project in listed_projects)
    ]
    if not lacking or (side.is_environment and not side.contents):
        return side
    # A whole list may have the module under another name, and pip's build would replace one that conda brings along.
    if side.contents and (side.contents.conda or side.contents.listing.pip_extent != "wishes"):
        note = f"{side.settings['environment']}: {file} seems to need {listed(lacking)}, which it does not list"
        return replace(side, notes=(*side.notes, f"{note}; add any that is missing to `requirements`"))
    return replace(side, settings=side.settings | {"requirements": [*side.settings.get("requirements", ()), *lacking]})


def _dependency_lines(needs: Needs, folder: Path) -> Iterator[str]:
    if needs.files:
        yield str(Remedy({"files": [os.path.relpath(path, folder) for path in needs.files]}))
    for path in needs.left_out:
        yield f"# {path.name} is not shipped, since it would hide the module that the sides install."
    if needs.projects:
        yield f"{Remedy({'requirements': sorted(needs.projects)})}   # guessed from its imports: check the names"


def _shared_project(sides: Sequence[Side]) -> str | None:
    """Returns the `project` if every side builds the same one. Otherwise it belongs in the variants."""
    projects = {side.settings.get("project") for side in sides}
    return projects.pop() if len(projects) == 1 else None


def _names(sides: Sequence[Side]) -> list[str]:
    releases = [side for side in sides if not (side.is_built or side.is_environment)]
    is_one_project = len({side.project for side in releases}) == 1
    names = [side.version if is_one_project or side not in releases else side.project for side in sides]
    # old/uv.lock and new/uv.lock are told apart by their folders.
    folders = [Path(side.settings.get("environment", "").removeprefix("host:")).parent.name for side in sides]
    return [
        folder if names.count(name) > 1 and folders.count(folder) == 1 and folder.strip(".~") else name or "environment"
        for name, folder in zip(names, folders, strict=True)
    ]


def _variant_lines(sides: Sequence[Side], is_suite: bool) -> Iterator[str]:
    shared = _shared_project(sides)
    if len(sides) < 2:
        yield from (str(Remedy(side.settings)) for side in sides)
        yield from ("", "# To compare, name variants. The first is the baseline.")
        if shared and is_suite:
            yield from ("# [variants.old]", '# ref = "main"', "# [variants.new]")
        elif shared:
            yield from ("# [variants.old]", '# build.env.CFLAGS = "-O2"')
            yield from ("# [variants.new]", '# build.env.CFLAGS = "-O3"')
        else:
            yield from ("# [variants.old]", '# requirements = ["numpy==2.2.6"]')
            yield from ("# [variants.new]", '# requirements = ["numpy==2.3.0"]')
        return
    if shared:
        yield f"{Remedy({'project': shared})}   # built on each host"
    yield from ("", "# The first variant is the baseline.")
    names = _names(sides)
    for index, (name, side) in enumerate(zip(names, sides, strict=True)):
        label = name if len(set(names)) == len(names) else f"{name}-{index + 1}"
        own = {key: value for key, value in side.settings.items() if not (shared and key == "project")}
        if index:
            yield ""
        yield from (f"[variants.{toml_value(label)}]", str(Remedy(own)) or "# No `ref`: the project as it is now.")


def _for_program(program: str, folder: Path, sides: list[Side]) -> tuple[list[str], list[Side]]:
    lines, file = [*_program_lines(program, folder, sides)], _file_and_function(program)[0]
    if not is_model(program) and any(side.is_environment for side in sides) and _is_python(file):
        sides = [_with_imports(side, file, needs_of(Path(file), [side]).projects) for side in sides]
    return lines, sides


def _for_suite(draft: SuiteDraft, folder: Path) -> tuple[list[str], list[Side]]:
    needs, sides = draft.needs, draft.sides
    if any(side.is_environment for side in sides):
        sides = [_with_imports(side, draft.settings["suite"], draft.imports_of(side)) for side in sides]
        needs = replace(needs, projects=set())
    lines = [str(Remedy(draft.settings))]
    if "select" not in draft.settings:
        lines.append('# select = ["*sort*"]   # patterns for the names of the benchmarks to run')
    if draft.timeout_seconds:
        lines.append(f'measure.timeout = "{draft.timeout_seconds:g}s"')
    lines += _dependency_lines(replace(needs, projects=set()), folder)
    if requirements := sorted({*needs.projects, *draft.requirements}):
        names = listed(sorted(needs.projects)) if draft.requirements else "the names"
        guessed = f"   # guessed from its code: check {names}" if needs.projects else ""
        lines.append(f"{Remedy({'requirements': requirements})}{guessed}")
    return lines, sides


def write_starter(words: Sequence[str], output: Path) -> Starter:
    """Writes a spec for the arguments of `fleet init`."""
    folder = output.parent
    what, sides = read_arguments(words, folder)
    files, notes = dict[Path, str](), list[str]()
    if isinstance(what, FoundSuite):
        draft = draft_suite(what, sides, folder)
        (lines, sides), notes = _for_suite(draft, folder), draft.notes
    elif what:
        lines, sides = _for_program(what, folder, sides)
    else:
        lines, files = ['workload = "bench.py:build"'], {folder / "bench.py": _WORKLOAD}
    lines += ['# hosts = ["local", "user@machine"]   # anything that ssh takes', "# threads = 1"]
    files = {output: "\n".join([*lines, *_variant_lines(sides, isinstance(what, FoundSuite))]) + "\n"} | files
    for path in (path for path in files if os.path.lexists(path)):
        raise InputError(
            f"{path} exists already", "name another file with -o" if path == output else f"run `fleet init {path}`"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}", "name another file with -o") from None
    return Starter(list(files), [*notes, *(note for side in sides for note in side.notes)])
