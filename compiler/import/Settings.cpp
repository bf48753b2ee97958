// Parses JSON as Python writes it, and checks the type and range of each value that is read.
#include "compiler/import/Settings.h"

#include "compiler/import/InputFile.h"
#include "compiler/support/Failure.h"

#include "llvm/Support/Format.h"

#include <limits>
#include <utility>

namespace diecast {
namespace json = llvm::json;

/// Respells Python's extensions. It bounds the nesting too, because LLVM's parser recurses.
static llvm::Expected<std::string> toStrictJson(llvm::StringRef text, llvm::StringRef path) {
  constexpr int depthLimit = 100;
  std::string strict;
  strict.reserve(text.size());
  int depth = 0;
  bool inString = false;
  while (!text.empty()) {
    if (!inString && text.consume_front("NaN")) {
      strict += "\"NaN\"";
      continue;
    }
    if (!inString && text.consume_front("Infinity")) {
      strict += "1e999";
      continue;
    }
    char next = text.front();
    if (next == '"')
      inString = !inString;
    if (!inString)
      depth += (next == '[' || next == '{') - (next == ']' || next == '}');
    if (depth > depthLimit)
      return makeError("{0} nests deeper than the limit of {1} levels", path, depthLimit);
    size_t length = inString && next == '\\' ? 2 : 1;
    strict += text.take_front(length);
    text = text.substr(length);
  }
  // A stray byte of another encoding can only be in a name or a remark, and changes no setting.
  return json::isUTF8(strict) ? strict : json::fixUTF8(strict);
}

llvm::Expected<json::Object> parseJsonObject(llvm::StringRef text, llvm::StringRef path) {
  if (text.trim().empty())
    return makeError("{0} is empty; download or save it again", path);
  auto strict = toStrictJson(text, path);
  if (!strict)
    return strict.takeError();
  auto value = json::parse(*strict);
  if (!value)
    return makeError("{0} is not valid JSON ({1}); correct it or download it again", path,
                     llvm::toString(value.takeError()));
  if (!value->getAsObject())
    return makeError("{0} should hold a JSON object; is it the right file?", path);
  return std::move(*value->getAsObject());
}

Settings::Settings() : file(std::make_shared<File>()), object(&file->root) {}

Settings::Settings(json::Object values, llvm::StringRef path) : Settings() {
  file->path = path.str();
  file->root = std::move(values);
}

llvm::Expected<Settings> Settings::read(llvm::StringRef path) {
  auto text = readTextFile(path);
  if (!text)
    return text.takeError();
  auto root = parseJsonObject(*text, path);
  if (!root)
    return root.takeError();
  return Settings(std::move(*root), path);
}

std::vector<std::string> Settings::keys() const {
  std::vector<std::string> names;
  for (const auto &entry : *object)
    names.push_back(entry.first.str());
  llvm::sort(names);
  return names;
}

const json::Value *Settings::find(llvm::StringRef key) const {
  const json::Value *value = object->get(key);
  return value && value->kind() != json::Value::Null ? value : nullptr;
}

llvm::ArrayRef<json::Value> Settings::list(llvm::StringRef key) const {
  const json::Value *value = find(key);
  if (!value)
    return {};
  if (const json::Array *array = value->getAsArray())
    return {array->data(), array->size()};
  return {value, 1};
}

bool Settings::isSet(llvm::StringRef key) const {
  const json::Value *value = find(key);
  if (!value)
    return false;
  if (const json::Object *nested = value->getAsObject())
    return !nested->empty();
  return !list(key).empty() && value->getAsBoolean() != false && value->getAsNumber() != 0.0 &&
         value->getAsString() != "";
}

std::optional<bool> Settings::flag(llvm::StringRef key) const {
  const json::Value *value = find(key);
  if (value && !value->getAsBoolean())
    refuse(key, "it must be true or false");
  return value ? value->getAsBoolean() : std::nullopt;
}

std::optional<int64_t> Settings::integer(llvm::StringRef key, int64_t least, int64_t most) const {
  const json::Value *value = find(key);
  if (!value)
    return std::nullopt;
  if (auto found = value->getAsInteger(); found && *found >= least && *found <= most)
    return found;
  refuse(key, llvm::formatv("it must be a whole number from {0} to {1}", least, most));
  return std::nullopt;
}

std::optional<double> Settings::number(llvm::StringRef key) const {
  const json::Value *value = find(key);
  if (!value)
    return std::nullopt;
  auto found = value->getAsNumber();
  if (found && *found >= 0 && *found <= std::numeric_limits<float>::max())
    return found;
  refuse(key, "it must be a finite number, and not negative");
  return std::nullopt;
}

std::optional<double> Settings::positive(llvm::StringRef key) const {
  std::optional<double> found = number(key);
  if (found != 0.0)
    return found;
  refuse(key, "it must be above 0");
  return std::nullopt;
}

std::optional<std::string> Settings::text(llvm::StringRef key) const {
  const json::Value *value = find(key);
  if (!value)
    return std::nullopt;
  if (auto found = value->getAsString())
    return found->str();
  refuse(key, "it must be a string");
  return std::nullopt;
}

std::vector<int64_t> Settings::integers(llvm::StringRef key) const {
  std::vector<int64_t> found;
  for (const json::Value &value : list(key)) {
    if (auto element = value.getAsInteger())
      found.push_back(*element);
    else
      refuse(key, "it must be a whole number or a list of them");
  }
  return found;
}

std::vector<double> Settings::positives(llvm::StringRef key) const {
  std::vector<double> found;
  for (const json::Value &value : list(key)) {
    found.push_back(value.getAsNumber().value_or(0));
    if (found.back() <= 0 || found.back() > std::numeric_limits<float>::max())
      refuse(key, "it must be a list of finite numbers above 0");
  }
  return found;
}

std::vector<std::string> Settings::texts(llvm::StringRef key) const {
  std::vector<std::string> found;
  for (const json::Value &value : list(key)) {
    if (auto element = value.getAsString())
      found.push_back(element->str());
    else
      refuse(key, "it must be a list of strings");
  }
  return found;
}

Settings Settings::section(llvm::StringRef key) const {
  static const json::Object empty;
  const json::Value *value = find(key);
  if (value && !value->getAsObject())
    refuse(key, "it must be an object");
  Settings nested = *this;
  nested.object = value && value->getAsObject() ? value->getAsObject() : &empty;
  nested.prefix += key.str() + ".";
  return nested;
}

std::string Settings::show(llvm::StringRef key) const {
  constexpr size_t shownLimit = 80;
  const json::Value *value = object->get(key);
  std::string shown = value ? llvm::formatv("{0}", *value).str() : "absent";
  // LLVM prints 17 digits, which turns the user's 0.1 into something that they never wrote.
  if (value && value->getAsNumber() && !value->getAsInteger()) {
    shown.clear();
    llvm::raw_string_ostream(shown) << llvm::format("%.10g", *value->getAsNumber());
  }
  return shown.size() > shownLimit ? shown.substr(0, shownLimit) + "..." : shown;
}

void Settings::refuse(llvm::StringRef key, const llvm::Twine &reason) const {
  if (file->refusedKeys.insert(prefix + key.str()).second)
    file->faults.add(llvm::formatv("{0}: {1}{2} is {3}, but {4}", file->path, prefix, key,
                                   show(key), reason.str()));
}

llvm::Error Settings::takeError() const {
  file->refusedKeys.clear();
  return file->faults.take();
}

} // namespace diecast
