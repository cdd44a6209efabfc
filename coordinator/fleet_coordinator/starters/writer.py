"""Writes the starter spec, and an example workload if the user gave nothing to run."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from fleet_coordinator import models
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.starters.needs import Needs, Side, needs_of, wheel_modules
from fleet_coordinator.starters.scripts import Source
from fleet_proto.errors import as_text

_WORKLOAD = '''def build(size=100_000):
    """Sets up, and returns the callable to time. Put the code that you want to compare in its place."""
    numbers = [number * 7919 % size for number in range(size)]
    return lambda: sorted(numbers)[size // 2]
'''


def _relative_path(folder: Path, text: str) -> str:
    if as_text(text) != text:
        raise InputError(f"the name {as_text(text)} is not UTF-8", "rename it")
    if not Path(text).is_file():
        raise InputError(f"{text} does not exist", "give a file's path")
    return os.path.relpath(text, folder)


def _parse_side(word: str, folder: Path) -> Side | None:
    name = unquote(re.split("[?#]", word)[0]).rpartition("/")[2]
    if name.endswith(".whl"):
        try:
            project, version, *_ = parse_wheel_filename(name)
        except InvalidWheelFilename:
            raise InputError(f"{name} is not a wheel's name", "keep the name that its build gave it") from None
        if re.match(r"https?://|host:", word):
            return Side(project, str(version), {"wheel": word})
        return Side(project, str(version), {"wheel": _relative_path(folder, word)}, wheel_modules(Path(word)))
    try:
        requirement = Requirement(word)
    except InvalidRequirement:
        return None
    pinned = "".join(each.version for each in requirement.specifier)
    return Side(canonicalize_name(requirement.name), pinned, {"requirements": [word]}) if pinned else None


def _program_lines(what: str, folder: Path, sides: Sequence[Side]) -> Iterator[str]:
    if what in models.CATALOGUE or re.fullmatch(f"{models.HUB_PREFIX}.+", what):
        yield str(Remedy({"model": what}))
        yield '# params = { mode = "train", dtype = "bfloat16" }   # `fleet models` lists them'
        if all(side.project != "torch" for side in sides):
            yield '# requirements = ["torch==2.9.1"]   # on Linux, the default torch is a CUDA build of about 3 GB'
        return
    file, _, function = what.partition(".py:")
    if function:
        file += ".py"
    if not file.endswith(".py") and not Path(file).is_file():
        hint = suggest(what, models.CATALOGUE, "models")
        raise InputError(f"`{as_text(what)}` is not a file, model, wheel or NAME==VERSION", hint)
    path = _relative_path(folder, file)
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


def _variant_lines(sides: Sequence[Side]) -> Iterator[str]:
    if len(sides) < 2:
        yield from (str(Remedy(side.settings)) for side in sides)
        yield from ("", "# To compare, name variants. The first is the baseline.")
        yield from ("# [variants.old]", '# requirements = ["numpy==2.2.6"]')
        yield from ("# [variants.new]", '# requirements = ["numpy==2.3.0"]')
        return
    yield from ("", "# The first variant is the baseline.")
    names = [side.version if len({each.project for each in sides}) == 1 else side.project for side in sides]
    for index, (name, side) in enumerate(zip(names, sides, strict=True)):
        label = name if len(set(names)) == len(names) else f"{name}-{index + 1}"
        if index:
            yield ""
        yield from (f'[variants."{label}"]', str(Remedy(side.settings)))


def write_starter(words: Sequence[str], output: Path) -> list[Path]:
    """Writes a spec for the arguments of `fleet init`, and returns the paths of the files that it wrote."""
    folder = output.parent
    sides = {word: side for word in words if (side := _parse_side(word, folder))}
    programs = [word for word in words if word not in sides]
    if programs[1:]:
        hint = "give one script or model, and each version to compare as NAME==VERSION"
        raise InputError(f"`{as_text(programs[0])}` and `{as_text(programs[1])}` would both be what to run", hint)
    files = {} if programs else {folder / "bench.py": _WORKLOAD}
    lines = (
        [*_program_lines(programs[0], folder, list(sides.values()))] if programs else ['workload = "bench.py:build"']
    )
    lines += ['# hosts = ["local", "user@machine"]   # anything that ssh takes', "# threads = 1"]
    files = {output: "\n".join([*lines, *_variant_lines(list(sides.values()))]) + "\n"} | files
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
