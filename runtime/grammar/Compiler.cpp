// All that a mask needs is worked out here, so that the engine's thread only looks it up.
#include "runtime/grammar/Compiler.h"

#include "runtime/grammar/Grammar.h"
#include "runtime/grammar/Limits.h"
#include "runtime/grammar/Matcher.h"
#include "runtime/grammar/Translation.h"
#include "runtime/grammar/WorkLimit.h"

#include <future>
#include <list>
#include <semaphore>

namespace diecast::grammar {
namespace {

using Compiled = Result<std::shared_ptr<const Grammar>>;

/// XGrammar recurses over rules, and a source can have one for every ten bytes. The caller's own
/// stack may be of any size.
constexpr size_t compilerStackBytes = 256 << 20;

/// False if there can be no new thread.
bool runOnLargeStack(std::function<void()> work) {
  auto run = [](void *call) -> void * {
    (*static_cast<std::function<void()> *>(call))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, compilerStackBytes);
  pthread_t thread;
  bool hasStarted = pthread_create(&thread, &attributes, run, &work) == 0;
  pthread_attr_destroy(&attributes);
  return hasStarted && pthread_join(thread, nullptr) == 0;
}

} // namespace

class Compiler::Implementation {
public:
  Implementation(tokenizer::Tokenizer tokenizer, int64_t size, std::span<const int64_t> eosIds)
      : tokenizer(std::move(tokenizer)), size(size), eosIds(eosIds) {}

  Compiled compile(const Constraint &constraint);

private:
  struct Cached {
    std::shared_future<Compiled> result;
    /// Its place in `byAge`, once it is done.
    std::optional<std::list<const Constraint *>::iterator> place = {};
    size_t bytes = 0;
  };

  std::shared_ptr<const Grammar> build(const Constraint &constraint);
  void keep(const Constraint &constraint, const Compiled &result);

  tokenizer::Tokenizer tokenizer;
  int64_t size;
  std::span<const int64_t> eosIds;

  std::once_flag prepared;
  std::shared_ptr<const Vocabulary> vocabulary;
  std::optional<xgrammar::GrammarCompiler> backend;
  std::counting_semaphore<> turns{mostCompilations};

  std::mutex mutex;
  std::map<Constraint, Cached> cache;
  /// From the one that was used longest ago.
  std::list<const Constraint *> byAge;
  size_t cachedBytes = 0;
};

std::shared_ptr<const Grammar> Compiler::Implementation::build(const Constraint &constraint) {
  std::call_once(prepared, [&] {
    vocabulary = std::make_shared<Vocabulary>(tokenizer, size, eosIds);
    backend.emplace(xgrammar::TokenizerInfo(vocabulary->spellings, xgrammar::VocabType::RAW,
                                            std::nullopt, vocabulary->eosIds),
                    /*max_threads=*/1, /*cache_enabled=*/true, 3 * ruleCacheBytes);
  });
  std::vector<int32_t> markerIds;
  for (const std::string &marker : constraint.markers)
    if (auto found = vocabulary->specialIds.find(marker); found != vocabulary->specialIds.end())
      markerIds.push_back(found->second);

  WorkLimit limit("compiling the constraint", mostCompileSeconds, mostCompileBytes);
  std::string tag = translate(constraint);
  return std::make_shared<Grammar>(
      limit.interruptibly([&] { return backend->CompileStructuralTag(tag); }), vocabulary,
      std::move(markerIds));
}

/// A grammar that allows no first token is refused now, and not when its request has been admitted.
static Status checkStart(const std::shared_ptr<const Grammar> &grammar) {
  TokenSet mask(grammar->vocabulary->ordinary[0].size());
  DIECAST_TRY(Matcher(grammar).fill(mask));
  if (isEmpty(mask))
    return fail("no text that this model can write satisfies the constraint");
  return ok();
}

Compiled Compiler::Implementation::compile(const Constraint &constraint) {
  if (constraint.source.size() > mostSourceBytes)
    return fail("the constraint is larger than ", describeBytes(mostSourceBytes));
  std::promise<Compiled> promise;
  std::unique_lock lock(mutex);
  auto [entry, isNew] = cache.try_emplace(constraint, promise.get_future().share());
  if (!isNew) {
    if (entry->second.place)
      byAge.splice(byAge.end(), byAge, *entry->second.place);
    std::shared_future<Compiled> result = entry->second.result;
    lock.unlock();
    return result.get();
  }
  lock.unlock();

  Compiled result = fail("cannot start a thread to compile the constraint; try again");
  turns.acquire();
  bool hasRun = runOnLargeStack([&] {
    result = caught([&] { return build(constraint); });
    if (Status start = result ? checkStart(*result) : ok(); !start)
      result = start.error();
  });
  turns.release();
  promise.set_value(result);

  lock.lock();
  if (hasRun && (result || result.error().message != outOfMemory))
    keep(entry->first, result);
  else
    cache.erase(entry);
  return result;
}

void Compiler::Implementation::keep(const Constraint &constraint, const Compiled &result) {
  Cached &cached = cache.at(constraint);
  cached.place = byAge.insert(byAge.end(), &constraint);
  cached.bytes = sizeof(Cached) + sizeof(Constraint) + constraint.source.size() +
                 (result ? (*result)->compiled.MemorySizeBytes() : result.error().message.size());
  for (cachedBytes += cached.bytes; cachedBytes > grammarCacheBytes; byAge.pop_front()) {
    auto oldest = cache.find(*byAge.front());
    cachedBytes -= oldest->second.bytes;
    cache.erase(oldest);
  }
}

Compiler::Compiler(tokenizer::Tokenizer tokenizer, int64_t size, std::span<const int64_t> eosIds)
    : implementation(std::make_unique<Implementation>(std::move(tokenizer), size, eosIds)) {}

Compiler::~Compiler() = default;

Compiled Compiler::compile(const Constraint &constraint) {
  return implementation->compile(constraint);
}

} // namespace diecast::grammar

// XGrammar calls these for its errors and its warnings. It warns where it ignores part of a
// grammar.
namespace xgrammar {

// NOLINTBEGIN(readability-identifier-naming)
[[noreturn]] void LogFatalImpl(const std::string &, int, const std::string &message) {
  constexpr std::string_view afterCondition = " is false: ";
  size_t condition = message.rfind(afterCondition);
  diecast::grammar::refuse(
      "the constraint is not valid: ",
      message.substr(condition == std::string::npos ? 0 : condition + afterCondition.size(), 400));
}

void LogMessageImpl(const std::string &file, int line, int, const std::string &message) {
  LogFatalImpl(file, line, message);
}
// NOLINTEND(readability-identifier-naming)

} // namespace xgrammar
