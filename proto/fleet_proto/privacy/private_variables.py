"""Which of a trial's variables keep their values: those that its spec names, and those known to bear on speed."""

from __future__ import annotations

import hashlib
import re
from typing import Mapping

from fleet_proto.privacy.secret_names import is_ordinary, is_path, is_secret, looks_random
from fleet_proto.privacy.secret_places import PLACEHOLDER
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Recipe
from fleet_proto.schema.evidence_pb2 import ProcessMap

# Every trial gets these from its host. Without them it would find no GPU, or another one than the login does.
CHOOSES_OR_FINDS_GPU = re.compile(
    r"""
    [A-Z_]+_VISIBLE_(DEVICES|CORES|CHIPS|MODULES)
    | CUDA_DEVICE_ORDER | CUDA_MPS_PIPE_DIRECTORY | CUDA_HOME | CUDA_PATH | TRITON_LIBCUDA_PATH
    | GPU_DEVICE_ORDINAL | HSA_OVERRIDE_GFX_VERSION | ROCM_PATH | ROCM_HOME | HIP_PATH
    | ZE_AFFINITY_MASK | ZE_FLAT_DEVICE_HIERARCHY | ZE_ENABLE_PCI_ID_DEVICE_ORDER | ONEAPI_DEVICE_SELECTOR
    | OCL_ICD_VENDORS | OCL_ICD_FILENAMES
    """,
    re.VERBOSE,
)
_BEARS_ON_SPEED = re.compile(
    r"""
    # Threads, maths libraries and allocators.
    _?(OMP|GOMP|KMP|MKL|OPENBLAS|GOTO|BLIS|FLEXIBLAS|VECLIB|ARMPL|TBB|DNNL|ONEDNN|IDEEP|ACL|ATEN|FBGEMM|NUMEXPR|RAYON
       |MALLOC|JEMALLOC|TCMALLOC|MIMALLOC|GLIBC|HUGETLB|THP|LD|OPENSSL|QEMU)_\w*
    # Python and its frameworks.
    | PYTHON[A-Z_]* | (PYTORCH|TORCH)\w*
    | TF_(?!VAR_|TOKEN_|CLOUD_|HTTP_)\w* # The others are Terraform's.
    | (NPY|NUMPY|NUMBA|CUPY|XLA|JAX|MXNET|TRITON|NVTE|VLLM|ORT|OPENCV|ARROW|POLARS|TOKENIZERS|FLASHINFER)_\w*
    # Accelerators, and the links between them.
    | (CUDA|CUBLAS|CUBLASLT|CUDNN|NVIDIA|NCCL|RCCL|GLOO|HIP|HSA|ROCR|ROCM|ROCBLAS|MIOPEN)_\w*
    | (UCX|FI|OMPI_MCA|I_MPI|MPICH)_\w*
    | \w*(_NUM_THREADS|_MAX_THREADS|_CPU_FEATURES|_MAX_CPU_ISA|_FPMATH_MODE|_PURE_PYTHON|_NO_EXTENSIONS?|_DISABLE_JIT)
    | \w*SIMD\w* | DISABLE_ADDMM_CUDA_LT | LRU_CACHE_CAPACITY | PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION | GOMAXPROCS
    # What finds and compiles code.
    | PATH | LIBRARY_PATH | CPATH | VIRTUAL_ENV | CONDA_PREFIX | CONDA_DEFAULT_ENV | LOADEDMODULES | MKLROOT
    | CC | CXX | FC | (C|CXX|CPP|F|LD)FLAGS | DG_JIT_CACHE_DIR
    # Where files lie, and how text is handled.
    | HOME | USER | LOGNAME | HOSTNAME | TMPDIR | XDG_CACHE_HOME | LANG | LC_(ALL|COLLATE|CTYPE|NUMERIC) | TZ
    """,
    re.VERBOSE,
)
# A framework's prefix also starts the names of its accounts and services, which say nothing about speed.
_OF_AN_ACCOUNT = re.compile(r"\w+_(LICEN[SC]E|LOGIN|ACCOUNT|USER|USERNAME|EMAIL|URL|URI|ENDPOINT)")
# A GPU's UUID or a compiler's flags may look random, and are no secrets.
_MAY_LOOK_RANDOM = re.compile(r"\w*(_VISIBLE_DEVICES|FLAGS|PATH|_DIR)|LD_PRELOAD|HOSTNAME|USER|LOGNAME")


def _bears_on_speed(name: str) -> bool:
    is_known = _BEARS_ON_SPEED.fullmatch(name) or CHOOSES_OR_FINDS_GPU.fullmatch(name)
    return bool(is_known) and not _OF_AN_ACCOUNT.fullmatch(name)


def assigned_in(lines: str) -> set[str]:
    """The variables that shell lines set."""
    return set(re.findall(r"(\w+)=", lines))


def _named_by(recipe: Recipe) -> set[str]:
    referred_to = re.findall(r"\$\{(\w+)\}", " ".join(recipe.env.values()))
    return {*recipe.env, *recipe.pass_env, *referred_to, *assigned_in("\n".join(recipe.environment.setup.lines))}


def learn_variables(variables: Mapping[str, str], recipe: Recipe, secrets: Secrets) -> None:
    """Tells `secrets` which of these variables are private, and which values to mask wherever they turn up."""
    named, program = _named_by(recipe), recipe.program
    words = [*recipe.env.values(), *recipe.environment.setup.lines, *recipe.wrap, program.line, *program.command]
    written = "\n".join([*words, *program.args, *(entry.value.text for entry in recipe.workload.params.entries)])
    folders = "\n".join(variables.get(name, "") for name in ("PATH", "LD_LIBRARY_PATH", "HOME", "USER", "HOSTNAME"))
    for name, value in variables.items():
        if name.startswith("BASH_FUNC_"):
            continue
        secrets.mask_setting(value)
        is_public = name in named or _bears_on_speed(name)
        is_hosts_own = value not in written and name not in recipe.env
        if is_secret(name, value) and (is_public or not is_ordinary(value) or is_secret(name, value, in_text=True)):
            secrets.hide(value)
            secrets.keep_private(name, value, everywhere=True)
        elif not is_public or (is_hosts_own and looks_random(value) and not _MAY_LOOK_RANDOM.fullmatch(name)):
            # To mask a word, a figure or a folder everywhere would ruin the logs, and give the value away besides.
            is_plain = is_ordinary(value) or is_path(value) or value in folders
            secrets.keep_private(name, value, everywhere=is_hosts_own and not is_plain)


def mask_variables(process: ProcessMap, recipe: Recipe, secrets: Secrets) -> None:
    """In place, once `secrets` has learnt the variables."""
    named = _named_by(recipe)
    for name, value in list(process.variables.items()):
        if not value or PLACEHOLDER.fullmatch(value):
            continue
        # With the name in the digest, nobody can see that a password equals a variable that is easy to guess.
        placeholder = secrets.placeholder(f"{name}={value}")
        if secrets.is_private(name, value):
            process.variables[name] = placeholder
            continue
        # A setup line or a ${NAME} may have put a secret into the value, even one that is a plain word.
        is_composed = name in named and value != recipe.env.get(name)
        process.variables[name] = secrets.mask(value) if is_composed else secrets.mask_setting(value)
        if name in named and name not in process.placeholders and not _bears_on_speed(name):
            process.placeholders[name] = placeholder
    process.salt_id = process.salt_id or hashlib.sha256(secrets.salt.encode()).hexdigest()[:8]
