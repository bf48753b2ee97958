# The header-only HTTP library of an artifact's `serve`. ./dev installs it beside the toolchain.
name: diecast-server
channels: [conda-forge]
dependencies:
  - cpp-httplib=0.43
