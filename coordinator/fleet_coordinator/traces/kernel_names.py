"""Decodes a kernel's name. The naming conventions of NVIDIA and the libraries are undocumented, so this guesses."""

import re
from dataclasses import dataclass
from functools import lru_cache

# The pseudo-kernel for a CUDA graph that the profiler recorded as one event.
GRAPH = "CUDA graph"

# In each table, the first pattern that matches wins.
_LIBRARIES = {
    "NCCL": r"^nccl",
    "RCCL": r"^(rccl|msccl)",
    "Triton": r"^triton_",
    "cuDNN": r"cudnn|xmma_(fprop|dgrad|wgrad)|implicit_convolve|winograd",
    "FlashAttention": r"flash(::|_fwd|_bwd)",
    "cuBLAS": r"^nvjet|cublas|xmma_gemm|^(kepler|maxwell|pascal|volta|turing|ampere|hopper)_\w*gemm|^gem(v|mk1|"
    r"mSN)|splitK",
    "CUTLASS": r"cutlass",
    "Tensile": r"^Cijk_",
    "ATen": r"at::native|at_cuda_detail",
    "CUB": r"\b(cub|thrust)::",
}
_FAMILIES = {
    "communication": r"^(nccl|rccl|msccl)",
    "attention": r"flash(::|_fwd|_bwd)|fmha|sdpa",
    "convolution": r"fprop|dgrad|wgrad|[sh]\d*cudnn|convolve|winograd|conv[123]d|conv_depthwise",
    "GEMM": r"gem[mv]|^nvjet|splitKreduce|^Cijk_",
}
_DTYPES = {
    "fp8": r"e[45]m[23]|[Ff]loat8|^nvjet(_sm\d+)?_[qr]",
    "tf32": r"tf32|tensorop_s168[48]gemm_\d|^nvjet(_sm\d+)?_s(?!m\d)",
    "bf16": r"bf16|[Bb][Ff]loat16|^nvjet(_sm\d+)?_t",
    "fp16": r"fp16|(?<![a-zA-Z])f16|f16f|[Hh]alf|(?<![a-z])h(\d+)?(gemm|cudnn)|^nvjet(_sm\d+)?_h",
    "int8": r"_i8|int8(?!_t\()|igemm",
    "fp64": r"f64|(?<![a-z])[dz](\d+)?gemm|double",
    "fp32": r"f32|sgemm|scudnn|float",
}
_TENSOR_CORES = {
    False: r"simt|ffma",
    True: r"tensorop|[shdi](884|1688|16816|8816|16832)(gemm|cudnn|fprop|dgrad|wgrad)|[wgx]mma|^nvjet|"
    r"flash(::|_)|fmha|_MI\d",
    None: r"splitKreduce",
}
_ARCHITECTURES = {"kepler": 30, "maxwell": 50, "pascal": 60, "volta": 70, "turing": 75, "ampere": 80, "hopper": 90}
_FUSED = re.compile(r"(?i)flash(::|_)|fmha|sdpa|fused|multi_tensor|nvfuser")
_WRAPPERS = re.compile(r"(Binary|[AB]?Unary)Functor|gpu_kernel\w*|ReduceOp|func_wrapper_t")
_FUNCTOR = re.compile(r"\w*(?:Functor|_functor|_kernel|KernelImpl|Ops?\b|launch_)\w*")
_LONGEST_NAME = 2000


@dataclass(frozen=True)
class Kernel:
    # The name without namespaces, parameters and most template arguments.
    name: str
    # The kind of work, such as "GEMM". Kernels of different libraries that do the same work have the same family.
    family: str
    library: str | None
    architecture: str | None
    dtype: str | None
    tile: str | None
    # The alignment that the kernel assumes of its inputs, in elements.
    alignment: int | None
    tensor_cores: bool | None
    is_fused: bool

    @property
    def is_communication(self) -> bool:
        return self.library in ("NCCL", "RCCL")

    @property
    def traits(self) -> str:
        cores = {True: "tensor cores", False: "no tensor cores", None: None}[self.tensor_cores]
        tile, alignment = self.tile and f"tile {self.tile}", self.alignment and f"align{self.alignment}"
        return ", ".join(filter(None, [self.library, self.architecture, self.dtype, tile, alignment or None, cores]))


def _first_match(table: dict[str, str], text: str) -> str | None:
    return next((name for name, pattern in table.items() if re.search(pattern, text)), None)


def _short_name(full: str) -> str:
    text = full.replace("(anonymous namespace)", "anonymous").replace("<unnamed>", "anonymous").removeprefix("void ")
    text = re.sub(r"^std::enable_if<.*?>::type ", "", text)
    head, rest = re.match(r"([^<(]*)(.*)", text, re.DOTALL).groups()  # type: ignore[union-attr]
    name = head.strip().rpartition("::")[2] or text[:100]
    name = re.sub(r"(?<=\w)_execute_\w*kernel\w*$", "", name) if "xmma" in name else name
    if head.startswith("cutlass::") and (inner := re.match(r"<([\w:]+)", rest)):
        return inner[1].rpartition("::")[2]
    functors = [word for word in _FUNCTOR.findall(rest[:600]) if not _WRAPPERS.fullmatch(word)]
    return f"{name}<{functors[0]}>" if functors and re.search("elementwise|reduce_kernel|multi_tensor", name) else name


@lru_cache(maxsize=20_000)
def decode(full: str) -> Kernel:
    full = full[:_LONGEST_NAME]
    name, bare = _short_name(full), full.removeprefix("void ")
    family = _first_match(_FAMILIES, name)
    is_arithmetic = family in ("GEMM", "convolution", "attention")
    if family == "communication":
        family = " ".join(["NCCL", *name.split("_")[1:2]])
    architecture = re.search(rf"(?i)(?:sm_?|cutlass_)(\d{{2,3}})(?!\d)|({'|'.join(_ARCHITECTURES)})_", bare)
    tile = re.search(r"(?:tilesize|_MT|_)(\d{2,3}x\d{1,3}(?:x\d+)?)", name)
    alignment = re.search(r"_(?:align|ldg)(\d{1,3})", name)
    cores = next((uses for uses, pattern in _TENSOR_CORES.items() if re.search(pattern, name)), "")
    if cores == "":
        cores = False if re.search(r"(?<![a-z])[shdcz]gemm|gem(v|mk1|mSN)|scudnn|implicit_convolve", name) else None
    return Kernel(
        name=name,
        # Ignore what does not change the work: how an elementwise kernel loops, and the number on a Triton kernel.
        family=family or re.sub(r"^(vectorized_|unrolled_)(?=elementwise)|(?<=\w)_[\dde]+$", "", name),
        library=_first_match(_LIBRARIES, name) or _first_match(_LIBRARIES, bare),
        architecture=architecture and f"sm{architecture[1] or _ARCHITECTURES[architecture[2].lower()]}",
        dtype=_first_match(_DTYPES, name) or _first_match(_DTYPES, re.sub(r"\([^()]*\)$", "", bare)),
        tile=tile[1] if tile and is_arithmetic else None,
        alignment=int(alignment[1]) if alignment else None,
        tensor_cores=cores if is_arithmetic and isinstance(cores, bool) else None,
        is_fused=bool(_FUSED.search(name)),
    )
