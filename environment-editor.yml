# The line editor of an artifact's `chat`. No later build has the static library.
name: diecast-editor
channels: [conda-forge]
dependencies:
  - libedit=3.1.20191231=h46ee950_0
