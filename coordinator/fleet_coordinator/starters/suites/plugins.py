"""Reads pytest's configuration, and guesses the plugins that it and a suite's code need."""

import ast
import configparser
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.settings.suites import PYTEST_CONFIGURATIONS
from fleet_coordinator.spec.toml import read_text

# What gives each plugin away: a fixture, a hook, `@` and a mark, or a key of the configuration and `=`. A trial ignores
# `addopts` and `required_plugins`, and turns off pytest-timeout, so those call for nothing.
_SIGNS = {
    "anyio": r"@anyio|anyio_backend|anyio_mode=",
    "pytest-aiohttp": r"aiohttp_(client|server|raw_server|unused_port)",
    "pytest-asyncio": r"@asyncio|asyncio_\w+=|pytest_asyncio_\w+|unused_(tcp|udp)_port(_factory)?",
    "pytest-datadir": r"shared_datadir",
    "pytest-django": r"@django_db|DJANGO_SETTINGS_MODULE=",
    "pytest-doctestplus": r"doctest_plus=",
    "pytest-env": r"env=",
    "pytest-httpserver": r"httpserver",
    "pytest-httpx": r"httpx_mock",
    "pytest-mock": r"((class|module|package|session)_)?mocker|mock_use_standalone_module=",
    "pytest-rerunfailures": r"@flaky",
    "pytest-trio": r"@trio|trio_mode=",
    "pytest-xdist": r"worker_id|@xdist_group|pytest_xdist_\w+",
    "requests-mock": r"requests_mock",
}
_BUILT_IN = ("pytester",)


def pytest_options(files: Iterable[Path]) -> tuple[Path | None, dict[str, list[str]]]:
    """Returns the configuration that pytest would choose among the files, and the words of each of its keys."""
    candidates = [file for file in files if file.name in PYTEST_CONFIGURATIONS]
    for file in sorted(candidates, key=lambda each: (-len(each.parts), PYTEST_CONFIGURATIONS.index(each.name))):
        try:
            section = _section(file)
        except (InputError, ValueError, AttributeError, configparser.Error):
            continue
        if section is not None:
            texts = {key: " ".join(map(str, v)) if isinstance(v, list) else str(v) for key, v in section.items()}
            return file, {key: text.split() for key, text in texts.items()}
    return None, {}


def _section(file: Path) -> Mapping[str, object] | None:
    text = read_text(file, "pytest's configuration")
    if file.suffix == ".toml":
        table = tomllib.loads(text)
        own = table.get("tool", table).get("pytest")
        return None if own is None else dict(own.get("ini_options", own))
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    return next((dict(parser[name]) for name in ("pytest", "tool:pytest") if name in parser), None)


def named_plugins(tree: ast.Module) -> Iterator[str]:
    """Yields the modules in `pytest_plugins`."""
    for node in tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "pytest_plugins":
            values = (each.value for each in ast.walk(node.value) if isinstance(each, ast.Constant))
            yield from (value for value in values if isinstance(value, str) and value not in _BUILT_IN)


def plugins_for(trees: Iterable[ast.Module], options: dict[str, list[str]]) -> set[str]:
    nodes = [node for tree in trees for node in ast.walk(tree)]
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    defined = {function.name for function in functions}
    takers = (each for each in functions if each.name.startswith("test") or each.decorator_list)
    marks = (node for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("mark"))
    signs = {
        *({argument.arg for function in takers for argument in function.args.args} - defined),
        *(name for name in defined if name.startswith("pytest_")),
        *(f"@{mark.attr}" for mark in marks),
        *(f"{key}=" for key in options),
    }
    return {name for name, sign in _SIGNS.items() if any(re.fullmatch(sign, each, re.IGNORECASE) for each in signs)}
