// The text of a sequence: detokenized as it grows, and cut at a stop string.
#pragma once

#include "runtime/engine/Engine.h"
#include "runtime/engine/StopFilter.h"
#include "runtime/tokenizer/Tokenizer.h"

namespace diecast::runtime {

/// All that it takes to start a completion.
struct Order {
  std::vector<int32_t> prompt;
  Sampling sampling = {};
  /// Without a decoder there is no text.
  std::optional<tokenizer::StreamDecoder> decoder = {};
  std::vector<std::string> stops = {};
  Origin origin = {};
};

class Completion {
public:
  static Result<Completion> start(Engine &engine, Order order);

  /// Takes in the sequence's new tokens, and cancels it at a stop string.
  void update();

  const Sequence &sequence() const { return *followed; }
  /// What may be shown so far. It only grows.
  const std::string &text() const { return shown; }
  /// The new ids so far, up to the one that completed a stop string.
  std::span<const int32_t> ids() const { return followed->newIds().first(taken); }
  bool isDone() const { return done; }
  /// Whether it ended for want of tokens, and not at an EOS or a stop string.
  bool ranOut() const { return followed->finish == Finish::Length && !filter.stopped(); }

  /// Whether an EOS token ended it, and no stop string before that.
  bool sawEos() const { return followed->finish == Finish::Eos && !filter.stopped(); }
  /// The stop string that ended it, or the text of the stop token that did. `text` lacks it.
  const std::string &stopText() const {
    return filter.stopped() ? filter.matchedStop() : stopToken;
  }

private:
  Completion(Engine &engine, std::shared_ptr<const Sequence> sequence,
             std::optional<tokenizer::StreamDecoder> decoder, std::vector<std::string> stops)
      : engine(&engine), followed(std::move(sequence)), decoder(std::move(decoder)),
        filter(std::move(stops)) {}

  void take(int32_t id);

  Engine *engine;
  std::shared_ptr<const Sequence> followed;
  std::optional<tokenizer::StreamDecoder> decoder;
  StopFilter filter;
  std::string shown;
  std::string stopToken;
  size_t taken = 0;
  bool done = false;
};

} // namespace diecast::runtime
