// Reads a folder's tokenizer files and compiles their sections in turn.

#include "compiler/tokenizer/CompileTokenizer.h"

#include "compiler/import/InputFile.h"
#include "compiler/support/Failure.h"
#include "compiler/tokenizer/Config.h"

namespace diecast::tokenizer {
namespace {

int32_t findTokenId(llvm::StringRef spelling, const AddedEntries &added, const Draft &draft) {
  for (const auto &[id, entry] : added)
    if (entry.content == spelling)
      return id;
  return draft.tokenIds.lookup_or(spelling, noToken);
}

std::vector<int32_t> findEosIds(Config &config, const AddedEntries &added, const Draft &draft) {
  std::vector<int32_t> ids;
  for (JsonFile *file : {&config.settings, &config.specialTokensMap})
    if (Node token = (*file)["eos_token"])
      if (int32_t id = findTokenId(readAddedEntry(token).content, added, draft);
          id != noToken && !llvm::is_contained(ids, id))
        ids.push_back(id);
  return ids;
}

AddedEntries readAddedTokens(const Node &list, const Draft &draft) {
  std::vector<AddedEntry> entries;
  if (list)
    for (const Node &node : list.elements())
      entries.push_back(readAddedEntry(node));
  return numberAddedTokens(entries, draft);
}

llvm::Expected<CompiledTokenizer> compileFiles(JsonFile &file, Config &config) {
  // Truncation, padding and dropout are left over from training, and are not read.
  llvm::json::Object changes = configureSteps(config, file.root());
  auto section = [&](llvm::StringRef name) {
    const llvm::json::Value *changed = changes.get(name);
    return changed ? Node(changed, file.problem, name.str()) : file[name];
  };
  Draft draft;
  draft.header.parsesSpecialTokens = !changes.get("split_special_tokens");
  compileSteps(section("normalizer"), section("pre_tokenizer"), draft);
  compileModel(file["model"], draft);
  AddedEntries base = readAddedTokens(file["added_tokens"], draft);
  DIECAST_CHECK(file.check());
  AddedEntries added = configureAddedTokens(config, base, draft);
  compileAddedTokens(added, file["added_tokens"], draft);
  compilePostProcessor(file["post_processor"], draft);
  compileDecoder(section("decoder"), draft);

  CompiledTokenizer compiled;
  compiled.eosIds = findEosIds(config, added, draft);
  compiled.baseEosIds = findEosIds(config, base, draft);
  DIECAST_CHECK(config.check());
  DIECAST_CHECK(file.check());
  compiled.modelIdentity = spellModelIdentity(file.root().object());
  compiled.identity = compiled.modelIdentity + spellSteps(file.root().object());
  compiled.configIdentity = spellConfigIdentity(changes, base, added);
  compiled.tokenCount = draft.header.tokenCount;
  compiled.blob = std::move(draft.writer).finish(draft.header);
  return compiled;
}

} // namespace

bool hasTokenizer(llvm::StringRef folder) {
  return llvm::any_of(
      std::array{"tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json"},
      [&](llvm::StringRef name) { return isPresent(joinPath(folder, name)); });
}

llvm::Expected<CompiledTokenizer> compileTokenizer(llvm::StringRef folder) {
  if (!isPresent(joinPath(folder, "tokenizer.json")))
    return makeError("{0} has no tokenizer.json; write one with transformers' "
                     "AutoTokenizer.from_pretrained(MODEL).save_pretrained(DIR) and pass "
                     "--tokenizer DIR",
                     folder);
  JsonFile file;
  DIECAST_CHECK(file.read(folder, "tokenizer.json", /*needsUtf8=*/true));
  Config config;
  DIECAST_CHECK(config.read(folder));
  return compileFiles(file, config);
}

llvm::Expected<CompiledTokenizer> compileTokenizer(llvm::json::Object description,
                                                   const std::string &origin) {
  JsonFile file{origin, "", std::move(description), ""};
  Config config;
  return compileFiles(file, config);
}

} // namespace diecast::tokenizer
