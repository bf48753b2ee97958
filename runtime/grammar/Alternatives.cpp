// Multiplies a schema out.
#include "runtime/grammar/Alternatives.h"

#include "runtime/grammar/Limits.h"
#include "runtime/grammar/WorkLimit.h"

namespace diecast::grammar {

Alternatives::Level::Level(Alternatives &owner) : depth(owner.depth) {
  WorkLimit::check();
  if (depth == mostSchemaDepth)
    refuse(owner.document.name, " is more than ", mostSchemaDepth,
           " schemas deep, or has a \"$ref\" that only leads back to itself");
  ++depth;
}

const std::vector<Alternative> &Alternatives::of(const Schemas &schemas) {
  WorkLimit::check();
  if (auto found = expanded.find(schemas); found != expanded.end())
    return found->second;
  List all = {{this}};
  for (const Json *schema : schemas)
    all = productOf(all, expand(*schema));
  return expanded[schemas] = std::move(all);
}

Alternatives::List Alternatives::productOf(const List &left, const List &right) const {
  if (left.size() * right.size() > mostAlternatives)
    refuse("the \"anyOf\", \"oneOf\" and dependencies of ", document.name, " give one value over ",
           mostAlternatives, " alternatives; use fewer");
  auto addMissing = [](auto &all, const auto &more) {
    for (const auto &each : more) {
      WorkLimit::check();
      if (std::ranges::count(all, each) == 0)
        all.push_back(each);
    }
  };
  List product;
  for (const Alternative &first : left)
    for (const Alternative &second : right) {
      Alternative &both = product.emplace_back(first);
      addMissing(both.nodes, second.nodes);
      addMissing(both.exclusions, second.exclusions);
    }
  return product;
}

static bool isDependency(const Json &value) {
  return isSchema(value) || isArrayOf<isString>(value);
}

Alternatives::List Alternatives::expand(const Json &node) {
  Level level(*this);
  if (node.is_boolean())
    return node == true ? List{{this}} : List{};
  List all = {{this}};
  if (const Json *target = document.referenceOf(node)) {
    all = expand(*target);
    // The older drafts ignore what stands beside a reference.
    if (document.draft() <= 7)
      return all;
  }
  if (const Json *parts = document.find(node, "allOf", isArrayOf<isSchema>))
    for (const Json &part : *parts)
      all = productOf(all, expand(part));

  // Leaving out a node that says nothing lets all references to a schema share one rule.
  Alternative own{this, {&node}};
  own.checkKeywords(0);
  if (own.describedTypes() == 0 && !member(node, "type") && !member(node, "enum") &&
      !member(node, "const"))
    own.nodes.clear();
  if (const Json *excluded = document.find(node, "not", isSchema))
    own.exclusions.push_back({excluded, &node, "not"});
  all = productOf(all, {own});

  for (std::string_view keyword : {"anyOf", "oneOf"})
    if (const Json *branches = document.find(node, keyword, isArrayOf<isSchema>))
      all = productOf(all, expandChoice(node, keyword, *branches));
  for (std::string_view keyword : {"dependencies", "dependentRequired", "dependentSchemas"})
    if (const Json *dependencies = document.find(node, keyword, isObjectOf<isDependency>))
      for (const auto &[name, consequence] : dependencies->items())
        all = productOf(all, expandDependency(node, keyword, name, consequence));
  return all;
}

Alternatives::List Alternatives::expandChoice(const Json &node, std::string_view keyword,
                                              const Json &branches) {
  List all;
  for (const Json &branch : branches)
    for (Alternative &each : expand(branch)) {
      for (const Json &other : branches)
        if (keyword == "oneOf" && &other != &branch)
          each.exclusions.push_back({&other, &node, keyword});
      all.push_back(std::move(each));
      if (all.size() > mostAlternatives)
        return all;
    }
  return all;
}

/// Either the property is there and the consequence holds, or it is not there.
Alternatives::List Alternatives::expandDependency(const Json &node, std::string_view keyword,
                                                  const std::string &name,
                                                  const Json &consequence) {
  const Json &present = document.add({{"required", Json::array({name})}});
  const Json &then =
      isSchema(consequence) ? consequence : document.add({{"required", consequence}});
  List all = productOf({{this, {&present}}}, expand(then));
  all.push_back({this, {}, {{&present, &node, keyword}}});
  return all;
}

bool Alternatives::admits(const Schemas &schemas, const Json &value) {
  Level level(*this);
  return std::ranges::any_of(of(schemas), [&](const auto &each) { return each.admits(value); });
}

bool Alternatives::areDisjoint(const Schemas &left, const Schemas &right) {
  auto listsNoneOf = [](const Alternative &lister, const Alternative &other) {
    auto values = lister.listedValues();
    return values && std::ranges::none_of(*values, [&](auto *each) { return other.admits(*each); });
  };
  for (const Alternative &first : of(left))
    for (const Alternative &second : of(right))
      if ((first.types() & second.types()) != 0 && !listsNoneOf(first, second) &&
          !listsNoneOf(second, first))
        return false;
  return true;
}

} // namespace diecast::grammar
