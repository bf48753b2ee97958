// Escaping, numbers and tables for the report. A string that these return or take is HTML, but for
// the argument of `escape`.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>
#include <vector>

namespace diecast::report {

template <typename... Values>
std::string compose(const char *format, Values &&...values) {
  return llvm::formatv(format, std::forward<Values>(values)...).str();
}

std::string escape(llvm::StringRef text);
/// A name from the user's files, which may wrap after each dot.
std::string code(llvm::StringRef name);

/// Such as "2.15 G".
std::string describeCount(double count);
std::string describeSeconds(double seconds);
/// A percentage over a bar of that length.
std::string describeShare(double part, double whole);

using Row = std::vector<std::string>;
/// The columns from `firstNumber` on are set flush right.
std::string table(const Row &headings, llvm::ArrayRef<Row> rows, size_t firstNumber);

/// A small square in the colour of that number.
std::string swatch(size_t number);

/// A piece of an SVG. `anchor` is start, middle or end.
std::string label(double x, double y, llvm::StringRef anchor, llvm::StringRef text);
/// The colours that the style sheet has, as the classes c0, c1 and so on.
constexpr size_t colourCount = 8;

} // namespace diecast::report
