// The names here are part of the tuning file's format.

#include "passes/schedule/Fields.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace diecast {
namespace {

struct Field {
  StringRef name;
  int64_t value;
};

/// In the order of the attribute's parameters.
SmallVector<Field> listFields(Attribute schedule) {
  using Fields = SmallVector<Field>;
  return llvm::TypeSwitch<Attribute, Fields>(schedule)
      .Case([](plan::TasksAttr s) -> Fields {
        return {{"rows", s.getRows()},
                {"panels", s.getPanels()},
                {"span", s.getSpan()},
                {"prefetch", s.getPrefetch()}};
      })
      .Case([](tile::GemvScheduleAttr s) -> Fields {
        return {{"warp_rows", s.getWarpRows()},
                {"warp_columns", s.getWarpColumns()},
                {"rows", s.getRows()},
                {"stages", s.getStages()},
                {"evict_first", s.getEvictFirst()}};
      })
      .Case([](tile::GemmScheduleAttr s) -> Fields {
        return {{"tokens", s.getTokens()},
                {"rows", s.getRows()},
                {"stages", s.getStages()},
                {"cluster", s.getCluster()},
                {"blocks", s.getBlocks()}};
      })
      .Case([](tile::SwappedScheduleAttr s) -> Fields {
        return {{"rows", s.getRows()},       {"tokens", s.getTokens()},
                {"depth", s.getStepDepth()}, {"stages", s.getStages()},
                {"splits", s.getSplits()},   {"cluster", s.getCluster()},
                {"blocks", s.getBlocks()},   {"evict_first", s.getEvictFirst()}};
      })
      .Case([](tile::AttentionScheduleAttr s) -> Fields {
        return {{"queries", s.getQueries()},        {"keys", s.getKeys()},
                {"stages", s.getStages()},          {"splits", s.getSplits()},
                {"least_steps", s.getLeastSteps()}, {"staggered", s.getStaggered()}};
      });
}

} // namespace

std::string spell(Attribute schedule) {
  std::string text = llvm::formatv("{0}", schedule);
  return text.substr(text.find('.') + 1);
}

DictionaryAttr fieldsOf(Attribute schedule) {
  Builder b(schedule.getContext());
  NamedAttrList fields;
  for (auto [name, value] : listFields(schedule))
    fields.set(name, b.getI64IntegerAttr(value));
  return fields.getDictionary(b.getContext());
}

Attribute withFields(Attribute like, DictionaryAttr fields) {
  SmallVector<int64_t> v;
  for (Field field : listFields(like))
    if (auto value = fields.getAs<IntegerAttr>(field.name))
      v.push_back(value.getInt());
    else
      return {};
  if (v.size() != fields.size())
    return {};
  MLIRContext *context = like.getContext();
  if (isa<plan::TasksAttr>(like))
    return plan::TasksAttr::get(context, v[0], v[1], v[2], v[3]);
  if (isa<tile::GemvScheduleAttr>(like))
    return tile::GemvScheduleAttr::get(context, v[0], v[1], v[2], v[3], v[4] != 0);
  if (isa<tile::GemmScheduleAttr>(like))
    return tile::GemmScheduleAttr::get(context, v[0], v[1], v[2], v[3], v[4]);
  if (isa<tile::SwappedScheduleAttr>(like))
    return tile::SwappedScheduleAttr::get(context, v[0], v[1], v[2], v[3], v[4], v[5], v[6],
                                          v[7] != 0);
  return tile::AttentionScheduleAttr::get(context, v[0], v[1], v[2], v[3], v[4], v[5] != 0);
}

} // namespace diecast
