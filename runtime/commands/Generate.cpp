// The generate command: keeps the engine fed with prompts, and prints their answers in order.
#include "runtime/commands/Answers.h"
#include "runtime/commands/OutputFile.h"
#include "runtime/commands/PromptLine.h"
#include "runtime/commands/Tools.h"
#include "runtime/support/LineReader.h"
#include "runtime/support/Text.h"

#include <fcntl.h>

namespace diecast::runtime {
namespace {

/// Answers that are done wait for a slow one before them. This bounds their memory.
constexpr size_t mostUnprinted = 4096;

class GenerateCommand {
public:
  explicit GenerateCommand(Session &session)
      : session(session), arguments(session.arguments), answers(session),
        json(arguments.json || arguments.promptsPath || arguments.settings.logprobs) {}

  Status run();

private:
  /// A prompt whose answer is not wholly printed yet.
  struct Pending {
    Result<Completion> completion;
    bool hasLogprobs = false;
    std::shared_ptr<const chat::ReplySyntax> reply = {};
    std::optional<JsonText> id = {};
    /// In the file of prompts.
    size_t line = 0;
    /// Bytes of the text, or ids without a tokenizer.
    size_t printed = 0;
  };

  Status openSource();
  /// Starts the next prompt. False if there is none, or none yet while the engine has work.
  Result<bool> startNext(Engine &engine);
  /// Prints what it can of the first pending answer, and says whether that was all.
  Result<bool> printFirst();
  Status stream(Pending &first) const;

  Session &session;
  const Arguments &arguments;
  Answers answers;
  bool json;
  std::deque<CheckedRequest> given;
  std::optional<LineReader> file;
  std::deque<Pending> pending;
  /// Those of `pending` that are not done.
  std::vector<Completion *> active;
  size_t total = 0;
  size_t refused = 0;
};

/// A bad prompt or constraint on the command line is found before the model is loaded.
Status GenerateCommand::openSource() {
  if (const auto &constraint = arguments.settings.constraint) {
    DIECAST_TRY(session.tokenizer());
    if (auto grammar = session.grammars()->compile(*constraint); !grammar)
      return fail(arguments.constraintPath.value_or("--regex"), ": ", grammar.error().message);
  }
  for (const Prompt &prompt : arguments.prompts) {
    auto request = encodeRequest(session, {prompt, arguments.settings});
    if (!request && arguments.prompts.size() > 1)
      return fail("prompt ", given.size() + 1, ": ", request.error().message);
    DIECAST_TRY(request);
    given.push_back(std::move(*request));
  }
  if (const std::optional<std::string> &path = arguments.promptsPath) {
    auto opened = *path == "-" ? File::standardInput() : File::open(*path, O_RDONLY);
    DIECAST_TRY(opened);
    file.emplace(std::move(*opened));
  }
  return ok();
}

Result<bool> GenerateCommand::startNext(Engine &engine) {
  auto start = [&](Result<CheckedRequest> request) -> Pending & {
    bool hasLogprobs = request && request->settings.logprobs;
    auto reply = request ? request->reply : nullptr;
    Pending &added =
        pending.emplace_back(Pending{request ? answers.start(std::move(*request)) : request.error(),
                                     hasLogprobs, std::move(reply)});
    if (added.completion)
      active.push_back(&*added.completion);
    ++total;
    return added;
  };
  if (!given.empty()) {
    start(std::move(given.front()));
    given.pop_front();
    return true;
  }
  if (!file)
    return false;
  // The writer may be waiting for an answer before it sends the next line.
  auto isReady = file->isReady();
  DIECAST_TRY(isReady);
  if (!*isReady && !(engine.isIdle() && pending.empty()))
    return false;
  auto text = file->next();
  DIECAST_TRY(text);
  if (!*text)
    return false;
  const LineReader::Line &read = **text;
  PromptLine line =
      read ? readPromptLine(*read, arguments.settings) : PromptLine{std::nullopt, read.error()};
  if (line.request)
    line.request->splitsReply = line.request->settings.constraint.has_value();
  Pending &added =
      start(line.request ? encodeRequest(session, *line.request) : line.request.error());
  added.id = line.id;
  added.line = file->lineNumber();
  return true;
}

Status GenerateCommand::stream(Pending &first) const {
  const Completion &completion = *first.completion;
  std::string piece;
  if (session.hasTokenizer())
    piece = completion.text().substr(std::exchange(first.printed, completion.text().size()));
  else
    for (; first.printed < completion.ids().size(); ++first.printed)
      piece += concat(first.printed == 0 ? "" : ",", completion.ids()[first.printed]);
  return print(completion.isDone() ? piece + "\n" : piece);
}

Result<bool> GenerateCommand::printFirst() {
  Pending &first = pending.front();
  if (Status finish = first.completion ? checkFinish(first.completion->sequence()) : ok(); !finish)
    first.completion = finish.error();
  Record record;
  if (first.id)
    record.push_back({"id", *first.id});
  if (!first.completion && !file)
    return first.completion.error();
  if (!first.completion) {
    ++refused;
    record.push_back(
        {"error", concat("line ", first.line, ": ", first.completion.error().message)});
    DIECAST_TRY(print(toJson(record)));
    return true;
  }

  const Completion &completion = *first.completion;
  if (!json)
    DIECAST_TRY(stream(first));
  if (!json || !completion.isDone())
    return completion.isDone();
  const Sequence &sequence = completion.sequence();
  std::span ids = completion.ids();
  chat::ReplyParser parser(first.reply);
  chat::ReplyMessage message(parser.push(completion.text(), /*isLast=*/true));
  std::string reason = completion.ranOut()      ? "length"
                       : parser.hasWholeCalls() ? "tool_calls"
                                                : "stop";
  record.insert(record.end(), {{"ids", jsonArray(std::vector(ids.begin(), ids.end()))},
                               {"text", message.content},
                               {"finish_reason", reason},
                               {"prompt_tokens", sequence.promptTokens}});
  if (!message.reasoning.empty())
    record.push_back({"reasoning_content", message.reasoning});
  if (!message.calls.empty())
    record.push_back({"tool_calls", spellCalls(message.calls)});
  if (first.hasLogprobs)
    record.push_back({"logprobs", spellLogprobs(std::span(sequence.logprobs).first(ids.size()))});
  DIECAST_TRY(print(toJson(record)));
  return true;
}

Status writeStats(const SchedulerStats &stats, OutputFile &file) {
  DIECAST_TRY(file.write(toJson({{"steps", stats.steps},
                                 {"most_running", stats.mostRunning},
                                 {"preemptions", stats.preemptions},
                                 {"drafted_tokens", stats.draftedTokens},
                                 {"accepted_tokens", stats.acceptedTokens}})));
  return file.commit();
}

Status GenerateCommand::run() {
  DIECAST_TRY(openSource());
  std::optional<OutputFile> statsFile;
  if (arguments.statsPath) {
    auto created = OutputFile::create(*arguments.statsPath);
    DIECAST_TRY(created);
    statsFile.emplace(std::move(*created));
  }
  auto loaded = session.engine();
  DIECAST_TRY(loaded);
  Engine &engine = **loaded;
  while (true) {
    // Twice the batch, so that a step can fill every slot, and choose among those that wait.
    while (std::cmp_less(engine.unfinishedCount(), 2 * session.manifest.batch) &&
           pending.size() < mostUnprinted) {
      auto hasStarted = startNext(engine);
      DIECAST_TRY(hasStarted);
      if (!*hasStarted)
        break;
    }
    if (pending.empty())
      break;
    DIECAST_TRY(engine.advance());
    for (Completion *completion : active)
      answers.update(*completion);
    std::erase_if(active, [](Completion *completion) { return completion->isDone(); });
    for (; !pending.empty(); pending.pop_front()) {
      auto isWhole = printFirst();
      DIECAST_TRY(isWhole);
      if (!*isWhole)
        break;
    }
  }
  DIECAST_TRY(answers.noteTotals());
  if (statsFile)
    DIECAST_TRY(writeStats(engine.stats(), *statsFile));
  if (refused != 0)
    return fail(refused, " of ", total, " prompts were refused; see \"error\" in the output");
  return ok();
}

} // namespace

Status runGenerate(Session &session) { return GenerateCommand(session).run(); }

} // namespace diecast::runtime
