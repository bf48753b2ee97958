// The gated delta rule on x86, in its chunked form. A chunk is a page.
//
// A page keeps the state S as it was before its first token, and for each token j the key k_j, the
// decay and the correction u_j. With w_j for all the decay since token j, and w for all in the
// page, the present state is w S + sum(w_j k_j u_j). So for any x,
//
//   x state = w (x S) + sum(w_j (x k_j) u_j)
//
// which gives a token's correction from its key, and its result from its query. S is only read
// until the next page starts, and a token writes only its own place, as in a KV cache. All matrices
// are panels, so each sum runs in one order however the sequence is cut into steps.
#include "passes/cpu/Kernels.h"
#include "passes/cpu/Product.h"
#include "passes/kernel/Elements.h"
#include "passes/kernel/WorkItems.h"
#include "passes/support/Tensors.h"
#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {
namespace {

class PageRecurrence {
public:
  /// `tileTokens` tokens meet the state together.
  PageRecurrence(TaskBuilder &b, llm::DeltaRuleOp op, const WorkItem &item, int64_t tileTokens)
      : b(b), op(op), item(item), tileTokens(tileTokens), floats(b.vectorOf(b.getF32Type())),
        depth(static_cast<int64_t>(llvm::alignTo(op.getKeyWidth(), laneCount))),
        valuePanels(llvm::divideCeilSigned(op.getValueWidth(), format::panelRows)),
        productRowBytes((valuePanels + keyPanels) * sliceBytes),
        inputs(b.stackMemory(2 * tileTokens * depth * floatBytes)),
        products(b.stackMemory(2 * tileTokens * productRowBytes)),
        weights(b.stackMemory((format::pageSize + laneCount) * floatBytes)) {}

  void emit() {
    Value end = b.add(item.position, item[ItemField::TokenCount]);
    Value firstPage = b.div(item.position, format::pageSize);
    b.repeat(b.sub(b.ceilDiv(end, format::pageSize), firstPage), [&](Value round) {
      Value index = b.add(firstPage, round);
      Value base = b.mul(index, format::pageSize);
      Value start = b.max(b.sub(item.position, base), 0);
      Value stop = b.min(b.sub(end, base), format::pageSize);
      Page page = pageAt(index);
      b.when(b.equal(start, 0), [&] {
        b.whenElse(
            b.equal(index, 0), [&] { scaleState(page, {}, page); },
            [&] { foldInto(pageAt(b.sub(index, 1)), page); });
      });
      replayDecays(page, start);
      Value tokenOfFirst = b.add(item.firstToken, b.sub(base, item.position));
      b.repeat(b.ceilDiv(b.sub(stop, start), tileTokens), [&](Value tile) {
        Value first = b.linear(tile, tileTokens, start);
        addTile(page, first, b.min(b.sub(stop, first), tileTokens), b.add(tokenOfFirst, first));
      });
    });
  }

private:
  static constexpr int64_t floatBytes = sizeof(float);
  static constexpr int64_t laneBytes = laneCount * floatBytes;
  static constexpr int64_t sliceBytes = format::panelRows * floatBytes;
  static constexpr int64_t keyPanels = format::pageSize / format::panelRows;
  static constexpr int64_t weightVectors = format::pageSize / laneCount;
  static constexpr format::WeightFormat plain{format::ElementType::F32};

  /// One head's part of a page. The panels of the keys follow those of the state, and both are as
  /// deep as a key. Those of the corrections are as deep as the page.
  struct Page {
    Value state;
    Value keys;
    Value corrections;
    Value decays;
  };

  int64_t panelBytes() const { return depth * sliceBytes; }

  Page pageAt(Value index) {
    int64_t keys = valuePanels * panelBytes();
    int64_t corrections = keys + keyPanels * panelBytes();
    int64_t decays = corrections + valuePanels * format::pageSize * sliceBytes;
    Value cache = b.buffers.recurrentCache(op, "state", op.getHeadCount(),
                                           decays / floatBytes + format::pageSize, b.getF32Type());
    Value start =
        b.address(cache, b.linear(item.page(op, index), op.getHeadCount(), item.kvHead), 0);
    return {start, b.offset(start, keys), b.offset(start, corrections), b.offset(start, decays)};
  }

  // `weights` has w_j for each place of the page, and then w in every lane of a vector.
  Value weightsAt(int64_t vector) {
    return b.loadAt(floats, b.offset(weights, vector * laneBytes));
  }
  Value pageWeight() { return weightsAt(weightVectors); }

  /// Takes in the decay of the token at `place`. A weight too small to count becomes 0, since
  /// subnormal numbers are slow.
  void decay(Page page, Value place) {
    Value factor = b.splat(b.loadAt(b.getF32Type(), b.offset(page.decays, place, floatBytes)));
    for (int64_t index = 0; index <= weightVectors; ++index) {
      Value weight = b.mul(weightsAt(index), factor);
      weight = b.select(b.less(weight, 0x1p-60), b.constant(floats, 0), weight);
      Value isOwn = b.equal(b.add(b.laneIndices(), index * laneCount), b.splat(place));
      b.storeAt(b.select(isOwn, b.constant(floats, 1), weight),
                b.offset(weights, index * laneBytes));
    }
  }

  void replayDecays(Page page, Value count) {
    for (int64_t index = 0; index <= weightVectors; ++index)
      b.storeAt(b.constant(floats, index / weightVectors), b.offset(weights, index * laneBytes));
    b.repeat(count, [&](Value place) { decay(page, place); });
  }

  /// With no `factor`, the state becomes zeros.
  void scaleState(Page from, Value factor, Page to) {
    b.repeat(valuePanels * panelBytes() / laneBytes, [&](Value index) {
      Value value = factor ? b.mul(b.loadAt(floats, b.offset(from.state, index, laneBytes)), factor)
                           : b.constant(floats, 0);
      b.storeAt(value, b.offset(to.state, index, laneBytes));
    });
  }

  /// Gives `next` the state after the full page `last`.
  void foldInto(Page last, Page next) {
    constexpr int64_t tileRows = 8;
    constexpr int64_t rowBytes = format::pageSize * floatBytes;
    replayDecays(last, b.i32(format::pageSize));
    scaleState(last, pageWeight(), next);
    Value weighted = b.stackMemory(tileRows * rowBytes);
    b.repeat(depth / tileRows, [&](Value tile) {
      Value first = b.mul(tile, tileRows);
      b.repeat(tileRows, [&](Value row) {
        Value slice = b.offset(last.keys, b.add(first, row), sliceBytes);
        for (int64_t index = 0; index < weightVectors; ++index) {
          Value keys =
              b.loadAt(floats, b.offset(slice, index / 2 * panelBytes() + index % 2 * laneBytes));
          b.storeAt(b.mul(keys, weightsAt(index)),
                    b.offset(b.offset(weighted, row, rowBytes), index * laneBytes));
        }
      });
      b.repeat(valuePanels, [&](Value panel) {
        PanelProduct::Panel corrections{
            b.offset(last.corrections, panel, format::pageSize * sliceBytes), {}};
        Value sums = b.offset(b.offset(next.state, panel, panelBytes()), first, sliceBytes);
        PanelProduct(b, plain, tileRows)
            .multiply({corrections, weighted, rowBytes, 4 * floatBytes, b.i32(format::pageSize / 4),
                       4, sums, sliceBytes, /*addsToSums=*/true});
      });
    });
  }

  /// Rows 2 i and 2 i + 1 of the inputs and the products are of the key and the query of token i.
  Value inputOf(Value row) { return b.offset(inputs, row, depth * floatBytes); }

  void loadInputs(Page page, Value index, Value place, Value token) {
    Value keyHead = keyHeadOf(b, op, item.kvHead);
    for (auto [side, region] : llvm::enumerate(std::array{&op.getKey(), &op.getQuery()})) {
      RegionRow row(b, *region, {token, keyHead});
      Value input = inputOf(b.linear(index, 2, side));
      b.repeat(depth / laneCount, [&](Value vector) {
        b.storeAt(row.vector(vector, op.getKeyWidth()), b.offset(input, vector, laneBytes));
      });
    }
    Value panel = b.offset(page.keys, b.div(place, format::panelRows), panelBytes());
    Value column = b.offset(panel, b.rem(place, format::panelRows), floatBytes);
    Value key = inputOf(b.mul(index, 2));
    b.repeat(depth, [&](Value k) {
      b.storeAt(b.loadAt(b.getF32Type(), b.offset(key, k, floatBytes)),
                b.offset(column, k, sliceBytes));
    });
    Value factor = b.create<math::ExpOp>(b.read(op.getDecays(), token, item.kvHead));
    b.storeAt(factor, b.offset(page.decays, place, floatBytes));
  }

  /// Multiplies `rows` rows by `count` panels that lie `stride` apart, several of them abreast. The
  /// sums are the same in any tile.
  void multiplyAll(int64_t rows, Value panels, int64_t stride, int64_t count,
                   PanelProduct::Operands operands) {
    int64_t abreast = std::max<int64_t>((b.features.avx512 ? 12 : 2) / rows, 1);
    while (count % abreast != 0)
      --abreast;
    Value sums = operands.sums;
    b.repeat(count / abreast, [&](Value group) {
      Value start = b.offset(panels, group, abreast * stride);
      auto tile = llvm::map_to_vector(llvm::seq(abreast), [&](int64_t index) {
        return PanelProduct::Panel{b.offset(start, index * stride), {}};
      });
      operands.panels = tile;
      operands.sums = b.offset(sums, group, abreast * sliceBytes);
      PanelProduct(b, plain, rows).multiply(operands);
    });
  }

  void addTile(Page page, Value first, Value count, Value firstToken) {
    // Rows past the last token are multiplied too, and any numbers might be slow.
    b.repeat(b.mul(b.sub(b.i32(tileTokens), count), 2 * depth / laneCount), [&](Value index) {
      b.storeAt(b.constant(floats, 0), b.offset(inputOf(b.mul(count, 2)), index, laneBytes));
    });
    b.repeat(count, [&](Value index) {
      loadInputs(page, index, b.add(first, index), b.add(firstToken, index));
    });
    multiplyAll(2 * tileTokens, page.state, panelBytes(), valuePanels + keyPanels,
                {{},
                 inputs,
                 depth * floatBytes,
                 4 * floatBytes,
                 b.i32(depth / 4),
                 4,
                 products,
                 productRowBytes});
    b.repeat(count, [&](Value index) {
      addToken(page, b.offset(products, index, 2 * productRowBytes), b.add(first, index),
               b.add(firstToken, index));
    });
  }

  /// `rows` has the products of its key, and then those of its query.
  void addToken(Page page, Value rows, Value place, Value token) {
    decay(page, place);
    int64_t dots = valuePanels * sliceBytes;
    for (int64_t side : {int64_t{0}, productRowBytes})
      for (int64_t offset = 0; offset < productRowBytes; offset += laneBytes) {
        Value weight = offset < dots ? pageWeight() : weightsAt((offset - dots) / laneBytes);
        Value address = b.offset(rows, side + offset);
        b.storeAt(b.mul(b.loadAt(floats, address), weight), address);
      }
    multiplyAll(2, page.corrections, format::pageSize * sliceBytes, valuePanels,
                {{},
                 b.offset(rows, dots),
                 productRowBytes,
                 floatBytes,
                 place,
                 1,
                 rows,
                 productRowBytes,
                 /*addsToSums=*/true});
    Value ofQuery = b.offset(rows, productRowBytes);
    Value ownDot =
        b.splat(b.loadAt(b.getF32Type(), b.offset(b.offset(ofQuery, dots), place, floatBytes)));
    Value strength = b.splat(b.read(op.getStrengths(), token, item.kvHead));
    RegionRow value(b, op.getValue(), {token, item.kvHead});
    int64_t width = op.getValueWidth();
    b.repeat(2 * valuePanels, [&](Value index) {
      Value recalled = b.loadAt(floats, b.offset(rows, index, laneBytes));
      Value given = value.vector(index, width, width % format::panelRows != 0);
      Value correction = b.mul(b.sub(given, recalled), strength);
      Value slice = b.linear(b.div(index, 2), format::pageSize, place);
      b.storeAt(correction,
                b.offset(page.corrections, b.linear(slice, 2, b.rem(index, 2)), laneBytes));
      Value result = b.create<math::FmaOp>(ownDot, correction,
                                           b.loadAt(floats, b.offset(ofQuery, index, laneBytes)));
      Value first = b.mul(index, laneCount);
      b.when(b.less(first, width), [&] {
        b.inLanes(b.lanesLeft(width, first), result, [&](Value lane, ValueRange x) {
          storeElement(b, op, {token, item.kvHead, b.add(first, lane)}, x[0]);
          return Value();
        });
      });
    });
  }

  TaskBuilder &b;
  llm::DeltaRuleOp op;
  const WorkItem &item;
  int64_t tileTokens;
  Type floats;
  /// The size of a key, in whole vectors.
  int64_t depth;
  int64_t valuePanels;
  int64_t productRowBytes;
  Value inputs;
  Value products;
  Value weights;
};

} // namespace

void launchDeltaRule(llm::DeltaRuleOp op, Buffers &buffers, EntryWriter &entry) {
  TaskBuilder b(op, buffers, "delta_" + Twine(op.getKeyWidth()) + "x" + Twine(op.getValueWidth()));
  int64_t tasks = std::min<int64_t>(op.getHeadCount() * buffers.entry().getSequences(), 256);
  WorkList(b, op, tasks).forEachSequence([&](const WorkItem &item) {
    auto inTilesOf = [&](int64_t tokens) {
      return [&, tokens] { PageRecurrence(b, op, item, tokens).emit(); };
    };
    if (isSingleToken(op))
      return inTilesOf(1)();
    b.whenElse(b.greater(item[ItemField::TokenCount], 1), inTilesOf(b.features.avx512 ? 6 : 2),
               inTilesOf(1));
  });
  entry.launch(b.finishTasks(tasks));
}

} // namespace diecast
