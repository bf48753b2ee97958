// The chat command: a line of the standard input is a message, and the answer streams back.
#include "runtime/commands/Answers.h"
#include "runtime/support/Terminal.h"
#include "runtime/support/Text.h"

#include <atomic>
#include <csignal>
#include <random>
#include <unistd.h>

namespace diecast::runtime {
namespace {

constexpr const char *chatHelp = R"(  /clear           start a new conversation
  /exit, Ctrl-D    leave
  Ctrl-C           stop an answer
  Alt-Enter        start another line of the message; pasted lines stay together too
  Up, Down, Ctrl-R go through earlier messages, or search them
  Left, Right, Home, End, Ctrl-W, Ctrl-U and Ctrl-K edit as in a shell
)";

/// While one of these lives, Ctrl-C only raises a flag.
class InterruptCatcher {
public:
  InterruptCatcher() {
    caught = false;
    sigaction(SIGINT, nullptr, &before);
    struct sigaction action = {};
    action.sa_handler = [](int) { caught = true; };
    action.sa_flags = SA_RESTART;
    if (before.sa_handler != SIG_IGN)
      sigaction(SIGINT, &action, nullptr);
  }
  InterruptCatcher(const InterruptCatcher &) = delete;
  InterruptCatcher &operator=(const InterruptCatcher &) = delete;
  ~InterruptCatcher() { sigaction(SIGINT, &before, nullptr); }

  static inline std::atomic<bool> caught = false;

private:
  struct sigaction before = {};
};

class Conversation {
public:
  Conversation(Session &session, const chat::Chat &chat, Engine &engine)
      : session(session), arguments(session.arguments), chat(chat), engine(engine),
        answers(session), messages(openingMessages(arguments)), settings(arguments.settings) {
    if (!settings.seed && applyDefaults(settings, session.manifest).temperature != 0) {
      settings.seed = std::random_device()();
      note(concat("seed ", *settings.seed));
    }
  }

  /// Without a terminal, the lines come from a file or a pipe.
  Status run(std::optional<Terminal> &terminal);

private:
  /// The whole conversation is rendered again, since a template may rewrite earlier turns.
  Result<CheckedRequest> prepareTurn(std::string text);
  Status answer(CheckedRequest request);

  Session &session;
  const Arguments &arguments;
  const chat::Chat &chat;
  Engine &engine;
  Answers answers;
  std::vector<chat::Message> messages;
  GenerationSettings settings;
};

Result<CheckedRequest> Conversation::prepareTurn(std::string text) {
  messages.push_back({"user", std::move(text)});
  chat::Options options{.arguments = arguments.templateArguments,
                        .mostTokens = mostEncodedTokens(session.manifest)};
  auto ids = chat.encode(messages, options);
  bool isReply = !chat::continuesFinalMessage(options);
  auto request = ids ? checkLimits(session, {std::move(*ids), settings, isReply}) : ids.error();
  if (!request)
    messages.pop_back();
  return request;
}

Status Conversation::answer(CheckedRequest request) {
  InterruptCatcher interrupts;
  auto completion = answers.start(std::move(request));
  DIECAST_TRY(completion);
  for (size_t printed = 0; !completion->isDone();) {
    if (InterruptCatcher::caught)
      engine.cancel(completion->sequence());
    else
      DIECAST_TRY(engine.advance());
    answers.update(*completion);
    DIECAST_TRY(print(std::string_view(completion->text()).substr(printed)));
    printed = completion->text().size();
  }
  if (completion->sequence().finish == Finish::NotANumber)
    return explainNotANumber();
  messages.push_back({"assistant", completion->text()});
  // Each answer has noise of its own, and the first seed still repeats them all.
  if (settings.seed)
    ++*settings.seed;
  DIECAST_TRY(print("\n"));
  return answers.noteTotals();
}

Status Conversation::run(std::optional<Terminal> &terminal) {
  if (terminal)
    note("/help lists the commands and keys, and Ctrl-D leaves");
  LineReader input(File::standardInput());
  size_t refused = 0;
  while (true) {
    Result<std::optional<LineReader::Line>> read = terminal ? terminal->next() : input.next();
    DIECAST_TRY(read);
    if (!*read)
      break;
    LineReader::Line &line = **read;
    if (terminal && line && *line == "/exit")
      return ok();
    if (terminal && line && *line == "/help") {
      std::fputs(chatHelp, stderr);
      continue;
    }
    if (line && *line == "/clear") {
      messages = openingMessages(arguments);
      continue;
    }
    if (auto request = line ? prepareTurn(std::move(*line)) : line.error()) {
      DIECAST_TRY(answer(std::move(*request)));
    } else {
      ++refused;
      note(
          concat("the message was not sent: ", request.error().message, " (/clear starts afresh)"));
    }
  }
  if (terminal)
    std::fputs("\n", stderr);
  else if (refused != 0)
    return fail(refused, " of the messages could not be sent");
  return ok();
}

} // namespace

Status runChat(Session &session) {
  auto chat = session.chat();
  DIECAST_TRY(chat);
  // A message may be pasted while the model loads.
  std::optional<Terminal> terminal;
  if (isatty(STDIN_FILENO) != 0)
    terminal.emplace();
  auto engine = session.engine();
  DIECAST_TRY(engine);
  return Conversation(session, **chat, **engine).run(terminal);
}

} // namespace diecast::runtime
