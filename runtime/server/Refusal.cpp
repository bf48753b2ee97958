// Every refusal is made in OpenAI's form, and the routes of Anthropic's API convert theirs.
#include "runtime/server/Refusal.h"

#include "runtime/commands/Record.h"
#include "runtime/support/Text.h"

namespace diecast::server {

using runtime::jsonObject;

HttpResponse refusal(int status, std::string_view message, std::string_view parameter,
                     std::string_view code) {
  auto orNull = [](const char *name, std::string_view text) {
    return text.empty() ? runtime::Field{name, runtime::JsonText{}}
                        : runtime::Field{name, std::string(text)};
  };
  runtime::Record error = {
      {"message", std::string(message)},
      {"type", std::string(status >= 500 ? "server_error" : "invalid_request_error")},
      orNull("param", parameter),
      orNull("code", code)};
  return {.status = status,
          .body = jsonObject({{"error", jsonObject(error)}}).text,
          .reason = std::string(message)};
}

HttpResponse refuseWhileDraining() {
  return refusal(503, "the server is shutting down", {}, "shutting_down");
}

HttpResponse refuseLongPrompt(std::string_view message) {
  return refusal(400, concat("prompt is too long: ", message), {}, "context_length_exceeded");
}

HttpResponse inAnthropicForm(HttpResponse response) {
  int status = response.status;
  if (status < 400)
    return response;
  std::string type = status == 401   ? "authentication_error"
                     : status == 403 ? "permission_error"
                     : status == 404 ? "not_found_error"
                     : status == 413 ? "request_too_large"
                     : status == 503 ? "overloaded_error"
                     : status >= 500 ? "api_error"
                                     : "invalid_request_error";
  response.body =
      jsonObject({{"type", std::string("error")},
                  {"error", jsonObject({{"type", type}, {"message", response.reason}})}})
          .text;
  return response;
}

} // namespace diecast::server
