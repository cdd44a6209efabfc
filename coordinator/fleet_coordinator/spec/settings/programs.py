"""Reads the settings that say what code a trial runs, and which metrics it prints."""

import re
import shlex
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.spec.values import Field

_METRIC = "{ speed = '([0-9.]+) samples/s' }"
_MOST_MATCHES = 1_000_000


@dataclass(frozen=True)
class CodeFile:
    # The path as the spec has it, and resolved against the spec's folder.
    text: str
    path: Path
    # Empty for a script.
    function: str = ""


def read_workload(setting: Field) -> CodeFile:
    text = setting.text('"bench.py:build"')
    file, colon, function = text.rpartition(":")
    if not colon:
        file, function = text, "build"
    if not function.isidentifier():
        raise setting.error(f"`{function}` is not a function's name", 'write it as workload = "bench.py:build"')
    path = setting.existing(file, "the file")
    if not path.is_file():
        raise setting.error(f"{file} is not a file", 'write it as workload = "bench.py:build"')
    return CodeFile(file, path, function)


def read_script(setting: Field) -> CodeFile:
    text = setting.text('"train.py"')
    if " " in text and not setting.path(text).exists():
        raise setting.error(f"the file {text} does not exist", 'give its arguments as args = ["--size", "3"]')
    if not setting.existing(text, "the file").is_file():
        raise setting.error(f"{text} is not a file", 'write it as script = "train.py"')
    return CodeFile(text, setting.path(text))


def read_words(setting: Field) -> list[str]:
    """Reads a list of words, or splits a string as a shell would, but without expanding anything."""
    example = '["--size", "3"]'
    if isinstance(setting.value, list):
        return [replace(setting, value=item).word(example) for item in setting.value]
    try:
        return shlex.split(setting.word(example))
    except ValueError as error:
        raise setting.error(f"it cannot be split into words: {error}", f"write it as a list, as {example}") from None


def read_command(setting: Field) -> list[str] | str:
    command = read_words(setting) if isinstance(setting.value, list) else setting.text('"python train.py"')
    if not (command and command[0]):
        raise setting.wrong_type("a command", '["python", "train.py"]')
    return command


def read_pattern(setting: Field) -> str:
    setting.text("'([0-9.]+) samples/s'")
    pattern = str(setting.value)
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        hint = "it is a regular expression of Python's; in TOML, 'single quotes' keep its backslashes"
        raise setting.error(f"the pattern {pattern} is invalid: {error}", hint) from None
    if "\n" in pattern or "\b" in pattern:
        raise setting.error("the pattern holds a control character", "write it in 'single quotes', for one line")
    return pattern


def read_table(setting: Field, example: str, keys: tuple[str, ...]) -> dict[str, Field]:
    fields = dict(setting.items(example))
    for key in fields.keys() - set(keys):
        raise setting.error(f"unknown key `{key}`", suggest(key, keys, "keys here"))
    return fields


def _metric(setting: Field) -> dict[str, str]:
    if not isinstance(setting.value, dict):
        return {"pattern": read_pattern(setting)}
    readers = {"pattern": read_pattern, "unit": lambda unit: unit.text('"samples/s"'), "better": _better}
    return {key: readers[key](field) for key, field in read_table(setting, "", tuple(readers)).items()}


def _better(setting: Field) -> str:
    if str(setting.value).lower() not in ("higher", "lower"):
        raise setting.wrong_type('"higher" or "lower"', '"higher"')
    return str(setting.value).lower()


def read_metrics(setting: Field) -> dict[str, dict[str, str]]:
    return {name: _metric(metric) for name, metric in setting.items(_METRIC)}


def read_window(setting: Field) -> dict[str, Any]:
    fields = read_table(setting, '{ metric = "speed", skip = 5, count = 20 }', ("metric", "skip", "count"))
    window: dict[str, Any] = {}
    for key, field in fields.items():
        if key == "metric":
            window[key] = field.text('"speed"')
        else:
            window[key] = 0 if (key, str(field.value)) == ("skip", "0") else field.count(_MOST_MATCHES, "20")
    return window


def check_metrics(metrics: dict[str, dict[str, str]], window: dict[str, Any]) -> None:
    """Checks the combined settings, since each layer may give only a part of a metric or of the window."""
    for name, metric in metrics.items():
        if "pattern" not in metric:
            raise InputError(f"the metric `{name}` has no pattern", f"write it as metrics = {_METRIC}")
    if window and not metrics:
        raise InputError("a `window` counts the matches of a metric, and there is none", f"add metrics = {_METRIC}")
    if window and "count" not in window:
        raise InputError("the `window` has no `count`", "say how many matches to take, as count = 20")
    if window and "metric" not in window:
        raise InputError("the `window` does not say whose matches it counts", f'add metric = "{next(iter(metrics))}"')
    if window and window["metric"] not in metrics:
        raise InputError(
            f"the `window` names no metric: `{window['metric']}`", suggest(window["metric"], metrics, "metrics")
        )
