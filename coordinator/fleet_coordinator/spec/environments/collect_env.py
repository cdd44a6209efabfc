"""Parses the output of `python -m torch.utils.collect_env` or `vllm collect-env`, as people paste it."""

import re
from dataclasses import dataclass
from typing import Literal

from fleet_proto.conda_names import normalised

FactKind = Literal["setting", "package", "variable", "cpu", "gpu"]
# A fact's kind and name.
FactKey = tuple[FactKind, str]

MOST_BYTES = 8 << 20
UNKNOWN = "Could not collect"
_KEYS = (
    *("PyTorch version", "Is debug build", "CUDA used to build PyTorch", "ROCM used to build PyTorch", "OS"),
    *("GCC version", "Clang version", "CMake version", "Libc version", "Python version", "Python platform"),
    *("Is CUDA available", "CUDA runtime version", "CUDA_MODULE_LOADING set to", "GPU models and configuration"),
    *("Nvidia driver version", "cuDNN version", "Is XPU available", "HIP runtime version", "MIOpen runtime version"),
    *("Is XNNPACK available", "Caching allocator config", "XPU used to build PyTorch", "Intel GPU driver version"),
    # These are only in vLLM's dumps.
    *("vLLM Version", "vLLM Build Flags", "ROCM Version", "Neuron SDK Version", "XPU runtime version"),
    "oneCCL version",
    # From the checklist in PyTorch's template for issues.
    "CUDA/cuDNN version",
)
_MAY_BE_EMPTY = "CUDA_MODULE_LOADING set to"
# PyTorch before 1.7 prints Yes and No in place of True and False.
_TRUTHS = {"Yes": "True", "No": "False"}
_CPU_KEYS = re.compile(
    r"Architecture|CPU\(s\)|Vendor ID|Model name|Model|CPU family|Stepping|\w+\(s\) per \w+|Socket\(s\)|Flags|Features"
    r"|NUMA node\(s\)|CPU m(ax|in) MHz|L\d[di]?( cache)?|Hypervisor vendor|Frequency boost|Vulnerability [\w ]+"
)
# What pasting adds to a line: quoting, code fences, HTML, terminal colours, and the timestamps of CI logs.
_DECORATION = re.compile(
    r"^(\d{4}-\d\d-\d\dT[\d:.]+Z |[>\s]|[-*] )+|```\w*|~~~|</?(details|summary|pre|code|br|p) ?/?>|\*\*"
    r"|\x1b\[[\d;]*m"
)
_EXAMPLE = re.compile(r" \(e\.g\.,[^)]*\)(?=:)")
# Mail and chat programs may join lines. This finds where a dump's line starts inside a longer one.
_LINE_START = re.compile(
    rf"(?i:<br ?/?>)|(?<=[ `])(?=(?:{'|'.join(map(re.escape, _KEYS))}|Versions of relevant libraries|CPU"
    r"|GPU Topology) *:|\[(?:pip3?|conda|uv)\] )|(?<= )(?=GPU \d+: )"
)
_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.*)")
_NEXT_VARIABLE = re.compile(r" (?=[A-Z][A-Z0-9]*_[A-Z0-9_]+=)")
_BLOCK_END = re.compile(r"```|~~~|</(details|pre|code)>|\{code\}")
_PACKAGE = re.compile(r"\[(pip3?|conda|uv)\]\s*(.*)")


@dataclass(frozen=True)
class Dump:
    # A line that the dump lacks has no entry.
    facts: dict[FactKey, str]
    # How many dumps the text held. Only the first is parsed.
    copies: int = 1
    # If the text ends inside pip's sorted list of packages: the last package before the end.
    last_package: str | None = None
    # Whether the dump lists environment variables, as vLLM's do from 0.6.4 on.
    has_variables: bool = False
    # For each package: the number of its line, its installer, and the rest of the line.
    package_lines: tuple[tuple[int, str, str], ...] = ()

    def would_list(self, package: str) -> bool:
        """Whether the dump would list this package if it were installed."""
        is_conda = package.endswith(" (conda)")
        if self.last_package and not is_conda and package > self.last_package:
            return False
        return any(kind == "package" and name.endswith(" (conda)") == is_conda for kind, name in self.facts)


def parse(text: str) -> Dump | None:
    """Returns the dump in a text, or None if the text has too few of a dump's lines."""
    facts: dict[FactKey, str] = {}
    by_lower, previous_key = {key.lower(): key for key in _KEYS}, ""
    last_package = None
    numbered = [(n, part) for n, line in enumerate(text.splitlines(), 1) for part in _LINE_START.split(line[:100_000])]
    parts = [part for _, part in numbered]
    lines = [_undecorated(part) for part in parts]
    starts = [index for index, line in enumerate(lines) if re.match(r"(?i)PyTorch version ?:", line)]
    # People also write "PyTorch version:" in their own text, so prefer those that the dump's next line follows.
    starts = [index for index in starts if "debug build" in "".join(lines[index : index + 3])] or starts
    begin, end = starts[0] if starts else 0, starts[1] if len(starts) > 1 else len(lines)
    # A bug report's checklist may precede the dump. Those lines are read last, so that the dump's own values win.
    for line in filter(None, [*lines[begin:end], *lines[:begin]]):
        name, colon, value = (part.strip() for part in _EXAMPLE.sub("", line).partition(":"))
        if package := _PACKAGE.fullmatch(line):
            facts.update(found := _package(*package.groups()))
            last_package = next((name for _, name in found), None) if package[1] != "conda" else None
        elif colon and name.lower() in by_lower:
            previous_key = by_lower[name.lower()]
            if facts.get((_kind(previous_key), previous_key)):
                previous_key = ""
            else:
                facts[_kind(previous_key), previous_key] = value.removeprefix("Probably one of the following:")
            continue
        elif (previous_key.startswith("GPU") and re.match(r"(GPU|MIG) ?\d", line)) or (
            previous_key.startswith("cuDNN") and "cudnn" in line.lower()
        ):
            facts["gpu", previous_key] += f"\n{line}"
            continue
        elif previous_key == "vLLM Build Flags" and line.startswith("CUDA Archs"):
            facts[_kind(previous_key), previous_key] += line
        elif colon and _CPU_KEYS.fullmatch(name):
            facts.setdefault(("cpu", name.removesuffix(" cache")), value)
        previous_key = ""
    if not starts and sum(kind != "cpu" for kind, _ in facts) < 2:
        return None
    normalised = {key: _normalised(key[1], value) for key, value in facts.items()}
    known = {key: value for key, value in normalised.items() if value or key[1] == _MAY_BE_EMPTY}
    variables, has_variables = _variables(parts[begin:end])
    matches = ((numbered[index][0], _PACKAGE.fullmatch(lines[index])) for index in range(end))
    packages = tuple((number, each[1], each[2]) for number, each in matches if each and _package(*each.groups()))
    all_facts = known | _topology(lines[begin:end]) | variables
    return Dump(all_facts, max(1, len(starts)), last_package, has_variables, packages)


def _variables(parts: list[str]) -> tuple[dict[FactKey, str], bool]:
    """Returns the variables that end a vLLM dump, and whether it has that section, whose heading old ones lack."""
    lines: list[str] = []
    is_after_vllm = has_heading = False
    for part in parts:
        line = _undecorated(part)
        has_heading = has_heading or bool(re.search(r"(^|= )Environment Variables( =|$)", line))
        is_after_vllm = is_after_vllm or has_heading or line.lower().startswith("vllm version")
        if not is_after_vllm:
            continue
        if lines and line and not _VARIABLE.match(line):
            break
        if any(map(_VARIABLE.fullmatch, _NEXT_VARIABLE.split(line))):
            lines.append(line)
        # After the block comes the reporter's own text, whose commands may also set variables.
        if _BLOCK_END.search(part):
            break
    # A paste that lost its line breaks has all variables on one line. Otherwise, a later `NAME=` is part of the value.
    assignments = _NEXT_VARIABLE.split(lines[0]) if len(lines) == 1 else lines
    found: dict[FactKey, str] = {
        ("variable", each[1]): each[2] for each in map(_VARIABLE.fullmatch, assignments) if each
    }
    return found, has_heading or bool(found)


def _topology(lines: list[str]) -> dict[FactKey, str]:
    """Returns the kinds of link between the GPUs, from the matrix of `nvidia-smi topo -m`."""
    rows = [line.split()[1:] for line in lines if re.match(r"GPU\d+ (X|NV\d+|SYS|NODE|PHB|PXB|PIX) ", line)]
    links = sorted({link for row in rows for link in row[: len(rows)]} - {"X"})
    return {("gpu", "GPU topology"): ", ".join(links)} if links else {}


def _undecorated(line: str) -> str:
    text = _DECORATION.sub("", line[:10_000]).replace("\\[", "[").replace("\\]", "]").replace("\\_", "_")
    # Dumps are almost all ASCII, so a byte that is not UTF-8 is most likely a Windows editor's no-break space.
    return " ".join(text.replace("\N{REPLACEMENT CHARACTER}", " ").split()).strip("`")


def _kind(key: str) -> FactKind:
    return "gpu" if re.search("CUDA|GPU|Nvidia|cuDNN|HIP|MIOpen|ROCM|XPU|CCL", key) else "setting"


def _package(installer: str, text: str) -> dict[FactKey, str]:
    found = re.match(r"([\w.-]+)(?:==| \(| @ | )([^\s)]*\d[^\s)]*)\)?(?: (\S+))?", text)
    if not found:
        return {}
    name, version, build = found.groups()
    name = normalised(name)
    if installer != "conda":
        return {("package", name): version}
    return {("package", f"{name} (conda)"): version if build in (None, "pypi_0") else f"{version} {build}"}


def _normalised(name: str, value: str) -> str:
    if name.startswith("GPU models"):
        models = [model for line in value.splitlines() if (model := re.sub(r"^GPU ?\d+: | \(UUID.*", "", line))]
        return ", ".join(f"{model} ×{models.count(model)}".removesuffix(" ×1") for model in dict.fromkeys(models))
    if name.startswith("cuDNN") and (versions := re.findall(r"\.so\.([\d.]+)", value)):
        longest = max(version.count(".") for version in versions)
        return ", ".join(sorted({version for version in versions if version.count(".") == longest}))
    return _TRUTHS.get(value, " ".join(value.split()))
