"""Packs the archive that checks and measures Diecast on a GPU; see docs/gpu-kit.md."""
