// What the kernel emitters and the H100 demand of a schedule, for any shape.

#include "passes/h100/schedule/Schedules.h"

#include "passes/h100/schedule/Card.h"
#include "passes/h100/schedule/Cost.h"
#include "passes/h100/schedule/Fit.h"
#include "runtime/format/DeviceState.h"

#include <gtest/gtest.h>

#include <random>

namespace diecast {
namespace {

using llvm::divideCeilSigned;

constexpr int trials = 3000;
constexpr int64_t h100Sms = 132;
constexpr int64_t warpLimit = 32;

/// The registers that a thread can have for tiles, with 32 set aside for addresses and indices.
int64_t tileRegisterLimit(int64_t warpgroups) {
  constexpr int64_t registerFile = 65536;
  constexpr int64_t groupThreads = tile::warpgroupWarps * tile::warpSize;
  constexpr int64_t producerRegisters = 32;
  return std::min<int64_t>((registerFile / groupThreads - producerRegisters) / warpgroups, 255) -
         32;
}

std::string describe(const MatmulShape &shape) {
  std::string text = std::to_string(shape.tokens) + " tokens, depth " + std::to_string(shape.depth);
  for (int64_t rows : shape.partRows)
    text += ", " + std::to_string(rows) + " rows";
  return shape.hasPartners ? text + ", partners" : text;
}

/// QKV, output, gate and up, down and head of Llama 3.1 8B and of Llama 3.2 1B.
std::vector<MatmulShape> llamaMatmuls(int64_t tokens) {
  return {{tokens, 4096, {4096, 1024, 1024}, true},
          {tokens, 4096, {4096}, false},
          {tokens, 4096, {28672}, true},
          {tokens, 14336, {4096}, false},
          {tokens, 4096, {128256}, false},
          {tokens, 2048, {2048, 512, 512}, true},
          {tokens, 2048, {2048}, false},
          {tokens, 2048, {16384}, true},
          {tokens, 8192, {2048}, false},
          {tokens, 2048, {128256}, false}};
}

class Schedules : public testing::Test {
protected:
  Schedules() { context.loadDialect<tile::TileDialect>(); }

  /// From 1 to 2^bits, with small sizes as likely as large ones.
  int64_t size(uint64_t bits) {
    uint64_t limit = uint64_t{1} << random() % (bits + 1);
    return static_cast<int64_t>(random() % 4 == 0 ? limit : 1 + random() % limit);
  }

  bool coin() { return random() % 2 == 0; }

  MatmulShape anyMatmul(int64_t tokens) {
    MatmulShape shape{tokens, size(16), {}, coin()};
    for (int64_t parts = size(3); parts > 0; --parts)
      shape.partRows.push_back(size(17) * (shape.hasPartners ? 2 : 1));
    return shape;
  }

  /// What holds for every list of candidates.
  template <typename Shape, typename Attr>
  llvm::SmallVector<Attr> checked(const Shape &shape, llvm::SmallVector<Attr> candidates) {
    EXPECT_GE(candidates.size(), 1U);
    EXPECT_LE(std::ssize(candidates), h100CandidateLimit);
    for (Attr schedule : candidates) {
      EXPECT_EQ(llvm::count(candidates, schedule), 1);
      EXPECT_TRUE(fits(shape, schedule));
      EXPECT_TRUE(fits(shape, leaner(schedule)));
      EXPECT_TRUE(candidates.front().withFields(schedule.getFields()) == schedule);
      double seconds = estimate(shape, schedule, h100Sms).seconds;
      EXPECT_TRUE(std::isfinite(seconds) && seconds > 0) << seconds;
    }
    return candidates;
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  std::seed_seq seed{1};
  std::mt19937_64 random{seed};
};

TEST_F(Schedules, RowsAreWholeStepsOfTheLayout) {
  for (int trial = 0; trial < trials && !HasFailure(); ++trial) {
    RowShape shape{size(18), coin()};
    SCOPED_TRACE(testing::Message() << shape.columns << " columns, reduced " << shape.isReduced);
    tile::RowScheduleAttr schedule = scheduleRows(&context, shape);
    EXPECT_LE(schedule.getLayout().getWarps(), warpLimit);
    EXPECT_EQ(schedule.getChunk() % schedule.getLayout().getColumns(), 0);
    EXPECT_EQ(schedule.getColumns() % schedule.getChunk(), 0);
    EXPECT_LT(schedule.getColumns() - schedule.getChunk(), shape.columns) << "a step is idle";
    EXPECT_TRUE(!shape.isReduced || schedule.getColumns() >= shape.columns);
  }
}

TEST_F(Schedules, GemvBlocksStayInAPackedGroupAndInRegisters) {
  for (int trial = 0; trial < trials && !HasFailure(); ++trial) {
    MatmulShape shape = anyMatmul(1);
    SCOPED_TRACE(describe(shape));
    for (auto schedule : checked(shape, gemvCandidates(&context, shape, size(8)))) {
      tile::LayoutAttr layout = schedule.getLayout();
      int64_t rows = schedule.getRows();
      ASSERT_GE(rows, 1);
      EXPECT_EQ(16 % rows, 0);
      EXPECT_EQ(rows / 2 % layout.getRows(), 0) << "partners meet in one thread";
      EXPECT_EQ(layout.getLaneColumns(), tile::warpSize);
      EXPECT_LE(layout.getWarps(), warpLimit);
      EXPECT_GE(schedule.getStages(), 1);
      EXPECT_LE(schedule.getStages(), divideCeilSigned(shape.depth, layout.getColumns()));

      int64_t weightRegisters =
          rows / layout.getRows() * schedule.getStages() * layout.getVector() / 2;
      int64_t threadRegisters =
          std::min<int64_t>(65536 / (layout.getWarps() * tile::warpSize), 255);
      EXPECT_LE(weightRegisters, threadRegisters / 2);
    }
  }
}

TEST_F(Schedules, GemmTilesFitTheTensorCoresAndSharedMemory) {
  for (int trial = 0; trial < trials && !HasFailure(); ++trial) {
    MatmulShape shape = anyMatmul(size(11));
    SCOPED_TRACE(describe(shape));
    for (auto schedule : checked(shape, gemmCandidates(&context, shape, size(8)))) {
      int64_t tokens = schedule.getTokens();
      int64_t rows = schedule.getRows();
      ASSERT_EQ(tokens % tile::warpgroupRows, 0);
      EXPECT_EQ(rows % 16, 0) << "partners lie eight rows apart";
      EXPECT_LE(std::max(tokens, rows), 256) << "the largest TMA box and wgmma";
      EXPECT_GE(schedule.getStages(), 2) << "a stage is released one step late";
      EXPECT_LE(schedule.getStages() * (tokens + rows) * tile::swizzleColumns * 2, tileBytesLimit);
      EXPECT_LE(rows / 2, tileRegisterLimit(tokens / tile::warpgroupRows));
    }
  }
}

TEST_F(Schedules, SwappedTilesFitAnSmAndNoSplitIsEmpty) {
  for (int trial = 0; trial < trials && !HasFailure(); ++trial) {
    MatmulShape shape = anyMatmul(size(11));
    shape.draws = trial % 2 == 0;
    shape.recordBytes = std::array{0, 5, 9}[trial % 3] * 1024;
    SCOPED_TRACE(describe(shape));
    int64_t smCount = size(8);
    for (auto schedule : checked(shape, swappedCandidates(&context, shape, smCount))) {
      int64_t tokens = schedule.getTokens();
      int64_t blocks =
          shape.tokenTiles(tokens) * shape.rowTiles(schedule.getRows()) * schedule.getSplits();
      EXPECT_EQ(tokens % 8, 0) << "the columns of a wgmma";
      EXPECT_TRUE(shape.tokens > 64 || tokens >= shape.tokens) << "weights are requested once";
      EXPECT_GE(schedule.getStages(), 2) << "a stage is released one step late";
      int64_t weightBytes = shape.recordBytes ? schedule.getRows() / 64 * shape.recordBytes
                                              : schedule.getRows() * schedule.getTileDepth() * 2;
      EXPECT_LE(schedule.getStages() * (weightBytes + tokens * schedule.getTileDepth() * 2),
                tileBytesLimit / (tokens <= 64 && blocks > smCount ? 2 : 1))
          << "small tiles share an SM, unless each can have its own";
      EXPECT_LE(schedule.getSplits(), divideCeilSigned(shape.depth, schedule.getTileDepth()));
    }
  }
}

TEST_F(Schedules, ABatchOfAWellKnownShapeKeepsEnoughWeightsInFlight) {
  struct Model {
    int64_t hidden, upRows, intermediate, kvRows, vocabulary;
  };
  // Llama 3.2 1B and 3.1 8B, Falcon 7B, and the ladder.
  for (Model model : {Model{2048, 16384, 8192, 512, 128256},
                      {4096, 28672, 14336, 1024, 128256},
                      {4544, 18176, 18176, 64, 65024},
                      {2048, 16384, 8192, 2048, 32000},
                      {3072, 24576, 12288, 3072, 32000},
                      {4608, 36864, 18432, 4608, 32000},
                      {6912, 55296, 27648, 6912, 32000}})
    for (auto [tokens, recordBytes] : {std::pair(8, 0), {32, 0}, {1, 5120}, {8, 9216}, {32, 5120}})
      for (MatmulShape shape :
           {MatmulShape{tokens, model.hidden, {model.hidden, model.kvRows, model.kvRows}, true},
            {tokens, model.hidden, {model.hidden}, false},
            {tokens, model.hidden, {model.upRows}, true},
            {tokens, model.intermediate, {model.hidden}, false},
            {tokens, model.hidden, {model.vocabulary}, false}}) {
        shape.recordBytes = recordBytes;
        int64_t weights = shape.rowTiles(64) * shape.iterations(128) * shape.weightBytes(64, 128);
        shape.bytes = weights;
        tile::SwappedScheduleAttr schedule = swappedCandidates(&context, shape, h100Sms).front();
        int64_t rows = schedule.getRows();
        int64_t depth = schedule.getTileDepth();
        int64_t ring = schedule.getStages() * shape.stageBytes(rows, schedule.getTokens(), depth);
        int64_t blocks = std::min(shape.rowTiles(rows) * schedule.getSplits(),
                                  h100Sms * (tile::sharedBytesLimit / ring));
        EXPECT_GE(blocks * schedule.getStages() * shape.weightBytes(rows, depth),
                  std::min(weights, h100Sms * 32 * 1024))
            << describe(shape);
      }
}

TEST_F(Schedules, AttentionTilesAreWholePagesAndFitABlock) {
  for (int trial = 0; trial < trials && !HasFailure(); ++trial) {
    AttentionShape shape{size(11), size(20), size(6), size(7), 8 * size(5)};
    shape.isSmallBatch = shape.tokens == 1;
    shape.isMixed = trial % 2 == 0;
    SCOPED_TRACE(testing::Message()
                 << shape.tokens << " tokens of " << shape.context << ", " << shape.kvHeadCount
                 << " groups of " << shape.groupSize << ", head size " << shape.headSize);
    for (auto schedule : checked(shape, attentionCandidates(&context, shape, size(8)))) {
      int64_t queries = schedule.getQueries();
      int64_t keys = schedule.getKeys();
      int64_t width = divideCeilSigned(shape.headSize, tile::swizzleColumns) * tile::swizzleColumns;
      ASSERT_EQ(queries % tile::warpgroupRows, 0);
      ASSERT_GE(queries, tile::warpgroupRows);
      EXPECT_EQ(keys % format::pageSize, 0);
      EXPECT_LE(keys, 256);
      EXPECT_GE(
          std::min({schedule.getStages(), schedule.getSplits(), schedule.getLeastIterations()}), 1);
      EXPECT_LE((queries + 2 * schedule.getStages() * keys) * width * 2, tileBytesLimit);
      // The output and the scores in f32, and the weights in 16 bits.
      EXPECT_LE(width / 2 + keys / 2 + keys / 4, tileRegisterLimit(queries / tile::warpgroupRows));
      EXPECT_LT((schedule.getSplits() - 1) * schedule.getLeastIterations() * keys, shape.context)
          << "no sequence is long enough for the last split";
    }
  }
}

TEST_F(Schedules, LlamaDecodeGivesEverySmWork) {
  for (const MatmulShape &shape : llamaMatmuls(1)) {
    int64_t rows = gemvCandidates(&context, shape, h100Sms).front().getRows();
    EXPECT_GE(shape.rowTiles(rows), h100Sms) << describe(shape);
  }
  for (int64_t headSize : {64, 128}) {
    int64_t blocks =
        8 * attentionCandidates(&context, {1, 8192, 8, 4, headSize, 1, true, /*isSmallBatch=*/true},
                                h100Sms)
                .front()
                .getSplits();
    EXPECT_GE(blocks, h100Sms * 9 / 10);
    EXPECT_LE(blocks, h100Sms) << "a second wave would double the time";
  }
}

TEST_F(Schedules, LlamaPrefillFillsMostOfEachWave) {
  for (int64_t tokens : {512, 2048}) {
    for (const MatmulShape &shape : llamaMatmuls(tokens)) {
      tile::GemmScheduleAttr schedule = gemmCandidates(&context, shape, h100Sms).front();
      int64_t blocks = tokens / schedule.getTokens() * shape.rowTiles(schedule.getRows());
      EXPECT_GE(blocks * 100,
                divideCeilSigned(blocks, h100Sms) * h100Sms * (tokens == 2048 ? 85 : 70))
          << describe(shape);
    }
    for (int64_t headSize : {64, 128}) {
      auto schedule =
          attentionCandidates(&context, {tokens, 8192, 8, 4, headSize}, h100Sms).front();
      EXPECT_GE(8 * divideCeilSigned(tokens * 4, schedule.getQueries()), h100Sms);
    }
  }
}

TEST_F(Schedules, LargeGemmsAreResidentClusters) {
  MatmulShape shape{2048, 4096, {28672}, true};
  tile::GemmScheduleAttr plain = gemmCandidates(&context, shape, h100Sms).front();
  EXPECT_EQ(plain.getCluster(), 2);
  EXPECT_EQ(plain.getBlocks(), h100Sms);
  shape.recordBytes = 5120;
  tile::SwappedScheduleAttr quantized = swappedCandidates(&context, shape, 115).front();
  EXPECT_EQ(quantized.getCluster(), 2);
  EXPECT_EQ(quantized.getBlocks(), 114);
}

TEST_F(Schedules, NoEstimateBeatsTheCard) {
  for (int64_t tokens : {1, 8, 128, 2048})
    for (MatmulShape shape : llamaMatmuls(tokens)) {
      shape.bytes = shape.rowTiles(1) * shape.depth * 2;
      auto check = [&](const auto &candidates) {
        for (auto schedule : candidates) {
          Cost cost = estimate(shape, schedule, h100Sms);
          EXPECT_LT(static_cast<double>(cost.bytes) / cost.seconds, card::peakBytesPerSecond);
          EXPECT_LT(static_cast<double>(cost.operations) / cost.seconds,
                    card::Fitted().operationsPerSecond);
        }
      };
      check(swappedCandidates(&context, shape, h100Sms));
      if (tokens == 1)
        check(gemvCandidates(&context, shape, h100Sms));
      else
        check(gemmCandidates(&context, shape, h100Sms));
    }
}

} // namespace
} // namespace diecast
