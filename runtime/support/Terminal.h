// Reads messages from the terminal on the standard input, with editing and a history.
#pragma once

#include "runtime/support/LineReader.h"

#include <memory>

namespace diecast {

/// A terminal's own line mode drops all of a line past 4,095 bytes. While this lives, that mode is
/// off, also for text that is pasted ahead. There may be only one at a time.
class Terminal {
public:
  Terminal();
  Terminal(const Terminal &) = delete;
  Terminal &operator=(const Terminal &) = delete;
  ~Terminal();

  /// Prompts until a message is entered that is not blank. Nothing after Ctrl-D.
  std::optional<LineReader::Line> next();

  /// Gives the terminal its own modes back, if they were changed. A signal handler may call this.
  static void restore();

private:
  struct Editor;
  std::unique_ptr<Editor> editor;
};

} // namespace diecast
