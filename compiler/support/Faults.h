// Collects errors, so that a user learns of all that is wrong at once.
#pragma once

#include "compiler/support/Failure.h"

#include "llvm/ADT/StringSet.h"

#include <string>
#include <utility>
#include <vector>

namespace diecast {

class Faults {
public:
  /// Past `limit`, faults are only counted.
  explicit Faults(size_t limit = SIZE_MAX) : limit(limit) {}

  /// Returns whether `error` is a success. A repeated message counts once.
  bool passes(llvm::Error error) {
    bool succeeded = !error;
    llvm::handleAllErrors(std::move(error),
                          [&](const llvm::ErrorInfoBase &fault) { add(fault.message()); });
    return succeeded;
  }

  void add(std::string message) {
    if (seen.insert(message).second && messages.size() < limit)
      messages.push_back(std::move(message));
  }

  /// A list of errors, which llvm::toString spells one to a line.
  llvm::Error take() {
    if (seen.size() > messages.size())
      messages.push_back(llvm::formatv("and {0} more", seen.size() - messages.size()));
    seen.clear();
    llvm::Error all = llvm::Error::success();
    for (const std::string &message : std::exchange(messages, {}))
      all = llvm::joinErrors(std::move(all), llvm::createStringError(message));
    return all;
  }

private:
  size_t limit;
  llvm::StringSet<> seen;
  std::vector<std::string> messages;
};

} // namespace diecast
