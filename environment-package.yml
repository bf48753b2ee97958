# What ./dev package runs on.
name: diecast-package
channels: [conda-forge]
dependencies:
  - python=3.12
  - hatchling
  - patchelf
