// The limits of a constraint, which docs/reference/constraints.md states.
#pragma once

#include <cstddef>
#include <cstdint>

namespace diecast::grammar {

constexpr size_t mostSourceBytes = 1 << 20;
/// Of JSON's arrays and objects, and of a pattern's groups.
constexpr size_t mostNesting = 128;
/// Of one JSON object. Finding a key takes time in proportion to them.
constexpr size_t mostKeys = 4096;
/// Of schemas within schemas, through references too.
constexpr size_t mostSchemaDepth = 1024;
/// What the anyOf and oneOf of one value multiply out to.
constexpr size_t mostAlternatives = 1024;
/// Between two tokens of JSON. Without a bound, a model can fill its whole answer with spaces.
constexpr int mostWhitespace = 32;

/// At a time. Others wait for their turn.
constexpr int mostCompilations = 4;
constexpr double mostCompileSeconds = 5;
constexpr int64_t mostCompileBytes = 512 << 20;
/// For one token's mask, which the engine's thread waits for.
constexpr double mostMaskSeconds = 0.25;
constexpr int64_t mostMaskBytes = 128 << 20;

constexpr size_t grammarCacheBytes = 128 << 20;
constexpr int64_t ruleCacheBytes = 64 << 20;

} // namespace diecast::grammar
