// The conventions are those of llama.cpp's tools.
#include "compiler/hub/GgufNames.h"

#include "compiler/hub/Cache.h"
#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

#include <set>

namespace diecast::hub {

/// The stem, and the number of parts or 0.
static std::pair<llvm::StringRef, unsigned> splitGgufName(llvm::StringRef path) {
  constexpr size_t digits = 5, endingSize = 2 * digits + 5;
  path.consume_back_insensitive(".gguf");
  llvm::StringRef ending = path.take_back(endingSize);
  unsigned part = 0, count = 0;
  bool isPart = ending.size() == endingSize && ending.consume_front("-") &&
                !ending.consumeInteger(10, part) && ending.consume_front("-of-") &&
                ending.size() == digits && !ending.getAsInteger(10, count) && part >= 1 &&
                part <= count;
  return isPart ? std::pair(path.drop_back(endingSize), count) : std::pair(path, 0U);
}

llvm::StringRef stemOfGguf(llvm::StringRef path) { return splitGgufName(path).first; }

std::vector<std::string> partsOfGguf(llvm::StringRef path) {
  auto [stem, count] = splitGgufName(path);
  std::vector<std::string> parts(std::max(count, 1U), path.str());
  for (unsigned part = 0; part < count; ++part)
    parts[part] = llvm::formatv("{0}-{1,0+5}-of-{2,0+5}{3}", stem, part + 1, count,
                                llvm::sys::path::extension(path));
  return parts;
}

llvm::Expected<std::vector<std::string>> chooseGgufFiles(llvm::StringRef repository,
                                                         llvm::ArrayRef<std::string> files,
                                                         llvm::StringRef quant) {
  std::set<std::pair<size_t, std::string>> matching;
  std::set<std::string> types;
  for (llvm::StringRef file : files) {
    llvm::StringRef stem = llvm::sys::path::filename(stemOfGguf(file));
    // The others hold a vision encoder, an importance matrix or an MTP layer alone.
    if (!file.ends_with_insensitive(".gguf") || !staysInside(file) ||
        stem.contains_insensitive("mmproj") || stem.starts_with("imatrix") ||
        stem.starts_with("mtp-"))
      continue;
    types.insert(stem.substr(stem.find_last_of("-.") + 1).str());
    size_t length = stem.size();
    if (stem.consume_back_insensitive(stemOfGguf(quant)) &&
        (stem.empty() || llvm::StringRef("-._").contains(stem.back())))
      matching.emplace(length, file);
  }
  if (types.empty())
    return makeError("{0} has no GGUF file of a model; leave out :{1}", repository, quant);
  if (matching.empty())
    return makeError("{0} has no GGUF file of type {1}; it has {2}", repository, quant,
                     llvm::join(types, ", "));
  std::vector<std::string> parts = partsOfGguf(matching.begin()->second);
  for (const std::string &part : parts)
    if (!llvm::is_contained(files, part))
      return makeError("{0} lacks {1}; try another type, or another --revision", repository, part);
  return parts;
}

} // namespace diecast::hub
