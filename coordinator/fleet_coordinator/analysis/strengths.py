"""What the rules for findings share: the kinds that they can report, and how much their evidence counts."""

from typing import Literal

FindingKind = Literal[
    "openmp-multiple", "openmp-runtime", "oversubscription", "affinity", "blas", "simd", "dtype-fallback",
    "call-explosion", "pure-python", "unoptimised", "allocator", "denormals", "recompilation", "changed-code",
    "gpu-kernel", "gpu-idle", "straggler",
]  # fmt: skip

# The share of the gap that a finding's hotspots must hold.
SUPPORT = 0.3
# How far the evidence singles out the mechanism: it differs between the sides and explains the hotspots; it is a
# symptom that other mechanisms have too; or it is seen, with nothing about it that differs.
DIRECT, SYMPTOM, HINT = 1.0, 0.7, 0.35
