// Encodes and decodes the payload. Numbers are LEB128, which suits a plan's many small ones.
#include "runtime/format/Payload.h"

#include <bit>
#include <type_traits>

namespace diecast::format {
namespace {

// Each record is taken apart by a structured binding, so that a field added to it and forgotten
// here stops the build.

void visitFields(Figure &record, auto &visit) {
  auto &[name, value] = record;
  visit(name, value);
}

void visitFields(SamplingDefaults &record, auto &visit) {
  auto &[temperature, topK, topP, minP, repetitionPenalty, maxTokens, maxLength, minTokens,
         suppressedIds, suppressedFirstIds] = record;
  visit(temperature, topK, topP, minP, repetitionPenalty, maxTokens, maxLength, minTokens,
        suppressedIds, suppressedFirstIds);
}

void visitFields(Fingerprints &record, auto &visit) {
  auto &[layout, config, tokenizer, chatTemplate, eosIds, tokenizerConfig] = record;
  visit(layout, config, tokenizer, chatTemplate, eosIds, tokenizerConfig);
}

void visitFields(CpuFeatures &record, auto &visit) {
  auto &[avx512, vnni, bf16] = record;
  visit(avx512, vnni, bf16);
}

void visitFields(Manifest &record, auto &visit) {
  auto &[name, source, family, figures, vocabularySize, drawnAmong, context, batch, cpu, smCount,
         matrices, hasFp8Cache, layerWeightBytes, weightBytesPerToken, drafter, draftVocabularySize,
         eosIds, sampling, randomWeightsSeed, fingerprints] = record;
  visit(name, source, family, figures, vocabularySize, drawnAmong, context, batch, cpu, smCount,
        matrices, hasFp8Cache, layerWeightBytes, weightBytesPerToken, drafter, draftVocabularySize,
        eosIds, sampling, randomWeightsSeed, fingerprints);
}

void visitFields(WeightFormat &record, auto &visit) {
  auto &[type, quantType, groupSize, offsets, hasSuperblocks] = record;
  visit(type, quantType, groupSize, offsets, hasSuperblocks);
}

void visitFields(WorkListShape &record, auto &visit) {
  auto &[window, kvHeads, groupSize, tileQueries, rangePages, leastRanges, mostSplits, workers,
         partials, foldsRanges] = record;
  visit(window, kvHeads, groupSize, tileQueries, rangePages, leastRanges, mostSplits, workers,
        partials, foldsRanges);
}

void visitFields(WeightShard &record, auto &visit) {
  auto &[rows, columns, matrices, splitsRows, hasPartners, length, size, copies] = record;
  visit(rows, columns, matrices, splitsRows, hasPartners, length, size, copies);
}

void visitFields(Buffer &record, auto &visit) {
  auto &[kind, name, bytes, rows, columns, format, layout, depth, content, window, workList,
         shard] = record;
  visit(kind, name, bytes, rows, columns, format, layout, depth, content, window, workList, shard);
}

void visitFields(TensorMap &record, auto &visit) {
  auto &[type, rows, columns, rowBytes, boxRows, boxColumns] = record;
  visit(type, rows, columns, rowBytes, boxRows, boxColumns);
}

void visitFields(PeerSlot &record, auto &visit) {
  auto &[peer, bytes, standIn] = record;
  visit(peer, bytes, standIn);
}

void visitFields(Argument &record, auto &visit) {
  auto &[buffer, offset, map, slot] = record;
  visit(buffer, offset, map, slot);
}

void visitFields(Transfer &record, auto &visit) {
  auto &[source, target, slotBytes, isAllToAll, isPushed] = record;
  visit(source, target, slotBytes, isAllToAll, isPushed);
}

void visitFields(Kernel &record, auto &visit) {
  auto &[name, threads, sharedBytes] = record;
  visit(name, threads, sharedBytes);
}

void visitFields(Launch &record, auto &visit) {
  auto &[kernel, grid, arguments, transfers] = record;
  visit(kernel, grid[0], grid[1], grid[2], arguments, transfers);
}

void visitFields(Entry &record, auto &visit) {
  auto &[tokens, sequences, scores, sumOrder, launches, drafts, proposes, lag, cost] = record;
  visit(tokens, sequences, scores, sumOrder, launches, drafts, proposes, lag, cost);
}

void visitFields(Plan &record, auto &visit) {
  auto &[buffers, kernels, entries, gpus] = record;
  visit(buffers, kernels, entries, gpus);
}

void visitFields(Payload &record, auto &visit) {
  auto &[manifest, plan, tokenizer, chatTemplate] = record;
  visit(manifest, plan, tokenizer, chatTemplate);
}

size_t alignInPayload(size_t offset) {
  return (offset + payloadAlignment - 1) / payloadAlignment * payloadAlignment;
}

struct PayloadWriter {
  std::vector<uint8_t> bytes;

  void number(uint64_t &value) {
    uint64_t rest = value;
    for (; rest >= 0x80; rest >>= 7)
      bytes.push_back(static_cast<uint8_t>(rest | 0x80));
    bytes.push_back(static_cast<uint8_t>(rest));
  }

  void byte(auto &value) { bytes.push_back(static_cast<uint8_t>(value)); }

  void block(std::span<const uint8_t> &value, size_t) {
    bytes.resize(alignInPayload(bytes.size()));
    bytes.insert(bytes.end(), value.begin(), value.end());
  }
};

struct PayloadReader {
  const uint8_t *bytes;
  size_t offset = 0;

  void number(uint64_t &value) {
    value = 0;
    for (int shift = 0;; shift += 7) {
      uint64_t part = bytes[offset++];
      value |= (part & 0x7f) << shift;
      if (part < 0x80)
        return;
    }
  }

  template <typename T>
  void byte(T &value) {
    value = static_cast<T>(bytes[offset++]);
  }

  void block(std::span<const uint8_t> &value, size_t size) {
    value = {bytes + alignInPayload(offset), size};
    offset = alignInPayload(offset) + size;
  }
};

/// Walks a value in either direction: a writer leaves what it is shown alone, a reader sets it.
template <typename Stream>
struct PayloadWalker {
  Stream stream;

  void operator()(auto &...values) { (walk(values), ...); }

  uint64_t exchange(uint64_t value) {
    stream.number(value);
    return value;
  }

  template <typename T>
  void walk(T &value) {
    if constexpr (std::is_same_v<T, double>) {
      value = std::bit_cast<double>(exchange(std::bit_cast<uint64_t>(value)));
    } else if constexpr (std::is_scalar_v<T> && sizeof(T) == 1) {
      stream.byte(value);
    } else if constexpr (std::is_integral_v<T>) {
      value = static_cast<T>(exchange(value));
    } else if constexpr (std::is_same_v<T, std::span<const uint8_t>>) {
      stream.block(value, exchange(value.size()));
    } else if constexpr (requires { value.has_value(); }) {
      if (exchange(value.has_value()))
        walk(value ? *value : value.emplace());
    } else if constexpr (requires { value.resize(0); }) {
      value.resize(exchange(value.size()));
      for (auto &element : value)
        walk(element);
    } else {
      visitFields(value, *this);
    }
  }
};

} // namespace

std::vector<uint8_t> encodePayload(Payload payload) {
  PayloadWalker<PayloadWriter> walker;
  walker(payload);
  return std::move(walker.stream.bytes);
}

Payload decodePayload(const uint8_t *bytes) {
  Payload payload;
  PayloadWalker<PayloadReader> walker{{bytes}};
  walker(payload);
  return payload;
}

} // namespace diecast::format
