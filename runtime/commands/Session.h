// What a command works with: its arguments, and the parts of the artifact, each loaded on first
// use.
#pragma once

#include "runtime/commands/Arguments.h"
#include "runtime/commands/Record.h"
#include "runtime/device/Profile.h"
#include "runtime/engine/Engine.h"
#include "runtime/format/Payload.h"
#include "runtime/grammar/Compiler.h"
#include "runtime/tokenizer/Tokenizer.h"

namespace diecast::runtime {

class Session {
public:
  using DeviceOpener = std::function<Result<std::unique_ptr<Device>>()>;

  Session(const format::Payload &payload, const Arguments &arguments, DeviceOpener openDevice)
      : payload(payload), manifest(payload.manifest), arguments(arguments),
        openDevice(std::move(openDevice)) {}

  const format::Payload &payload;
  const format::Manifest &manifest;
  const Arguments &arguments;
  /// Where the device adds the times of kernels, if it was asked to.
  Profile *profile = nullptr;

  bool hasTokenizer() const { return !payload.tokenizer.empty(); }
  Result<const tokenizer::Tokenizer *> tokenizer();
  Result<const chat::Chat *> chat();
  /// Null until the tokenizer has been loaded.
  grammar::Compiler *grammars() const { return grammarCompiler.get(); }
  Result<Device *> device();
  Result<Engine *> engine();
  /// Frees the engine, the device and the weights. Only the thread that loaded them may.
  void unload();

private:
  Result<std::unique_ptr<WeightSource>> openWeights() const;

  DeviceOpener openDevice;
  std::optional<tokenizer::Tokenizer> loadedTokenizer;
  std::unique_ptr<grammar::Compiler> grammarCompiler;
  std::optional<chat::Chat> loadedChat;
  std::unique_ptr<WeightSource> openedWeights;
  std::unique_ptr<Device> openedDevice;
  std::unique_ptr<Engine> loadedEngine;
};

/// Results go to the standard output, unbuffered.
Status print(std::string_view text);
/// Anything else goes to the standard error, as one line after the program's name.
void note(std::string_view text);

/// What `info` prints.
Record describeModel(const format::Payload &payload);

Status runGenerate(Session &session);
Status runChat(Session &session);
Status runServe(Session &session);
Status runScore(Session &session);
Status runPerplexity(Session &session);
Status runTokenize(Session &session);
Status runBench(Session &session);
Status runInfo(Session &session);

} // namespace diecast::runtime
