// The command line of an artifact.
#pragma once

#include "runtime/chat/Chat.h"
#include "runtime/commands/Settings.h"

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace diecast::runtime {

enum class Command : uint8_t { None, Generate, Chat, Serve, Score, Tokenize, Bench, Info };

enum class LogFormat : uint8_t { Text, Json, None };

/// A conversation, as a JSON list.
struct Messages {
  std::string json;
  /// Empty, or a JSON object of variables for the template.
  std::string variables = {};
  chat::Tools tools = {};
  /// The most tokens of reasoning before the answer.
  std::optional<int64_t> reasoningTokens = {};
};

/// Text, token ids or messages.
using Prompt = std::variant<std::string, std::vector<int32_t>, Messages>;

struct Arguments {
  Command command = Command::None;
  bool help = false;
  bool version = false;
  bool json = false;

  /// The operands and each --ids, in the order given.
  std::vector<Prompt> prompts;
  /// Which of them is the operand -, and is yet to be read from the standard input.
  std::optional<size_t> pipedPrompt;
  std::optional<std::string> promptsPath;
  std::optional<std::string> statsPath;
  GenerationSettings settings;
  /// The file that the source of the settings' constraint is yet to be read from.
  std::optional<std::string> constraintPath;
  bool isStrict = true;
  /// Whether a text is a user's message, to be put in the chat template.
  bool chat = false;
  std::optional<std::string> system;
  std::vector<chat::Argument> templateArguments;

  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<std::string> modelName;
  int64_t maxQueue = 256;
  std::optional<uint64_t> requestMemory;
  bool sharesPrefixes = false;
  /// As a browser spells them, or "*". A host has no port.
  std::vector<std::string> allowedOrigins, allowedHosts;
  LogFormat log = LogFormat::Text;
  /// In seconds.
  double drainDelay = 0;

  std::optional<std::string> logitsPath;
  std::optional<int64_t> prefillCount;
  bool scoresDrafter = false;
  std::optional<std::string> textPath;
  std::optional<std::string> againstPath;
  /// Whether this process is the other artifact of a `score --against`.
  bool peer = false;

  std::optional<int64_t> promptTokens;
  std::optional<int64_t> newTokens;
  std::optional<int64_t> cachedTokens;
  std::optional<int64_t> concurrency;
  std::optional<int64_t> repeats;
  std::optional<int64_t> requests;

  std::optional<std::string> weightsPath;
  bool verifiesWeights = true;
  std::optional<uint64_t> kvMemory;
  bool reusesPrefixes = true;
  bool neverDrafts = false;
  bool alwaysDrafts = false;
  /// The GPU of each rank, if they are named.
  std::vector<int> devices;
  std::optional<int> threadCount;

  int firstDevice() const { return devices.empty() ? 0 : devices.front(); }
};

/// `words` follow the program's name. Any error is one of usage.
Result<Arguments> parseArguments(std::span<const char *const> words);

/// The system message, if there is one.
std::vector<chat::Message> openingMessages(const Arguments &arguments);

std::string helpText(std::string_view program, Command command);

} // namespace diecast::runtime
