// A request of the Responses API or of Anthropic's is written again as one for a chat completion,
// so that one reader checks them all.
#pragma once

#include "runtime/commands/JsonView.h"
#include "runtime/support/Result.h"

#include <map>
#include <optional>

namespace diecast::server {

class Translation {
public:
  /// Sets a member of the chat request. `origin` is the member that it came from.
  void set(const std::string &key, runtime::Value value, const std::string &origin);
  /// For a member that the API does not define, such as "top_k". The chat reader judges it.
  Status passOn(const std::string &key, runtime::JsonView value);

  /// System messages that follow each other are joined, since many templates take only one.
  void addMessage(const std::string &role, const std::string &text);
  /// Joins the text to the last message, if that has the role.
  void extendMessage(const std::string &role, const std::string &text);
  // These extend the assistant's last message, or start one.
  void addReasoning(const std::string &text);
  Status addCall(runtime::JsonView id, runtime::JsonView name, const std::string &arguments);

  Status addResult(runtime::JsonView id, const std::string &text);

  /// `messagesOrigin` is the member that the messages came from.
  std::string finish(const std::string &messagesOrigin);
  /// The member that a member of the chat request came from.
  std::string originOf(const std::string &key) const;

private:
  struct Message {
    std::string role;
    std::optional<std::string> text = {};
    std::string reasoning = {};
    std::vector<runtime::Record> calls = {};
    /// Of the call that a result answers.
    std::string callId = {};
  };

  Message &lastOfRole(const std::string &role);

  runtime::Record request;
  std::map<std::string, std::string> origins;
  std::vector<Message> messages;
};

/// The text of content that is a string, null, or an array of text parts, which newlines join.
Result<std::string> joinText(runtime::JsonView content);
/// A tool or a `tool_choice`, as the chat API wraps a function. Fields that are null are left out.
runtime::Record
wrapFunction(std::initializer_list<std::pair<const char *, runtime::JsonView>> fields);
/// A `response_format` with this schema.
runtime::JsonText wrapSchema(runtime::JsonView schema, runtime::JsonText strict);

// After a failure, `faultyKey` is the member to blame.

/// `repeated` gets the members that a response repeats.
Status translateResponses(runtime::JsonView body, Translation &chat, runtime::Record &repeated,
                          std::string &faultyKey);
Status translateMessages(runtime::JsonView body, Translation &chat, std::string &faultyKey);

} // namespace diecast::server
