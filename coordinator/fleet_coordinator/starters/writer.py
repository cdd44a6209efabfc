"""Writes the starter spec, and an example workload if the user gave nothing to run."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, toml_value
from fleet_coordinator.errors import InputError
from fleet_coordinator.starters.needs import Needs, Side, needs_of
from fleet_coordinator.starters.scripts import Source
from fleet_coordinator.starters.sides import is_model, read_words, relative_path

_WORKLOAD = '''def build(size=100_000):
    """Sets up, and returns the callable to time. Put the code that you want to compare in its place."""
    numbers = [number * 7919 % size for number in range(size)]
    return lambda: sorted(numbers)[size // 2]
'''


def _program_lines(what: str, folder: Path, sides: Sequence[Side]) -> Iterator[str]:
    if is_model(what):
        yield str(Remedy({"model": what}))
        yield '# params = { mode = "train", dtype = "bfloat16" }   # `fleet models` lists them'
        if all(side.project != "torch" for side in sides):
            yield '# requirements = ["torch==2.9.1"]   # on Linux, the default torch is a CUDA build of about 3 GB'
        return
    file, _, function = what.partition(".py:")
    if function:
        file += ".py"
    path = relative_path(folder, file)
    if not file.endswith(".py") and b"python" not in Path(file).read_bytes().partition(b"\n")[0]:
        runner = [] if os.access(file, os.X_OK) else ["sh"]
        yield str(Remedy({"command": [*runner, os.path.join(".", path)], "files": [path]}))
        return
    source = Source(Path(file))
    if function:
        source.check_builds(function)
    else:
        source.check_runs()
    if function or source.is_workload:
        yield str(Remedy({"workload": f"{path}:{function or 'build'}"}))
    else:
        yield str(Remedy({"script": path}))
        yield '# args = ["--steps", "100"]'
        yield "# To judge it by a figure that it prints, and to end a long job after its steady part:"
        yield '# metrics.speed = { pattern = \'([0-9.]+) samples/s\', unit = "samples/s", better = "higher" }'
        yield "# window = { skip = 5, count = 20 }"
    yield from _dependency_lines(needs_of(Path(file), sides), folder)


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


def _variant_lines(sides: Sequence[Side]) -> Iterator[str]:
    shared = _shared_project(sides)
    if len(sides) < 2:
        yield from (str(Remedy(side.settings)) for side in sides)
        yield from ("", "# To compare, name variants. The first is the baseline.")
        if shared:
            yield from ("# [variants.old]", '# build.env.CFLAGS = "-O2"')
            yield from ("# [variants.new]", '# build.env.CFLAGS = "-O3"')
        else:
            yield from ("# [variants.old]", '# requirements = ["numpy==2.2.6"]')
            yield from ("# [variants.new]", '# requirements = ["numpy==2.3.0"]')
        return
    if shared:
        yield f"{Remedy({'project': shared})}   # built on each host"
    yield from ("", "# The first variant is the baseline.")
    is_one_project = len({side.project for side in sides if not side.is_built}) == 1
    names = [side.version if is_one_project or side.is_built else side.project for side in sides]
    for index, (name, side) in enumerate(zip(names, sides, strict=True)):
        label = name if len(set(names)) == len(names) else f"{name}-{index + 1}"
        own = {key: value for key, value in side.settings.items() if not (shared and key == "project")}
        if index:
            yield ""
        yield from (f"[variants.{toml_value(label)}]", str(Remedy(own)) or "# No `ref`: the project as it is now.")


def write_starter(words: Sequence[str], output: Path) -> list[Path]:
    """Writes a spec for the arguments of `fleet init`, and returns the paths of the files that it wrote."""
    folder = output.parent
    program, sides = read_words(words, folder)
    files = {} if program else {folder / "bench.py": _WORKLOAD}
    lines = [*_program_lines(program, folder, sides)] if program else ['workload = "bench.py:build"']
    lines += ['# hosts = ["local", "user@machine"]   # anything that ssh takes', "# threads = 1"]
    files = {output: "\n".join([*lines, *_variant_lines(sides)]) + "\n"} | files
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
    return list(files)
