// The recipe for one tensor of the weights file: which checkpoint rows go where.
#pragma once

#include "runtime/format/Panels.h"
#include "runtime/format/Records.h"

#include <optional>
#include <string>
#include <vector>

namespace diecast {

/// A row-major matrix; a vector is one row. Whatever no source fills is zero.
struct PackedTensor {
  std::string name;
  format::WeightFormat format;
  int64_t rows = 0;
  int64_t columns = 0;

  /// One or two checkpoint tensors, each `sourceRows` by `sourceColumns`.
  std::vector<std::string> sources;
  int64_t sourceRows = 0;
  int64_t sourceColumns = 0;
  /// If not 0, rows this far apart in the one source are partners, as RoPE's are.
  int64_t pairDistance = 0;

  /// Unless this is rows, the tensor is `rows` panels of `columns` bytes. In those of x86, partners
  /// lie 16 rows apart.
  format::WeightLayout layout = format::WeightLayout::Rows;

  /// If not 0, the sources are stacks of this many matrices, and each takes an equal share of
  /// `rows`.
  int64_t experts = 0;

  bool hasPanels() const { return layout != format::WeightLayout::Rows; }
  int64_t rowBytes() const {
    return hasPanels() ? columns : columns * static_cast<int64_t>(format::byteWidth(format.type));
  }
  int64_t matrixRowsInRow() const { return format::rowsInPanel(layout); }

  struct SourceRow {
    size_t source;
    int64_t row;
  };

  /// Where packed row `row` comes from. Partners, be they two sources' rows or two rows of one,
  /// lie eight rows apart, which puts them in one thread's accumulator registers.
  std::optional<SourceRow> sourceOf(int64_t row) const {
    int64_t apart = layout == format::WeightLayout::Panels ? format::panelHalf : 8;
    int64_t partner = row / apart % 2;
    int64_t pair = row / (2 * apart) * apart + row % apart;
    SourceRow found{0, row};
    if (sources.size() == 2)
      found = {static_cast<size_t>(partner), pair};
    else if (pairDistance != 0)
      found.row = (pair / pairDistance * 2 + partner) * pairDistance + pair % pairDistance;
    return found.row < sourceRows ? std::optional(found) : std::nullopt;
  }
};

} // namespace diecast
