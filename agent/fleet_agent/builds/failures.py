"""Says why a build failed, from its output."""

from __future__ import annotations

import re

from fleet_proto.errors import FleetError, last_lines

_USE_SETUP = "install it on this host, or load it in `setup`"
_SEE_LOGS = "`fleet logs last` has the build's output"
# A pattern in the output, the cause with {} for what the pattern caught, and the next step.
_CAUSES = (
    (r"error: '?(Python\.h)'?:? (?:No such file|file not found)", "this host lacks the header {}",
     "install Python's headers there (python3-dev or python3-devel), or set a `python` that has them"),
    (r"error: '?([\w./+-]+)'?:? (?:No such file or directory\n.*#\s*include|file not found)",
     "the header {} is missing",
     f"{_USE_SETUP}. If it is the project's own, check that git does not ignore it"),
    (r"(?:command|unable to execute|No such file or directory:) '([^']*(?:cc|\+\+|clang|fortran)[^'/]*)'"
     r"(?: failed)?(?:: No such file|$)", "this host lacks the compiler {}", _USE_SETUP),
    (r"Unknown compiler\(s\): \[\['([^']+)", "this host lacks the compiler {}", _USE_SETUP),
    (r"No CMAKE_(\w+)_COMPILER could be found", "this host lacks a {} compiler", _USE_SETUP),
    (r"Could not find (?:the )?compiler\s+(?:set|specified) in (?:the )?environment\s+variable\s+\w+:\s+(\S*[^\s.])",
     "this host lacks the compiler {}", _USE_SETUP),
    (r"linker `([^`]+)` not found", "this host lacks the compiler {}, which Rust links with", _USE_SETUP),
    (r"(Cargo), the Rust package manager, is not|can't find (?:Rust) compiler|Do you have (?:cargo) in your PATH",
     "this host lacks Rust's compiler", _USE_SETUP),
    (r"^(?:/bin/)?(?:ba)?sh: (?:line )?\d+: (\S+): (?:command )?not found", "this host lacks the program {}",
     f"{_USE_SETUP}. If an index has it, add it to `build.requires`"),
    (r"cannot find -l([\w+.-]+)", "this host lacks the library lib{}", _USE_SETUP),
    (r"offline mode|--offline", "it needs Rust crates that this host lacks",
     "install cargo on the coordinator, and fleet ships them"),
    (r"setuptools.scm was unable to detect version", "it takes its version from git, and the project has no commit",
     'commit it, or set build.env.SETUPTOOLS_SCM_PRETEND_VERSION = "1.0"'),
    (r"No module named 'pkg_resources'", "it needs pkg_resources, which setuptools no longer has",
     'add build.requires = ["setuptools<81"]'),
    (r"^ModuleNotFoundError: No module named '([\w.]+)'", "it needs the module {}",
     "add its package to `build.requires`"),
    (r"^The back end (\S+) cannot be", "its back end {} cannot be used", "check [build-system] in pyproject.toml"),
    (r"Could not resolve host|Name or service not known|Temporary failure in name resolution|Network is unreachable",
     "it tries to download something", "give it what it needs in `build.requires`, in `setup` or as a submodule"),
)  # fmt: skip
_FIRST_ERROR = re.compile(r"^\S+:\d+(:\d+)?: (fatal )?error.*|^error\[E\d+\].*|^\S+\.pyx:\d+:\d+: .*", re.M)
# The start of a back end's traceback, which only says how it was called.
_CALLERS = re.compile(r'^(Traceback \(most.*\n)?(  File ".*/pyproject_hooks/.*\n(    .*\n)*)+', re.M)


def failed(status: int, output: str) -> FleetError:
    lines, first = last_lines(_CALLERS.sub("", output)), _FIRST_ERROR.search(output)
    if first and not any(line.startswith(first.group()[:100].rstrip()) for line in lines):
        lines = [*last_lines(first.group()), "…", *lines[2:]]
    for pattern, cause, hint in _CAUSES:
        found = re.search(pattern, output, re.M)
        if found:
            return FleetError(cause.format(*found.groups()), hint, lines)
    if status in (-9, 137) or "Killed signal terminated" in output:
        return FleetError(
            "the build was killed, probably for lack of memory", "let it run fewer jobs, by `build.env`", lines
        )
    return FleetError(f"the build failed with status {status}", _SEE_LOGS, lines)
