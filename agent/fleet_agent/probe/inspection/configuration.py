"""Reads the build options and settings of Python, and of NumPy and torch if the workload imported them."""

import os
import re
import sys
from typing import Any, Callable, Dict, List, Tuple

Settings = Dict[str, str]

_TORCH_LINES = {
    "torch.compiler": r"- ((?:GCC|clang) \d\S*)",
    "torch.oneDNN": r"(?:MKL-DNN|oneDNN) v(\d\S*)",
    "torch.MKL": r"Math Kernel Library Version ([\d.]+)",
    "torch.OpenMP": r"- OpenMP (\d+)",
}


def sources() -> List[Tuple[str, Callable[[], Settings]]]:
    frameworks = [(name, read) for name, read in (("numpy", _numpy), ("torch", _torch)) if sys.modules.get(name)]
    return [("Python", _python), *frameworks]


def _bool_text(value: object) -> str:
    return "true" if value else "false"


def _python() -> Settings:
    import sysconfig

    built = " ".join(str(sysconfig.get_config_var(name)) for name in ("CONFIG_ARGS", "PY_CORE_CFLAGS"))
    optimisations = {"PGO": r"--enable-optimizations(?!=no)|-fprofile-(instr-)?use", "LTO": r"--with-lto(?!=no)|-flto"}
    stated = [name for name, pattern in optimisations.items() if re.search(pattern, built)]
    settings = {
        "python.debug": _bool_text(hasattr(sys, "gettotalrefcount")),
        # Not "none": Debian's interpreter has PGO and LTO, but ships the sysconfig of a build that has neither.
        "python.optimizations": " ".join(stated) or "none stated",
        "python.compiler": sys.version.rpartition("[")[2].rstrip("] \n"),
        "python.tracing": " ".join(_tracers()) or "off",
    }
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        settings["python.gil"] = "on" if vars(sys)["_is_gil_enabled"]() else "off"
    return settings


def _tracers() -> List[str]:
    monitoring = getattr(sys, "monitoring", None)
    active = {
        "trace": sys.gettrace(),
        "profile": sys.getprofile(),
        "tracemalloc": "_tracemalloc" in sys.builtin_module_names and __import__("_tracemalloc").is_tracing(),
        "monitoring": monitoring
        and any(monitoring.get_tool(tool) and monitoring.get_events(tool) for tool in range(6)),
    }
    return [name for name, on in active.items() if on]


def _numpy() -> Settings:
    settings = {}
    for package in ("numpy._core", "numpy.core"):
        core = getattr(sys.modules.get(package + "._multiarray_umath"), "__dict__", {})
        if "__cpu_dispatch__" in core:
            dispatched = [name for name in core["__cpu_dispatch__"] if core["__cpu_features__"].get(name)]
            settings["numpy.simd"] = " ".join(core["__cpu_baseline__"] + dispatched)
            break
    built = getattr(sys.modules.get("numpy.__config__"), "__dict__", {})
    blas = built.get("CONFIG", {}).get("Build Dependencies", {}).get("blas", {})
    older = built.get("blas_ilp64_opt_info") or built.get("blas_opt_info") or {}
    words = [blas[key] for key in ("name", "version") if blas.get(key, "unknown") != "unknown"]
    words = words or sorted(set(older.get("libraries", [])))
    if words:
        settings["numpy.blas"] = " ".join(words)
    return settings


def _torch_on_gpu(torch: Any) -> Settings:
    switches = {
        "torch.matmul_tf32": lambda: torch.backends.cuda.matmul.allow_tf32,
        "torch.cudnn_tf32": lambda: torch.backends.cudnn.allow_tf32,
        "torch.cudnn_benchmark": lambda: torch.backends.cudnn.benchmark,
        "torch.deterministic": lambda: torch.are_deterministic_algorithms_enabled(),
    }
    settings = {}
    for key, read in switches.items():
        try:
            settings[key] = _bool_text(read())  # type: ignore[no-untyped-call]
        except (AttributeError, RuntimeError):  # torch is too old, or the newer `fp32_precision` was set.
            continue
    return settings


def _torch() -> Settings:
    torch = sys.modules["torch"]
    settings = {"torch.threads": str(torch.get_num_threads())}
    enabled = getattr(sys.modules.get("torch.backends.mkldnn"), "enabled", None)
    if enabled is not None:
        settings["torch.mkldnn_enabled"] = _bool_text(enabled and torch.backends.mkldnn.is_available())
    if getattr(sys.modules.get("torch.cuda"), "_initialized", False):
        settings.update(_torch_on_gpu(torch))
    if "torch.__config__" not in sys.modules:
        return settings
    # Hide the GPUs, since show() counts them, which would wake them if the workload has not.
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        os.putenv(name, "-1")
    shown = torch.__config__.show()
    for key, pattern in {**_TORCH_LINES, "torch.cpu_capability": r"CPU capability usage: (.+)"}.items():
        found = re.findall(pattern, shown)
        if found:
            settings[key] = found[-1].strip()  # The last match, since clang first claims to be GCC 4.2.
    build = shown.partition("Build settings: ")[2].partition("\n")[0]
    for setting in re.split(r", (?=\w+=)", build.rstrip(", ")):
        name, _, value = setting.partition("=")
        if name:
            settings["torch." + name] = " ".join(value.split())
    return settings
