// Finds the templates and the special tokens where transformers does.
#include "compiler/chat/CompileChat.h"

#include "compiler/chat/CaseTables.h"
#include "compiler/chat/FindReplyFormat.h"
#include "compiler/chat/Parser.h"
#include "compiler/import/InputFile.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"

namespace diecast::chat {
namespace {

namespace json = llvm::json;

constexpr size_t maxTemplateKiB = 256;

struct TemplateSource {
  std::string text;
  std::string origin;
};
using TemplatesByName = std::map<std::string, TemplateSource>;
using TokensByName = std::map<std::string, std::string>;

std::string withPlainLineBreaks(llvm::StringRef text) {
  std::string result;
  for (size_t index = 0; index < text.size(); ++index)
    if (!text.substr(index).starts_with("\r\n"))
      result += text[index] == '\r' ? '\n' : text[index];
  return result;
}

/// Empty if there is no such file.
llvm::Expected<json::Object> readObject(const std::string &path) {
  if (!isPresent(path))
    return json::Object();
  auto text = readTextFile(path);
  return text ? parseJsonObject(*text, path) : text.takeError();
}

llvm::Error findTemplateFiles(llvm::StringRef folder, TemplatesByName &templates) {
  for (auto [name, file] : {std::pair("default", "chat_template.jinja"),
                            std::pair("default", "additional_chat_templates/default.jinja"),
                            std::pair("tool_use", "additional_chat_templates/tool_use.jinja")}) {
    if (std::string path = joinPath(folder, file); isPresent(path)) {
      templates[name].origin = path;
      DIECAST_CHECK(readTextFile(path).moveInto(templates[name].text));
    }
  }
  return llvm::Error::success();
}

llvm::Error findTemplatesInConfig(const json::Object &config, const std::string &path,
                                  TemplatesByName &templates) {
  const json::Value *value = config.get("chat_template");
  if (!value || value->getAsNull())
    return llvm::Error::success();
  bool isValid = value->getAsArray() || value->getAsObject();
  auto add = [&](std::optional<llvm::StringRef> name, std::optional<llvm::StringRef> text) {
    if ((isValid &= name && text))
      templates[name->str()] = {text->str(), "the template '" + name->str() + "' of " + path};
  };
  if (auto text = value->getAsString()) {
    templates["default"] = {text->str(), "the chat_template of " + path};
    return llvm::Error::success();
  }
  if (const json::Array *list = value->getAsArray())
    for (const json::Value &entry : *list) {
      const json::Object *named = entry.getAsObject();
      add(named ? named->getString("name") : std::nullopt,
          named ? named->getString("template") : std::nullopt);
    }
  if (const json::Object *object = value->getAsObject())
    for (const auto &[name, text] : *object)
      add(llvm::StringRef(name), text.getAsString());
  return isValid ? llvm::Error::success()
                 : makeError("{0}: chat_template must be a string, or a list of objects with a "
                             "name and a template",
                             path);
}

/// What the tokenizer classes of transformers assume where the config is silent.
TokensByName assumedTokens(llvm::StringRef tokenizerClass) {
  tokenizerClass.consume_back("Fast");
  const char *end = "<|endoftext|>";
  if (tokenizerClass == "LlamaTokenizer")
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  if (tokenizerClass == "GemmaTokenizer")
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  if (tokenizerClass == "GPT2Tokenizer")
    return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  if (tokenizerClass == "Qwen2Tokenizer")
    return {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}};
  return {};
}

void addSpecialTokens(const json::Object &object, TokensByName &tokens, bool takesAnyKey = false) {
  for (const auto &[key, value] : object) {
    if (!takesAnyKey && !llvm::StringRef(key).ends_with("_token"))
      continue;
    const json::Object *added = value.getAsObject();
    if (auto spelling = added ? added->getString("content") : value.getAsString())
      tokens[key.str()] = spelling->str();
    else
      tokens.erase(key.str());
  }
  if (const json::Object *extra = object.getObject("extra_special_tokens"))
    addSpecialTokens(*extra, tokens, /*takesAnyKey=*/true);
}

llvm::Expected<TokensByName> findSpecialTokens(llvm::StringRef folder, const json::Object &config) {
  TokensByName tokens = assumedTokens(config.getString("tokenizer_class").value_or(""));
  addSpecialTokens(config, tokens);
  // The older file counts only beside a config of its own age.
  if (!config.get("added_tokens_decoder")) {
    auto older = readObject(joinPath(folder, "special_tokens_map.json"));
    if (!older)
      return older.takeError();
    addSpecialTokens(*older, tokens);
  }
  return tokens;
}

/// `origin` names the template in messages.
llvm::Expected<Node> parseTemplate(llvm::StringRef source, llvm::StringRef origin) try {
  if (source.size() > maxTemplateKiB << 10)
    return makeError("{0} is over the limit of {1} KiB for a chat template", origin,
                     maxTemplateKiB);
  if (size_t offset = 0; !json::isUTF8(source, &offset))
    return makeError("{0} is not valid UTF-8 at byte {1}; save it as UTF-8", origin, offset);
  Node block = Parser(lexTemplate(withPlainLineBreaks(source))).parseTemplate();
  checkTemplate(block);
  return block;
} catch (const Fault &caught) {
  return makeError("line {0} of {1}: {2}. Put a changed template beside tokenizer.json as "
                   "chat_template.jinja, or an empty one to compile without chat; --tokenizer DIR "
                   "takes both from a folder of yours",
                   caught.line, origin, caught.message);
}

llvm::Expected<CompiledChat>
compileTemplates(TemplatesByName &templates, const std::string &configPath,
                 llvm::function_ref<llvm::Expected<TokensByName>()> findTokens) {
  if (llvm::StringRef(templates["default"].text).trim().empty())
    return CompiledChat();

  CompiledChat compiled;
  auto addToIdentity = [&](const std::string &name, const std::string &text) {
    compiled.identity += llvm::formatv("{0}={1}:{2}", name, text.size(), text);
  };
  Program program;
  for (const auto &[name, source] : templates) {
    if (name != "default" && name != "tool_use")
      continue;
    Node &block =
        name == "default" ? program.defaultTemplate : program.toolTemplate.emplace(Node());
    DIECAST_CHECK(parseTemplate(source.text, source.origin).moveInto(block));
    std::string text = withPlainLineBreaks(source.text);
    addToIdentity(name, text.ends_with('\n') ? text : text + '\n');
  }
  TokensByName tokens;
  DIECAST_CHECK(findTokens().moveInto(tokens));
  for (const auto &[name, spelling] : tokens) {
    if (name.size() + spelling.size() > maxTemplateKiB << 10)
      return makeError("{0} has a special token of more than {1} KiB", configPath, maxTemplateKiB);
    program.specialTokens.set(toText(name), toText(spelling));
    // Fine-tunes often differ in a token, such as pad_token, that their template never reads.
    if (llvm::any_of(llvm::make_second_range(templates), [&](const TemplateSource &source) {
          return source.text.find(name) != std::string::npos;
        }))
      addToIdentity(name, spelling);
  }
  program.tables = pythonUnicodeTables();
  program.replyFormat = findReplyFormat(program, templates["default"].text);
  compiled.blob = encodeProgram(program);
  return compiled;
}

} // namespace

llvm::Expected<std::vector<uint8_t>> compileTemplate(llvm::StringRef source) {
  Program program = {.tables = pythonUnicodeTables()};
  DIECAST_CHECK(parseTemplate(source, "the template").moveInto(program.defaultTemplate));
  program.replyFormat = findReplyFormat(program, source);
  return encodeProgram(program);
}

llvm::Expected<CompiledChat> compileChat(llvm::StringRef folder) {
  std::string configPath = joinPath(folder, "tokenizer_config.json");
  json::Object config;
  DIECAST_CHECK(readObject(configPath).moveInto(config));
  TemplatesByName templates;
  DIECAST_CHECK(findTemplateFiles(folder, templates));
  if (templates.empty())
    DIECAST_CHECK(findTemplatesInConfig(config, configPath, templates));
  if (!templates.empty() && !templates.contains("default"))
    printNote("none of the chat templates in {0} is called default, so there will be no chat",
              folder);
  return compileTemplates(templates, configPath, [&] { return findSpecialTokens(folder, config); });
}

llvm::Expected<CompiledChat> compileChat(const json::Object &config, const std::string &origin) {
  TemplatesByName templates;
  DIECAST_CHECK(findTemplatesInConfig(config, origin, templates));
  return compileTemplates(templates, origin, [&] {
    TokensByName tokens;
    addSpecialTokens(config, tokens);
    return tokens;
  });
}

} // namespace diecast::chat
