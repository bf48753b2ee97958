// Builds and forwards the errors that the compiler shows to its user.
#pragma once

#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

namespace diecast {

/// The message gives the cause, then the remedy. `format` is llvm::formatv's.
template <typename... Values>
llvm::Error makeError(const char *format, Values &&...values) {
  return llvm::createStringError(llvm::formatv(format, std::forward<Values>(values)...).str());
}

/// Set during a trial of work that is then done again, so that no note is printed twice.
inline bool notesAreMuted = false;

/// Tells the user of a choice that the compiler made for them.
template <typename... Values>
void printNote(const char *format, Values &&...values) {
  if (!notesAreMuted)
    llvm::errs() << "diecast: " << llvm::formatv(format, std::forward<Values>(values)...) << "\n";
}

} // namespace diecast

/// Returns a failed llvm::Error from the enclosing function.
#define DIECAST_CHECK(expression)                                                                  \
  do {                                                                                             \
    if (llvm::Error checked = (expression))                                                        \
      return checked;                                                                              \
  } while (false)
