"""The output of `python -m torch.utils.collect_env`, as people paste it."""

import codecs
import re
from dataclasses import dataclass

MOST_BYTES = 8 << 20
UNKNOWN = "Could not collect"
_KEYS = (
    *("PyTorch version", "Is debug build", "CUDA used to build PyTorch", "ROCM used to build PyTorch", "OS"),
    *("GCC version", "Clang version", "CMake version", "Libc version", "Python version", "Python platform"),
    *("Is CUDA available", "CUDA runtime version", "CUDA_MODULE_LOADING set to", "GPU models and configuration"),
    *("Nvidia driver version", "cuDNN version", "Is XPU available", "HIP runtime version", "MIOpen runtime version"),
    *("Is XNNPACK available", "Caching allocator config", "XPU used to build PyTorch", "Intel GPU driver version"),
)
_CPU_KEYS = re.compile(
    r"Architecture|CPU\(s\)|Vendor ID|Model name|Model|CPU family|Stepping|\w+\(s\) per \w+|Socket\(s\)|Flags|Features"
    r"|NUMA node\(s\)|CPU m(ax|in) MHz|L\d[di]?( cache)?|Hypervisor vendor|Frequency boost|Vulnerability [\w ]+"
)
# Quoting, fences, HTML, and the stamps of CI logs.
_DECORATION = re.compile(
    r"^(\d{4}-\d\d-\d\dT[\d:.]+Z |[>\s]|[-*] )+|```\w*|~~~|</?(details|summary|pre|code|br|p) ?/?>|\*\*"
)
_PACKAGE = re.compile(r"\[(pip3?|conda|uv)\]\s*(.*)")


@dataclass(frozen=True)
class Dump:
    # By kind ("setting", "gpu", "cpu", "package") and name. A line that is missing has no entry.
    facts: dict[tuple[str, str], str]
    # How many dumps the text held. The first is read.
    copies: int = 1

    def lists(self, installer: str) -> bool:
        return any(
            kind == "package" and name.endswith(" (conda)") == (installer == "conda") for kind, name in self.facts
        )


def decode(data: bytes) -> str:
    """PowerShell redirects in UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def parse(text: str) -> Dump | None:
    """None if the text has too little of one."""
    facts: dict[tuple[str, str], str] = {}
    by_lower, last = {key.lower(): key for key in _KEYS}, ""
    lines = [
        " ".join(
            _DECORATION.sub("", line[:10_000]).replace("\\[", "[").replace("\\]", "]").replace("\\_", "_").split()
        ).strip("`")
        for line in text.splitlines()
    ]
    starts = [place for place, line in enumerate(lines) if re.match(r"(?i)PyTorch version ?:", line)]
    end = starts[1] if len(starts) > 1 else len(lines)
    for line in filter(None, lines[:end]):
        name, colon, value = (part.strip() for part in line.partition(":"))
        if package := _PACKAGE.fullmatch(line):
            facts.update(_package(*package.groups()))
        elif colon and name.lower() in by_lower:
            last = by_lower[name.lower()]
            facts[_kind(last), last] = value.removeprefix("Probably one of the following:")
            continue
        elif (last.startswith("GPU") and re.match(r"(GPU|MIG) ?\d", line)) or (
            last.startswith("cuDNN") and "cudnn" in line.lower()
        ):
            facts["gpu", last] += f"\n{line}"
            continue
        elif colon and _CPU_KEYS.fullmatch(name):
            facts.setdefault(("cpu", name.removesuffix(" cache")), value)
        last = ""
    if sum(kind != "cpu" for kind, _ in facts) < 2:
        return None
    return Dump({key: _summed(key[1], value) for key, value in facts.items()}, max(1, len(starts)))


def _kind(key: str) -> str:
    return "gpu" if re.search("CUDA|GPU|Nvidia|cuDNN|HIP|MIOpen|ROCM|XPU", key) else "setting"


def _package(installer: str, text: str) -> dict[tuple[str, str], str]:
    found = re.match(r"([\w.-]+)(?:==| \(| @ | )([^\s)]*\d[^\s)]*)\)?(?: (\S+))?", text)
    if not found:
        return {}
    name, version, build = found.groups()
    name = re.sub(r"[-_.]+", "-", name).lower()
    if installer != "conda":
        return {("package", name): version}
    return {("package", f"{name} (conda)"): version if build in (None, "pypi_0") else f"{version} {build}"}


def _summed(name: str, value: str) -> str:
    if name.startswith("GPU models"):
        models = [model for line in value.splitlines() if (model := re.sub(r"^GPU ?\d+: | \(UUID.*", "", line))]
        return ", ".join(f"{model} ×{models.count(model)}".removesuffix(" ×1") for model in dict.fromkeys(models))
    if name.startswith("cuDNN") and (versions := re.findall(r"\.so\.([\d.]+)", value)):
        longest = max(version.count(".") for version in versions)
        return ", ".join(sorted({version for version in versions if version.count(".") == longest}))
    return " ".join(value.split())
