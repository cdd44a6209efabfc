"""The same op takes longer a call: on another kernel, in another type, on larger inputs, or on another GPU."""

import math
from collections.abc import Callable, Iterator

from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.matches import Match, Part
from fleet_coordinator.analysis.kernels.rules.suspicion import (
    Shared,
    Suspicion,
    contrast,
    match_costs,
    share_of,
    subjects,
)
from fleet_coordinator.analysis.strengths import DIRECT, HINT, SYMPTOM
from fleet_coordinator.traces.kernel_names import GRAPH, Kernel

_NAMES = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, "fp8": 1, "int8": 1}
# The fastest kernels load this many bytes at once, from addresses that are a multiple of it.
_VECTOR_BYTES = 16
_LARGER = 1.25
_CHOOSING = r"TF32|^(TORCH_)?(CUBLAS|CUDNN)|^TORCH_BLAS_|ADDMM_CUDA_LT|^PYTORCH_TUNABLEOP"


def _dtype(part: Part, kernel: Kernel | None) -> str:
    """Of its inputs."""
    if part.dtypes:
        return _NAMES.get(part.dtypes[0], "fp8")
    return ("fp32" if kernel.dtype == "tf32" else kernel.dtype or "") if kernel else ""


def _dtypes(match: Match) -> tuple[str, str]:
    return _dtype(match.first, match.kernels[0]), _dtype(match.second, match.kernels[1])


def _is_wider(match: Match) -> bool:
    """Or as wide, in a type for which this GPU has no tensor cores."""
    fast, slow = _dtypes(match)
    if not (fast and slow) or fast == slow:
        return False
    return _BYTES[slow] > _BYTES[fast] or (_BYTES[slow] == _BYTES[fast] and _lost_tensor_cores(match))


def _is_other_type(match: Match) -> bool:
    """A CPU may be slower in a narrower type too, if it lacks the instructions for it."""
    fast, slow = _dtypes(match)
    return "" != fast != slow != ""


def _is_larger(match: Match) -> bool:
    def size(part: Part) -> float:
        return sum(work.total_launches * sum(map(math.prod, work.shapes)) for work in part.work) / part.total_launches

    return bool(match.first.shapes) and size(match.second) > _LARGER * size(match.first)


def _multiple(match: Match) -> int:
    return _VECTOR_BYTES // _BYTES.get(_dtypes(match)[1], 2)


def _odd_sizes(match: Match, part: Part) -> list[int]:
    """Among those that kernels load along: a matrix's own two, a convolution's channels, and a head's width."""
    if match.family == "convolution" and "conv" in match.op:
        sizes = [*(size for shape in part.shapes for size in shape[1:2]), *(shape[0] for shape in part.shapes[1:][-1:])]
    else:
        sizes = [size for shape in part.shapes for size in shape[-1 if match.family == "attention" else -2 :]]
    return [size for size in sizes if size > 1 and size % _multiple(match)]


def _new_odd_sizes(match: Match) -> list[int]:
    had = _odd_sizes(match, match.first)
    return [size for size in _odd_sizes(match, match.second) if size not in had]


def _is_unaligned(match: Match) -> bool:
    """Kernels without tensor cores are all called align1, so for them only the shapes can tell."""
    if not match.swap or match.family not in ("GEMM", "convolution", "attention"):
        return False
    (old, new), multiple = match.swap, _multiple(match)
    is_narrower = bool(new.tensor_cores) and (new.alignment or multiple) < min(multiple, old.alignment or multiple)
    may_be_narrow = not new.tensor_cores or (new.alignment or 0) < multiple
    return is_narrower or (may_be_narrow and bool(match.first.shapes) and bool(_new_odd_sizes(match)))


def _lost_tensor_cores(match: Match) -> bool:
    return bool(match.swap and match.swap[0].tensor_cores and match.swap[1].tensor_cores is False)


def _libraries(matches: Shared) -> tuple[str, ...]:
    """cuBLAS has CUTLASS's kernels among its own."""
    kernels = [kernel for kernel in matches[0][0].kernels if kernel]
    if any(kernel.library == "cuDNN" or kernel.family == "convolution" for kernel in kernels):
        return ("cudnn",)
    return ("cublas", "cublaslt") if kernels[0].family == "GEMM" else ()


def _traits(gap: KernelGap, matches: Shared) -> list[str]:
    old, new = (kernel.traits if kernel else "" for kernel in matches[0][0].kernels)
    gpus = gap.fast.trace.gpu, gap.slow.trace.gpu
    lines = [f"the kernel of {gap.slow.name} is {new}; that of {gap.fast.name} is {old}"] * bool(
        old and new and old != new
    )
    return lines + [contrast(gap, "GPU", *gpus)] * (all(gpus) and gpus[0] != gpus[1])


def _evidence(gap: KernelGap, matches: Shared) -> list[str]:
    return [*match_costs(gap, matches), *_traits(gap, matches)]


def _wider(gap: KernelGap, matches: Shared) -> Suspicion:
    fast, slow = _dtypes(matches[0][0])
    return Suspicion(
        "dtype-fallback",
        f"{gap.slow.name} computes {subjects(matches)} in {slow} on the {gap.device}, and {gap.fast.name} in {fast}",
        _evidence(gap, matches),
        f"compute in {fast}: check the model's dtype, and that autocast covers these ops",
        share_of(matches),
        DIRECT,
        params="type|cast|precision|amp|half|16|32|double",
    )


def _larger(gap: KernelGap, matches: Shared) -> Suspicion:
    first = matches[0][0]
    return Suspicion(
        "changed-code",
        f"{gap.slow.name} gives {subjects(matches)} larger inputs, and so does other work than {gap.fast.name}",
        [*match_costs(gap, matches), contrast(gap, "its shapes", first.first.cost.shapes, first.second.cost.shapes)],
        "compare the two at one batch size and model size",
        share_of(matches),
        SYMPTOM,
        params=".",
    )


def _unaligned(gap: KernelGap, matches: Shared) -> Suspicion:
    match = matches[0][0]
    assert match.swap
    multiple, new, is_new = _multiple(match), match.swap[1], bool(_new_odd_sizes(match))
    size = max(_new_odd_sizes(match) or _odd_sizes(match, match.second), default=0)
    kernels = f"align{new.alignment}" if 0 < (new.alignment or 0) < multiple else "other"
    summary = f"{gap.slow.name} runs {subjects(matches)} on {kernels} kernels"
    if size:
        summary += f": the dimension {size} is no multiple of {multiple}"
        summary += f", with which {gap.fast.name}'s library copes better" * (not is_new)
        advice = f"pad that dimension to a multiple of {multiple}, and best of 64, such as {-(-size // 64) * 64}"
    else:
        summary += ", which are for sizes or addresses that are no multiple of 16 bytes"
        advice = f"make every matrix dimension and offset a multiple of {multiple} elements"
    return Suspicion(
        "gpu-kernel",
        summary,
        _evidence(gap, matches),
        advice,
        share_of(matches),
        DIRECT,
        variables="" if is_new else _CHOOSING,
        params=".",
        dimension=(size, multiple) if size else None,
        libraries=() if is_new else _libraries(matches),
    )


def _without_tensor_cores(gap: KernelGap, matches: Shared) -> Suspicion:
    old = matches[0][0].kernels[0]
    is_tf32 = bool(old and old.dtype == "tf32")
    advice = "check the version of cuBLAS or cuDNN that is loaded, and that the GPU has tensor cores for this type"
    if is_tf32 and not _is_other_gpu(gap):
        advice = "allow TF32: unset NVIDIA_TF32_OVERRIDE, and set torch.backends.cuda.matmul.allow_tf32 = True"
    return Suspicion(
        "gpu-kernel",
        f"{gap.slow.name} runs {subjects(matches)} without the tensor cores, "
        f"which {gap.fast.name} uses{' through TF32' * is_tf32}",
        _evidence(gap, matches),
        advice,
        share_of(matches),
        DIRECT,
        variables=_CHOOSING,
        params="tf32|precision",
        libraries=_libraries(matches),
    )


def _is_other_gpu(gap: KernelGap) -> bool:
    return "" != gap.fast.gpu_model != gap.slow.gpu_model != "" or "" != gap.fast.vendor != gap.slow.vendor != ""


def _other_gpu(gap: KernelGap, matches: Shared) -> Suspicion:
    fast, slow = (side.trace.gpu or f"{side.vendor} GPU" for side in (gap.fast, gap.slow))
    return Suspicion(
        "gpu-kernel",
        f"kernels take longer on {gap.slow.name}'s {slow} than on {gap.fast.name}'s {fast}",
        _evidence(gap, matches),
        "traces cannot tell another GPU from other software: run both on one model of GPU",
        share_of(matches),
        SYMPTOM if _is_other_gpu(gap) else HINT,
    )


def _other_choice(gap: KernelGap, matches: Shared) -> Suspicion:
    old, new = matches[0][0].kernels
    assert old
    assert new
    libraries = _libraries(matches)
    chooser = {"cublas": "cuBLAS", "cudnn": "cuDNN"}[libraries[0]] if libraries else "the framework"
    summary = f"{gap.slow.name} runs {subjects(matches)} on other kernels"
    if old.library and new.library and old.library != new.library:
        summary += f": {new.library}'s, where {gap.fast.name} runs {old.library}'s"
    elif old.architecture and new.architecture and old.architecture != new.architecture:
        summary += f": for {new.architecture}, where those of {gap.fast.name} are for {old.architecture}"
    return Suspicion(
        "gpu-kernel",
        summary,
        _evidence(gap, matches),
        f"{chooser} chooses these kernels: compare the versions of it that the two sides load",
        share_of(matches),
        SYMPTOM,
        variables=_CHOOSING,
        params=".",
        libraries=libraries,
    )


def _slower_op(gap: KernelGap, matches: Shared) -> Suspicion:
    first = matches[0][0]
    return Suspicion(
        "changed-code",
        f"{gap.slow.name} runs {first.op} where {gap.fast.name} runs {first.replaced_op}"
        if first.replaced_op
        else f"each call of {subjects(matches)} takes longer in {gap.slow.name}",
        match_costs(gap, matches),
        "a trace cannot tell why: the CPU, the threads, and torch's BLAS or oneDNN may differ; `fleet run` sees those",
        share_of(matches),
        HINT,
    )


def _in_graph(gap: KernelGap, matches: Shared) -> Suspicion:
    return Suspicion(
        "gpu-kernel",
        f"the GPU of {gap.slow.name} takes longer over a CUDA graph, whose kernels these traces do not show",
        match_costs(gap, matches),
        "to see them, record both sides again with nsys profile --cuda-graph-trace=node",
        share_of(matches),
        SYMPTOM,
    )


def slower_calls(gap: KernelGap) -> Shared:
    """What both sides compute, with the share that its number of calls does not account for."""
    both = ((m, share) for m, share in gap.slower if m.first.work and not m.is_communication)
    found = [(match, share * (1 - max(0, match.from_calls / match.extra))) for match, share in both]
    return sorted((each for each in found if each[1] > 0), key=lambda each: -each[1])


def find(gap: KernelGap) -> Iterator[Suspicion]:
    """Each match goes to the first mechanism that fits it."""
    is_other_board = "" != gap.fast.trace.gpu != gap.slow.trace.gpu != ""
    mechanisms: list[tuple[Callable[[Match], bool], Callable[[KernelGap, Shared], Suspicion]]] = [
        (_is_other_type if gap.device == "CPU" else _is_wider, _wider),
        (_is_larger, _larger),
        (lambda match: gap.device == "CPU", _slower_op),
        (_is_unaligned, _unaligned),
        (lambda match: _lost_tensor_cores(match) and not _is_other_gpu(gap), _without_tensor_cores),
        (lambda match: bool(match.swap) and not _is_other_gpu(gap), _other_choice),
        (lambda match: is_other_board or _is_other_gpu(gap), _other_gpu),
        (lambda match: match.family == GRAPH, _in_graph),
    ]
    rest = slower_calls(gap)
    for fits, describe in mechanisms:
        if matches := [each for each in rest if fits(each[0])]:
            yield describe(gap, matches)
            rest = [each for each in rest if not fits(each[0])]
