// A file has the tokens, their types, and their merges or scores. It only names the way in which
// text is split before them, so each such name is known here.
#include "compiler/gguf/Vocabulary.h"

#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

namespace diecast::gguf {
namespace {

namespace json = llvm::json;
using llvm::StringRef;

enum class TokenType : uint8_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

struct Token {
  StringRef text;
  TokenType type;
  double score;
};

constexpr size_t longestMergedToken = 1024;
constexpr const char *spaceMark = "\u2581";

std::string tokenizerKey(StringRef name) { return "tokenizer.ggml." + name.str(); }

/// Without the unused ones at the end, which only pad the embedding.
std::vector<Token> listTokens(const File &file) {
  auto listOf = [&](StringRef name) {
    const json::Array *list = file.keys.getArray(tokenizerKey(name));
    return list ? llvm::ArrayRef(list->data(), list->size()) : llvm::ArrayRef<json::Value>();
  };
  llvm::ArrayRef<json::Value> types = listOf("token_type"), scores = listOf("scores");
  std::vector<Token> tokens;
  for (auto [id, text] : llvm::enumerate(listOf("tokens")))
    tokens.push_back(
        {text.getAsString().value_or(""),
         static_cast<TokenType>(id < types.size() ? types[id].getAsInteger().value_or(1) : 1),
         id < scores.size() ? scores[id].getAsNumber().value_or(0) : 0});
  while (!tokens.empty() && tokens.back().type == TokenType::Unused)
    tokens.pop_back();
  return tokens;
}

/// `role` is such as "bos". A SentencePiece model has the first three ids if it names none.
std::optional<int64_t> idOfRole(const File &file, StringRef role, size_t tokenCount) {
  std::optional<int64_t> id = file.keys.getInteger(tokenizerKey(role) + "_token_id");
  constexpr std::array<StringRef, 3> firstRoles = {"unknown", "bos", "eos"};
  if (const auto *found = llvm::find(firstRoles, role);
      !id && found != firstRoles.end() && file.keys.getString(tokenizerKey("model")) == "llama")
    id = found - firstRoles.begin();
  return id && *id >= 0 && std::cmp_less(*id, tokenCount) ? id : std::nullopt;
}

json::Value step(StringRef type, json::Object fields = {}) {
  fields["type"] = type.str();
  return fields;
}

json::Value replaceStep(StringRef from, StringRef to) {
  return step("Replace", json::Object{{"pattern", json::Object{{"String", from.str()}}},
                                      {"content", to.str()}});
}

json::Value splitStep(const std::string &pattern) {
  return step("Split", json::Object{{"pattern", json::Object{{"Regex", pattern}}},
                                    {"behavior", "Isolated"}});
}

struct PreTokenizer {
  std::vector<StringRef> names;
  /// Each cuts up the pieces that the one before has made.
  std::vector<std::string> patterns;
  /// Whether a piece that is a token is taken whole, and whether a text starts with BOS unless the
  /// file says.
  bool isLikeLlama3 = false;
};

std::vector<PreTokenizer> knownPreTokenizers() {
  std::string gpt2 =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  std::string ending = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", lead = R"([^\r\n\p{L}\p{N}]?)",
              spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  auto withDigits = [&](const char *digits) {
    return ending + "|" + lead + R"(\p{L}+|)" + digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;
  };
  auto byCase = [&](const std::string &after, const char *digits) {
    std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])",
                lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return lead + upper + "*" + lower + "+" + after + "|" + lead + upper + "+" + lower + "*" +
           after + "|" + digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  return {
      {{"gpt-2", "mpt", "olmo", "phi-2"}, {gpt2}},
      {{"refact", "smollm", "starcoder"}, {R"(\p{N})", gpt2}},
      {{"falcon"}, {R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9][0-9][0-9]"}},
      {{"falcon3", "llama-bpe", "llama-v3", "llama3", "pixtral"},
       {withDigits(R"(\p{N}{1,3})")},
       true},
      {{"dbrx", "smaug-bpe"}, {withDigits(R"(\p{N}{1,3})")}},
      {{"deepseek-r1-qwen", "qwen2"}, {withDigits(R"(\p{N})")}},
      {{"qwen35"},
       {ending + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces}},
      {{"tekken"}, {byCase("", R"(\p{N})")}, true},
      {{"gpt-4o"}, {byCase(ending + "?", R"(\p{N}{1,3})")}}};
}

class TokenizerWriter {
public:
  explicit TokenizerWriter(const File &file) : file(file), tokens(listTokens(file)) {
    for (auto [id, token] : llvm::enumerate(tokens))
      if (!token.text.empty())
        ids[token.text] = static_cast<int64_t>(id);
  }

  llvm::Expected<json::Object> run() && {
    StringRef kind = file.keys.getString(tokenizerKey("model")).value_or("");
    if (kind == "gpt2")
      DIECAST_CHECK(describeByteLevel());
    else if (kind == "llama" || kind == "gemma4")
      describeSentencePiece(kind == "llama");
    else
      return makeError("{0} has a tokenizer of the kind {1}, but only gpt2, llama and gemma4 are "
                       "supported; pass the model's own with --tokenizer",
                       file.path(), kind);
    json::Object vocabulary;
    for (const auto &[text, id] : ids)
      vocabulary[text.str()] = id;
    model["vocab"] = std::move(vocabulary);
    model["merges"] = kind == "llama" ? mergesByScore() : listedMerges();
    root["model"] = std::move(model);
    root["added_tokens"] =
        addedTokens(kind == "llama" && file.keys.getString("general.architecture") == "phi3");
    describeTemplate(kind == "gemma4" || flag("add_bos_token", startsWithBos));
    return std::move(root);
  }

private:
  bool flag(StringRef name, bool usual) const {
    return file.keys.getBoolean(tokenizerKey(name)).value_or(usual);
  }

  llvm::Error describeByteLevel() {
    StringRef name = file.keys.getString(tokenizerKey("pre")).value_or("none");
    std::vector<StringRef> others;
    for (const PreTokenizer &known : knownPreTokenizers()) {
      llvm::append_range(others, known.names);
      if (!llvm::is_contained(known.names, name))
        continue;
      json::Array steps(llvm::map_range(known.patterns, splitStep));
      steps.push_back(
          step("ByteLevel", json::Object{{"add_prefix_space", false}, {"use_regex", false}}));
      root["pre_tokenizer"] = step("Sequence", json::Object{{"pretokenizers", std::move(steps)}});
      root["decoder"] = step("ByteLevel");
      model["ignore_merges"] = startsWithBos = known.isLikeLlama3;
      return llvm::Error::success();
    }
    llvm::sort(others);
    return makeError("{0} has the pre-tokenizer {1}, but only {2} are known; pass the model's own "
                     "tokenizer with --tokenizer",
                     file.path(), name, llvm::join(others, ", "));
  }

  void describeSentencePiece(bool usuallyAddsSpace) {
    json::Array normalizers{replaceStep(" ", spaceMark)};
    json::Array decoders{replaceStep(spaceMark, " "), step("ByteFallback"), step("Fuse")};
    if (flag("add_space_prefix", usuallyAddsSpace)) {
      normalizers.insert(normalizers.begin(),
                         step("Prepend", json::Object{{"prepend", spaceMark}}));
      decoders.push_back(step("Strip", json::Object{{"content", " "}, {"start", 1}, {"stop", 0}}));
    }
    root["normalizer"] = step("Sequence", json::Object{{"normalizers", std::move(normalizers)}});
    root["decoder"] = step("Sequence", json::Object{{"decoders", std::move(decoders)}});
    model["byte_fallback"] = startsWithBos = true;
    if (std::optional<int64_t> id = idOfRole(file, "unknown", tokens.size()))
      model["unk_token"] = tokens[*id].text.str();
  }

  json::Array listedMerges() const {
    json::Array merges;
    if (const json::Array *listed = file.keys.getArray(tokenizerKey("merges")))
      for (const json::Value &merge : *listed) {
        StringRef text = merge.getAsString().value_or("");
        size_t space = text.find(' ', 1);
        if (space == StringRef::npos)
          continue;
        std::string left = text.take_front(space).str(), right = text.drop_front(space + 1).str();
        if (ids.contains(left) && ids.contains(right) && ids.contains(left + right))
          merges.push_back(json::Array{left, right});
      }
    return merges;
  }

  /// SentencePiece joins the neighbours that make the token of the highest score. Among equals it
  /// takes the first, which has grown the longest.
  json::Array mergesByScore() const {
    std::vector<std::pair<const Token *, size_t>> cuts;
    for (const Token &token : tokens)
      if ((token.type == TokenType::Normal || token.type == TokenType::UserDefined) &&
          token.text.size() <= longestMergedToken)
        for (size_t cut = 1; cut < token.text.size(); ++cut)
          if (ids.contains(token.text.take_front(cut)) && ids.contains(token.text.drop_front(cut)))
            cuts.emplace_back(&token, cut);
    std::ranges::stable_sort(cuts, std::greater(), [](const auto &cut) {
      return std::tuple(cut.first->score, cut.second, cut.first->text.size());
    });
    json::Array merges;
    for (auto [token, cut] : cuts)
      merges.push_back(
          json::Array{token->text.take_front(cut).str(), token->text.drop_front(cut).str()});
    return merges;
  }

  /// Phi-3's own tokens take the spaces after them, which no key says.
  json::Array addedTokens(bool isPhi3) const {
    json::Array added;
    for (const Token &token : tokens) {
      bool isSpecial = token.type == TokenType::Control || token.type == TokenType::Unknown;
      if (isSpecial || token.type == TokenType::UserDefined)
        added.push_back(
            json::Object{{"content", token.text.str()},
                         {"special", isSpecial},
                         {"normalized", false},
                         {"rstrip", isPhi3 && !llvm::is_contained({"<unk>", "<s>", "<|endoftext|>"},
                                                                  token.text)}});
    }
    return added;
  }

  void describeTemplate(bool addsBos) {
    json::Array pieces;
    json::Object specials;
    auto add = [&](const char *role) {
      if (std::optional<int64_t> id = idOfRole(file, role, tokens.size())) {
        pieces.push_back(json::Object{{"SpecialToken", json::Object{{"id", role}}}});
        specials[role] = json::Object{{"ids", json::Array{*id}}};
      }
    };
    if (addsBos)
      add("bos");
    pieces.push_back(json::Object{{"Sequence", json::Object{{"id", "A"}}}});
    if (flag("add_eos_token", false))
      add("eos");
    root["post_processor"] =
        step("TemplateProcessing",
             json::Object{{"single", std::move(pieces)}, {"special_tokens", std::move(specials)}});
  }

  const File &file;
  std::vector<Token> tokens;
  llvm::StringMap<int64_t> ids;
  json::Object root, model{{"type", "BPE"}};
  bool startsWithBos = false;
};

/// Keys hold one id each, and many models end a turn in several ways.
json::Array findEndingIds(const File &file) {
  constexpr StringRef endings[] = {
      "<end_of_turn>", "<eos>",      "<turn|>",    "<|call|>",   "<|end_of_text|>", "<|endoftext|>",
      "<|eom_id|>",    "<|eot_id|>", "<|im_end|>", "<|return|>", "<|tool_response>"};
  std::vector<Token> tokens = listTokens(file);
  // In the harmony format, <|end|> ends only one message of a turn.
  bool isHarmony =
      llvm::any_of(tokens, [](const Token &token) { return token.text == "<|return|>"; });
  json::Array ids;
  for (auto [id, token] : llvm::enumerate(tokens))
    if (token.type != TokenType::Normal &&
        (llvm::is_contained(endings, token.text) || (token.text == "<|end|>" && !isHarmony)))
      ids.push_back(id);
  for (const char *role : {"eos", "eot", "eom"})
    if (std::optional<int64_t> id = idOfRole(file, role, tokens.empty() ? SIZE_MAX : tokens.size()))
      ids.push_back(*id);
  return ids;
}

} // namespace

bool hasVocabulary(const File &file) {
  return !llvm::is_contained({"none", "no_vocab"},
                             file.keys.getString(tokenizerKey("model")).value_or("none"));
}

llvm::Expected<json::Object> describeTokenizer(const File &file) {
  return TokenizerWriter(file).run();
}

json::Object describeChat(const File &file) {
  json::Object templates, config;
  for (auto [name, key] : {std::pair("default", "tokenizer.chat_template"),
                           std::pair("tool_use", "tokenizer.chat_template.tool_use")})
    if (const json::Value *text = file.keys.get(key))
      templates[name] = *text;
  config["chat_template"] = std::move(templates);
  std::vector<Token> tokens = listTokens(file);
  for (auto [role, key] : {std::pair("bos", "bos_token"), std::pair("eos", "eos_token"),
                           std::pair("unknown", "unk_token"), std::pair("padding", "pad_token")})
    if (std::optional<int64_t> id = idOfRole(file, role, tokens.size()))
      config[key] = tokens[*id].text.str();
  return config;
}

json::Object describeGeneration(const File &file) {
  json::Object config{{"eos_token_id", findEndingIds(file)}};
  auto copy = [&](const char *own, const char *key) {
    const json::Value *value = file.keys.get(own);
    if (value)
      config[key] = *value;
    return value != nullptr;
  };
  for (auto [own, key] :
       {std::pair("general.sampling.temp", "temperature"),
        std::pair("general.sampling.top_k", "top_k"), std::pair("general.sampling.top_p", "top_p"),
        std::pair("general.sampling.min_p", "min_p")})
    if (copy(own, key))
      config["do_sample"] = true;
  copy("general.sampling.penalty_repeat", "repetition_penalty");
  copy("tokenizer.ggml.suppress_tokens", "suppress_tokens");
  return config;
}

} // namespace diecast::gguf
