// The entry point of an artifact. It ends with status 0, 1 (a failure) or 2 (wrong usage).
#include "runtime/commands/OutputFile.h"
#include "runtime/commands/Session.h"
#include "runtime/device/CudaDevice.h"
#include "runtime/support/Text.h"

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fcntl.h>
#include <unistd.h>

// The compiler defines these, under the names in Payload.h.
extern "C" const uint8_t diecastPayload[], diecastFatbin[];

namespace diecast::runtime {

static void stopOnSignal(int) {
  OutputFile::discardPartial();
  constexpr std::string_view message = "\ninterrupted\n";
  [[maybe_unused]] ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(1);
}

static void prepareProcess() {
  // A closed pipe and a file size limit then fail the write, which is reported like any error.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // A signal that the parent ignores, as nohup does, stays ignored.
  for (int signal : {SIGINT, SIGTERM, SIGHUP})
    if (std::signal(signal, stopOnSignal) == SIG_IGN)
      std::signal(signal, SIG_IGN);
  // If a standard stream is closed, the next file to be opened would take its place.
  for (int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(descriptor, F_GETFD) < 0)
      open("/dev/null", O_RDONLY);
}

static Result<std::unique_ptr<Device>> openGpu(int ordinal) {
  const char *variable = std::getenv("DIECAST_PDL");
  std::string_view pdl = variable && *variable ? variable : "1";
  if (pdl != "0" && pdl != "1")
    return fail("DIECAST_PDL is '", pdl, "'; set it to 0 or 1");
  return openCudaDevice(diecastFatbin, {ordinal, /*dependentLaunch=*/pdl == "1"});
}

static Status runCommand(const Arguments &arguments) {
  format::Payload payload = format::decodePayload(diecastPayload);
  const std::string &model = payload.manifest.name;
  if (arguments.version)
    return print(concat(model, ", compiled by diecast " DIECAST_VERSION "\n"));
  if (arguments.help)
    return print(concat(model, ", compiled for the H100 by Diecast\n\n",
                        helpText(program_invocation_short_name, arguments.command)));

  Session session(payload, arguments, [&] { return openGpu(arguments.device); });
  switch (arguments.command) {
  case Command::Generate:
    return runGenerate(session);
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
    Status status = runCommand(*arguments);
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
