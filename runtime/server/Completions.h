// Takes a request from its body to its answer, within the memory for requests.
#pragma once

#include "runtime/commands/Requests.h"
#include "runtime/server/Budget.h"
#include "runtime/server/Http.h"
#include "runtime/server/Query.h"

namespace diecast::server {

/// A request claims from these in order, and never waits for one while it holds a later one. So no
/// two wait for each other, and a slow client cannot hold up parsing.
struct RequestMemory {
  explicit RequestMemory(uint64_t bytes)
      : bodies(bytes / 8), parsing(bytes / 2), answers(bytes / 8 * 3) {}

  Budget bodies, parsing, answers;
};

/// What requests may call the model.
class ModelName {
public:
  explicit ModelName(const runtime::Session &session);

  const std::string &text() const { return name; }
  /// Nothing if that is the model's name.
  std::optional<HttpResponse> refuse(std::string_view asked) const;

private:
  std::string name, alias;
};

class Completions {
public:
  /// The session has a tokenizer. `capacity` is the service's, which `memory` must outlive.
  Completions(runtime::Session &session, runtime::Service &service, size_t capacity,
              RequestMemory &memory);

  const ModelName &model() const { return name; }
  /// From now on, a request whose body has not been read gets 503.
  void refuseWork();
  bool refusesWork() const { return isDraining; }

  /// `client` names the sender. Nothing if the body is faulty.
  std::optional<HttpResponse> answer(Endpoint endpoint, std::string_view client,
                                     const HttpBody &body, RequestTrace &trace);

private:
  struct Submission;
  /// A stage returns its refusal, if it has one.
  using Refusal = std::optional<HttpResponse>;

  Refusal parse(Endpoint endpoint, std::string_view client, std::string_view body,
                Submission &submission);
  Refusal addOrders(std::string_view client, Submission &submission);
  Refusal addPrompt(runtime::Prompt prompt, const std::string &scope, Submission &submission);
  Refusal addTokens(Submission &submission);
  std::string scopeOf(std::string_view client, const Query &query);
  HttpResponse answerTokens(Submission submission);
  HttpResponse submit(Submission submission, const std::function<bool()> &hasLeft,
                      RequestTrace &trace);

  runtime::Session &session;
  runtime::Service &service;
  size_t capacity;
  RequestMemory &memory;
  ModelName name;
  std::atomic<bool> isDraining = false;
  std::atomic<uint64_t> privateScopes = 0;
};

} // namespace diecast::server
