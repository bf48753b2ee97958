// Reads a kernel's directives, and hands each statement to its family of opcodes.
#include "tools/sim/isa/Decoder.h"

#include <algorithm>
#include <cstdlib>

namespace diecast::sim {

VectorUnit hostVectorUnit() {
  static const VectorUnit unit = [] {
    const char *setting = std::getenv("DIECAST_SIM_VECTOR_UNIT");
    std::string_view limit = setting ? setting : "";
    if (limit == "sse2" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
      return VectorUnit::Sse2;
    bool hasAvx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                     __builtin_cpu_supports("avx512dq");
    return hasAvx512 && limit != "avx2" ? VectorUnit::Avx512 : VectorUnit::Avx2;
  }();
  return unit;
}

Kernel Decoder::decode(const ptx::Module &module, const ptx::Entry &entry,
                       const GlobalAddresses &globals) {
  Decoder decoder(module, entry, globals);
  decoder.readDirectives();
  std::vector<uint32_t> firstInstructions;
  auto add = [&](const ptx::Statement &statement) {
    firstInstructions.push_back(decoder.kernel.code.size());
    decoder.statement = &statement;
    decoder.decodeStatement();
  };
  for (const ptx::Statement &statement : entry.statements)
    add(statement);
  ptx::Statement end;
  end.opcode = "exit";
  add(end);
  decoder.finish(firstInstructions);
  return std::move(decoder.kernel);
}

void Decoder::readDirectives() {
  kernel.name = entry.name;
  uint64_t bytes = 0;
  for (const ptx::Variable &parameter : entry.parameters) {
    bytes = alignUp(bytes, parameter.alignment);
    symbols[&parameter] = {Space::Parameter, bytes};
    kernel.parameters.emplace_back(bytes, parameter.bytes);
    bytes += parameter.bytes;
  }
  if (bytes > limits::parameterBytes)
    throw Fault{FaultKind::Resources,
                concat("kernel ", kernel.name, ": its parameters take ", bytes,
                       " bytes, and the limit is ", limits::parameterBytes)};
  kernel.parameterBytes = bytes;

  uint32_t blocksPerSm = 1, registerLimit = 255;
  for (const auto &[name, values] : entry.directives) {
    Dim3 size{1, 1, 1};
    for (size_t axis = 0; axis < values.size() && axis < size.size(); ++axis)
      size[axis] = std::clamp(values[axis], 1U, limits::registersPerSm);
    if (name == ".reqntid")
      kernel.requiredThreads = size;
    if (name == ".reqntid" || name == ".maxntid")
      kernel.maxThreads = std::min<uint64_t>(kernel.maxThreads, volume(size));
    else if (name == ".minnctapersm")
      blocksPerSm = size[0];
    else if (name == ".reqnctapercluster")
      kernel.requiredCluster = size;
    else if (name == ".maxclusterrank")
      kernel.maxClusterBlocks = size[0];
    else if (name == ".explicitcluster")
      kernel.needsCluster = true;
    else if (name == ".maxnreg")
      registerLimit = std::min(registerLimit, size[0]);
    else
      throw Fault{FaultKind::Unsupported,
                  concat("kernel ", kernel.name, ": the directive `", name, "` is not supported")};
  }
  // Without a cubin the count is unknown. A kernel that trades registers takes all that its
  // launch bounds allow; any other is taken to be small.
  bool trades = std::ranges::any_of(entry.statements, [](const ptx::Statement &statement) {
    return statement.opcode.starts_with("setmaxnreg");
  });
  uint32_t share = limits::registersPerSm / blocksPerSm / alignUp(kernel.maxThreads, warpSize);
  kernel.registersPerThread = std::min(registerLimit, trades ? std::max(share / 8 * 8, 8U) : 32);
}

void Decoder::decodeStatement() {
  modifiers.clear();
  argumentsTaken = 0;
  for (std::string_view rest = statement->opcode.substr(mnemonic().size()); !rest.empty();) {
    modifiers.push_back(rest.substr(1, rest.find('.', 1) - 1));
    rest.remove_prefix(modifiers.back().size() + 1);
  }
  bool known = decodeMove(*this) || decodeConvert(*this) || decodeAsyncCopy(*this) ||
               decodeLoadStore(*this) || decodeCollective(*this) || decodeControl(*this) ||
               decodeCluster(*this) || decodeBarrier(*this) || decodeWgmma(*this);
  if (!known) {
    Type type = takeType();
    known = type.isFloat() ? decodeFloat(*this, type) : decodeInteger(*this, type);
    if (known) {
      uint32_t steps = mnemonic() == "fma" || mnemonic().starts_with("mad") ? 2 : 1;
      kernel.code.back().cost = {type.isFloat() ? Cost::Float : Cost::Integer,
                                 steps << type.packed};
    }
  }
  if (!known)
    refuse();
  if (!modifiers.empty())
    refuse(concat("the modifier .", modifiers.front(), " is unknown here"));
  if (argumentsTaken != argumentCount())
    refuse("it has too many operands");
  for (auto [wide, narrow, type] : std::exchange(extensions, {})) {
    if (type.kind == Type::Signed)
      apply([](int32_t value) -> int64_t { return value; }, wide, {narrow});
    else
      apply([](uint32_t value) -> uint64_t { return value; }, wide, {narrow});
  }
}

void Decoder::finish(const std::vector<uint32_t> &firstInstructions) {
  for (Instruction &instruction : kernel.code)
    if (instruction.role == Instruction::Role::Branch)
      instruction.offset = firstInstructions[instruction.offset];
  kernel.staticSharedBytes = alignUp(kernel.staticSharedBytes, dynamicSharedAlignment);
  kernel.localBytes = alignUp(kernel.localBytes, 16);
  for (Operand operand : dynamicSharedAddresses)
    for (unsigned word = 0; word < warpSize << operand.isWide; word += 1 + operand.isWide)
      kernel.constants[operand.row + word / warpSize].lanes[word % warpSize] +=
          kernel.staticSharedBytes;
  kernel.maxDynamicSharedBytes =
      limits::sharedBytesWithoutOptIn -
      std::min(kernel.staticSharedBytes, limits::sharedBytesWithoutOptIn);
  allocateRegisters(kernel, registerCount);
}

void Decoder::refuse(const std::string &reason) const {
  throw Fault{FaultKind::Unsupported,
              concat("kernel ", kernel.name, ", PTX line ", statement->line, ": the instruction `",
                     statement->opcode, "` is not supported", reason.empty() ? "" : ": ", reason)};
}

bool Decoder::take(std::string_view modifier) {
  auto found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

std::optional<unsigned> Decoder::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (auto modifier = modifiers.begin(); modifier != modifiers.end(); ++modifier)
    if (const auto *choice = std::ranges::find(choices, *modifier); choice != choices.end()) {
      modifiers.erase(modifier);
      return choice - choices.begin();
    }
  return std::nullopt;
}

unsigned Decoder::require(std::initializer_list<std::string_view> choices) {
  std::optional<unsigned> index = takeOneOf(choices);
  if (!index)
    refuse();
  return *index;
}

std::optional<std::string_view> Decoder::takePrefixed(std::string_view prefix) {
  for (std::string_view modifier : modifiers)
    if (modifier.starts_with(prefix)) {
      take(modifier);
      return modifier.substr(prefix.size());
    }
  return std::nullopt;
}

Type Decoder::takeType() {
  for (std::string_view modifier : modifiers)
    if (std::optional<Type> type = parseType(modifier)) {
      take(modifier);
      return *type;
    }
  refuse();
}

Space Decoder::takeSpace() {
  static constexpr std::array spaces{Space::Global,    Space::Global,   Space::Shared,
                                     Space::Shared,    Space::Shared,   Space::Local,
                                     Space::Parameter, Space::Parameter};
  std::optional<unsigned> index = takeOneOf({"global", "const", "shared", "shared::cta",
                                             "shared::cluster", "local", "param", "param::entry"});
  return index ? spaces[*index] : Space::Generic;
}

Semantics Decoder::takeSemantics(std::string_view fallback, Scope scope) {
  std::string_view order = fallback;
  for (std::string_view name :
       {"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"})
    if (take(name))
      order = name;
  bool both = order == "acq_rel" || order == "sc";
  static constexpr std::array scopes{Scope::Block, Scope::Cluster, Scope::Device, Scope::Device,
                                     Scope::System};
  if (std::optional<unsigned> index = takeOneOf({"cta", "cluster", "gpu", "gl", "sys"}))
    scope = scopes[*index];
  return {.strong = order != "weak",
          .acquire = both || order == "acquire",
          .release = both || order == "release",
          .scope = order == "volatile" ? Scope::System : scope};
}

const ptx::Argument &Decoder::argument(size_t index) {
  if (index >= argumentCount())
    refuse("it has too few operands");
  argumentsTaken = std::max(argumentsTaken, index + 1);
  return statement->arguments[index];
}

const ptx::Value &Decoder::scalar(size_t index) {
  if (argument(index).values.size() != 1 || argument(index).kind == ptx::Argument::Address)
    refuse(concat("operand ", index + 1, " must be one value"));
  return argument(index).values[0];
}

uint64_t Decoder::immediate(size_t index) {
  if (scalar(index).kind != ptx::Value::Integer)
    refuse(concat("operand ", index + 1, " must be an integer"));
  return scalar(index).bits;
}

template <typename T>
const T &Decoder::findInScopes(std::unordered_map<std::string_view, T> ptx::Scope::*table,
                               std::string_view name) const {
  for (uint32_t scope = statement->scope;; scope = entry.scopes[scope].parent) {
    if ((entry.scopes[scope].*table).contains(name))
      return (entry.scopes[scope].*table).at(name);
    if (scope == 0)
      refuse(concat("there is no label ", name));
  }
}

uint32_t Decoder::label(const ptx::Value &name) {
  return findInScopes(&ptx::Scope::labels, name.name);
}

const std::vector<ptx::Value> &Decoder::branchTargets(size_t index) {
  return findInScopes(&ptx::Scope::branchTargets, scalar(index).name);
}

Instruction &Decoder::emit(Handler run, std::vector<Operand> outputs,
                           const std::vector<Operand> &inputs) {
  Instruction instruction;
  instruction.run = run;
  instruction.line = statement->line;
  auto has = [&](const char *text) {
    return statement->opcode.find(text) != std::string_view::npos;
  };
  instruction.reachesPeers = has(".shared::cluster") || !has(".shared");
  instruction.destinationCount = outputs.size();
  instruction.operands = std::move(outputs);
  instruction.operands.insert(instruction.operands.end(), inputs.begin(), inputs.end());
  if (statement->guard) {
    std::optional<Register> guard = findRegister(statement->guard->name);
    if (!guard || guard->type != pred)
      refuse("its guard is not a predicate");
    instruction.guard = guard->operand;
    instruction.flags =
        Instruction::Guarded | statement->guard->negated * Instruction::GuardNegated;
  }
  kernel.opcodes.push_back(statement->opcode);
  return kernel.code.emplace_back(std::move(instruction));
}

Instruction &Decoder::mapArguments(Handler run, std::span<const Type> types,
                                   std::initializer_list<uint32_t> modes) {
  std::vector<Operand> inputs;
  for (size_t index = 1; index < types.size() - modes.size(); ++index)
    inputs.push_back(source(index, types[index]));
  for (uint32_t mode : modes)
    inputs.push_back(constant(mode));
  return emit(run, {destination(0, types[0])}, inputs);
}

} // namespace diecast::sim
