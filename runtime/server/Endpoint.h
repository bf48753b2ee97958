// The paths that take a body.
#pragma once

#include <cstdint>
#include <string_view>

namespace diecast::server {

enum class Endpoint : uint8_t {
  Completions,
  Chat,
  Responses,
  Messages,
  // These generate nothing.
  CountTokens,
  Tokenize,
  Detokenize,
};

/// In the order of the endpoints.
constexpr std::string_view endpointPaths[] = {
    "/v1/completions", "/v1/chat/completions",      "/v1/responses",
    "/v1/messages",    "/v1/messages/count_tokens", "/tokenize",
    "/detokenize"};

constexpr bool generates(Endpoint endpoint) { return endpoint < Endpoint::CountTokens; }
constexpr bool isAnthropic(Endpoint endpoint) {
  return endpoint == Endpoint::Messages || endpoint == Endpoint::CountTokens;
}
/// Whether its requests are written again as those of the chat API.
constexpr bool isTranslated(Endpoint endpoint) {
  return endpoint == Endpoint::Responses || isAnthropic(endpoint);
}

} // namespace diecast::server
