"""Rules for an op whose calls each take longer: because of another kernel, dtype, input size or GPU."""

import math
from collections.abc import Callable, Iterator

from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.matches import Match, MatchSide
from fleet_coordinator.analysis.kernels.rules.suspicion import (
    MatchShares,
    Suspicion,
    contrast,
    match_costs,
    share_of,
    subjects,
)
from fleet_coordinator.analysis.strengths import DIRECT, HINT, SYMPTOM
from fleet_coordinator.traces.kernel_names import GRAPH, Kernel

_SHORT_DTYPES = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, "fp8": 1, "int8": 1}
# The fastest kernels load this many bytes at once, from addresses that are a multiple of it.
_VECTOR_BYTES = 16
_LARGER = 1.25
# The variables that affect which kernels cuBLAS and cuDNN choose.
_CHOICE_VARIABLES = r"TF32|^(TORCH_)?(CUBLAS|CUDNN)|^TORCH_BLAS_|ADDMM_CUDA_LT|^PYTORCH_TUNABLEOP"


def _known_to_differ(fast: str | None, slow: str | None) -> bool:
    return bool(fast and slow and fast != slow)


def _dtype(side: MatchSide, kernel: Kernel | None) -> str:
    """Returns the dtype of the inputs: as the op recorded it, or else as the kernel's name suggests."""
    if side.dtypes:
        return _SHORT_DTYPES.get(side.dtypes[0], "fp8")
    return ("fp32" if kernel.dtype == "tf32" else kernel.dtype or "") if kernel else ""


def _dtypes(match: Match) -> tuple[str, str]:
    return _dtype(match.first, match.kernels[0]), _dtype(match.second, match.kernels[1])


def _is_wider(match: Match) -> bool:
    """Whether the slow side computes in a wider dtype, or in an equally wide one that loses the tensor cores."""
    fast, slow = _dtypes(match)
    if not _known_to_differ(fast, slow):
        return False
    return _BYTES[slow] > _BYTES[fast] or (_BYTES[slow] == _BYTES[fast] and _lost_tensor_cores(match))


def _is_other_type(match: Match) -> bool:
    """Whether the dtypes differ. A CPU can be slower in a narrower dtype too, if it lacks instructions for it."""
    return _known_to_differ(*_dtypes(match))


def _is_larger(match: Match) -> bool:
    def size(side: MatchSide) -> float:
        return sum(work.total_launches * sum(map(math.prod, work.shapes)) for work in side.work) / side.total_launches

    return bool(match.first.shapes) and size(match.second) > _LARGER * size(match.first)


def _multiple(match: Match) -> int:
    return _VECTOR_BYTES // _BYTES.get(_dtypes(match)[1], 2)


def _unaligned_sizes(match: Match, side: MatchSide) -> list[int]:
    """Returns the unaligned sizes among the dimensions that matter: a matrix's two, channels, or a head's width."""
    if match.family == "convolution" and "conv" in match.op:
        sizes = [*(size for shape in side.shapes for size in shape[1:2]), *(shape[0] for shape in side.shapes[1:][-1:])]
    else:
        sizes = [size for shape in side.shapes for size in shape[-1 if match.family == "attention" else -2 :]]
    return [size for size in sizes if size > 1 and size % _multiple(match)]


def _new_unaligned_sizes(match: Match) -> list[int]:
    had = _unaligned_sizes(match, match.first)
    return [size for size in _unaligned_sizes(match, match.second) if size not in had]


def _is_unaligned(match: Match) -> bool:
    """Whether unaligned sizes forced a slower kernel. Without tensor cores all are align1, so only shapes can tell."""
    if not match.swap or match.family not in ("GEMM", "convolution", "attention"):
        return False
    (old, new), multiple = match.swap, _multiple(match)
    is_narrower = bool(new.tensor_cores) and (new.alignment or multiple) < min(multiple, old.alignment or multiple)
    may_be_narrow = not new.tensor_cores or (new.alignment or 0) < multiple
    return is_narrower or (may_be_narrow and bool(match.first.shapes) and bool(_new_unaligned_sizes(match)))


def _lost_tensor_cores(match: Match) -> bool:
    return bool(match.swap and match.swap[0].tensor_cores and match.swap[1].tensor_cores is False)


def _libraries(matches: MatchShares) -> tuple[str, ...]:
    """Returns the libraries that choose these kernels. A CUTLASS GEMM counts as cuBLAS's, which bundles those."""
    kernels = [kernel for kernel in matches[0][0].kernels if kernel]
    if any(kernel.library == "cuDNN" or kernel.family == "convolution" for kernel in kernels):
        return ("cudnn",)
    return ("cublas", "cublaslt") if kernels[0].family == "GEMM" else ()


def _evidence(gap: KernelGap, matches: MatchShares) -> list[str]:
    lines = match_costs(gap, matches)
    old, new = (kernel.traits if kernel else "" for kernel in matches[0][0].kernels)
    if _known_to_differ(old, new):
        lines.append(f"the kernel of {gap.slow.name} is {new}; that of {gap.fast.name} is {old}")
    if _known_to_differ(gap.fast.trace.gpu, gap.slow.trace.gpu):
        lines.append(contrast(gap, "GPU", gap.fast.trace.gpu, gap.slow.trace.gpu))
    return lines


def _other_dtype(gap: KernelGap, matches: MatchShares) -> Suspicion:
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


def _larger(gap: KernelGap, matches: MatchShares) -> Suspicion:
    first = matches[0][0]
    return Suspicion(
        "changed-code",
        f"{gap.slow.name} gives {subjects(matches)} larger inputs, and so does more work than {gap.fast.name}",
        [*match_costs(gap, matches), contrast(gap, "its shapes", first.first.cost.shapes, first.second.cost.shapes)],
        "compare the two at one batch size and model size",
        share_of(matches),
        SYMPTOM,
        params=".",
    )


def _unaligned(gap: KernelGap, matches: MatchShares) -> Suspicion:
    match = matches[0][0]
    assert match.swap
    multiple, new, is_new = _multiple(match), match.swap[1], bool(_new_unaligned_sizes(match))
    size = max(_new_unaligned_sizes(match) or _unaligned_sizes(match, match.second), default=0)
    kernels = f"align{new.alignment}" if 0 < (new.alignment or 0) < multiple else "other"
    summary = f"{gap.slow.name} runs {subjects(matches)} on {kernels} kernels"
    if size:
        summary += f": the dimension {size} is not a multiple of {multiple}"
        if not is_new:
            summary += f", which {gap.fast.name}'s library handles better"
        advice = f"pad that dimension to a multiple of {multiple}, or better of 64, such as {-(-size // 64) * 64}"
    else:
        summary += ", which are for sizes or addresses that are not multiples of 16 bytes"
        advice = f"make every matrix dimension and offset a multiple of {multiple} elements"
    return Suspicion(
        "gpu-kernel",
        summary,
        _evidence(gap, matches),
        advice,
        share_of(matches),
        DIRECT,
        variables="" if is_new else _CHOICE_VARIABLES,
        params=".",
        dimension=(size, multiple) if size else None,
        libraries=() if is_new else _libraries(matches),
    )


def _without_tensor_cores(gap: KernelGap, matches: MatchShares) -> Suspicion:
    old = matches[0][0].kernels[0]
    is_tf32 = bool(old and old.dtype == "tf32")
    advice = "check the version of cuBLAS or cuDNN that is loaded, and that the GPU has tensor cores for this type"
    if is_tf32 and not _is_other_gpu(gap):
        advice = "allow TF32: unset NVIDIA_TF32_OVERRIDE, and set torch.backends.cuda.matmul.allow_tf32 = True"
    return Suspicion(
        "gpu-kernel",
        f"{gap.slow.name} runs {subjects(matches)} without the tensor cores, "
        f"which {gap.fast.name} uses{' through TF32' if is_tf32 else ''}",
        _evidence(gap, matches),
        advice,
        share_of(matches),
        DIRECT,
        variables=_CHOICE_VARIABLES,
        params="tf32|precision",
        libraries=_libraries(matches),
    )


def _is_other_gpu(gap: KernelGap) -> bool:
    fast, slow = gap.fast, gap.slow
    return _known_to_differ(fast.gpu_model, slow.gpu_model) or _known_to_differ(fast.vendor, slow.vendor)


def _other_gpu(gap: KernelGap, matches: MatchShares) -> Suspicion:
    fast, slow = (side.trace.gpu or f"{side.vendor} GPU" for side in (gap.fast, gap.slow))
    return Suspicion(
        "gpu-kernel",
        f"kernels take longer on {gap.slow.name}'s {slow} than on {gap.fast.name}'s {fast}",
        _evidence(gap, matches),
        "traces cannot tell another GPU from other software: run both on one model of GPU",
        share_of(matches),
        SYMPTOM if _is_other_gpu(gap) else HINT,
    )


def _other_choice(gap: KernelGap, matches: MatchShares) -> Suspicion:
    old, new = matches[0][0].kernels
    assert old
    assert new
    libraries = _libraries(matches)
    chooser = {"cublas": "cuBLAS", "cudnn": "cuDNN"}[libraries[0]] if libraries else "the framework"
    summary = f"{gap.slow.name} runs {subjects(matches)} on other kernels"
    if _known_to_differ(old.library, new.library):
        summary += f": {new.library}'s, where {gap.fast.name} runs {old.library}'s"
    elif _known_to_differ(old.architecture, new.architecture):
        summary += f": for {new.architecture}, where those of {gap.fast.name} are for {old.architecture}"
    return Suspicion(
        "gpu-kernel",
        summary,
        _evidence(gap, matches),
        f"{chooser} chooses these kernels: compare the versions of it that the two sides load",
        share_of(matches),
        SYMPTOM,
        variables=_CHOICE_VARIABLES,
        params=".",
        libraries=libraries,
    )


def _slower_op(gap: KernelGap, matches: MatchShares) -> Suspicion:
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


def _in_graph(gap: KernelGap, matches: MatchShares) -> Suspicion:
    return Suspicion(
        "gpu-kernel",
        f"the GPU of {gap.slow.name} takes longer to run a CUDA graph, whose kernels these traces do not show",
        match_costs(gap, matches),
        "to see them, record both sides again with nsys profile --cuda-graph-trace=node",
        share_of(matches),
        SYMPTOM,
    )


def slower_per_call(gap: KernelGap) -> MatchShares:
    """Returns the slower matches that both sides run, each with the share of the gap that extra calls leave over."""
    both = ((m, share) for m, share in gap.slower if m.first.work and not m.is_communication)
    found = [(match, share * (1 - max(0, match.from_calls / match.extra))) for match, share in both]
    return sorted((each for each in found if each[1] > 0), key=lambda each: -each[1])


def find(gap: KernelGap) -> Iterator[Suspicion]:
    """Assigns each slower match to the first mechanism that fits it, and yields a suspicion for each mechanism."""
    is_other_gpu = _is_other_gpu(gap)
    mechanisms: list[tuple[Callable[[Match], bool], Callable[[KernelGap, MatchShares], Suspicion]]]
    if gap.device == "CPU":
        mechanisms = [(_is_other_type, _other_dtype), (_is_larger, _larger), (lambda _: True, _slower_op)]
    else:
        mechanisms = [
            (_is_wider, _other_dtype),
            (_is_larger, _larger),
            (_is_unaligned, _unaligned),
            (lambda match: _lost_tensor_cores(match) and not is_other_gpu, _without_tensor_cores),
            (lambda match: bool(match.swap) and not is_other_gpu, _other_choice),
            (lambda _: is_other_gpu or _known_to_differ(gap.fast.trace.gpu, gap.slow.trace.gpu), _other_gpu),
            (lambda match: match.family == GRAPH, _in_graph),
        ]
    rest = slower_per_call(gap)
    for fits, describe in mechanisms:
        if matches := [each for each in rest if fits(each[0])]:
            yield describe(gap, matches)
            rest = [each for each in rest if not fits(each[0])]
