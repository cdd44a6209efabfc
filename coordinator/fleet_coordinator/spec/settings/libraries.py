"""Reads the `preload` and `replace_libraries` settings."""

from typing import Literal

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.settings.library_references import LibraryReference
from fleet_coordinator.spec.values import Field

_LIBRARY = '"conda:jemalloc#libjemalloc.so"'


def read_preload(setting: Field) -> list[LibraryReference]:
    texts = [] if _is_none(setting) else setting.texts(f"[{_LIBRARY}]")
    return [_reference(setting, text) for text in dict.fromkeys(texts)]


def read_replacements(setting: Field) -> dict[str, LibraryReference | Literal[False]]:
    """False keeps the original library, whatever an earlier layer said."""
    replacements: dict[str, LibraryReference | Literal[False]] = {}
    entries = list(setting.items('{ "libgomp*" = "conda:llvm-openmp#libomp.so" }'))
    while entries:
        pattern, entry = entries.pop(0)
        if isinstance(entry.value, dict) and entry.value:
            # TOML parses an unquoted key such as libgomp.so.1 as nested tables.
            entries[:0] = [(f"{pattern}.{rest}", inner) for rest, inner in entry.items("{}")]
        elif not pattern.strip() or "/" in pattern or "\0" in pattern:
            raise setting.error(f"`{pattern}` is not a pattern for a file's name", 'give no folder, as in "libgomp*"')
        elif _is_none(entry):
            replacements[pattern.strip()] = False
        else:
            entry = setting.child(f'"{pattern}"', entry.value)
            replacements[pattern.strip()] = _reference(entry, entry.text(_LIBRARY))
    return replacements


def with_whole_pattern(key: tuple[str, ...]) -> tuple[str, ...]:
    """Joins the parts of a dotted key that follow `replace_libraries`, since together they are one pattern."""
    if "replace_libraries" not in key[:-1] or "params" in key[: key.index("replace_libraries")]:
        return key
    start = key.index("replace_libraries") + 1
    return (*key[:start], ".".join(key[start:]))


def _is_none(setting: Field) -> bool:
    return setting.value is False or setting.value == ""


def _reference(setting: Field, text: str) -> LibraryReference:
    try:
        return LibraryReference.parse(text, setting.folder)
    except InputError as error:
        raise setting.error(error.message, error.hint) from None
