"""Checks that a host can run a cell on its GPU, before gigabytes of CUDA packages are downloaded."""

import re
from collections.abc import Mapping

from fleet_coordinator.spec.settings.resolved import Settings
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import HostFacts

_LOADER_VARIABLES = {"LD_LIBRARY_PATH", "LD_PRELOAD"}


def check_gpu(settings: Settings, facts: HostFacts) -> None:
    """Refuses a GPU model on a host without a GPU, unless `wrap` is set, which may run it on another machine."""
    if _needs_gpu(settings) and facts.lacks_gpu and not settings.wrap:
        reason = f": {facts.gpu_problem}" if facts.gpu_problem else ""
        raise FleetError(
            f"params.device is {settings.params['device']}, and this host has no GPU{reason}",
            'keep this variant to the hosts that have one with `only`, or set params.device = "cpu"',
        )


def check_driver(settings: Settings, facts: HostFacts, versions: Mapping[str, str]) -> str:
    """Raises if the packages' versions are sure to fail on the host's driver. Returns a warning if they might.

    A driver runs every minor version of its own major version of CUDA, and all earlier ones.
    """
    driver = re.match(r"\d+", facts.cuda_version)
    build = _cuda_build(versions)
    if not driver or not build or build[1] <= int(driver[0]) or _may_have_another_driver(settings):
        return ""
    (project, major), has = build, driver[0]
    mismatch = (
        f"{project} {versions[project]} is built for CUDA {major}, "
        f"and this host's driver {facts.gpu_driver} runs only up to CUDA {has}"
    )
    if _needs_gpu(settings) and project == "torch":
        raise FleetError(
            mismatch,
            f"take a torch for CUDA {has}: pin an older one, or name PyTorch's cu{has}x index in `sources`. Or upgrade "
            "the driver, or put NVIDIA's cuda-compat libraries on `env.LD_LIBRARY_PATH`",
        )
    if settings.model and not _needs_gpu(settings):
        return ""
    return f"{mismatch}. If this cell needs the GPU, stop now and take a build for CUDA {has}"


def _needs_gpu(settings: Settings) -> bool:
    """Only a built-in model is known to need a GPU. A user's code may run a CUDA build on the CPU."""
    return bool(settings.model) and str(settings.params.get("device")).startswith("cuda")


def _cuda_build(versions: Mapping[str, str]) -> tuple[str, int] | None:
    """Returns the project that decides which major version of CUDA is needed, and that version."""
    local = versions.get("torch", "").partition("+")[2]
    if tagged := re.match(r"cu(\d+)\d", local):
        return "torch", int(tagged[1])
    runtimes = [
        (int(version.partition(".")[0]), project)
        for project, version in versions.items()
        if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", project) and re.match(r"[1-9]\d\.", version)
    ]
    if not runtimes:
        return None
    major, runtime = min(runtimes)
    # A torch with any other local version is for the CPU or for ROCm, or is the user's own build.
    return "torch" if "torch" in versions and not local else runtime, major


def _may_have_another_driver(settings: Settings) -> bool:
    """Whether the trial may load another driver than nvidia-smi reported, such as NVIDIA's cuda-compat."""
    libraries = [library.text for library in (*settings.preload, *settings.replace_libraries.values())]
    return bool(
        settings.wrap
        or settings.setup
        or _LOADER_VARIABLES.intersection([*settings.env, *settings.unset])
        or any(re.search(r"libcuda\b", name) for name in (*libraries, *settings.replace_libraries))
    )
