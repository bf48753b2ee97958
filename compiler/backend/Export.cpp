// Reads the plan dialect into the structures that the artifact writer and the packer take.

#include "compiler/backend/Backend.h"
#include "dialects/plan/Ops.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace diecast {
namespace {

format::WeightFormat formatOf(Value buffer) {
  format::ElementType type = llm::elementTypeOf(getElementTypeOrSelf(buffer));
  auto weight = buffer.getDefiningOp<plan::WeightOp>();
  return weight && weight.getQuantized() ? weight.getQuantizedAttr().getFormat(type)
                                         : format::WeightFormat{type};
}

format::WeightLayout layoutOf(Value buffer) {
  auto weight = buffer.getDefiningOp<plan::WeightOp>();
  return weight ? static_cast<format::WeightLayout>(weight.getLayout())
                : format::WeightLayout::Rows;
}

bool hasPanels(Value buffer) { return layoutOf(buffer) != format::WeightLayout::Rows; }

/// Panels are counted in bytes.
int64_t columnCount(Value buffer) {
  return hasPanels(buffer) ? plan::rowBytes(buffer)
                           : cast<MemRefType>(buffer.getType()).getDimSize(1);
}

format::BufferKind kindOf(plan::Role role) {
  switch (role) {
  case plan::Role::Cache:
    return format::BufferKind::Cache;
  case plan::Role::Counters:
    return format::BufferKind::Counters;
  case plan::Role::Sequences:
    return format::BufferKind::Sequences;
  case plan::Role::Outputs:
    return format::BufferKind::Outputs;
  case plan::Role::History:
    return format::BufferKind::History;
  case plan::Role::Biases:
    return format::BufferKind::Biases;
  case plan::Role::Masks:
    return format::BufferKind::Masks;
  case plan::Role::Tokens:
    return format::BufferKind::Tokens;
  case plan::Role::PageTables:
    return format::BufferKind::PageTables;
  case plan::Role::Results:
    return format::BufferKind::Results;
  case plan::Role::Logits:
    return format::BufferKind::Logits;
  case plan::Role::Scores:
    return format::BufferKind::Scores;
  case plan::Role::Drafts:
    return format::BufferKind::Drafts;
  case plan::Role::DraftLogits:
    return format::BufferKind::DraftLogits;
  case plan::Role::Rank:
    return format::BufferKind::Rank;
  case plan::Role::Flags:
    return format::BufferKind::Flags;
  case plan::Role::Inbox:
    return format::BufferKind::Inbox;
  case plan::Role::ScoreParts:
    return format::BufferKind::ScoreParts;
  }
  llvm_unreachable("every role is listed");
}

format::WorkListShape exportShape(plan::WorkListAttr shape) {
  return {shape.getWindow(),      shape.getKvHeads(),    shape.getGroupSize(),
          shape.getTileQueries(), shape.getRangePages(), shape.getLeastRanges(),
          shape.getMostSplits(),  shape.getWorkers(),    shape.getPartials(),
          shape.getFoldsRanges()};
}

std::optional<format::WeightShard> exportShard(plan::WeightOp op) {
  plan::ShardAttr shard = op.getShardAttr();
  if (!shard)
    return std::nullopt;
  auto count = [](int64_t number) { return static_cast<uint64_t>(number); };
  uint64_t sources = shard.getSplitsRows() ? op.getSources().size() : 1;
  // The shard counts the columns of the buffer's type, and the plan those of a panel in bytes.
  int64_t columnUnit = columnCount(op) / op.getType().getDimSize(1);
  return format::WeightShard{.rows = count(shard.getRows()),
                             .columns = count(shard.getColumns() * columnUnit),
                             .matrices = op.getExperts().value_or(1),
                             .splitsRows = shard.getSplitsRows(),
                             .hasPartners = op.getPair() || op.getSources().size() == 2,
                             .length = sources * shard.getLength(),
                             .size = sources * op.getShape()[shard.getSplitsRows() ? 0 : 1],
                             .copies = count(shard.getCopies())};
}

std::vector<uint8_t> paddedContent(plan::ConstantOp constant) {
  int64_t width = constant.getValue().getType().getDimSize(1);
  std::vector<uint8_t> content(plan::rowCount(constant) * plan::rowBytes(constant));
  for (auto [index, value] : llvm::enumerate(constant.getValue().getValues<float>()))
    std::memcpy(&content[index / width * plan::rowBytes(constant) + index % width * sizeof(float)],
                &value, sizeof(float));
  return content;
}

class PlanExporter {
public:
  format::Plan run(ModuleOp module) {
    for (Operation &op : *module.getBody()) {
      if (!isa<FunctionOpInterface>(op))
        continue;
      auto figure = [&](StringRef key) {
        auto value = op.getAttrOfType<IntegerAttr>(key);
        return static_cast<uint32_t>(value ? value.getInt() : 0);
      };
      StringRef name = SymbolTable::getSymbolName(&op);
      kernelIndices[name] = result.kernels.size();
      result.kernels.push_back(
          {name.str(), figure(plan::threadsKey), figure(plan::sharedBytesKey)});
    }
    for (auto entry : module.getOps<plan::EntryOp>()) {
      llm::EntryAttr step = entry.getStep();
      format::Entry steps{.tokens = static_cast<uint32_t>(step.getTokens()),
                          .sequences = static_cast<uint32_t>(step.getSequences()),
                          .scores = step.getScores(),
                          .sumOrder = static_cast<uint32_t>(entry.getSumOrder()),
                          .launches = {},
                          .drafts = static_cast<uint32_t>(step.getDrafts()),
                          .proposes = step.getProposes(),
                          .lag = static_cast<uint32_t>(step.getLag())};
      std::vector<format::Transfer> transfers;
      for (Operation &op : entry.getBody().front()) {
        if (auto transfer = dyn_cast<plan::TransferOp>(op))
          transfers.push_back(exportTransfer(transfer));
        auto launch = dyn_cast<plan::LaunchOp>(op);
        if (!launch)
          continue;
        steps.launches.push_back(exportLaunch(launch));
        steps.launches.back().transfers = std::exchange(transfers, {});
        if (plan::WorkAttr work = launch.getWorkAttr())
          steps.cost += work.getNanoseconds();
      }
      result.entries.push_back(std::move(steps));
    }
    return std::move(result);
  }

private:
  format::Launch exportLaunch(plan::LaunchOp op) {
    format::Launch launch;
    launch.kernel = kernelIndices.at(op.getKernel());
    llvm::copy(op.getGrid(), launch.grid.begin());
    for (Value argument : op.getArguments())
      launch.arguments.push_back(exportArgument(argument));
    return launch;
  }

  format::Transfer exportTransfer(plan::TransferOp op) {
    uint64_t rowBytes = plan::rowBytes(op.getTarget());
    format::Argument source = exportBuffer(op.getSource());
    source.offset += op.getFirstRow() * rowBytes;
    return {source, exportBuffer(op.getTarget()), op.getRows() * rowBytes, op.getAllToAll(),
            op.getPushed()};
  }

  format::Argument exportArgument(Value value) {
    if (auto slot = value.getDefiningOp<plan::PeerSlotOp>()) {
      format::Argument argument = exportBuffer(slot.getBuffer());
      uint64_t rowBytes = plan::rowBytes(value);
      argument.slot = {static_cast<uint32_t>(slot.getPeer()), slot.getRows() * rowBytes,
                       slot.getStandIn() * rowBytes};
      return argument;
    }
    auto map = value.getDefiningOp<plan::TensorMapOp>();
    if (!map)
      return exportBuffer(value);
    Value buffer = map.getBuffer();
    format::Argument argument = exportBuffer(buffer);
    argument.map = {.type = llm::elementTypeOf(map.getType().getElementType()),
                    .rows = static_cast<uint64_t>(plan::rowCount(buffer)),
                    .columns = map.getColumns(),
                    .rowBytes = static_cast<uint64_t>(plan::rowBytes(buffer)),
                    .boxRows = static_cast<uint32_t>(map.getType().getRows()),
                    .boxColumns = tile::swizzleColumns};
    if (hasPanels(buffer)) {
      argument.map->rows *= argument.map->rowBytes / format::recordLineBytes;
      argument.map->rowBytes = format::recordLineBytes;
    }
    return argument;
  }

  format::Argument exportBuffer(Value value) {
    return llvm::TypeSwitch<Operation *, format::Argument>(value.getDefiningOp())
        .Case([&](plan::WeightOp op) {
          format::Argument argument = cover(format::BufferKind::Weight, op.getName(), op);
          result.buffers[argument.buffer].shard = exportShard(op);
          return argument;
        })
        .Case([&](plan::StateOp op) {
          format::Argument argument = cover(kindOf(op.getRole()), op.getName(), op);
          result.buffers[argument.buffer].window = static_cast<int64_t>(op.getWindow().value_or(0));
          return argument;
        })
        .Case([&](plan::WorkListOp op) {
          format::Argument argument =
              cover(format::BufferKind::WorkList, nameOf(op.getShape(), "work_list"), op);
          result.buffers[argument.buffer].workList = exportShape(op.getShape());
          return argument;
        })
        .Case([&](plan::ScratchOp op) {
          return cover(format::BufferKind::Arena, "arena", op, op.getOffset().value());
        })
        .Case([&](plan::ConstantOp op) {
          format::Argument argument =
              cover(format::BufferKind::Constant, nameOf(op.getValue(), "constant"), op);
          if (std::vector<uint8_t> &content = result.buffers[argument.buffer].content;
              content.empty())
            content = paddedContent(op);
          return argument;
        });
  }

  /// Buffers that one attribute describes are the same buffer.
  std::string nameOf(Attribute description, StringRef stem) {
    return names.try_emplace(description, (stem + Twine(names.size())).str()).first->second;
  }

  /// Makes the named buffer large enough for `value` at `offset`.
  format::Argument cover(format::BufferKind kind, StringRef name, Value value,
                         uint64_t offset = 0) {
    // A GPU may hold a tensor both whole and in part.
    std::string key = name.str();
    if (auto weight = value.getDefiningOp<plan::WeightOp>(); weight && weight.getShard())
      key +=
          nameOf(ArrayAttr::get(value.getContext(), {weight.getShardAttr(), weight.getShapeAttr()}),
                 " shard");
    auto [entry, isNew] = bufferIndices.try_emplace({kind, key}, result.buffers.size());
    if (isNew)
      result.buffers.emplace_back();
    format::Buffer &buffer = result.buffers[entry->second];
    buffer.kind = kind;
    buffer.name = name.str();
    uint64_t rows = plan::rowCount(value);
    buffer.bytes = std::max(buffer.bytes, offset + rows * plan::rowBytes(value));
    if (kind != format::BufferKind::Arena) {
      buffer.format = formatOf(value);
      buffer.rows = std::max(buffer.rows, rows);
      buffer.columns = columnCount(value);
      buffer.layout = layoutOf(value);
      if (hasPanels(value))
        buffer.depth = value.getDefiningOp<plan::WeightOp>().getShape()[1];
    }
    return {entry->second, offset, std::nullopt};
  }

  format::Plan result;
  llvm::StringMap<uint32_t> kernelIndices;
  std::map<std::pair<format::BufferKind, std::string>, uint32_t> bufferIndices;
  DenseMap<Attribute, std::string> names;
};

} // namespace

format::Plan exportPlan(ModuleOp module, int64_t gpus) {
  format::Plan plan = PlanExporter().run(module);
  plan.gpus = static_cast<uint32_t>(gpus);
  return plan;
}

Schedules exportSchedules(ModuleOp module) {
  Schedules schedules;
  for (NamedAttribute entry :
       NamedAttrList(module->getAttrOfType<DictionaryAttr>(plan::schedulesKey)))
    for (NamedAttribute field : cast<DictionaryAttr>(entry.getValue()))
      schedules[entry.getName().str()][field.getName().str()] =
          cast<IntegerAttr>(field.getValue()).getInt();
  return schedules;
}

std::vector<EntryWork> exportWork(ModuleOp module) {
  std::vector<EntryWork> entries;
  for (auto op : module.getOps<plan::EntryOp>()) {
    EntryWork &entry = entries.emplace_back();
    entry.name = op.getName();
    for (auto launch : op.getBody().getOps<plan::LaunchOp>()) {
      LaunchWork &each = entry.launches.emplace_back();
      each.kernel = launch.getKernel();
      if (plan::WorkAttr work = launch.getWorkAttr())
        each = {each.kernel,          work.getSchedule(),
                work.getTiles(),      work.getBytes(),
                work.getOperations(), 1e-9 * static_cast<double>(work.getNanoseconds())};
      entry.seconds += each.seconds;
    }
  }
  return entries;
}

std::vector<PackedTensor> exportWeights(ModuleOp module) {
  std::vector<PackedTensor> tensors;
  llvm::StringSet<> seen;
  for (auto entry : module.getOps<plan::EntryOp>()) {
    for (auto op : entry.getBody().getOps<plan::WeightOp>()) {
      if (!seen.insert(op.getName()).second)
        continue;
      PackedTensor &tensor = tensors.emplace_back();
      tensor.name = op.getName().str();
      tensor.format = formatOf(op);
      tensor.layout = layoutOf(op);
      tensor.rows = plan::rowCount(op);
      tensor.columns = columnCount(op);
      for (StringRef source : op.getSources().getAsValueRange<StringAttr>())
        tensor.sources.push_back(source.str());
      tensor.sourceRows = op.getShape()[0];
      tensor.sourceColumns = op.getShape()[1];
      tensor.experts = static_cast<int64_t>(op.getExperts().value_or(0));
      tensor.pairDistance = static_cast<int64_t>(op.getPair().value_or(0));
      if (std::optional<format::WeightShard> shard = exportShard(op)) {
        tensor.rows = static_cast<int64_t>(shard->rows);
        tensor.columns = static_cast<int64_t>(shard->columns);
        (shard->splitsRows ? tensor.sourceRows : tensor.sourceColumns) =
            op.getShardAttr().getLength();
      }
    }
  }
  return tensors;
}

} // namespace diecast
