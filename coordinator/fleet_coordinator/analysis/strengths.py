"""What the rules for findings share: the kinds that they can report, and how much their evidence counts."""

from typing import Literal

FindingKind = Literal[
    "openmp-multiple", "openmp-runtime", "oversubscription", "affinity", "blas", "simd", "dtype-fallback",
    "call-explosion", "pure-python", "unoptimised", "allocator", "denormals", "recompilation", "changed-code",
    "import", "gc", "waiting", "memory-growth",
    "gpu-kernel", "gpu-idle", "straggler",
]  # fmt: skip

# A finding is supported only if its hotspots hold this share of the gap.
SUPPORT = 0.3
# The weight of a finding whose mechanism differs between the sides and explains the hotspots.
DIRECT = 1.0
# The weight of a finding that rests on a symptom that other mechanisms have too.
SYMPTOM = 0.7
# The weight of a finding whose mechanism is present, but is the same on both sides.
HINT = 0.35
