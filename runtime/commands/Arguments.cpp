// Parses the command line from a table, which also makes the help. A prompt must arrive byte for
// byte, which rules out CLI11: it reads an operand such as "[INST] a, b [/INST]" as a list.
#include "runtime/commands/Arguments.h"

#include "runtime/support/HostName.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

namespace diecast::runtime {
namespace {

// A reader of values fails with a description of what it expects.

template <typename T>
bool readNumber(std::string_view text, T &number) {
  auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

template <typename T>
Status readInteger(std::string_view text, T least, auto &target,
                   T most = std::numeric_limits<T>::max()) {
  T number = 0;
  if (!readNumber(text, number) || number < least || number > most)
    return fail("a whole number from ", least, " to ", most);
  target = number;
  return ok();
}

/// NaN if the text is no number.
double realOf(std::string_view text) {
  double number = 0;
  return readNumber(text.substr(text.starts_with('+') ? 1 : 0), number) ? number : NAN;
}

Status readBias(Arguments &arguments, std::string_view text) {
  size_t sign = std::min(text.find('='), text.size());
  return setBias(arguments.settings, text.substr(0, sign),
                 realOf(text.substr(std::min(sign + 1, text.size()))));
}

Status readSeed(Arguments &arguments, std::string_view text) {
  if (int64_t seed = 0; readNumber(text, seed))
    setSignedSeed(arguments.settings, seed);
  else if (!readInteger<uint64_t>(text, 0, arguments.settings.seed))
    return fail("a whole number of 64 bits, or -1 for a random seed");
  return ok();
}

Status readTemplateArgument(Arguments &arguments, std::string_view text) {
  auto argument = chat::Argument::parse(text);
  if (!argument)
    return fail("NAME=VALUE");
  arguments.templateArguments.push_back(std::move(*argument));
  return ok();
}

Status readIds(Arguments &arguments, std::string_view text) {
  std::vector<int32_t> ids;
  constexpr std::string_view blanks = " \t\r\n";
  // What `tokenize` prints is accepted as it stands.
  text = text.substr(0, text.find_last_not_of(blanks) + 1);
  if (text.starts_with('[') && text.ends_with(']'))
    text = text.substr(1, text.size() - 2);
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    size_t end = std::min(text.find(',', start), text.size());
    std::string_view id = text.substr(start, end - start);
    id = id.substr(0, id.find_last_not_of(blanks) + 1);
    id.remove_prefix(std::min(id.find_first_not_of(blanks), id.size()));
    if (!readNumber(id, ids.emplace_back()))
      return fail("token ids with commas between them");
    start = end + 1;
  }
  arguments.prompts.emplace_back(std::move(ids));
  return ok();
}

Status readDevices(Arguments &arguments, std::string_view text) {
  std::vector<int> devices;
  for (size_t start = 0; start <= text.size();) {
    size_t end = std::min(text.find(',', start), text.size());
    int device = 0;
    if (!readInteger<int>(text.substr(start, end - start), 0, device) ||
        std::ranges::count(devices, device) != 0)
      return fail("a whole number from 0, or different ones with commas between them");
    devices.push_back(device);
    start = end + 1;
  }
  arguments.devices = std::move(devices);
  return ok();
}

Status readLogFormat(Arguments &arguments, std::string_view text) {
  constexpr std::string_view names[] = {"text", "json", "none"};
  const std::string_view *found = std::ranges::find(names, text);
  if (found == std::end(names))
    return fail("text, json or none");
  arguments.log = static_cast<LogFormat>(found - names);
  return ok();
}

Status readDrainDelay(Arguments &arguments, std::string_view text) {
  constexpr int mostSeconds = 3600;
  arguments.drainDelay = realOf(text);
  if (arguments.drainDelay >= 0 && arguments.drainDelay <= mostSeconds)
    return ok();
  return fail("a number of seconds from 0 to ", mostSeconds);
}

Status readStop(Arguments &arguments, std::string_view text) {
  if (text.empty() || !hasWholeCharacters(text))
    return fail("UTF-8 text that is not empty");
  arguments.settings.stops.emplace_back(text);
  return ok();
}

template <grammar::Constraint::Kind Kind>
Status readConstraintOption(Arguments &arguments, std::string_view text) {
  arguments.settings.constraint = {Kind, ""};
  if (Kind == grammar::Constraint::Kind::Regex)
    arguments.settings.constraint->source = text;
  else
    arguments.constraintPath = text;
  return ok();
}

Status readSize(std::string_view text, std::optional<uint64_t> &size) {
  size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  std::string unit(text.substr(digits));
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::toupper(c); });

  double scale = unit.empty() || unit == "B" ? 1 : 0;
  int power = 0;
  for (char prefix : {'K', 'M', 'G', 'T'}) {
    ++power;
    if (unit == concat(prefix) || unit == concat(prefix, "IB"))
      scale = std::pow(1024, power);
    else if (unit == concat(prefix, "B"))
      scale = std::pow(1000, power);
  }
  double number = 0;
  if (!readNumber(text.substr(0, digits), number) || scale == 0 || number * scale > 0x1p62)
    return fail("a size such as 500M, 1.5GiB or 1048576");
  size = static_cast<uint64_t>(number * scale);
  return ok();
}

Status readRequestMemory(Arguments &arguments, std::string_view text) {
  DIECAST_TRY(readSize(text, arguments.requestMemory));
  return arguments.requestMemory < 4 << 20 ? fail("a size of 4M or more") : ok();
}

Status readAllowedOrigin(Arguments &arguments, std::string_view text) {
  std::string origin = lowerCase(text.substr(0, text.size() - text.ends_with('/')));
  size_t scheme = origin.find("://");
  bool isOrigin = scheme != 0 && scheme != std::string::npos && scheme + 3 < origin.size() &&
                  origin.find_first_of("/*, ", scheme + 3) == std::string::npos;
  if (!isOrigin && origin != "*" && origin != "null")
    return fail("one origin such as http://localhost:3000, or *");
  // A browser leaves out the scheme's own port.
  if ((origin.starts_with("http:") && origin.ends_with(":80")) ||
      (origin.starts_with("https:") && origin.ends_with(":443")))
    origin.resize(origin.rfind(':'));
  arguments.allowedOrigins.push_back(std::move(origin));
  return ok();
}

Status readAllowedHost(Arguments &arguments, std::string_view text) {
  std::string name = nameOfHost(text);
  if (name.empty() || (text != "*" && text.find_first_of("/*, ") != std::string_view::npos))
    return fail("a name such as llm.example.com, or *");
  arguments.allowedHosts.push_back(std::move(name));
  return ok();
}

Status assign(auto &target, auto value) {
  target = value;
  return ok();
}

struct CommandInfo {
  Command command;
  std::string_view name;
  std::string_view operands;
  std::string_view summary;
};

constexpr CommandInfo commandTable[] = {
    {Command::Generate, "generate", "PROMPT...",
     "continue each prompt (- is stdin), streaming the new text"},
    {Command::Chat, "chat", "", "hold a conversation, one line for each message"},
    {Command::Serve, "serve", "", "answer requests over HTTP, as the OpenAI API does"},
    {Command::Score, "score", "(--text FILE | --ids 1,2,3 --logits FILE.npy)",
     "measure perplexity, or write the logits of each position"},
    {Command::Tokenize, "tokenize", "TEXT", "print the token ids of a text as a JSON array"},
    {Command::Bench, "bench", "", "measure the speed of prefill and decode"},
    {Command::Info, "info", "", "describe the model; needs neither device nor weights"},
};

constexpr unsigned bit(Command command) { return 1U << static_cast<unsigned>(command); }
constexpr unsigned inGenerate = bit(Command::Generate);
constexpr unsigned inServe = bit(Command::Serve);
constexpr unsigned inScore = bit(Command::Score);
constexpr unsigned inBench = bit(Command::Bench);
constexpr unsigned inAnswers = inGenerate | bit(Command::Chat);
constexpr unsigned inSampling = inAnswers | inBench;
constexpr unsigned inModelRuns = inSampling | inScore | inServe;
constexpr unsigned everywhere = ~0U;

struct OptionInfo {
  std::string_view name;
  /// Empty for a flag.
  std::string_view valueName;
  unsigned commands;
  /// Empty for an option that only another artifact uses.
  std::string_view summary;
  Status (*read)(Arguments &, std::string_view value);
};

constexpr OptionInfo optionTable[] = {
    {"--ids", "1,2,3", inGenerate | inScore, "a prompt as token ids", readIds},
    {"--prompts", "FILE", inGenerate, "read prompts as JSON Lines (- is stdin); implies --json",
     [](Arguments &to, std::string_view text) { return assign(to.promptsPath, text); }},
    {"--chat", "", inGenerate, "put each text in the chat template, as a user's message",
     [](Arguments &to, std::string_view) { return assign(to.chat, true); }},
    {"--system", "TEXT", inAnswers, "the system message of a chat",
     [](Arguments &to, std::string_view text) { return assign(to.system, text); }},
    {"--template-arg", "K=V", inAnswers, "a variable for the chat template; may be repeated",
     readTemplateArgument},
    {"--max-tokens", "N", inAnswers,
     "the most new tokens (default: the model's own, or all that fit)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int64_t>(text, 0, to.settings.maxTokens);
     }},
    {"--min-tokens", "N", inAnswers, "draw no EOS before N new tokens (default: the model's own)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int64_t>(text, 0, to.settings.minTokens);
     }},
    {"--temperature", "T", inSampling, "0 is greedy (default: the model's own)",
     [](Arguments &to, std::string_view text) {
       return setNumber(to.settings, "temperature", realOf(text));
     }},
    {"--top-k", "K", inSampling, "keep the K likeliest tokens; 0 is off (default: the model's own)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int32_t>(text, 0, to.settings.topK);
     }},
    {"--top-p", "P", inSampling, "keep the likeliest up to this sum (default: the model's own)",
     [](Arguments &to, std::string_view text) {
       return setNumber(to.settings, "top_p", realOf(text));
     }},
    {"--min-p", "P", inSampling,
     "keep those this likely beside the best (default: the model's own)",
     [](Arguments &to, std::string_view text) {
       return setNumber(to.settings, "min_p", realOf(text));
     }},
    {"--repetition-penalty", "R", inSampling,
     "divides the logits of tokens seen (default: the model's own)",
     [](Arguments &to, std::string_view text) {
       return setNumber(to.settings, "repetition_penalty", realOf(text));
     }},
    {"--frequency-penalty", "F", inSampling, "lowers a logit by F for each time it was generated",
     [](Arguments &to, std::string_view text) {
       return setNumber(to.settings, "frequency_penalty", realOf(text));
     }},
    {"--presence-penalty", "F", inSampling, "lowers a logit by F once it was generated",
     [](Arguments &to, std::string_view text) {
       return setNumber(to.settings, "presence_penalty", realOf(text));
     }},
    {"--logit-bias", "ID=V", inSampling, "adds V to the logit of a token; may be repeated",
     readBias},
    {"--logprobs", "N", inGenerate, "add log-probabilities, with the N likeliest; implies --json",
     [](Arguments &to, std::string_view text) {
       return readInteger<int32_t>(text, 0, to.settings.logprobs, format::topLogprobsLimit);
     }},
    {"--seed", "N", inAnswers, "seed of the sampler (default: random, and printed)", readSeed},
    {"--stop", "TEXT", inAnswers, "end before this text; may be repeated", readStop},
    {"--ignore-eos", "", inAnswers, "go on past an end-of-sequence token",
     [](Arguments &to, std::string_view) { return assign(to.settings.ignoreEos, true); }},
    {"--json-schema", "FILE", inGenerate, "hold each answer to this JSON Schema",
     readConstraintOption<grammar::Constraint::Kind::JsonSchema>},
    {"--no-strict", "", inGenerate, "ignore the schema's keywords that cannot be enforced",
     [](Arguments &to, std::string_view) { return assign(to.isStrict, false); }},
    {"--regex", "PATTERN", inGenerate, "hold each answer to this regular expression",
     readConstraintOption<grammar::Constraint::Kind::Regex>},
    {"--grammar", "FILE", inGenerate, "hold each answer to this EBNF grammar",
     readConstraintOption<grammar::Constraint::Kind::Ebnf>},
    {"--host", "ADDRESS", inServe, "where to listen (default: 127.0.0.1, this machine only)",
     [](Arguments &to, std::string_view text) {
       return text.empty() ? fail("an address such as 0.0.0.0") : assign(to.host, text);
     }},
    {"--port", "N", inServe, "0 takes any free one (default: 8000)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int>(text, 0, to.port, 65535);
     }},
    {"--model-name", "NAME", inServe, "what requests call the model (default: its own name)",
     [](Arguments &to, std::string_view text) { return assign(to.modelName, text); }},
    {"--max-queue", "N", inServe, "sequences that may wait beyond the batch (default: 256)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int32_t>(text, 0, to.maxQueue, 65536);
     }},
    {"--request-memory", "SIZE", inServe, "for all requests together (default: from what is free)",
     readRequestMemory},
    {"--share-prefixes", "", inServe, "let all clients reuse one another's prefixes",
     [](Arguments &to, std::string_view) { return assign(to.sharesPrefixes, true); }},
    {"--allow-origin", "ORIGIN", inServe, "serve web pages from this origin; may be repeated",
     readAllowedOrigin},
    {"--allow-host", "NAME", inServe, "serve requests for this Host; may be repeated",
     readAllowedHost},
    {"--log", "FORMAT", inServe, "of the line for each request: text (default), json or none",
     readLogFormat},
    {"--drain-delay", "SECONDS", inServe, "how long to go on accepting after SIGTERM (default: 0)",
     readDrainDelay},
    {"--logits", "FILE.npy", inScore, "where to write f32 [tokens, vocabulary]",
     [](Arguments &to, std::string_view text) { return assign(to.logitsPath, text); }},
    {"--prefill", "K", inScore, "prefill the first K ids and decode the rest (default: all)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int64_t>(text, 0, to.prefillCount);
     }},
    {"--drafter", "", inScore, "write the logits of the draft model or head instead",
     [](Arguments &to, std::string_view) { return assign(to.scoresDrafter, true); }},
    {"--text", "FILE", inScore, "the UTF-8 text whose perplexity to measure (- is stdin)",
     [](Arguments &to, std::string_view text) { return assign(to.textPath, text); }},
    {"--against", "OTHER", inScore, "add KL divergence and top-1 agreement with another artifact",
     [](Arguments &to, std::string_view text) { return assign(to.againstPath, text); }},
    {"--peer", "", inScore, "",
     [](Arguments &to, std::string_view) { return assign(to.peer, true); }},
    {"--prompt-tokens", "P", inBench, "length of the prompt (default: 512, if it fits)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int32_t>(text, 1, to.promptTokens);
     }},
    {"--new-tokens", "N", inBench, "tokens to generate (default: 128, if they fit)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int32_t>(text, 1, to.newTokens);
     }},
    {"--cached-tokens", "K", inBench,
     "run the prompt's first K tokens beforehand, as an earlier turn",
     [](Arguments &to, std::string_view text) {
       return readInteger<int32_t>(text, 1, to.cachedTokens);
     }},
    {"--concurrency", "C", inBench, "sequences decoded together (default: the batch)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int32_t>(text, 1, to.concurrency);
     }},
    {"--repeats", "N", inBench, "timed runs, after one to warm up (default: 5)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int32_t>(text, 1, to.repeats);
     }},
    {"--requests", "N", inBench, "serve N requests, C at a time, for throughput and latency",
     [](Arguments &to, std::string_view text) {
       return readInteger<int32_t>(text, 1, to.requests);
     }},
    {"--stats", "FILE.json", inGenerate,
     "where to write the totals of steps, preemptions and drafts",
     [](Arguments &to, std::string_view text) { return assign(to.statsPath, text); }},
    {"--json", "", inGenerate | inScore | inBench | bit(Command::Info), "print JSON",
     [](Arguments &to, std::string_view) { return assign(to.json, true); }},
    {"--weights", "FILE", inModelRuns, "the weights (default: this program's path + .weights)",
     [](Arguments &to, std::string_view text) { return assign(to.weightsPath, text); }},
    {"--no-verify", "", inModelRuns, "start sooner, without testing the weights' checksums",
     [](Arguments &to, std::string_view) { return assign(to.verifiesWeights, false); }},
    {"--device", "N[,N...]", inModelRuns, "which GPUs to use (default: the first)", readDevices},
    {"--threads", "N", inModelRuns, "threads of the CPU target (default: one for each core)",
     [](Arguments &to, std::string_view text) {
       return readInteger<int>(text, 1, to.threadCount, 1024);
     }},
    {"--kv-memory", "SIZE", inModelRuns,
     "size of the KV cache (default: what fits and can be used)",
     [](Arguments &to, std::string_view text) { return readSize(text, to.kvMemory); }},
    {"--no-prefix-reuse", "", inModelRuns,
     "prefill each prompt whole, for the same bits under any load",
     [](Arguments &to, std::string_view) { return assign(to.reusesPrefixes, false); }},
    {"--no-draft", "", inModelRuns, "do not speculate; the output is the same",
     [](Arguments &to, std::string_view) { return assign(to.neverDrafts, true); }},
    {"--always-draft", "", inSampling | inServe, "draft all that fits, even where it does not pay",
     [](Arguments &to, std::string_view) { return assign(to.alwaysDrafts, true); }},
    {"--help", "", everywhere, "print this help",
     [](Arguments &to, std::string_view) { return assign(to.help, true); }},
    {"--version", "", everywhere, "print the version",
     [](Arguments &to, std::string_view) { return assign(to.version, true); }},
};

constexpr std::string_view compilerOptions[] = {
    "--adapter",  "--autotune", "--batch",          "--calibrate",
    "--context",  "--cpu",      "--draft",          "--draft-tokens",
    "--dtype",    "--gpus",     "--group-size",     "--ignore-setting",
    "--kv-dtype", "--quant",    "--random-weights", "--revision",
    "--sms",      "--target",   "--tokenizer",      "--tuning"};

Error refuseName(std::string_view kind, std::string_view name) {
  if (std::ranges::count(compilerOptions, name) != 0)
    return fail(name, " is fixed when a model is compiled; run `diecast compile` again with it");
  return fail("unknown ", kind, " '", name, "'",
              kind == "option" ? "; put -- before a prompt that starts with a dash" : "");
}

const CommandInfo &infoOf(Command command) {
  return *std::ranges::find(commandTable, command, &CommandInfo::command);
}

Status readOperand(Arguments &arguments, std::string_view word, bool isLiteral) {
  if (arguments.command == Command::None) {
    const auto *found = std::ranges::find(commandTable, word, &CommandInfo::name);
    if (found == std::end(commandTable))
      return refuseName("command", word);
    return assign(arguments.command, found->command);
  }
  if (arguments.command != Command::Generate && arguments.command != Command::Tokenize)
    return fail(infoOf(arguments.command).name, " takes no operand, but got '", word, "'");
  if (word == "-" && !isLiteral && std::exchange(arguments.pipedPrompt, arguments.prompts.size()))
    return fail("only one prompt can come from the standard input; give - once");
  arguments.prompts.emplace_back(std::string(word));
  return ok();
}

/// Reads the option at `words[index]`, and moves `index` past its value if that is the next word.
Result<const OptionInfo *> readOption(Arguments &arguments, std::span<const char *const> words,
                                      size_t &index) {
  std::string_view word = words[index];
  std::string_view name = word == "-h" ? "--help" : word.substr(0, word.find('='));
  const OptionInfo *option = std::ranges::find(optionTable, name, &OptionInfo::name);
  if (option == std::end(optionTable))
    return refuseName("option", name);

  std::string_view value;
  if (word.size() > name.size()) {
    if (option->valueName.empty())
      return fail(name, " takes no value");
    value = word.substr(name.size() + 1);
  } else if (!option->valueName.empty()) {
    if (++index == words.size())
      return fail(name, " needs a value: ", name, " ", option->valueName);
    value = words[index];
  }
  if (Status read = option->read(arguments, value); !read)
    return fail(name, " takes ", read.error().message, ", not '", value.substr(0, 80), "'");
  return option;
}

Status checkScoreOperands(const Arguments &arguments) {
  if (arguments.textPath) {
    if (!arguments.prompts.empty() || arguments.logitsPath || arguments.prefillCount)
      return fail("score --text goes with none of --ids, --logits and --prefill");
    if (arguments.scoresDrafter)
      return fail("--drafter is for score --ids");
    return ok();
  }
  if (arguments.prompts.size() != 1 || !arguments.logitsPath)
    return fail("score takes --text FILE, or one --ids and --logits FILE.npy");
  if (arguments.againstPath || arguments.json)
    return fail("--against and --json are for score --text");
  return ok();
}

Status checkChatOptions(const Arguments &arguments) {
  if (arguments.system && !arguments.chat)
    return fail("--system needs --chat");
  if (!arguments.templateArguments.empty() && !arguments.chat && !arguments.promptsPath)
    return fail("--template-arg needs --chat");
  for (const Prompt &prompt : arguments.prompts)
    if (arguments.chat && !std::holds_alternative<std::string>(prompt))
      return fail("--chat takes text, not --ids");
  return ok();
}

Status checkConstraintOptions(std::span<const OptionInfo *const> given) {
  auto count = [&](std::string_view name) {
    return std::ranges::count(given, name, &OptionInfo::name);
  };
  if (count("--json-schema") + count("--regex") + count("--grammar") > 1)
    return fail("give only one of --json-schema, --regex and --grammar");
  if (count("--no-strict") != 0 && count("--json-schema") == 0)
    return fail("--no-strict needs --json-schema");
  return ok();
}

Status checkOperands(const Arguments &arguments) {
  size_t count = arguments.prompts.size();
  if (arguments.command == Command::Generate && (count != 0) == arguments.promptsPath.has_value())
    return fail("generate takes either prompts (text or --ids) or --prompts FILE");
  if (arguments.command == Command::Generate)
    return checkChatOptions(arguments);
  if (arguments.command == Command::Score && !arguments.peer)
    return checkScoreOperands(arguments);
  if (arguments.requests && (arguments.repeats || arguments.cachedTokens))
    return fail("--requests goes with neither --repeats nor --cached-tokens");
  if (arguments.command == Command::Tokenize && count != 1)
    return fail("tokenize takes one text; quote it if it has spaces");
  return ok();
}

std::string helpRow(std::string term, std::string_view summary) {
  term.resize(std::max<size_t>(term.size(), 22), ' ');
  return concat("  ", term, "  ", summary, "\n");
}

} // namespace

Result<Arguments> parseArguments(std::span<const char *const> words) {
  Arguments arguments;
  std::vector<const OptionInfo *> given;
  bool optionsEnded = false;
  for (size_t index = 0; index < words.size(); ++index) {
    std::string_view word = words[index];
    // "- item" and "-5 degrees" are prompts.
    bool looksLikeOption = word.size() > 1 && word[0] == '-' &&
                           (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])));
    if (optionsEnded || !looksLikeOption) {
      DIECAST_TRY(readOperand(arguments, word, /*isLiteral=*/optionsEnded));
    } else if (word == "--") {
      optionsEnded = true;
    } else {
      auto option = readOption(arguments, words, index);
      DIECAST_TRY(option);
      given.push_back(*option);
    }
  }

  if (arguments.help || arguments.version)
    return arguments;
  if (arguments.command == Command::None)
    return fail("a command is needed: generate, chat, serve, score, tokenize, bench or info");
  for (const OptionInfo *option : given)
    if (!(option->commands & bit(arguments.command)))
      return fail(option->name, " is not an option of ", infoOf(arguments.command).name);
  DIECAST_TRY(checkConstraintOptions(given));
  DIECAST_TRY(checkOperands(arguments));
  return arguments;
}

std::vector<chat::Message> openingMessages(const Arguments &arguments) {
  if (arguments.system)
    return {{"system", *arguments.system}};
  return {};
}

std::string helpText(std::string_view program, Command command) {
  if (command == Command::None) {
    std::string text = concat("usage: ", program, " COMMAND [options]\n\ncommands:\n");
    for (const CommandInfo &info : commandTable)
      text += helpRow(std::string(info.name), info.summary);
    return concat(text, "\n", program, " COMMAND --help lists the options of a command, and ",
                  program, " --version prints the version.\n");
  }
  const CommandInfo &info = infoOf(command);
  std::string text = concat("usage: ", program, " ", info.name, " ", info.operands,
                            info.operands.empty() ? "" : " ", "[options]\n\n", info.name, ": ",
                            info.summary, "\n\noptions:\n");
  for (const OptionInfo &option : optionTable)
    if ((option.commands & bit(command)) && !option.summary.empty())
      text += helpRow(concat(option.name, " ", option.valueName), option.summary);
  return text;
}

} // namespace diecast::runtime
