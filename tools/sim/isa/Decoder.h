// Turns PTX statements into instructions. Each family of opcodes takes the modifiers it knows and
// asks for its operands by type; a modifier or an argument that nobody takes is an error.
#pragma once

#include "tools/sim/isa/Lanewise.h"
#include "tools/sim/ptx/Parser.h"

namespace diecast::sim {

/// The device addresses of a module's global variables.
using GlobalAddresses = std::unordered_map<std::string_view, uint64_t>;

class Decoder {
public:
  /// Throws a Fault that names the first instruction it does not know.
  static Kernel decode(const ptx::Module &module, const ptx::Entry &entry,
                       const GlobalAddresses &globals);

  /// The opcode up to its first dot.
  std::string_view mnemonic() const {
    return statement->opcode.substr(0, statement->opcode.find('.'));
  }
  [[noreturn]] void refuse(const std::string &reason = "") const;

  bool take(std::string_view modifier);
  /// The index of the first of these that is present.
  std::optional<unsigned> takeOneOf(std::initializer_list<std::string_view> choices);
  unsigned require(std::initializer_list<std::string_view> choices);
  /// What follows `prefix` in the first modifier that starts with it.
  std::optional<std::string_view> takePrefixed(std::string_view prefix);
  Type takeType();
  Space takeSpace();
  /// Takes the ordering and the scope. `fallback` and `scope` stand for what is not written.
  Semantics takeSemantics(std::string_view fallback = "weak", Scope scope = Scope::Device);

  size_t argumentCount() const { return statement->arguments.size(); }
  const ptx::Argument &argument(size_t index);
  uint64_t immediate(size_t index);
  /// The statement that a label marks, and the labels of a `.branchtargets` list.
  uint32_t label(const ptx::Value &name);
  const std::vector<ptx::Value> &branchTargets(size_t index);
  bool isGuarded() const { return statement->guard.has_value(); }
  Operand source(const ptx::Value &value, Type type);
  Operand source(size_t index, Type type) { return source(scalar(index), type); }
  Operand destination(const ptx::Value &value, Type type);
  Operand destination(size_t index, Type type) { return destination(scalar(index), type); }
  std::vector<Operand> sources(size_t index, Type type);
  std::vector<Operand> destinations(size_t index, Type type);
  /// The base of an address, which may be wide or not, and its offset.
  std::pair<Operand, int64_t> address(size_t index, Space space);
  /// The same as one wide operand.
  Operand addressValue(size_t index, Space space);
  Operand constant(uint64_t value, bool isWide = false);
  Operand temporary(bool isWide = false);
  /// The flag of `add.cc` and its kin.
  Operand carryFlag();

  /// Appends an instruction under the statement's guard. The reference lasts until the next one.
  Instruction &emit(Handler run, std::vector<Operand> outputs = {},
                    const std::vector<Operand> &inputs = {});

  /// Emits a function of one lane's values. `Hot` also compiles it for wider vector units.
  template <bool Hot = false, typename Function>
  Instruction &apply(Function, Operand output, const std::vector<Operand> &inputs) {
    return emit(lanewise<Function, Hot>(), {output}, inputs);
  }

  /// The same on the statement's arguments, whose types the function's signature gives. Its last
  /// parameters may instead receive `modes`.
  template <bool Hot = false, typename Function>
  Instruction &map(Function, std::initializer_list<uint32_t> modes = {}) {
    return mapArguments(lanewise<Function, Hot>(), Signature<Function>::types, modes);
  }

private:
  struct Register {
    Operand operand;
    Type type;
  };
  struct Symbol {
    Space space;
    uint64_t address;
    bool isDynamic = false;
  };

  Decoder(const ptx::Module &module, const ptx::Entry &entry, const GlobalAddresses &globals)
      : module(module), entry(entry), globals(globals) {}

  void readDirectives();
  void decodeStatement();
  void finish(const std::vector<uint32_t> &firstInstructions);
  const ptx::Value &scalar(size_t index);
  template <typename T>
  const T &findInScopes(std::unordered_map<std::string_view, T> ptx::Scope::*table,
                        std::string_view name) const;
  std::optional<Register> findRegister(std::string_view name);
  std::optional<Register> findSpecialRegister(std::string_view name);
  Symbol findSymbol(std::string_view name);
  Symbol place(const ptx::Variable &variable);
  Operand symbolAddress(const Symbol &symbol, uint64_t offset, bool isWide);
  Operand newConstant(uint64_t value, bool isWide);
  Instruction &mapArguments(Handler run, std::span<const Type> types,
                            std::initializer_list<uint32_t> modes);

  const ptx::Module &module;
  const ptx::Entry &entry;
  const GlobalAddresses &globals;
  Kernel kernel;
  uint32_t registerCount = 0;
  std::optional<Operand> carry;
  std::map<std::pair<uint32_t, std::string_view>, Register> registers;
  std::unordered_map<const ptx::Variable *, Symbol> symbols;
  std::map<std::pair<uint64_t, bool>, Operand> constants;
  /// Constants that lack the size of static shared memory, which is known only at the end.
  std::vector<Operand> dynamicSharedAddresses;
  uint64_t dynamicSharedAlignment = 16;

  const ptx::Statement *statement = nullptr;
  std::vector<std::string_view> modifiers;
  size_t argumentsTaken = 0;
  /// Results that go to a register wider than their type: the register, the result, the type.
  std::vector<std::tuple<Operand, Operand, Type>> extensions;
};

// Each returns whether the statement belongs to its family.
bool decodeFloat(Decoder &decoder, Type type);
bool decodeInteger(Decoder &decoder, Type type);
bool decodeMove(Decoder &decoder);
bool decodeConvert(Decoder &decoder);
bool decodeLoadStore(Decoder &decoder);
bool decodeCollective(Decoder &decoder);
bool decodeControl(Decoder &decoder);
bool decodeCluster(Decoder &decoder);
bool decodeBarrier(Decoder &decoder);
bool decodeAsyncCopy(Decoder &decoder);
bool decodeWgmma(Decoder &decoder);

/// Finishes `setp`, given the comparison's handler and its inputs.
void emitComparison(Decoder &decoder, Handler compare, const std::vector<Operand> &inputs);

/// The special register of that name, without its operand.
std::optional<SpecialRegister> parseSpecialRegister(std::string_view name);

/// Packs the kernel's `registerCount` numbered registers into as few rows as it can.
void allocateRegisters(Kernel &kernel, uint32_t registerCount);

} // namespace diecast::sim
