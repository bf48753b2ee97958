// Lets the Python tests drive a grammar without a model: grammar-driver FOLDER takes the tokenizer
// there, and answers one JSON request for each line of its input.

#include "compiler/tokenizer/CompileTokenizer.h"
#include "runtime/grammar/Compiler.h"
#include "runtime/grammar/Matcher.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

#include <ctime>
#include <iostream>
#include <random>

using namespace diecast;
namespace json = llvm::json;

namespace {

double processorSeconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

class Driver {
public:
  Driver(const tokenizer::Tokenizer &tokenizer, int64_t eos)
      : tokenizer(tokenizer), eos(eos),
        compiler(tokenizer, tokenizer.tokenCount(), {&this->eos, 1}),
        mask((tokenizer.tokenCount() + 31) / 32) {
    closers.push_back(static_cast<int32_t>(eos));
    for (int32_t id = 0; id < static_cast<int32_t>(tokenizer.tokenCount()); ++id)
      if (std::string bytes = tokenizer.bytesOf(id); bytes.size() == 1)
        (std::string_view("\",]}").find(bytes) == std::string_view::npos ? singles : closers)
            .push_back(id);
  }

  Result<json::Object> answer(const json::Object &request);

private:
  using GrammarPointer = std::shared_ptr<const grammar::Grammar>;

  Result<bool> matches(const GrammarPointer &grammar, llvm::StringRef text);
  Result<json::Value> walk(const GrammarPointer &grammar, int64_t mostTokens);
  std::optional<int32_t> pick(std::span<const int32_t> among);

  tokenizer::Tokenizer tokenizer;
  int64_t eos;
  grammar::Compiler compiler;
  grammar::TokenSet mask;
  /// The tokens that bring JSON nearer to its end, and the other tokens of one byte.
  std::vector<int32_t> closers, singles;
  std::mt19937 random;
  json::Array maskSeconds;
};

/// Every token is also taken back and taken again, as a rejected draft's would be.
Result<bool> Driver::matches(const GrammarPointer &grammar, llvm::StringRef text) {
  auto ids = tokenizer.encode(text, {.addSpecialTokens = false});
  DIECAST_TRY(ids);
  grammar::Matcher matcher(grammar);
  for (int32_t id : *ids) {
    DIECAST_TRY(matcher.fill(mask));
    if (!grammar::hasToken(mask, id))
      return false;
    DIECAST_TRY(matcher.accept(id));
    matcher.rollBack(1);
    DIECAST_TRY(matcher.accept(id));
  }
  DIECAST_TRY(matcher.fill(mask));
  return grammar::hasToken(mask, eos);
}

std::optional<int32_t> Driver::pick(std::span<const int32_t> among) {
  std::vector<int32_t> allowed;
  for (int32_t id : among)
    if (grammar::hasToken(mask, id))
      allowed.push_back(id);
  return allowed.empty() ? std::nullopt : std::optional(allowed[random() % allowed.size()]);
}

/// The bytes of a random text in hexadecimal, or null if it did not end.
Result<json::Value> Driver::walk(const GrammarPointer &grammar, int64_t mostTokens) {
  grammar::Matcher matcher(grammar);
  std::string bytes;
  for (int64_t count = 0; count < mostTokens; ++count) {
    double start = processorSeconds();
    DIECAST_TRY(matcher.fill(mask));
    maskSeconds.push_back(processorSeconds() - start);
    auto kind = random() % 4;
    std::optional<int32_t> id = kind < 2 ? pick(closers) : std::nullopt;
    if (!id && kind < 3)
      id = pick(singles);
    for (size_t step = 0, first = random(); !id && step < 32 * mask.size(); ++step)
      if (size_t next = (first + step) % (32 * mask.size()); grammar::hasToken(mask, next))
        id = static_cast<int32_t>(next);
    if (!id)
      return Error{"a dead end after " + llvm::toHex(bytes)};
    if (*id == eos)
      return json::Value(llvm::toHex(bytes));
    DIECAST_TRY(matcher.accept(*id));
    bytes += tokenizer.bytesOf(*id);
  }
  return json::Value(nullptr);
}

Result<json::Object> Driver::answer(const json::Object &request) {
  auto format = request.getString("response_format");
  auto read = format ? grammar::readResponseFormat(*format)
                     : grammar::readStructuredOutputs(*request.getString("structured_outputs"));
  if (!read)
    return json::Object{{"refusal", read.error().message}};
  for (const json::Value &marker : *request.getArray("markers"))
    (*read)->markers.emplace_back(*marker.getAsString());
  double start = processorSeconds();
  auto grammar = compiler.compile(**read);
  double seconds = processorSeconds() - start;
  if (!grammar)
    return json::Object{{"refusal", grammar.error().message}, {"seconds", seconds}};

  json::Array matched, walks;
  for (const json::Value &text : *request.getArray("texts")) {
    auto isMatch = matches(*grammar, *text.getAsString());
    DIECAST_TRY(isMatch);
    matched.push_back(*isMatch);
  }
  random.seed(0);
  for (int64_t count = *request.getInteger("walks"); count > 0; --count) {
    auto text = walk(*grammar, *request.getInteger("most"));
    DIECAST_TRY(text);
    walks.push_back(std::move(*text));
  }
  return json::Object{{"matched", std::move(matched)},
                      {"walks", std::move(walks)},
                      {"seconds", seconds},
                      {"mask_seconds", std::exchange(maskSeconds, {})}};
}

} // namespace

int main(int argc, char **argv) {
  llvm::ExitOnError exitOnError;
  if (argc != 2)
    return 2;
  auto compiled = exitOnError(tokenizer::compileTokenizer(argv[1]));
  auto loaded = tokenizer::Tokenizer::load(compiled.blob);
  if (!loaded)
    exitOnError(llvm::createStringError(loaded.error().message));
  Driver driver(*loaded, compiled.eosIds.at(0));
  for (std::string line; std::getline(std::cin, line);) {
    auto answer = driver.answer(*exitOnError(json::parse(line)).getAsObject());
    llvm::outs() << json::Value(answer ? std::move(*answer)
                                       : json::Object{{"error", answer.error().message}})
                 << "\n";
    llvm::outs().flush();
  }
  return 0;
}
