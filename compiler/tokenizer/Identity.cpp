// Spells what tokenizer.json says, and what its config changes, in one way however they were saved.
// Weights files store digests of these texts, so the spelling of a folder that compiles today may
// never change.

#include "compiler/tokenizer/Sections.h"

namespace diecast::tokenizer {
namespace {

namespace json = llvm::json;

void spellText(llvm::StringRef text, llvm::raw_ostream &out) { out << text.size() << ':' << text; }

void spellValue(const json::Value &value, llvm::raw_ostream &out);

void spellObject(const json::Object &object, llvm::raw_ostream &out) {
  std::vector<std::pair<llvm::StringRef, const json::Value *>> members;
  for (const auto &[key, value] : object)
    if (value.kind() != json::Value::Null)
      members.emplace_back(key, &value);
  llvm::sort(members);
  out << '{';
  for (auto [key, value] : members) {
    spellText(key, out);
    spellValue(*value, out);
  }
  out << '}';
}

void spellValue(const json::Value &value, llvm::raw_ostream &out) {
  if (const json::Object *object = value.getAsObject())
    return spellObject(*object, out);
  if (auto text = value.getAsString())
    return spellText(*text, out);
  const json::Array *array = value.getAsArray();
  if (!array) {
    out << value << ',';
    return;
  }
  out << '[';
  for (const json::Value &element : *array)
    spellValue(element, out);
  out << ']';
}

/// Versions of the library differ in which unset options they write, and in how they write merges.
void spellModel(const json::Object &model, llvm::raw_ostream &out) {
  json::Object options;
  for (const auto &[key, value] : model)
    if (!llvm::is_contained<llvm::StringRef>({"type", "dropout", "vocab", "merges"},
                                             llvm::StringRef(key)) &&
        value != false && value != "")
      options[key] = value;
  spellObject(options, out);
  spellObject(*model.getObject("vocab"), out);
  if (const json::Array *merges = model.getArray("merges"))
    for (const json::Value &merge : *merges)
      if (auto pair = readMerge(merge); pair && !isVersionLine(merge)) {
        spellText(pair->first, out);
        spellText(pair->second, out);
      }
}

} // namespace

std::string spellModelIdentity(const json::Object &root) {
  std::string text;
  llvm::raw_string_ostream out(text);
  spellModel(*root.getObject("model"), out);
  return text;
}

std::string spellSteps(const json::Object &root) {
  std::string text;
  llvm::raw_string_ostream out(text);
  for (llvm::StringRef section :
       {"added_tokens", "normalizer", "pre_tokenizer", "post_processor", "decoder"}) {
    const json::Value *value = root.get(section);
    spellValue(value ? *value : nullptr, out);
  }
  return text;
}

std::string spellConfigIdentity(const json::Object &settings, const AddedEntries &before,
                                const AddedEntries &after) {
  std::string text;
  llvm::raw_string_ostream out(text);
  if (!settings.empty())
    spellObject(settings, out);
  for (const auto &[id, entry] : after) {
    if (auto old = before.find(id); old != before.end() && old->second == entry)
      continue;
    out << id << '=';
    spellText(entry.content, out);
    for (bool flag :
         {entry.special, entry.normalized, entry.singleWord, entry.stripsLeft, entry.stripsRight})
      out << (flag ? 'y' : 'n');
  }
  for (int32_t id : llvm::make_first_range(before))
    if (!after.contains(id))
      out << id << '-';
  return text;
}

} // namespace diecast::tokenizer
