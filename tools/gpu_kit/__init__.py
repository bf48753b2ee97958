"""Packs the archive that checks and measures Diecast on a GPU; see docs/internals/gpu-kit.md."""
