"""The benchmark behind ./dev bench; docs/internals/measuring.md describes its method."""
