// The decoder's operands: registers, constants, and the addresses of variables.
#include "tools/sim/isa/Decoder.h"

#include <algorithm>

namespace diecast::sim {

std::optional<Decoder::Register> Decoder::findRegister(std::string_view name) {
  auto findDeclaration = [&](const ptx::Scope &scope) -> const ptx::RegisterDeclaration * {
    // %r12 may be declared by itself, or by %r1<N> or %r<N>.
    for (size_t length = name.size(); length > 0; --length) {
      uint64_t number = 0;
      if (std::from_chars(name.begin() + length, name.end(), number).ptr != name.end())
        break;
      auto found = scope.registers.find(name.substr(0, length));
      if (found != scope.registers.end() &&
          (length == name.size() ? found->second.count == 0 : number < found->second.count))
        return &found->second;
    }
    return nullptr;
  };
  for (uint32_t scope = statement->scope;; scope = entry.scopes[scope].parent) {
    if (const ptx::RegisterDeclaration *declaration = findDeclaration(entry.scopes[scope])) {
      auto [found, isNew] = registers.try_emplace({scope, name});
      if (isNew)
        found->second = {temporary(declaration->type.isWide()), declaration->type};
      return found->second;
    }
    if (scope == 0)
      return std::nullopt;
  }
}

std::optional<Decoder::Register> Decoder::findSpecialRegister(std::string_view name) {
  std::optional<SpecialRegister> special = parseSpecialRegister(name);
  if (!special)
    return std::nullopt;
  auto [found, isNew] = registers.try_emplace({0, name});
  if (isNew) {
    found->second = {special->operand = temporary(), b32};
    kernel.specialRegisters.push_back(*special);
  }
  return found->second;
}

Decoder::Symbol Decoder::place(const ptx::Variable &variable) {
  if (auto found = symbols.find(&variable); found != symbols.end())
    return found->second;
  auto reserve = [&](uint32_t &used, uint32_t limit) {
    uint64_t start = alignUp(used, variable.alignment);
    if (start + variable.bytes > limit)
      throw Fault{FaultKind::Resources,
                  concat("kernel ", kernel.name, ": the variable ", variable.name,
                         " ends past the limit of ", limit, " bytes")};
    used = start + variable.bytes;
    return start;
  };
  Symbol symbol{variable.space, sharedBase};
  if (variable.space == Space::Local) {
    symbol.address = reserve(kernel.localBytes, limits::localBytesPerThread);
  } else if (variable.space == Space::Global) {
    if (!globals.contains(variable.name))
      refuse(concat(variable.name, " must be declared outside the kernel"));
    symbol.address = globals.at(variable.name);
  } else if (variable.bytes == 0) {
    symbol.isDynamic = true;
    dynamicSharedAlignment = std::max(dynamicSharedAlignment, variable.alignment);
  } else {
    symbol.address += reserve(kernel.staticSharedBytes, limits::sharedBytesWithoutOptIn);
  }
  return symbols[&variable] = symbol;
}

Decoder::Symbol Decoder::findSymbol(std::string_view name) {
  std::vector<const std::vector<ptx::Variable> *> visible;
  for (uint32_t scope = statement->scope; scope != 0; scope = entry.scopes[scope].parent)
    visible.push_back(&entry.scopes[scope].variables);
  visible.insert(visible.end(), {&entry.scopes[0].variables, &entry.parameters, &module.variables});
  for (const std::vector<ptx::Variable> *variables : visible)
    if (auto found = std::ranges::find(*variables, name, &ptx::Variable::name);
        found != variables->end())
      return place(*found);
  refuse(concat("the name ", name, " is unknown"));
}

Operand Decoder::symbolAddress(const Symbol &symbol, uint64_t offset, bool isWide) {
  if (!symbol.isDynamic)
    return constant(symbol.address + offset, isWide);
  return dynamicSharedAddresses.emplace_back(newConstant(symbol.address + offset, isWide));
}

Operand Decoder::newConstant(uint64_t value, bool isWide) {
  Operand operand{static_cast<uint32_t>(kernel.constants.size()), isWide, true};
  Row row{};
  for (unsigned word = 0; word < warpSize; ++word)
    row.lanes[word] = isWide && word % 2 ? value >> 32 : value;
  kernel.constants.resize(kernel.constants.size() + 1 + isWide, row);
  return operand;
}

Operand Decoder::constant(uint64_t value, bool isWide) {
  auto [found, isNew] = constants.try_emplace({value, isWide});
  if (isNew)
    found->second = newConstant(value, isWide);
  return found->second;
}

Operand Decoder::temporary(bool isWide) { return {registerCount++, isWide, false}; }

Operand Decoder::carryFlag() {
  if (!carry)
    carry = temporary();
  return *carry;
}

Operand Decoder::source(const ptx::Value &value, Type type) {
  if (value.kind == ptx::Value::Double && type == f32)
    return constant(std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(value.bits))));
  if (value.kind == ptx::Value::Single && type == f64)
    return constant(std::bit_cast<uint64_t>(double{fromRegister<float>(value.bits)}), true);
  if (value.kind != ptx::Value::Name)
    return constant(type == pred ? toRegister(value.bits != 0) : value.bits, type.isWide());
  if (value.name == "WARP_SZ")
    return constant(warpSize, type.isWide());

  std::optional<Register> found = findRegister(value.name);
  if (!found)
    found = findSpecialRegister(value.name);
  if (!found)
    return symbolAddress(findSymbol(value.name), value.bits, type.isWide());
  if (found->type.bytes() < type.bytes() || (found->type == pred) != (type == pred) || value.bits ||
      (value.negated && type != pred))
    refuse(concat(value.name, " does not suit the instruction's type"));
  if (!value.negated && found->operand.isWide == type.isWide())
    return found->operand;
  Operand adapted = temporary();
  Instruction &adapter =
      value.negated
          ? apply([](bool truth) { return !truth; }, adapted, {found->operand})
          : apply([](uint64_t wide) -> uint32_t { return wide; }, adapted, {found->operand});
  adapter.flags = 0; // Unguarded, so that it ends the temporary's life.
  return adapted;
}

Operand Decoder::destination(const ptx::Value &value, Type type) {
  if (value.name == "_")
    return temporary(type.isWide());
  std::optional<Register> found = findRegister(value.name);
  if (!found || found->type.bytes() < type.bytes() || (found->type == pred) != (type == pred))
    refuse(concat("the destination `", value.name, "` is no register of the instruction's type"));
  if (found->operand.isWide == type.isWide())
    return found->operand;
  return std::get<1>(extensions.emplace_back(found->operand, temporary(), type));
}

std::vector<Operand> Decoder::sources(size_t index, Type type) {
  std::vector<Operand> operands;
  for (const ptx::Value &value : argument(index).values)
    operands.push_back(source(value, type));
  return operands;
}

std::vector<Operand> Decoder::destinations(size_t index, Type type) {
  std::vector<Operand> operands;
  for (const ptx::Value &value : argument(index).values)
    operands.push_back(destination(value, type));
  return operands;
}

std::pair<Operand, int64_t> Decoder::address(size_t index, Space space) {
  if (argument(index).kind != ptx::Argument::Address)
    refuse(concat("operand ", index + 1, " must be an address"));
  const ptx::Value &base = argument(index).values[0];
  if (base.kind != ptx::Value::Name)
    return {constant(base.bits, true), 0};
  if (std::optional<Register> found = findRegister(base.name))
    return {found->operand, base.bits};
  Symbol symbol = findSymbol(base.name);
  if (space != Space::Generic && space != symbol.space)
    refuse(concat(base.name, " is in another state space"));
  return {symbolAddress(symbol, space == Space::Generic ? windowBase(symbol.space) : 0, true),
          base.bits};
}

Operand Decoder::addressValue(size_t index, Space space) {
  auto [base, offset] = address(index, space);
  if (base.isWide && offset == 0)
    return base;
  Operand sum = temporary(true);
  Instruction &adder = base.isWide ? apply([](uint64_t a, uint64_t b) { return a + b; }, sum,
                                           {base, constant(offset, true)})
                                   : apply([](uint32_t a, uint32_t b) -> uint64_t { return a + b; },
                                           sum, {base, constant(offset)});
  adder.flags = 0;
  return sum;
}

} // namespace diecast::sim
