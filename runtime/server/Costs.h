// Upper estimates of the memory that each stage of a request takes, in bytes.
#pragma once

#include "runtime/engine/Service.h"
#include "runtime/server/Query.h"

namespace diecast::server {

/// For parsing the body, rendering its messages and tokenizing. The body may be any bytes.
/// `longestWord` is the most text that the tokenizer would merge before refusing it.
uint64_t costOfParsing(Endpoint endpoint, std::string_view body, uint64_t longestWord);
/// For what the reply keeps of the request, besides its prompts.
uint64_t costOfReply(const Query &query, const chat::ReplySyntax *syntax);
/// For one copy of the order, from the queue to its first token.
uint64_t costOfOrder(const runtime::Order &order);
/// For what an order has gained, until its request ends.
uint64_t costOfProgress(const runtime::Progress &progress);

} // namespace diecast::server
