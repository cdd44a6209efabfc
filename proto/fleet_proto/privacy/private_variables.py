"""Decides which of a trial's environment variables are private, and so are stored only as placeholders.

A variable is public if the spec names it or it is known to affect speed, unless it holds a secret.
"""

from __future__ import annotations

import hashlib
import re
from typing import Mapping

from fleet_proto.privacy.secret_names import is_ordinary, is_path, is_secret, looks_random
from fleet_proto.privacy.secret_spans import PLACEHOLDER
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Recipe
from fleet_proto.schema.evidence_pb2 import ProcessMap

# Every trial inherits these from its host. Without them it would find no GPU, or a different GPU than the login.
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
_AFFECTS_SPEED = re.compile(
    r"""
    # Threads, maths libraries and allocators.
    _?(OMP|GOMP|KMP|MKL|OPENBLAS|GOTO|BLIS|FLEXIBLAS|VECLIB|ARMPL|TBB|DNNL|ONEDNN|IDEEP|ACL|ATEN|FBGEMM|NUMEXPR|RAYON
       |MALLOC|JEMALLOC|TCMALLOC|MIMALLOC|GLIBC|HUGETLB|THP|LD|OPENSSL|QEMU)_\w*
    # Python and its frameworks.
    | PYTHON[A-Z_]* | (PYTORCH|TORCH)\w*
    | TF_(?!VAR_|TOKEN_|CLOUD_|HTTP_)\w* # The excluded prefixes are Terraform's, not TensorFlow's.
    | (NPY|NUMPY|NUMBA|CUPY|XLA|JAX|MXNET|TRITON|NVTE|VLLM|ORT|OPENCV|ARROW|POLARS|TOKENIZERS|FLASHINFER)_\w*
    # Accelerators, and the links between them.
    | (CUDA|CUBLAS|CUBLASLT|CUDNN|NVIDIA|NCCL|RCCL|GLOO|HIP|HSA|ROCR|ROCM|ROCBLAS|MIOPEN)_\w*
    | (UCX|FI|OMPI_MCA|I_MPI|MPICH)_\w*
    | \w*(_NUM_THREADS|_MAX_THREADS|_CPU_FEATURES|_MAX_CPU_ISA|_FPMATH_MODE|_PURE_PYTHON|_NO_EXTENSIONS?|_DISABLE_JIT)
    | \w*SIMD\w* | DISABLE_ADDMM_CUDA_LT | LRU_CACHE_CAPACITY | PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION | GOMAXPROCS
    # Search paths and compilers.
    | PATH | LIBRARY_PATH | CPATH | VIRTUAL_ENV | CONDA_(PREFIX|DEFAULT_ENV|SHLVL) | LOADEDMODULES | MKLROOT
    | CC | CXX | FC | (C|CXX|CPP|F|LD)FLAGS | DG_JIT_CACHE_DIR
    # Folders, identity and locale.
    | HOME | USER | LOGNAME | HOSTNAME | TMPDIR | XDG_CACHE_HOME | LANG | LC_(ALL|COLLATE|CTYPE|NUMERIC) | TZ
    """,
    re.VERBOSE,
)
# Accounts and service addresses, such as CUDA_LICENSE, match the prefixes above but do not affect speed.
_ACCOUNT_DETAIL = re.compile(r"\w+_(LICEN[SC]E|LOGIN|ACCOUNT|USER|USERNAME|EMAIL|URL|URI|ENDPOINT)")
# Variables whose values may look random without being secret, such as a GPU's UUID or a compiler's flags.
_MAY_LOOK_RANDOM = re.compile(r"\w*(_VISIBLE_DEVICES|FLAGS|PATH|_DIR)|LD_PRELOAD|HOSTNAME|USER|LOGNAME")


def _affects_speed(name: str) -> bool:
    is_known = _AFFECTS_SPEED.fullmatch(name) or CHOOSES_OR_FINDS_GPU.fullmatch(name)
    return bool(is_known) and not _ACCOUNT_DETAIL.fullmatch(name)


def assigned_in(lines: str) -> set[str]:
    return set(re.findall(r"(\w+)=", lines))


def _named_by(recipe: Recipe) -> set[str]:
    referred_to = re.findall(r"\$\{(\w+)\}", " ".join(recipe.env.values()))
    return {*recipe.env, *recipe.pass_env, *referred_to, *assigned_in("\n".join(recipe.environment.setup.lines))}


def learn_variables(variables: Mapping[str, str], recipe: Recipe, secrets: Secrets) -> None:
    """Tells `secrets` which variables are private, and which of their values to mask anywhere in the output."""
    named, program = _named_by(recipe), recipe.program
    words = [*recipe.env.values(), *recipe.environment.setup.lines, *recipe.wrap, program.line, *program.command]
    words += [recipe.server.program.line, *recipe.server.program.command]
    spec_text = "\n".join([*words, *program.args, *(entry.value.text for entry in recipe.workload.params.entries)])
    folders = "\n".join(variables.get(name, "") for name in ("PATH", "LD_LIBRARY_PATH", "HOME", "USER", "HOSTNAME"))
    for name, value in variables.items():
        if name.startswith("BASH_FUNC_"):
            continue
        secrets.mask_setting(value)
        is_public = name in named or _affects_speed(name)
        is_from_host = value not in spec_text and name not in recipe.env
        if is_secret(name, value) and (is_public or not is_ordinary(value) or is_secret(name, value, in_text=True)):
            secrets.hide(value)
            secrets.keep_private(name, value, everywhere=True)
        elif not is_public or (is_from_host and looks_random(value) and not _MAY_LOOK_RANDOM.fullmatch(name)):
            # Masking a common word, number or folder everywhere would ruin the logs, and make the value easy to guess.
            is_plain = is_ordinary(value) or is_path(value) or value in folders
            secrets.keep_private(name, value, everywhere=is_from_host and not is_plain)


def mask_variables(process: ProcessMap, recipe: Recipe, secrets: Secrets) -> None:
    """Masks `process.variables` in place. Call `learn_variables` first."""
    named = _named_by(recipe)
    for name, value in list(process.variables.items()):
        if not value or PLACEHOLDER.fullmatch(value):
            continue
        # Hash the name too, or equal placeholders would reveal that a password equals some guessable variable.
        placeholder = secrets.placeholder(f"{name}={value}")
        if secrets.is_private(name, value):
            process.variables[name] = placeholder
            continue
        # A setup line or a ${NAME} may have put a secret into the value, even one that is a plain word.
        is_composed = name in named and value != recipe.env.get(name)
        process.variables[name] = secrets.mask(value) if is_composed else secrets.mask_setting(value)
        if name in named and name not in process.placeholders and not _affects_speed(name):
            process.placeholders[name] = placeholder
    process.salt_id = process.salt_id or hashlib.sha256(secrets.salt.encode()).hexdigest()[:8]
