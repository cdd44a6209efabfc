"""Puts a script in front of each of the host's compilers, which keeps symbols and uses a compiler cache.

Setting CFLAGS would not do: setuptools then drops Python's own -O3, and many projects strip by flags of their own.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import zlib
from pathlib import Path
from shlex import quote
from typing import Mapping

from fleet_agent.processes.trees import output_of

_COMPILER = re.compile(r"([\w.]+-)*(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|gfortran|icx|icpx)(-[\d.]+)?")
_STRIPPER = re.compile(r"([\w.]+-)*strip(-[\d.]+)?")
_NAMING_VARIABLES = ("CC", "CXX", "FC")
# These get no script, and a build still depends on which they are.
_OTHER_TOOLS = ("nvcc", "hipcc", "ld", "as", "cmake")

# -g1 gives functions and line numbers, and changes no instruction. It comes first, so that a build can ask for more.
_COMPILE = """#!/bin/sh
PATH={path}
strips() {{
    case $1 in -[sSx] | --strip-all | --strip-debug | --discard-all) ;; *) false ;; esac
}}
before=
for word; do
    shift
    case $before:$word in
        -Xlinker:*) strips "$word" || set -- "$@" -Xlinker "$word"; word= ;;
        -X*:*) set -- "$@" "$word"; word= ;;
        *:-Xlinker | *:-s | *:-g0 | *:-ggdb0) ;;
        *:-Wl,*)
            kept=-Wl rest=${{word#-Wl,}},
            while [ -n "$rest" ]; do
                strips "${{rest%%,*}}" || kept=$kept,${{rest%%,*}}
                rest=${{rest#*,}}
            done
            [ "$kept" = -Wl ] || set -- "$@" "$kept" ;;
        *) set -- "$@" "$word" ;;
    esac
    before=$word
done
exec {compiler} -g1 {prefixes} "$@"
"""
# A stripper that is to write a second file has to do its work.
_STRIP = """#!/bin/sh
case " $* " in *" -o"* | *" --version "*) exec {stripper} "$@" ;; esac
"""


def _stamp(program: str) -> tuple[str, int, int]:
    stat = os.stat(program)
    return os.path.realpath(program), stat.st_size, int(stat.st_mtime)


class Compilers:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables, self._path = variables, variables.get("PATH", os.defpath)
        # By name: the first program on PATH.
        self._programs: dict[str, str] = {}
        for folder in filter(os.path.isabs, self._path.split(":")):
            with contextlib.suppress(OSError):
                for name in os.listdir(folder):
                    is_wanted = _COMPILER.fullmatch(name) or _STRIPPER.fullmatch(name)
                    if is_wanted and os.access(f"{folder}/{name}", os.X_OK):
                        self._programs.setdefault(name, f"{folder}/{name}")

    def _find(self, name: str) -> str | None:
        return shutil.which(name, path=self._path)

    def identity(self, folder: Path) -> list[object]:
        """Returns a value that changes when a compiler does. Tools in `folder` count by their wheels instead."""
        named = (word for name in _NAMING_VARIABLES for word in self._variables.get(name, "").split())
        paths = list(map(self._find, (*_OTHER_TOOLS, *named)))
        # Behind a link to ccache, the compiler is a later one of that name.
        paths += [f"{each}/{name}" for name in sorted(self._programs) for each in self._path.split(":")]
        found = ((os.path.basename(path), os.path.realpath(path)) for path in paths if path and os.path.exists(path))
        return [(name, _stamp(path)) for name, path in dict.fromkeys(found) if not path.startswith(f"{folder}/")]

    def rust_version(self) -> str:
        """rustup's `rustc` is the same file for every version."""
        rustc = self._find("rustc")
        return output_of([rustc, "--version"], variables=self._variables) if rustc else ""

    def install(self, folder: Path, short_names: Mapping[Path, str]) -> dict[str, str]:
        """Writes the scripts into a folder, and returns the variables that lead a build to them.

        `short_names` stand for some folders in the debugging information, so that a wheel holds none of fleet's paths.
        """
        prefixes = " ".join(quote(f"-fdebug-prefix-map={path}={name}") for path, name in short_names.items())
        cache = self._find("ccache") or self._find("sccache")

        def write(script: Path, program: str) -> None:
            is_cached = "ccache" in os.path.basename(os.path.realpath(program)) or "fortran" in script.name
            command = " ".join(map(quote, [cache, program] if cache and not is_cached else [program]))
            script.parent.mkdir(parents=True, exist_ok=True)
            if _STRIPPER.fullmatch(script.name):
                script.write_text(_STRIP.format(stripper=quote(program)))
            else:
                script.write_text(_COMPILE.format(path=quote(self._path), compiler=command, prefixes=prefixes))
            script.chmod(0o755)
            # Meson and CMake may put ccache in front of the script, and ccache tells compilers apart by their times.
            seconds = zlib.crc32(ascii(_stamp(program)).encode()) % 10**9
            os.utime(script, (seconds, seconds))

        for name, program in self._programs.items():
            write(folder / name, program)
        changed = {"PATH": f"{folder}:{self._path}"}
        # Build tools split these variables at spaces, so a script with a space in its path cannot be named in them.
        for name in _NAMING_VARIABLES if " " not in str(folder) else ():
            for word in filter(os.path.isabs, self._variables.get(name, "").split()):
                if _COMPILER.fullmatch(os.path.basename(word)) and self._find(word):
                    script = folder / name / os.path.basename(word)
                    write(script, word)
                    changed[name] = self._variables[name].replace(word, str(script))
        if cache and cache.endswith("sccache"):
            changed["RUSTC_WRAPPER"] = self._variables.get("RUSTC_WRAPPER", cache)
        return changed
