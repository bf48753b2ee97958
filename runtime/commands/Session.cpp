// Loads the tokenizer, the weights and the device for the commands that need them.
#include "runtime/commands/Session.h"

#include "runtime/cpu/Resources.h"
#include "runtime/support/File.h"
#include "runtime/support/Text.h"

#include <cerrno>
#include <climits>
#include <unistd.h>

namespace diecast::runtime {

Status print(std::string_view text) { return File::standardOutput().write(text); }

void note(std::string_view text) {
  std::string line = concat(program_invocation_short_name, ": ", text, "\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
}

Result<const tokenizer::Tokenizer *> Session::tokenizer() {
  if (!hasTokenizer())
    return fail("this model has no tokenizer and works on ids alone; give ids, or compile it "
                "with --tokenizer DIR");
  if (!loadedTokenizer) {
    auto loaded = tokenizer::Tokenizer::load(payload.tokenizer);
    DIECAST_TRY(loaded);
    loadedTokenizer = std::move(*loaded);
    grammarCompiler =
        std::make_unique<grammar::Compiler>(*loadedTokenizer, manifest.drawnAmong, manifest.eosIds);
  }
  return &*loadedTokenizer;
}

Result<const chat::Chat *> Session::chat() {
  if (!loadedChat) {
    auto words = tokenizer();
    DIECAST_TRY(words);
    auto loaded = chat::Chat::load(payload.chatTemplate, **words);
    DIECAST_TRY(loaded);
    loadedChat = std::move(*loaded);
  }
  return &*loadedChat;
}

static EngineOptions engineOptionsFor(const Arguments &arguments) {
  EngineOptions options{.kvMemory = arguments.kvMemory,
                        .scheduling = {.reusesPrefixes = arguments.reusesPrefixes,
                                       .isBatchInvariant = !arguments.reusesPrefixes}};
  if (arguments.neverDrafts || arguments.alwaysDrafts)
    options.scheduling.drafting = arguments.neverDrafts ? Drafting::Never : Drafting::Always;
  if (arguments.command == Command::Bench) {
    options.sequences = arguments.concurrency;
    options.scheduling.reusesPrefixes &= arguments.cachedTokens.has_value();
    options.scheduling.prefillsFirst = !arguments.requests;
  } else if (arguments.command != Command::Generate && arguments.command != Command::Serve) {
    options.sequences = 1;
  }
  return options;
}

Result<Device *> Session::device() {
  if (!openedDevice) {
    auto opened = openDevice();
    DIECAST_TRY(opened);
    openedDevice = std::move(*opened);
  }
  return openedDevice.get();
}

Result<std::unique_ptr<WeightSource>> Session::openWeights() const {
  if (arguments.weightsPath)
    return openWeightsFile(*arguments.weightsPath, manifest, payload.plan);
  if (manifest.randomWeightsSeed)
    return makeRandomWeights(*manifest.randomWeightsSeed);

  std::string path(PATH_MAX, '\0');
  ssize_t length = readlink("/proc/self/exe", path.data(), path.size());
  if (length < 0)
    return fail("cannot find this program's path in /proc; name the weights file with --weights");
  path.resize(length);
  return openWeightsFile(concat(path, format::weightsSuffix), manifest, payload.plan);
}

Result<Engine *> Session::engine() {
  if (!loadedEngine) {
    auto weights = openWeights();
    DIECAST_TRY(weights);
    openedWeights = std::move(*weights);
    auto target = device();
    DIECAST_TRY(target);
    auto loaded =
        Engine::load(manifest, payload.plan, **target, *openedWeights, engineOptionsFor(arguments));
    DIECAST_TRY(loaded);
    // Loading comes first, so that a lack of memory shows before the whole file has been read.
    if (arguments.verifiesWeights)
      DIECAST_TRY(openedWeights->verify(
          arguments.threadCount.value_or(defaultThreadCount(allowedProcessors()))));
    loadedEngine = std::move(*loaded);
  }
  return loadedEngine.get();
}

void Session::unload() {
  loadedEngine.reset();
  openedDevice.reset();
  openedWeights.reset();
}

} // namespace diecast::runtime
