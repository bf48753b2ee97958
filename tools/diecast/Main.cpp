// The `diecast` program: its command line, its signals and its exit status.
#include "compiler/driver/Check.h"
#include "compiler/driver/Compile.h"
#include "compiler/driver/Run.h"
#include "compiler/import/Generation.h"
#include "compiler/support/Failure.h"
#include "compiler/target/InstructionSet.h"
#include "runtime/commands/Arguments.h"

#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"

#include <CLI/CLI.hpp>

#include <charconv>
#include <csignal>
#include <unistd.h>

namespace {

constexpr int statusFailure = 1;
constexpr int statusUsage = 2;

void stopAtOnce(int) {
  llvm::sys::RunInterruptHandlers();
  constexpr std::string_view message = "diecast: error: interrupted; no file is half-written\n";
  std::ignore = write(STDERR_FILENO, message.data(), message.size());
  _exit(statusFailure);
}

void handleSignals() {
  bool underNohup = std::signal(SIGHUP, SIG_DFL) == SIG_IGN;
  // LLVM installs its handlers once, when first asked for anything. Ours must come after them.
  llvm::sys::SetInterruptFunction(nullptr);
  std::signal(SIGINT, stopAtOnce);
  std::signal(SIGTERM, stopAtOnce);
  std::signal(SIGHUP, underNohup ? SIG_IGN : stopAtOnce);
  // The write fails instead, and says why.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

/// By itself CLI11 would read 010 as eight, and wrap -1 around.
CLI::Validator wholeNumber(uint64_t least, uint64_t most) {
  auto check = [=](std::string &text) -> std::string {
    uint64_t value = 0;
    auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (fault != std::errc() || end != text.data() + text.size() || value < least || value > most)
      return "'" + text + "' is not a whole number from " + std::to_string(least) + " to " +
             std::to_string(most);
    text = std::to_string(value);
    return "";
  };
  return {check, ""};
}

/// Turns 32k into 32768.
std::string expandKibi(const std::string &text) {
  uint32_t count = 0;
  auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), count);
  bool isKibi = fault == std::errc() && llvm::StringRef(end).equals_insensitive("k");
  return isKibi ? std::to_string(uint64_t{count} * 1024) : text;
}

/// The commands that start a model have all the options of `compile` but those about what to write,
/// and `check` lacks tuning too.
void declareOptions(CLI::App &command, diecast::CompileOptions &options) {
  bool writes = command.get_name() == "compile", starts = !writes && command.get_name() != "check";
  CLI::Validator notEmpty([](std::string &text) { return text.empty() ? "it is empty" : ""; }, "");
  auto text = [&](const char *name, std::string &value, const char *kind, const char *help) {
    return command.add_option(name, value, help)->type_name(kind)->check(notEmpty);
  };
  auto choice = [&](const char *name, auto &value, const std::vector<std::string> &choices,
                    const char *help) {
    return command.add_option(name, value, help)->type_name("NAME")->check(CLI::IsMember(choices));
  };
  auto number = [&](const char *name, auto &value, uint64_t least, uint64_t most,
                    const char *help) {
    return command.add_option(name, value, help)
        ->type_name("N")
        ->transform(wholeNumber(least, most));
  };

  text("MODEL", options.model, "",
       "A Hugging Face folder, a hub name, OWNER/NAME:QUANT, or a .gguf or .onnx file")
      ->required();
  if (writes)
    text("-o,--output", options.output, "OUT", "The file to write")->required();
  text("--revision", options.revision, "NAME", "The hub model's branch, tag or commit");
  text("--tokenizer", options.tokenizerFolder, "DIR", "Take the tokenizer from this folder");
  choice("--target", options.target, {"h100", "cpu"},
         starts ? "The device (default: h100 if there is one)" : "The device (default: h100)");
  text("--cpu", options.cpu, "native|avx2[+vnni]|avx512[+vnni][+bf16]",
       "The instructions for --target cpu (default: native)")
      ->check([](const std::string &name) {
        return name == "native" ? "" : llvm::toString(diecast::parseCpu(name).takeError());
      });
  number("--batch", options.batch, 1, 1024,
         command.get_name() == "serve"
             ? "Sequences decoded together (default: what suits the device)"
             : "Sequences decoded together (default: 1)");
  number("--gpus", options.gpus, 1, 8, "Split the model over this many H100s of one machine")
      ->check(CLI::IsMember({1, 2, 4, 8}));
  number("--context", options.context, 1, INT32_MAX,
         starts
             ? "Positions per sequence, such as 32k (default: the model's limit, if memory allows)"
             : "Positions per sequence, such as 32k (default: the model's limit, at most 4096)")
      ->transform(expandKibi);
  number("--sms", options.smCount, 1, 1024, "The SM count to tune for (default: 132)");
  choice("--dtype", options.dtype, {"auto", "bf16", "f16", "f32"},
         "The type of the matrices and the KV cache; auto keeps a 16-bit checkpoint's own");
  choice("--kv-dtype", options.kvDtype, {"auto", "fp8", "16bit"},
         "The KV cache's type on the H100; auto is 16bit, unless the checkpoint declares fp8");
  std::vector<std::string> quantNames;
  quantNames.reserve(diecast::format::quantTypes.size());
  for (const diecast::format::QuantTypeInfo &info : diecast::format::quantTypes)
    if (info.isOption)
      quantNames.emplace_back(info.name);
  choice("--quant", options.quant, quantNames, "Quantize the matrices; fp8 is for the H100 only");
  choice("--group-size", options.groupSize, {"32", "64", "128", "channel"},
         "The quantized weights that share a scale (default: 32, or channel for fp8). With this, "
         "int4 has no matrices of more bits");
  command
      .add_option_function<std::string>(
          "--calibrate", [&options](const std::string &path) { options.calibration = path; },
          "Quantize against the model's activations on this text, or else on text that it writes")
      ->type_name("[FILE]")
      ->expected(0, 1);
  text("--adapter", options.adapter, "PATH", "Merge this PEFT LoRA, a folder or a hub name");
  text("--draft", options.draft, "lookup|mtp|MODEL|none",
       "Speculate: from the sequence's own text, with the checkpoint's MTP layer, or with a draft "
       "model or an EAGLE-3 head");
  number("--draft-tokens", options.draftTokens, 1, diecast::format::draftsLimit,
         "The most drafts of a sequence in a step (default: 7)");
  number("--random-weights", options.randomWeightsSeed, 0, UINT64_MAX,
         "Read and write no weights: the executable makes its own. MODEL may be a config file")
      ->type_name("SEED");
  // Options without a group are for work on Diecast itself, and are not in the help.
  choice("--disable-fusion", options.disabledFusions, diecast::optionalFusions(), "")
      ->allow_extra_args(false)
      ->group("");
  command
      .add_option("--ignore-setting", options.ignoredSettings,
                  "Leave out these keys of generation_config.json; may be repeated")
      ->type_name("KEY,...")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(diecast::generationKeys()).description(""));
  if (command.get_name() == "check")
    return;
  command.add_flag("--autotune", options.autotune,
                   "Time the candidate schedules on this machine, and keep the fastest");
  text("--tuning", options.tuningFile, "FILE",
       "With --autotune, store the schedules here; without, use those stored");
  if (!writes)
    return;

  text("--weights", options.weightsFile, "FILE",
       "Build for this weights file, in its formats, and pack nothing");
  number("--candidate", options.candidate, 0, 15, "")->group("");
  command.add_flag("--no-compress", options.noCompress)->group("");
  choice("--emit", options.emit, {"exe", "lib", "ptx", "llvm", "mlir"},
         "What OUT holds (default: exe). For text, -o - is stdout");
  text("--report", options.reportFile, "FILE.html",
       "For the H100: write a page on the kernels, their fusions, the memory and the roofline");
  choice("--stop-after", options.stopAfter, diecast::stoppingPoints(), "")->group("");
  command.callback([&command, &options] {
    if (options.stopAfter.empty())
      return;
    if (command.count("--emit") != 0 && options.emit != "mlir")
      throw CLI::ValidationError("--stop-after writes MLIR, so it cannot go with --emit " +
                                 options.emit);
    options.emit = "mlir";
  });
}

/// Takes what is for the executable out of the command line. CLI11 never sees those words, since a
/// prompt must arrive byte for byte.
std::vector<const char *> takeArtifactWords(const CLI::App &command,
                                            std::vector<const char *> &words) {
  std::vector<const char *> own = {words[0], words[1]};
  std::vector<const char *> others = {command.get_name() == "run" ? "generate" : words[1]};
  bool hasModel = false, optionsEnded = false;
  for (size_t index = own.size(); index < words.size(); ++index) {
    std::string word = words[index];
    optionsEnded |= word == "--";
    const CLI::Option *option = word.starts_with('-') && !optionsEnded
                                    ? command.get_option_no_throw(word.substr(0, word.find('=')))
                                    : nullptr;
    if (!option && !hasModel && word.starts_with('-'))
      throw CLI::ValidationError("MODEL must come before " + word);
    (option || !std::exchange(hasModel, true) ? own : others).push_back(words[index]);
    if (!option || word.find('=') != word.npos || index + 1 == words.size())
      continue;
    if (option->get_expected_min() > 0 ||
        (option->get_expected_max() > 0 && words[index + 1][0] != '-'))
      own.push_back(words[++index]);
  }
  words = own;
  return others;
}

/// Parses as the executable will, so that a slip is found before a download and a compilation.
/// Without a prompt, `generate` becomes `chat`.
diecast::runtime::Arguments checkArtifactWords(std::vector<const char *> &words) {
  std::vector<const char *> prompted = words;
  prompted.insert(prompted.begin() + 1, {"prompt", "--chat"});
  auto probe = diecast::runtime::parseArguments(prompted);
  if (probe && probe->command == diecast::runtime::Command::Generate && probe->prompts.size() == 1)
    words.front() = "chat";
  auto arguments = diecast::runtime::parseArguments(words);
  if (!arguments)
    throw CLI::ValidationError(arguments.error().message);
  return *arguments;
}

/// Returns only if it fails.
llvm::Error compileAndStart(const diecast::CompileOptions &options, int device,
                            std::vector<const char *> words) {
  std::string executable;
  DIECAST_CHECK(diecast::prepareRun(options, device).moveInto(executable));
  words.insert(words.begin(), executable.c_str());
  words.push_back(nullptr);
  execv(executable.c_str(), const_cast<char **>(words.data()));
  return diecast::makeError("cannot start {0}: {1}; delete its folder, or name another cache in "
                            "DIECAST_CACHE",
                            executable, llvm::errnoAsErrorCode().message());
}

llvm::Error checkAndReport(const diecast::CompileOptions &options) {
  std::string report;
  DIECAST_CHECK(diecast::check(options).moveInto(report));
  (llvm::outs() << report).flush();
  std::error_code failed = llvm::outs().error();
  llvm::outs().clear_error();
  return failed ? diecast::makeError("cannot write to stdout: {0}", failed.message())
                : llvm::Error::success();
}

} // namespace

int main(int argc, char **argv) {
  handleSignals();
  CLI::App program("Casts a language model into one small executable.", "diecast");
  program.set_version_flag("--version", "diecast " DIECAST_VERSION);
  program.failure_message([](const CLI::App *, const CLI::Error &error) {
    return std::string("diecast: error: ") + error.what() + "; see --help\n";
  });
  diecast::CompileOptions options;
  auto addCommand = [&](const char *name, const char *summary) {
    CLI::App *command = program.add_subcommand(name, summary);
    declareOptions(*command, options);
    return command;
  };
  CLI::App *chat = addCommand("chat", "Talk to MODEL");
  chat->footer("After MODEL, the options of the executable's chat command may be given too, such "
               "as --system TEXT and --temperature T.");
  CLI::App *serve = addCommand("serve", "Answer the clients of OpenAI's and Anthropic's APIs");
  serve->footer("After MODEL, the options of the executable's serve command may be given too, such "
                "as --host ADDRESS, --port N and --model-name NAME.");
  CLI::App *run = addCommand("run", "Continue PROMPT or, with none, chat");
  run->usage("diecast run MODEL [PROMPT] [OPTIONS]");
  run->footer(
      "After MODEL, any option of the executable's generate or chat command may be given too, such "
      "as --max-tokens N, --temperature T, --seed N, --stop TEXT, --threads N and --json.");
  addCommand("compile", "Write the executable OUT and its weights, OUT.weights");
  CLI::App *check = addCommand(
      "check", "Say whether MODEL compiles and what memory it needs, without reading its weights");
  program.footer(
      "chat, serve and run compile MODEL for this machine into a cache, and then start it.");
  program.require_subcommand(0, 1);

  std::vector<const char *> words(argv, argv + argc), artifactWords;
  int device = 0;
  try {
    for (CLI::App *command : {chat, serve, run})
      if (argc > 1 && words[1] == command->get_name())
        artifactWords = takeArtifactWords(*command, words);
    program.parse(static_cast<int>(words.size()), words.data());
    if (program.get_subcommands().empty())
      throw CLI::RequiredError("a command, such as `diecast chat MODEL`,");
    if (!artifactWords.empty())
      device = checkArtifactWords(artifactWords).firstDevice();
    if (serve->parsed() && serve->count("--batch") == 0)
      options.batch = 0;
  } catch (const CLI::ParseError &error) {
    return program.exit(error) == 0 ? 0 : statusUsage;
  }

  int status = 0;
  if (llvm::Error failed = !artifactWords.empty() ? compileAndStart(options, device, artifactWords)
                           : check->parsed()      ? checkAndReport(options)
                                                  : diecast::compile(options)) {
    llvm::errs() << "diecast: error: " << llvm::toString(std::move(failed)) << "\n";
    status = statusFailure;
  }
  // Notes that could not be shown are no failure, but LLVM would make one of them at exit.
  llvm::errs().clear_error();
  return status;
}
