"""fleet, asv, pyperf and hyperfine at their defaults, on the same pairs. docs/benchmarks.md has the method."""
