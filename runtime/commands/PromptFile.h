// Reads the JSON Lines of `generate --prompts`.
#pragma once

#include "runtime/commands/Arguments.h"
#include "runtime/commands/Record.h"
#include "runtime/support/File.h"

namespace diecast::runtime {

struct Request {
  Prompt prompt;
  GenerationSettings settings;
};

struct PromptLine {
  size_t number = 0;
  /// The line's own "id", to be echoed.
  std::optional<JsonText> id;
  /// A line that is refused leaves the others to go on.
  Result<Request> request;
};

/// Takes one line at a time, so that a program can hold a conversation through a pipe.
class PromptFile {
public:
  /// "-" is the standard input. A line's keys override `defaults`.
  static Result<PromptFile> open(const std::string &path, const GenerationSettings &defaults);

  /// The next line that is not blank, or nothing at the end of the file.
  Result<std::optional<PromptLine>> next();

private:
  PromptFile(File file, GenerationSettings defaults)
      : file(std::move(file)), defaults(std::move(defaults)) {}

  /// False at the end of the file.
  Result<bool> readLine(std::string &line);

  File file;
  GenerationSettings defaults;
  std::string block;
  size_t blockUsed = 0;
  size_t lineCount = 0;
};

} // namespace diecast::runtime
