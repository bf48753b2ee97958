// diecast-sim: runs a program with the simulator as its libcuda.so.1, then gives the verdict.
#include "tools/sim/Report.h"

#include <charconv>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace diecast::sim;
namespace fs = std::filesystem;

namespace {

enum ExitStatus : uint8_t { Success, Failure, Usage, Hazard };

constexpr const char *help =
    R"(usage: diecast-sim [--report FILE.json] [--seed N] [--sms 132] [--gpus 1] [--fast] -- PROGRAM ARGS...

Runs a program that uses the CUDA driver API on a simulated H100, and checks its kernels.
It says nothing about how fast they would run.

  --report FILE  write counts of launches, memory traffic and operations, per kernel
  --seed N       pick the schedule (default 0): copies land late with 0 and 1, early with
                 2 and 3, and at random from 4; a dependent launch starts early with an
                 even seed, and late with an odd one
  --sms N        the number of SMs, 1 to 1024 (default 132)
  --gpus N       the number of cards, 1 to 16, each with its own memory (default 1)
  --fast         skip the checks for races, busy ranges and proxy fences
  --help, --version

The exit status is the program's, or 3 after a hazard, or 1 if the simulator lacks something.
)";

struct Arguments {
  std::string report;
  char **command = nullptr;
};

[[noreturn]] void quit(ExitStatus status, const std::string &message) {
  std::cerr << "diecast-sim: " << message << (status == Usage ? " (see --help)\n" : "\n");
  std::exit(status);
}

void passNumber(const char *variable, const std::string &option, const std::string &text,
                uint64_t lowest, uint64_t highest) {
  uint64_t number = 0;
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end || number < lowest || number > highest)
    quit(Usage, option + " takes a number from " + std::to_string(lowest) + " to " +
                    std::to_string(highest) + ", not \"" + text + "\"");
  setenv(variable, text.c_str(), 1);
}

/// Puts the options in the environment, for the stand-in driver.
Arguments parseArguments(char **next) {
  for (const char *variable : {seedVariable, smsVariable, fastVariable, countingVariable})
    unsetenv(variable);
  Arguments arguments;
  while (*next && **next == '-') {
    std::string word = *next++, option = word.substr(0, word.find('='));
    auto value = [&] {
      std::string text = word != option ? word.substr(option.size() + 1) : *next ? *next++ : "";
      if (text.empty() || text == "--")
        quit(Usage, option + " needs a value");
      return text;
    };
    if (word == "--")
      break;
    if (word == "--help" || word == "-h" || word == "--version") {
      std::cout << (word == "--version" ? "diecast-sim " DIECAST_VERSION "\n" : help);
      std::exit(Success);
    }
    if (word == "--fast")
      setenv(fastVariable, "1", 1);
    else if (option == "--seed")
      passNumber(seedVariable, option, value(), 0, UINT64_MAX);
    else if (option == "--sms")
      passNumber(smsVariable, option, value(), 1, maxSmCount);
    else if (option == "--gpus")
      passNumber(cardsVariable, option, value(), 1, maxCardCount);
    else if (option == "--report")
      arguments.report = value();
    else
      quit(Usage, "unknown option " + word);
  }
  if (!*next)
    quit(Usage, "name a program to run");
  if (!arguments.report.empty())
    setenv(countingVariable, "1", 1);
  arguments.command = next;
  return arguments;
}

void injectDriver() {
  std::error_code error;
  fs::path folder =
      fs::read_symlink("/proc/self/exe", error).parent_path().parent_path() / "lib/diecast-sim";
  if (!fs::exists(folder / "libcuda.so.1", error))
    quit(Failure, (folder / "libcuda.so.1").string() + " is missing; keep lib/ beside bin/");
  if (folder.string().find_first_of(":;") != std::string::npos)
    quit(Failure,
         "the loader cannot search " + folder.string() + "; move it to a path without : or ;");
  const char *others = std::getenv("LD_LIBRARY_PATH");
  setenv("LD_LIBRARY_PATH",
         (folder.string() + (others && *others ? std::string(":") + others : "")).c_str(), 1);
}

std::string createJournal() {
  std::error_code error;
  fs::path folder = fs::temp_directory_path(error);
  std::string path = fs::absolute(error ? "/tmp" : folder, error) / "diecast-sim-XXXXXX";
  int file = mkstemp(path.data());
  if (file < 0)
    quit(Failure, "cannot create " + path + ": " + std::strerror(errno) + "; set TMPDIR");
  close(file);
  setenv(journalVariable, path.c_str(), 1);
  return path;
}

/// Passes on the signals that other processes send. What the terminal sends, the child gets too.
int awaitChild(pid_t child, const sigset_t &signals) {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0)
    if (siginfo_t info; sigwaitinfo(&signals, &info) > 0 && info.si_code <= 0)
      kill(child, info.si_signo);
  return status;
}

int runProgram(char **command) {
  sigset_t signals, original;
  sigemptyset(&signals);
  for (int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT})
    sigaddset(&signals, signal);
  std::signal(SIGCHLD, SIG_DFL); // Were it ignored, the child's status would be lost.
  sigprocmask(SIG_BLOCK, &signals, &original);
  pid_t child = fork();
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &original, nullptr);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execvp(command[0], command);
  }
  if (child <= 0) {
    std::cerr << "diecast-sim: cannot run " << command[0] << ": " << std::strerror(errno) << '\n';
    if (child == 0)
      _exit(Failure);
    return Failure;
  }
  int status = awaitChild(child, signals);
  if (WIFEXITED(status))
    return WEXITSTATUS(status);
  std::cerr << "diecast-sim: " << command[0]
            << " was ended by a signal: " << strsignal(WTERMSIG(status)) << '\n';
  return Failure;
}

} // namespace

int main(int, char **argv) {
  Arguments arguments = parseArguments(argv + 1);
  injectDriver();
  auto cannotWrite = [&] {
    return "cannot write " + arguments.report + ": " + std::strerror(errno);
  };
  if (!arguments.report.empty() && !std::ofstream(arguments.report, std::ios::app))
    quit(Failure, cannotWrite()); // Found now, not after a long run.
  std::string journalPath = createJournal();
  int status = runProgram(arguments.command);
  std::ifstream journal(journalPath);
  Report report = readJournal(journal);
  unlink(journalPath.c_str());
  status = report.hazards ? Hazard : report.errors ? Failure : status;
  if (!arguments.report.empty()) {
    std::ofstream out(arguments.report);
    writeJson(report, out);
    if (!out.flush())
      quit(report.hazards ? Hazard : Failure, cannotWrite());
  }
  return status;
}
