// Tokens as the server shows them, and the answers of the paths that only tokenize.
#pragma once

#include "runtime/commands/Requests.h"
#include "runtime/server/Http.h"
#include "runtime/server/Query.h"

namespace diecast::server {

/// A token that is not whole characters is shown by its bytes, so that no two look the same.
std::string nameToken(const std::string &bytes);

/// The ids of the query's prompt. Neither the context nor a grammar counts here.
Result<std::vector<int32_t>> tokensOf(runtime::Session &session, Query &query);
/// Writes the answer of an endpoint that generates nothing.
void writeTokens(runtime::Session &session, const Query &query, std::span<const int32_t> ids,
                 const TextSink &sink);

} // namespace diecast::server
