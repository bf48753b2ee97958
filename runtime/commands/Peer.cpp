// Both ends of the pipes between two artifacts.
#include "runtime/commands/Peer.h"

#include "runtime/support/Text.h"

#include <array>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace diecast::runtime {
namespace {

struct PeerGreeting {
  /// The two artifacts may come from different builds, so this ends in a version.
  std::array<char, 16> magic = {"diecast logits1"};
  int64_t vocabularySize = 0;
  int64_t context = 0;
  /// The tokenizer's fingerprint, or zeros if there is no tokenizer.
  std::array<char, 128> tokenizer = {};
};

/// An artifact greets before it loads anything, so only some other program takes this long.
constexpr int greetingMilliseconds = 30'000;

PeerGreeting greetingOf(const Session &session) {
  PeerGreeting greeting;
  greeting.vocabularySize = session.manifest.vocabularySize;
  greeting.context = session.manifest.context;
  if (session.hasTokenizer())
    session.manifest.fingerprints.tokenizer.copy(greeting.tokenizer.data(),
                                                 greeting.tokenizer.size());
  return greeting;
}

template <typename T>
Status sendValues(const File &file, const T *values, size_t count = 1) {
  return file.write({reinterpret_cast<const char *>(values), count * sizeof(T)});
}

/// False if the other side has gone.
template <typename T>
bool receiveValues(const File &file, T *values, size_t count = 1) {
  for (std::span rest(reinterpret_cast<char *>(values), count * sizeof(T)); !rest.empty();) {
    auto got = file.readSome(rest);
    if (!got || *got == 0)
      return false;
    rest = rest.subspan(*got);
  }
  return true;
}

} // namespace

Result<std::unique_ptr<Peer>> Peer::start(const std::string &path, const Session &session) {
  std::unique_ptr<Peer> peer;
  // The child's ends are closed here before the greeting, or its exit would go unnoticed.
  {
    auto down = File::pipe(path);
    DIECAST_TRY(down);
    auto up = File::pipe(path);
    DIECAST_TRY(up);
    // A row or more at a time saves switches between the processes. A refusal costs only speed.
    fcntl(up->first.handle(), F_SETPIPE_SZ, 1 << 20);
    peer.reset(new Peer(std::move(down->second), std::move(up->first)));
    DIECAST_TRY(peer->spawn(session, down->first, up->second));
  }
  DIECAST_TRY(peer->greet(session));
  return peer;
}

Status Peer::spawn(const Session &session, const File &input, const File &output) {
  const Arguments &arguments = session.arguments;
  std::string threads = concat("--threads=", arguments.threadCount.value_or(0));
  std::string devices;
  for (int device : arguments.devices)
    devices += concat(devices.empty() ? "--device=" : ",", device);
  std::vector<const char *> words = {answers.name().c_str(), "score", "--peer"};
  if (!devices.empty())
    words.push_back(devices.c_str());
  if (arguments.threadCount)
    words.push_back(threads.c_str());
  words.push_back(nullptr);

  // A profile is of this process alone.
  std::vector<char *> variables;
  for (char **variable = environ; *variable; ++variable)
    if (!std::string_view(*variable).starts_with("DIECAST_PROFILE="))
      variables.push_back(*variable);
  variables.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.handle(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.handle(), STDOUT_FILENO);
  pid_t child = 0;
  int error = posix_spawn(&child, words[0], &actions, nullptr,
                          const_cast<char *const *>(words.data()), variables.data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    return fail("cannot run ", answers.name(), ": ", std::strerror(error),
                "; --against takes an executable that `diecast compile` wrote");
  process = child;
  return ok();
}

Status Peer::greet(const Session &session) {
  const std::string &path = answers.name();
  PeerGreeting own = greetingOf(session);
  PeerGreeting other;
  pollfd arrival{answers.handle(), POLLIN, 0};
  // The greeting is shorter than PIPE_BUF, so it arrives whole.
  auto got = poll(&arrival, 1, greetingMilliseconds) > 0
                 ? answers.readSome({reinterpret_cast<char *>(&other), sizeof(other)})
                 : Result<size_t>(0);
  if (!got || *got != sizeof(other) || other.magic != own.magic)
    return fail(path, " does not answer as an artifact of this version does; --against takes an "
                      "executable that the same `diecast compile` wrote");
  if (other.vocabularySize != own.vocabularySize)
    return fail(path, " has a vocabulary of ", other.vocabularySize,
                " ids and this program one of ", own.vocabularySize,
                "; compare two builds of one model");
  if (other.tokenizer[0] != 0 && other.tokenizer != own.tokenizer)
    return fail(path, " has another tokenizer than this program, so their vocabularies differ; "
                      "compare two builds of one model");
  peerContext = other.context;
  logits.resize(own.vocabularySize);
  return ok();
}

Peer::~Peer() {
  if (process == 0)
    return;
  // It has nothing to save, and may be in the middle of a long window.
  kill(process, SIGKILL);
  waitpid(process, nullptr, 0);
}

Error Peer::stopped() const {
  return fail(answers.name(), " stopped before the end of the text; check that `", answers.name(),
              " score --text` works by itself");
}

Status Peer::request(std::span<const int32_t> ids) const {
  auto count = static_cast<int32_t>(ids.size());
  if (!sendValues(requests, &count) || !sendValues(requests, ids.data(), ids.size()))
    return stopped();
  return ok();
}

Result<std::span<const float>> Peer::nextLogits() {
  if (!receiveValues(answers, logits.data(), logits.size()))
    return stopped();
  return std::span<const float>(logits);
}

Status servePeer(Session &session) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  File input = File::standardInput();
  File output = File::standardOutput();
  PeerGreeting greeting = greetingOf(session);
  DIECAST_TRY(sendValues(output, &greeting));
  for (int32_t count = 0; receiveValues(input, &count);) {
    std::vector<int32_t> ids(std::clamp<int64_t>(count, 0, session.manifest.context));
    if (std::ssize(ids) != count || !receiveValues(input, ids.data(), ids.size()))
      return fail("the request is malformed; --peer is only for `score --against` to use");
    auto engine = session.engine();
    DIECAST_TRY(engine);
    DIECAST_TRY((*engine)->score(ids, ids.size(), [&](std::span<const float> row) {
      return sendValues(output, row.data(), row.size());
    }));
  }
  return ok();
}

} // namespace diecast::runtime
