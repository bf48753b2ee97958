// The entry point of an artifact. It ends with status 0, 1 (a failure) or 2 (wrong usage).
#include "runtime/commands/OutputFile.h"
#include "runtime/commands/Record.h"
#include "runtime/commands/Session.h"
#include "runtime/commands/Targets.h"
#include "runtime/support/Terminal.h"
#include "runtime/support/Text.h"

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <unistd.h>

namespace diecast::runtime {

/// Ends the process from a signal handler.
[[noreturn]] static void stopWith(std::initializer_list<std::string_view> parts) {
  // Several threads may fault at once, and only the first speaks.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  static std::atomic_flag stopping;
  while (stopping.test_and_set())
    pause();
  OutputFile::discardPartial();
  Terminal::restore();
  for (std::string_view part : parts)
    std::ignore = write(STDERR_FILENO, part.data(), part.size());
  _exit(1);
}

static void stopOnSignal(int) { stopWith({"\ninterrupted\n"}); }

static void stopOnMappingFault(int, siginfo_t *fault, void *) {
  if (std::string_view message = explainMappingFault(fault->si_addr); !message.empty())
    stopWith({program_invocation_short_name, ": error: ", message, "\n"});
  std::signal(SIGBUS, SIG_DFL);
  std::raise(SIGBUS);
}

static void prepareProcess() {
  // A closed pipe and a file size limit then fail the write, which is reported like any error.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // A signal that the parent ignores, as nohup does, stays ignored.
  for (int signal : {SIGINT, SIGTERM, SIGHUP})
    if (std::signal(signal, stopOnSignal) == SIG_IGN)
      std::signal(signal, SIG_IGN);
  struct sigaction onFault = {};
  onFault.sa_sigaction = stopOnMappingFault;
  onFault.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &onFault, nullptr);
  // If a standard stream is closed, the next file to be opened would take its place.
  for (int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(descriptor, F_GETFD) < 0)
      open("/dev/null", O_RDONLY);
  // Results go straight to the descriptor. NCCL logs through this stream, and must not mix in.
  stdout = stderr;
}

static Status writeProfile(const Profile &profile, const std::string &path) {
  Record record = {{"version", int64_t{1}}};
  for (const auto &[phase, times] : profile) {
    Record kernels;
    for (const auto &[name, time] : times)
      kernels.push_back({name, jsonObject({{"seconds", time.seconds},
                                           {"launches", time.launches},
                                           {"least_seconds", time.leastSeconds}})});
    record.push_back({phase == Phase::Decode    ? "decode"
                      : phase == Phase::Prefill ? "prefill"
                                                : "score",
                      jsonObject(kernels)});
  }
  auto file = OutputFile::create(path);
  DIECAST_TRY(file);
  DIECAST_TRY(file->write(toJson(record)));
  return file->commit();
}

static Status runCommand(Session &session) {
  switch (session.arguments.command) {
  case Command::Generate:
    return runGenerate(session);
  case Command::Chat:
    return runChat(session);
  case Command::Serve:
    return runServe(session);
  case Command::Score:
    return runScore(session);
  case Command::Tokenize:
    return runTokenize(session);
  case Command::Bench:
    return runBench(session);
  default:
    return runInfo(session);
  }
}

/// The text without the byte-order mark and the last line ending that an editor or `echo` adds.
static Result<std::string> readText(const File &file) {
  auto text = file.readAll(largestLineBytes);
  DIECAST_TRY(text);
  if (text->starts_with("\xef\xbb\xbf"))
    text->erase(0, 3);
  if (text->ends_with('\n'))
    text->resize(text->size() - (text->ends_with("\r\n") ? 2 : 1));
  return text;
}

static Status runArtifact(Arguments arguments) {
  format::Payload payload = format::decodePayload(diecastPayload);
  const std::string &model = payload.manifest.name;
  if (arguments.version)
    return print(concat(model, ", compiled by diecast " DIECAST_VERSION "\n"));
  if (arguments.help)
    return print(concat(model, ", compiled for ", payload.manifest.cpu ? "x86" : "the H100",
                        " by Diecast\n\n",
                        helpText(program_invocation_short_name, arguments.command)));

  if (arguments.pipedPrompt) {
    auto text = readText(File::standardInput());
    DIECAST_TRY(text);
    arguments.prompts[*arguments.pipedPrompt] = std::move(*text);
  }
  if (arguments.constraintPath) {
    auto file = File::open(*arguments.constraintPath, O_RDONLY);
    DIECAST_TRY(file);
    auto text = readText(*file);
    DIECAST_TRY(text);
    arguments.settings.constraint->source = std::move(*text);
    arguments.settings.constraint->isStrict = arguments.isStrict;
  }
  std::string profilePath(environmentValue("DIECAST_PROFILE"));
  Profile profile;
  Session session(payload, arguments, [&] {
    return diecastTarget(payload, arguments, profilePath.empty() ? nullptr : &profile);
  });
  session.profile = &profile;
  DIECAST_TRY(runCommand(session));
  return profile.empty() ? ok() : writeProfile(profile, profilePath);
}

} // namespace diecast::runtime

int main(int argc, char **argv) {
  using namespace diecast;
  using namespace diecast::runtime;
  prepareProcess();
  try {
    auto arguments = parseArguments({argv + std::min(argc, 1), argv + argc});
    if (!arguments) {
      note(concat("error: ", arguments.error().message, " (see --help)"));
      return 2;
    }
    Status status = runArtifact(std::move(*arguments));
    if (!status)
      note(concat("error: ", status.error().message));
    return status ? 0 : 1;
  } catch (const std::bad_alloc &) {
    note("error: out of host memory");
  } catch (const std::exception &exception) {
    note(concat("error: ", exception.what()));
  }
  return 1;
}
