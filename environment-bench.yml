# What ./dev bench runs on. It adds the peers from PyPI; see tools/bench/install.py.
name: diecast-bench
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - pytorch-cpu=2.10
  - numpy=2
  - transformers=5.17
  # Optimum needs it, and PyPI's would bring another PyTorch.
  - torchvision
  - matplotlib-base=3
  # Builds llama.cpp as its users do, with GCC and OpenMP. GCC 14 is the first to know Zen 5.
  - gxx=14
  - cmake=4.4
  - ninja=1.13
