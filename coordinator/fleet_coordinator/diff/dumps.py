"""Compares two outputs of collect_env. They hold no timings, so they give differences and never a finding."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from secrets import token_hex

from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.warnings import Warning
from fleet_coordinator.spec.environments.collect_env import UNKNOWN, Dump, FactKey
from fleet_coordinator.wording.names import listed
from fleet_proto.privacy.secret_names import is_secret
from fleet_proto.privacy.secrets import Secrets

_AFFECTS_SPEED = re.compile(
    r"(?i)^(py)?torch\b(?!-[a-z])|debug|^CUDA|^GPU|driver|cudnn|cublas|nccl|mkl|blas|omp|triton|flash|^numpy$|allocator"
    r"|vllm"
    r"|^(Architecture|Model name|CPU\(s\)|Flags|Features|Libc version|Python version)$"
)
_FEATURES = re.compile(r"avx|amx|fma|f16c|sve|sme|bf16|i8mm|asimd|fphp|atomics")
_CANNOT_SHOW = (
    "collect_env lists what is installed, and not what is loaded: LD_LIBRARY_PATH or a wheel may bring other libraries",
    "it omits the cuBLAS that picks the GEMM kernels, unless pip installed one, and the OpenMP and BLAS in use",
)


@dataclass(frozen=True)
class DumpDiff:
    baseline: Dump
    candidate: Dump
    names: tuple[str, str]

    def _value(self, dump: Dump, key: FactKey) -> tuple[bool, str | None]:
        """Returns whether the dump knows this fact, and its value. An unlisted package or variable is known absent."""
        if key in dump.facts:
            return dump.facts[key] != UNKNOWN, dump.facts[key]
        if key[0] == "variable":
            return dump.has_variables, None
        return key[0] == "package" and dump.would_list(key[1]), None

    @cached_property
    def _keys(self) -> list[FactKey]:
        return list(self.baseline.facts | self.candidate.facts)

    @cached_property
    def differences(self) -> list[Difference]:
        """The differences, with those that often affect speed first."""
        # The salt is random, so a secret's placeholder shows only that the two values differ.
        found, secrets = [], Secrets(token_hex())
        for key in self._keys:
            (knows_ours, ours), (knows_theirs, theirs) = (
                self._value(dump, key) for dump in (self.baseline, self.candidate)
            )
            if key[1] in ("Flags", "Features") and ours and theirs:
                ours, theirs = map(_extra_features, (ours, theirs), (theirs, ours))
            if knows_ours and knows_theirs and ours != theirs:
                if key[0] == "variable":
                    ours, theirs = (value and masked_variable(key[1], value, secrets) for value in (ours, theirs))
                found.append(Difference(*key, ours, theirs))
        return sorted(found, key=lambda difference: not bears_on_speed(difference))

    @property
    def same(self) -> int:
        return sum(self.baseline.facts.get(key) == self.candidate.facts.get(key) != UNKNOWN for key in self._keys)

    @cached_property
    def warnings(self) -> list[Warning]:
        if self.baseline.has_variables or self.candidate.has_variables:
            lacks = "it has only the variables of vLLM, torch and the GPU's and threads' libraries, and no"
        else:
            lacks = "it has no variables, thread counts,"
        last = f"{lacks} GPU clocks or timings, so it cannot say that any difference is the cause"
        return [*self._missing_facts(), *(Warning("cannot-show", text) for text in (*_CANNOT_SHOW, last))]

    def _missing_facts(self) -> Iterator[Warning]:
        for name, dump, other in zip(
            self.names, (self.baseline, self.candidate), (self.candidate, self.baseline), strict=True
        ):
            unknown = [key for key in other.facts if not self._value(dump, key)[0] and other.facts[key] != UNKNOWN]
            sections = {"package": "some of its packages", "cpu": "some facts of its CPU", "variable": "its variables"}
            if unknown:
                lacking = listed(list(dict.fromkeys(sections.get(kind, line) for kind, line in unknown)))
                yield Warning(
                    "missing-evidence", f"{name} does not list {lacking}, so that is left out of the comparison"
                )
            if dump.copies > 1:
                yield Warning(
                    "several-dumps", f"{name} holds {dump.copies} outputs of collect_env; only the first was read"
                )


def masked_variable(name: str, value: str, secrets: Secrets) -> str:
    return secrets.hide(value) if is_secret(name, value) else secrets.mask_shell(value)


def bears_on_speed(difference: Difference) -> bool:
    return difference.kind == "variable" or bool(_AFFECTS_SPEED.search(difference.name.removesuffix(" (conda)")))


def _extra_features(flags: str, others: str) -> str | None:
    """Returns the CPU flags for arithmetic that are in `flags` and not in `others`."""
    lacking = set(flags.split()) - set(others.split())
    return " ".join(sorted(filter(_FEATURES.search, lacking))) or None
