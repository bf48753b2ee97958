// Typed access to JSON as Python writes it, with errors that name the file and the key.
#pragma once

#include "compiler/support/Faults.h"

#include "llvm/Support/JSON.h"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace diecast {

/// Also takes Python's Infinity, as a number, and NaN, as a string that no numeric key accepts.
llvm::Expected<llvm::json::Object> parseJsonObject(llvm::StringRef text, llvm::StringRef path);

/// One JSON object. A key that is absent or null reads as nullopt. So does one with a bad value,
/// and the fault is kept for `takeError`, so that a reader runs from top to bottom.
class Settings {
public:
  /// No settings at all, for a file that may be left out.
  Settings();
  /// For the defaults of a family, or for the keys of a file that is not JSON.
  explicit Settings(llvm::json::Object values, llvm::StringRef path = "");
  static llvm::Expected<Settings> read(llvm::StringRef path);

  const std::string &path() const { return file->path; }
  /// Sorted.
  std::vector<std::string> keys() const;
  /// Whether the key is there, even as null.
  bool mentions(llvm::StringRef key) const { return object->get(key) != nullptr; }
  bool holdsSection(llvm::StringRef key) const { return object->getObject(key) != nullptr; }
  /// Whether Python would call the value true.
  bool isSet(llvm::StringRef key) const;

  std::optional<bool> flag(llvm::StringRef key) const;
  std::optional<int64_t> integer(llvm::StringRef key, int64_t least, int64_t most) const;
  /// Finite in f32 too, and not negative.
  std::optional<double> number(llvm::StringRef key) const;
  std::optional<double> positive(llvm::StringRef key) const;
  std::optional<std::string> text(llvm::StringRef key) const;
  /// These take one value or a list.
  std::vector<int64_t> integers(llvm::StringRef key) const;
  std::vector<double> positives(llvm::StringRef key) const;
  std::vector<std::string> texts(llvm::StringRef key) const;
  /// A nested object, empty if there is none. It shares this one's faults.
  Settings section(llvm::StringRef key) const;

  /// The value as a message quotes it.
  std::string show(llvm::StringRef key) const;
  /// Records the fault "FILE: KEY is VALUE, but REASON", unless the key has one already.
  void refuse(llvm::StringRef key, const llvm::Twine &reason) const;
  llvm::Error takeError() const;

private:
  struct File {
    std::string path;
    llvm::json::Object root;
    llvm::StringSet<> refusedKeys;
    Faults faults{32};
  };

  const llvm::json::Value *find(llvm::StringRef key) const;
  llvm::ArrayRef<llvm::json::Value> list(llvm::StringRef key) const;

  std::shared_ptr<File> file;
  const llvm::json::Object *object;
  std::string prefix;
};

} // namespace diecast
