"""`fleet init`: a first spec, from a script or a model and the wheels or versions to compare."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from fleet_coordinator import models
from fleet_coordinator.analysis.findings.remedy import Remedy
from fleet_coordinator.errors import InputError, suggest
from fleet_proto.errors import as_text

# Modules whose project has another name.
_PROJECTS = {
    "PIL": "pillow",
    "absl": "absl-py",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "google": "protobuf",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_WORKLOAD = '''def build(size=100_000):
    """Sets up, and returns the callable to time. Put the code that you want to compare in its place."""
    numbers = [number * 7919 % size for number in range(size)]
    return lambda: sorted(numbers)[size // 2]
'''


@dataclass(frozen=True)
class _Side:
    project: str
    version: str
    settings: dict[str, Any]


def _from(folder: Path, text: str) -> str:
    if as_text(text) != text:
        raise InputError(f"the name {as_text(text)} is not UTF-8", "rename it")
    if not Path(text).is_file():
        raise InputError(f"{text} does not exist", "give a file's path")
    return os.path.relpath(text, folder)


def _side(word: str, folder: Path) -> _Side | None:
    name = unquote(re.split("[?#]", word)[0]).rpartition("/")[2]
    if name.endswith(".whl"):
        try:
            project, version, *_ = parse_wheel_filename(name)
        except InvalidWheelFilename:
            raise InputError(f"{name} is not a wheel's name", "keep the name that its build gave it") from None
        return _Side(
            project, str(version), {"wheel": word if re.match(r"https?://|host:", word) else _from(folder, word)}
        )
    try:
        requirement = Requirement(word)
    except InvalidRequirement:
        return None
    pinned = "".join(each.version for each in requirement.specifier)
    return _Side(canonicalize_name(requirement.name), pinned, {"requirements": [word]}) if pinned else None


def _parsed(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not Python: {error}", 'any other program is a spec\'s command = "…"') from None


def _imports(node: ast.AST) -> Iterator[str]:
    """Without those in a `try`, which the code can do without."""
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module.partition(".")[0]
    elif not (isinstance(node, ast.Try) and node.handlers):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)


def _needs(script: Path) -> tuple[list[str], list[Path]]:
    """The projects that it imports, and its neighbours that it does, with all that those import."""
    projects, files = set(), [script]
    own: list[Path] = []
    for file in files:
        for module in sorted(set(_imports(_parsed(file))) - sys.stdlib_module_names):
            found = next((path for path in map(script.with_name, (f"{module}.py", module)) if path.exists()), None)
            if found is None:
                projects.add(canonicalize_name(_PROJECTS.get(module, module)))
            elif found not in (script, *own):
                own.append(found)
                files += sorted(found.rglob("*.py")) if found.is_dir() else [found]
    return sorted(projects), own


def _is_workload(path: Path) -> bool:
    """It defines `build`, and calls none of its own functions by itself."""
    body = _parsed(path).body
    statements = [node for node in body if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)]
    own = {node.name for node in body if isinstance(node, ast.FunctionDef)}
    calls = (node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Call))
    return "build" in own and not any(isinstance(call.func, ast.Name) and call.func.id in own for call in calls)


def _what_runs(what: str, folder: Path, compared: set[str]) -> Iterator[str]:
    if what in models.CATALOGUE or re.fullmatch(f"{models.HUB_PREFIX}.+", what):
        yield str(Remedy({"model": what}))
        yield '# params = { mode = "train", dtype = "bfloat16" }   # `fleet models` lists them'
        if "torch" not in compared:
            yield '# requirements = ["torch==2.9.1"]   # on x86_64, the default torch is a CUDA build of about 3 GB'
        return
    file, _, function = what.partition(".py:")
    file += ".py" * bool(function)
    if not file.endswith(".py") and not Path(file).is_file():
        hint = suggest(what, models.CATALOGUE, "models")
        raise InputError(f"`{as_text(what)}` is no file, model, wheel or NAME==VERSION", hint)
    place = _from(folder, file)
    if not file.endswith(".py") and b"python" not in Path(file).read_bytes().partition(b"\n")[0]:
        runner = [] if os.access(file, os.X_OK) else ["sh"]
        yield str(Remedy({"command": [*runner, os.path.join(".", place)], "files": [place]}))
        return
    if function or _is_workload(Path(file)):
        yield str(Remedy({"workload": f"{place}:{function or 'build'}"}))
    else:
        yield str(Remedy({"script": place}))
        yield '# args = ["--steps", "100"]'
        yield "# To judge it by a figure that it prints, and to end a long job after its steady part:"
        yield '# metrics.speed = { pattern = \'([0-9.]+) samples/s\', unit = "samples/s", better = "higher" }'
        yield "# window = { skip = 5, count = 20 }"
    projects, own = _needs(Path(file))
    if own:
        yield str(Remedy({"files": [os.path.relpath(path, folder) for path in own]}))
    if others := [project for project in projects if project not in compared]:
        yield f"{Remedy({'requirements': others})}   # guessed from its imports: check the names"


def _variants(sides: Sequence[_Side]) -> Iterator[str]:
    if len(sides) < 2:
        yield from (str(Remedy(side.settings)) for side in sides)
        yield from ("", "# To compare, name variants. The first is the baseline.")
        yield from ("# [variants.old]", '# requirements = ["numpy==2.2.6"]')
        yield from ("# [variants.new]", '# requirements = ["numpy==2.3.0"]')
        return
    yield from ("", "# The first variant is the baseline.")
    names = [side.version if len({each.project for each in sides}) == 1 else side.project for side in sides]
    for place, (name, side) in enumerate(zip(names, sides, strict=True)):
        label = name if len(set(names)) == len(names) else f"{name}-{place + 1}"
        yield from ([""] * bool(place) + [f'[variants."{label}"]', str(Remedy(side.settings))])


def write_starter(words: Sequence[str], output: Path) -> list[Path]:
    """The files that it wrote."""
    folder = output.parent
    sides = {word: side for word in words if (side := _side(word, folder))}
    whats = [word for word in words if word not in sides]
    if whats[1:]:
        hint = "give one script or model, and each version to compare as NAME==VERSION"
        raise InputError(f"`{as_text(whats[0])}` and `{as_text(whats[1])}` would both be what to run", hint)
    files = {} if whats else {folder / "bench.py": _WORKLOAD}
    compared = {side.project for side in sides.values()}
    lines = [*_what_runs(whats[0], folder, compared)] if whats else ['workload = "bench.py:build"']
    lines += ['# hosts = ["local", "user@machine"]   # anything that ssh takes', "# threads = 1"]
    files = {output: "\n".join([*lines, *_variants(list(sides.values()))]) + "\n"} | files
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
