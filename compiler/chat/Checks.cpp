// Refuses what a template asks for and the runtime lacks, and settles the scopes of its variables.
#include "compiler/chat/Parser.h"

#include "runtime/chat/Builtins.h"
#include "runtime/chat/Printing.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"

namespace diecast::chat {
namespace {

const Text *constantText(const Node &node) {
  return node.syntax == Syntax::Constant && node.value.isText() ? &node.value.text() : nullptr;
}

/// `arguments` may be those of a `map` or `select`, which hands them on.
void checkArguments(const Builtin &builtin, std::span<const Node> arguments) {
  Call call;
  for (const Node &argument : arguments) {
    if (argument.syntax == Syntax::Named)
      call.named.set(argument.value, {});
    else
      call.positional.emplace_back();
  }
  bindArguments(builtin, call);
}

void checkBuiltin(bool isTest, const std::string &name, std::span<const Node> arguments) {
  const Builtin *builtin = findBuiltin(isTest ? predicates() : filters(), name);
  if (!builtin)
    unsupported((isTest ? "the test " : "the filter ") + name);
  checkArguments(*builtin, arguments);
}

void checkPercentFormat(const Node &format) {
  const Text *text = constantText(format);
  for (size_t at = 0; text && (at = text->find('%', at)) != nowhere; at += 2)
    if (TextView(U"sd%").find((*text)[at + 1]) == nowhere)
      unsupported("conversions other than %s and %d");
}

void checkBraceFormat(const Node &format) {
  const Text *text = constantText(format);
  for (size_t at = 0; text && (at = text->find('{', at)) != nowhere; ++at) {
    if ((*text)[++at] == '{')
      continue;
    at = text->find_first_of(U":!.[{}", at);
    if (at == nowhere || (*text)[at] != '}')
      unsupported("fields other than {}, {0} and {name}");
  }
}

void checkFilter(const Node &node) {
  std::string name = node.name();
  checkBuiltin(/*isTest=*/false, name, node.rest());
  if (name == "format")
    checkPercentFormat(node[0]);
  size_t named = isAmong("selectattr rejectattr", name) ? 2 : isAmong("select reject map", name);
  if (const Text *inner =
          named > 0 && named < node.children.size() ? constantText(node[named]) : nullptr)
    checkBuiltin(name != "map", toUtf8(*inner), node.rest().subspan(named));
}

void checkMethod(const Node &call) {
  std::string name = call[0].name();
  if (name == "format")
    checkBraceFormat(call[0][0]);
  for (Kind subject : {Kind::String, Kind::List, Kind::Dict, Kind::Loop}) {
    if (const Builtin *method = findBuiltin(methods(subject), name))
      return checkArguments(*method, call.rest());
    // The call fails in transformers too, but only if it is reached.
    if (classifyAttribute(subject, name) == Attribute::Mutator)
      return;
  }
  unsupported("the method " + name);
}

void checkNode(const Node &node, bool inLoop) {
  try {
    if ((node.syntax == Syntax::Break || node.syntax == Syntax::Continue) && !inLoop)
      fault("break and continue belong directly in a loop");
    if (node.syntax == Syntax::Filter)
      checkFilter(node);
    if (node.syntax == Syntax::Test)
      checkBuiltin(/*isTest=*/true, node.name(), node.rest());
    if (node.syntax == Syntax::Call && node[0].syntax == Syntax::Attribute)
      checkMethod(node);
    if (node.syntax == Syntax::Arithmetic && node.name() == "%")
      checkPercentFormat(node[0]);
  } catch (const Fault &caught) {
    refuseAt(node.line, caught.message);
  }
  if (node.syntax == Syntax::Macro || node.syntax == Syntax::Capture)
    inLoop = false;
  for (const Node &child : node.children)
    checkNode(child, inLoop || (node.syntax == Syntax::For && &child == &node[3]));
}

/// Jinja binds names to scopes before it runs. If a scope sets a variable before it reads it, and
/// no outer scope mentions it, the variable starts out undefined there, whatever the caller passed.
/// Loops and macros that run before the assignment can tell.
class ScopeResolver {
public:
  explicit ScopeResolver(const ScopeResolver *parent = nullptr) : parent(parent) {}

  void resolve(Node &block) {
    visit(block, /*isConditional=*/false);
    for (Node *node : innerScopes)
      resolveInner(*node);
    block.children.insert(block.children.begin(), hidings.begin(), hidings.end());
  }

private:
  bool knows(llvm::StringRef name) const {
    return mentioned.contains(name) || (parent && parent->knows(name));
  }

  void read(const Node &variable) {
    std::string name = variable.name();
    if (!knows(name) && isAmong("caller cycler joiner kwargs lipsum self varargs", name))
      refuseAt(variable.line, "Diecast does not support " + name);
    mentioned.insert(name);
  }

  void write(const Node &target, bool hides) {
    if (target.syntax == Syntax::Attribute)
      return read(target[0]);
    if (target.syntax == Syntax::TupleOf) {
      for (const Node &child : target.children)
        write(child, hides);
      return;
    }
    if (hides && !knows(target.name()))
      hidings.push_back({Syntax::Set,
                         target.line,
                         {},
                         {{Syntax::Variable, target.line, target.value},
                          {Syntax::Constant, target.line, Value::undefined()}}});
    mentioned.insert(target.name());
  }

  void visit(Node &node, bool isConditional) {
    switch (node.syntax) {
    case Syntax::Variable:
      return read(node);
    case Syntax::Set:
      visit(node.children[1], isConditional);
      return write(node[0], !isConditional);
    case Syntax::For:
      visit(node.children[1], isConditional);
      return innerScopes.push_back(&node);
    case Syntax::Macro:
      write(node, !isConditional);
      [[fallthrough]];
    case Syntax::Capture:
      return innerScopes.push_back(&node);
    default:
      for (Node &child : node.children)
        visit(child, isConditional || node.syntax == Syntax::If);
    }
  }

  void resolveInner(Node &node) const {
    ScopeResolver inner(this);
    if (node.syntax == Syntax::For) {
      inner.write(node[0], /*hides=*/false);
      ScopeResolver(inner).visit(node.children[2], /*isConditional=*/false);
      inner.mentioned.insert("loop");
      inner.resolve(node.children[3]);
      return ScopeResolver(this).resolve(node.children[4]);
    }
    for (const Node &parameter : node.rest())
      inner.write(parameter, /*hides=*/false);
    for (Node &parameter : llvm::drop_begin(node.children))
      inner.visit(parameter, /*isConditional=*/false);
    inner.resolve(node.children[0]);
  }

  const ScopeResolver *parent;
  llvm::StringSet<> mentioned;
  std::vector<Node *> innerScopes;
  std::vector<Node> hidings;
};

} // namespace

void checkTemplate(Node &block) {
  checkNode(block, /*inLoop=*/false);
  ScopeResolver().resolve(block);
}

} // namespace diecast::chat
