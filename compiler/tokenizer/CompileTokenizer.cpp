// Reads a folder's tokenizer files and compiles their sections in turn.

#include "compiler/tokenizer/CompileTokenizer.h"

#include "compiler/import/InputFile.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"
#include "compiler/tokenizer/Sections.h"

namespace diecast::tokenizer {
namespace {

llvm::Expected<llvm::json::Value> readJson(llvm::StringRef path, bool needsUtf8) {
  // Gemma's is over 32 MiB.
  auto text = readTextFile(path, /*sizeLimit=*/128 << 20);
  if (!text)
    return text.takeError();
  // The parser would patch a stray byte, and so change a token.
  if (size_t offset = 0; needsUtf8 && !llvm::json::isUTF8(*text, &offset))
    return makeError("{0} is not valid UTF-8 at byte {1}; download it again", path, offset);
  auto object = parseJsonObject(*text, path);
  if (!object)
    return object.takeError();
  return std::move(*object);
}

llvm::Error addEosId(llvm::StringRef path, const Draft &draft, std::vector<int32_t> &ids) {
  if (!isPresent(path))
    return llvm::Error::success();
  auto json = readJson(path, /*needsUtf8=*/false);
  if (!json)
    return json.takeError();
  std::string problem;
  Node token = Node(&*json, problem)["eos_token"];
  if (!token)
    return llvm::Error::success();
  llvm::StringRef spelling = token.isText() ? token.text() : token["content"].text();
  if (token.failed())
    return makeError("{0}: {1}", path, problem);
  auto found = draft.tokenIds.find(spelling);
  if (found == draft.tokenIds.end())
    printNote("{0} names the EOS token '{1}', which tokenizer.json lacks", path, spelling);
  else if (!llvm::is_contained(ids, found->second))
    ids.push_back(found->second);
  return llvm::Error::success();
}

} // namespace

bool hasTokenizer(llvm::StringRef folder) {
  return llvm::any_of(
      std::array{"tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json"},
      [&](llvm::StringRef name) { return isPresent(joinPath(folder, name)); });
}

llvm::Expected<CompiledTokenizer> compileTokenizer(llvm::StringRef folder) {
  std::string path = joinPath(folder, "tokenizer.json");
  if (!isPresent(path))
    return makeError("{0} has no tokenizer.json; write one with transformers' "
                     "AutoTokenizer.from_pretrained(MODEL).save_pretrained(DIR) and pass "
                     "--tokenizer DIR",
                     folder);
  auto json = readJson(path, /*needsUtf8=*/true);
  if (!json)
    return json.takeError();

  // Truncation, padding and dropout are left over from training, and are not read.
  std::string problem;
  Node root(&*json, problem);
  Draft draft;
  compileSteps(root["normalizer"], root["pre_tokenizer"], draft);
  compileModel(root["model"], draft);
  if (!root.failed())
    compileAddedTokens(root["added_tokens"], draft);
  compilePostProcessor(root["post_processor"], draft);
  compileDecoder(root["decoder"], draft);
  if (root.failed())
    return makeError("{0}: {1}", path, problem);

  CompiledTokenizer compiled;
  for (llvm::StringRef name : {"tokenizer_config.json", "special_tokens_map.json"})
    DIECAST_CHECK(addEosId(joinPath(folder, name), draft, compiled.eosIds));
  compiled.identity = spellIdentity(*json->getAsObject());
  compiled.tokenCount = draft.header.tokenCount;
  compiled.blob = std::move(draft.writer).finish(draft.header);
  return compiled;
}

} // namespace diecast::tokenizer
