"""fleet against asv, pyperf and hyperfine, on the same pairs. docs/benchmarks.md has the method."""
