"""The benchmark behind ./dev bench; docs/benchmarks.md describes its method."""
