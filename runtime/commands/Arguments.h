// The command line of an artifact.
#pragma once

#include "runtime/support/Result.h"

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace diecast::runtime {

enum class Command : uint8_t { None, Generate, Score, Tokenize, Bench, Info };

/// Text or token ids.
using Prompt = std::variant<std::string, std::vector<int32_t>>;

/// What the command line sets for all prompts, and a line of --prompts for its own.
struct GenerationSettings {
  std::optional<int64_t> maxTokens;
  std::optional<double> temperature;
  std::optional<uint64_t> seed;
  bool ignoreEos = false;
  std::vector<std::string> stops;
};

struct Arguments {
  Command command = Command::None;
  bool help = false;
  bool version = false;
  bool json = false;

  /// The operands and each --ids, in the order given.
  std::vector<Prompt> prompts;
  std::optional<std::string> promptsPath;
  GenerationSettings settings;

  std::optional<std::string> logitsPath;
  std::optional<int64_t> prefillCount;
  std::optional<std::string> textPath;
  std::optional<std::string> againstPath;
  /// Whether this process is the other artifact of a `score --against`.
  bool peer = false;

  std::optional<int64_t> promptTokens;
  std::optional<int64_t> newTokens;
  std::optional<int64_t> concurrency;
  std::optional<int64_t> repeats;

  std::optional<std::string> weightsPath;
  std::optional<uint64_t> kvMemory;
  int device = 0;
  std::optional<int> threadCount;
};

/// `words` follow the program's name. Any error is one of usage.
Result<Arguments> parseArguments(std::span<const char *const> words);

std::string helpText(std::string_view program, Command command);

} // namespace diecast::runtime
