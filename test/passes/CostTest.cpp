// Each term of the H100's cost model moves an estimate the way that the hardware would.

#include "passes/h100/schedule/Cost.h"

#include <gtest/gtest.h>

namespace diecast {
namespace {

class CostModel : public testing::Test {
protected:
  CostModel() { context.loadDialect<tile::TileDialect>(); }

  static MatmulShape matmul(int64_t tokens, int64_t rows, int64_t depth) {
    MatmulShape shape{tokens, depth, {rows}, false};
    shape.bytes = 2 * (rows * depth + tokens * (rows + depth));
    return shape;
  }

  double gemmSeconds(const MatmulShape &shape, int64_t stages, int64_t cluster) {
    auto schedule = tile::GemmScheduleAttr::get(&context, 64, 64, stages, cluster, card::smCount);
    return estimate(shape, schedule, card::smCount).seconds;
  }

  double attentionOf(const DealtItems &blocks) {
    return attentionSeconds({1, 4096, 8, 4, 128},
                            tile::AttentionScheduleAttr::get(&context, 64, 64, 3, 16, 4, false),
                            blocks, card::smCount);
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
};

TEST_F(CostModel, ClustersFitAsCardsReport) {
  EXPECT_EQ(card::reachableSms(1, 132), 132);
  EXPECT_EQ(card::reachableSms(2, 132), 2 * 66);
  EXPECT_EQ(card::reachableSms(4, 132), 4 * 30);
  EXPECT_EQ(card::reachableSms(8, 132), 8 * 15);
  EXPECT_EQ(card::reachableSms(2, 115), 114);
  EXPECT_EQ(card::reachableSms(8, 3), 3);
}

TEST_F(CostModel, AShortRingStarvesAGemm) {
  MatmulShape shape = matmul(64, 64 * card::smCount, 4096);
  EXPECT_GT(gemmSeconds(shape, 2, 1), 1.05 * gemmSeconds(shape, 6, 1));
}

TEST_F(CostModel, MulticastRelievesL2) {
  MatmulShape shape = matmul(256, 64 * card::smCount, 4096);
  EXPECT_GT(gemmSeconds(shape, 6, 1), gemmSeconds(shape, 6, 2));
}

TEST_F(CostModel, AnEpilogueThatMovesMoreTakesLonger) {
  MatmulShape plain = matmul(2048, 4096, 512);
  MatmulShape residual = plain;
  residual.bytes += int64_t{6} * 2048 * 4096;
  EXPECT_GT(gemmSeconds(residual, 6, 2), 1.1 * gemmSeconds(plain, 6, 2));
}

TEST_F(CostModel, FewerLiveTokensReadAllTheWeights) {
  MatmulShape live = withLiveTokens(matmul(256, 4096, 1024), 3);
  EXPECT_EQ(live.tokens, 3);
  EXPECT_EQ(live.bytes, matmul(3, 4096, 1024).bytes);
}

TEST_F(CostModel, AttentionWaitsForItsBusiestSmAndItsMerge) {
  format::WorkItem item{.tokenCount = 1, .queryCount = 4, .pageCount = 8};
  double apart = attentionOf({{item}, {item}});
  EXPECT_GT(attentionOf({{item, item}, {}}), 1.9 * apart);
  item.splitCount = 2;
  EXPECT_GT(attentionOf({{item}, {item}}), apart + card::fenceSeconds);
}

} // namespace
} // namespace diecast
