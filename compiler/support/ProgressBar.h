// A bar on the last line of a terminal.
#pragma once

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Process.h"

#include <chrono>

namespace diecast {

class ProgressBar {
public:
  explicit ProgressBar(bool isShown = llvm::sys::Process::StandardErrIsDisplayed())
      : isShown(isShown) {}
  ProgressBar(const ProgressBar &) = delete;
  ProgressBar &operator=(const ProgressBar &) = delete;
  ~ProgressBar() { erase(); }

  /// Frees the line for a message. The next update draws the bar again.
  void erase() const {
    if (isShown)
      llvm::errs() << "\r\033[K";
  }

  /// `describe` takes the seconds since the start, and gives what stands after the bar.
  void update(uint64_t done, uint64_t total, const auto &describe) {
    constexpr size_t width = 30;
    Clock::time_point now = Clock::now();
    if (!isShown || now < nextDraw)
      return;
    nextDraw = now + std::chrono::milliseconds(100);
    llvm::errs() << llvm::formatv("\r[{0,-30}] {1,3}%  {2}\033[K",
                                  std::string(done * width / total, '#'), done * 100 / total,
                                  describe(std::chrono::duration<double>(now - began).count()));
  }

  void update(llvm::StringRef activity, uint64_t done, uint64_t total) {
    update(done, total, [&](double seconds) {
      if (done == 0)
        return activity.str();
      return llvm::formatv("{0}, {1:F0} s left", activity, seconds / done * (total - done)).str();
    });
  }

  /// For work of unknown length. The cursor stays in front, so that a note overwrites this.
  void announce(llvm::StringRef activity) const {
    if (isShown)
      llvm::errs() << "\r" << activity << "...\033[K\r";
  }

private:
  using Clock = std::chrono::steady_clock;

  bool isShown;
  Clock::time_point began = Clock::now();
  Clock::time_point nextDraw;
};

} // namespace diecast
