// The instructions for threads, memory, barriers, TMA and the tensor cores.

#include "passes/h100/nvvm/Ptx.h"

#include "passes/h100/nvvm/Assembly.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace diecast::ptx {
namespace {

constexpr int64_t widestAccessBits = 128;

/// A load's or store's ".v4.b32" and its register list.
std::pair<std::string, std::string> accessOf(ArrayRef<std::string> registers, Type word) {
  std::string bits = ".b" + std::to_string(word.getIntOrFloatBitWidth());
  if (registers.size() == 1)
    return {bits, registers.front()};
  return {".v" + std::to_string(registers.size()) + bits, braced(registers)};
}

/// The type of the registers in which `count` elements travel.
Type wordOf(ScalarBuilder &b, Type element, int64_t count) {
  if (element.getIntOrFloatBitWidth() != 16)
    return element;
  return b.getIntegerType(count == 1 ? 16 : 32);
}

void store(ScalarBuilder &b, StringRef space, Value address, ValueRange elements, Value condition) {
  Values words = packWords(b, elements);
  Type word = words.front().getType();
  size_t most = widestAccessBits / word.getIntOrFloatBitWidth();
  for (size_t first = 0; first < words.size(); first += most) {
    Assembly code(b);
    auto [type, registers] =
        accessOf(code.inputsOf(ArrayRef(words).drop_front(first).take_front(most)), word);
    std::string guard = code.guard(condition);
    code.emit(llvm::formatv("{0}st.{1}{2} [{3}+{4}], {5};", guard, space, type, code.input(address),
                            first / most * 16, registers));
  }
}

Value loadWord(ScalarBuilder &b, StringRef qualifiers, Value address, Type type) {
  Assembly code(b);
  code.output(type);
  code.input(address);
  return code.emit(("ld." + qualifiers + ".b32 $0, [$1];").str()).front();
}

Value shuffle(ScalarBuilder &b, NVVM::ShflKind kind, Value value, int64_t lane) {
  Value allLanes = b.i32(-1);
  Value offset = b.i32(lane);
  return b.create<NVVM::ShflOp>(value.getType(), allLanes, value, offset, b.i32(31), kind,
                                UnitAttr());
}

Value evictFirstPolicy(ScalarBuilder &b) {
  Assembly code(b);
  code.output(b.getI64Type());
  return code.emit("createpolicy.fractional.L2::evict_first.b64 $0, 1.0;", /*hasSideEffects=*/false)
      .front();
}

} // namespace

void registerDialects(DialectRegistry &registry) {
  registry.insert<LLVM::LLVMDialect, NVVM::NVVMDialect>();
}

Value threadIndex(ScalarBuilder &b) { return b.create<NVVM::ThreadIdXOp>(b.getI32Type()); }

Value blockIndex(ScalarBuilder &b, int64_t axis) {
  if (axis == 0)
    return b.create<NVVM::BlockIdXOp>(b.getI32Type());
  if (axis == 1)
    return b.create<NVVM::BlockIdYOp>(b.getI32Type());
  return b.create<NVVM::BlockIdZOp>(b.getI32Type());
}

Value uniform(ScalarBuilder &b, Value value) { return shuffle(b, NVVM::ShflKind::idx, value, 0); }

Value uniformWarpIndex(ScalarBuilder &b) { return uniform(b, b.div(threadIndex(b), 32)); }

Value shuffleXor(ScalarBuilder &b, Value value, int64_t laneMask) {
  if (!value.getType().isInteger(64))
    return shuffle(b, NVVM::ShflKind::bfly, value, laneMask);
  auto exchange = [&](Value half) -> Value {
    Value word = b.create<arith::TruncIOp>(b.getI32Type(), half);
    return b.create<arith::ExtUIOp>(b.getI64Type(),
                                    shuffle(b, NVVM::ShflKind::bfly, word, laneMask));
  };
  Value low = exchange(value);
  return b.create<arith::OrIOp>(b.shiftLeft(exchange(b.shiftRight(value, 32)), 32), low);
}

Value elect(ScalarBuilder &b) { return b.create<NVVM::ElectSyncOp>(b.getI1Type(), Value()); }

void syncWarp(ScalarBuilder &b) { b.create<NVVM::SyncWarpOp>(b.i32(-1)); }

void barrier(ScalarBuilder &b, int64_t id, int64_t threads) {
  Value name = b.i32(id);
  b.create<NVVM::BarrierOp>(name, b.i32(threads));
}

Value clusterRank(ScalarBuilder &b) { return b.create<NVVM::ClusterId>(b.getI32Type()); }

void clusterBarrier(ScalarBuilder &b) {
  instruction(b, "barrier.cluster.arrive.relaxed.aligned;");
  instruction(b, "barrier.cluster.wait.aligned;");
}

Value addressIn(ScalarBuilder &b, Value rank, Value address) {
  Assembly code(b);
  code.output(b.getI32Type());
  code.inputsOf({address, rank});
  return code.emit("mapa.shared::cluster.u32 $0, $1, $2;", /*hasSideEffects=*/false).front();
}

void setRegisters(ScalarBuilder &b, int64_t count, bool grow) {
  b.create<NVVM::SetMaxRegisterOp>(count, grow ? NVVM::SetMaxRegisterAction::increase
                                               : NVVM::SetMaxRegisterAction::decrease);
}

void launchDependents(ScalarBuilder &b) { instruction(b, "griddepcontrol.launch_dependents;"); }

void waitForPrerequisites(ScalarBuilder &b) { instruction(b, "griddepcontrol.wait;"); }

Value elementAddress(ScalarBuilder &b, Value base, Type element, Value offset) {
  return b.create<LLVM::GEPOp>(base.getType(), element, base, ValueRange(offset));
}

Values loadGlobal(ScalarBuilder &b, Value address, Type element, int64_t count, Value condition,
                  Caching caching) {
  // ptxas moves a .nc load across griddepcontrol.wait, in either direction. So only constants may
  // use one, and weights that are to be in flight during the wait may not.
  constexpr std::array<StringRef, 4> qualifiers = {"", ".nc", ".L1::no_allocate",
                                                   ".L1::no_allocate.L2::cache_hint"};
  Value policy = caching == Caching::ReadOnceEvictFirst ? evictFirstPolicy(b) : Value();
  Type word = wordOf(b, element, count);
  int64_t wordBits = word.getIntOrFloatBitWidth();
  int64_t bits = count * element.getIntOrFloatBitWidth();
  Values words;
  for (int64_t first = 0; first < bits; first += widestAccessBits) {
    Assembly code(b);
    SmallVector<std::string> outputs =
        code.outputsOf(word, std::min(bits, widestAccessBits) / wordBits);
    std::string text;
    if (condition)
      for (const std::string &output : outputs)
        text += llvm::formatv("mov.b{0} {1}, 0;\n\t", wordBits, output);
    auto [type, registers] = accessOf(outputs, word);
    text += code.guard(condition);
    text += llvm::formatv("ld.global{0}{1} {2}, [{3}+{4}]", qualifiers[static_cast<int>(caching)],
                          type, registers, code.input(address), first / 8);
    words.append(code.emit(policy ? text + ", " + code.input(policy) + ";" : text + ";"));
  }
  return unpackWords(b, words, element);
}

Values loadInvariant(ScalarBuilder &b, Value address, Type element, int64_t count) {
  auto load = b.create<LLVM::LoadOp>(VectorType::get(count, element), address,
                                     count * element.getIntOrFloatBitWidth() / 8);
  load.setInvariant(true);
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t index) -> Value {
    return b.create<LLVM::ExtractElementOp>(load, b.i32(index));
  });
}

void storeGlobal(ScalarBuilder &b, Value address, ValueRange elements, Value condition) {
  store(b, "global", address, elements, condition);
}

void atomicMax(ScalarBuilder &b, Value address, Value value, Value condition) {
  instruction(b, "red.relaxed.gpu.global.max.u64 [$0], $1;", {address, value}, condition);
}

Value atomicCount(ScalarBuilder &b, Value address, Value condition) {
  Assembly code(b);
  code.update(b.i32(0));
  code.input(address);
  return code.emit(code.guard(condition) + "atom.relaxed.gpu.global.add.u32 $0, [$2], 1;").front();
}

Value atomicIncrement(ScalarBuilder &b, Value address, Value limit) {
  Assembly code(b);
  code.output(b.getI32Type());
  code.inputsOf({address, limit});
  return code.emit("atom.acq_rel.gpu.global.inc.u32 $0, [$1], $2;").front();
}

void prefetch(ScalarBuilder &b, Value address) {
  instruction(b, "prefetch.global.L2 [$0];", address);
}

Value loadRelaxed(ScalarBuilder &b, Value address) {
  return loadWord(b, "relaxed.gpu.global", address, b.getI32Type());
}

void storeRelaxed(ScalarBuilder &b, Value address, Value value) {
  instruction(b, "st.relaxed.gpu.global.b32 [$0], $1;", {address, value});
}

Value loadAcquire(ScalarBuilder &b, Value address) {
  return loadWord(b, "acquire.sys.global", address, b.getI32Type());
}

void storeRelease(ScalarBuilder &b, Value address, Value value) {
  instruction(b, "st.release.sys.global.b32 [$0], $1;", {address, value});
}

Value nanoseconds(ScalarBuilder &b) {
  Assembly code(b);
  code.output(b.getI64Type());
  return code.emit("mov.u64 $0, %globaltimer;").front();
}

void trap(ScalarBuilder &b, Value condition) { instruction(b, "trap;", {}, condition); }

Value loadShared(ScalarBuilder &b, Value address, Type type) {
  return loadWord(b, "shared", address, type);
}

Values loadSharedWords(ScalarBuilder &b, Value address, int64_t count) {
  Assembly code(b);
  auto [type, registers] = accessOf(code.outputsOf(b.getI32Type(), count), b.getI32Type());
  return code.emit(llvm::formatv("ld.shared{0} {1}, [{2}];", type, registers, code.input(address)));
}

void storeShared(ScalarBuilder &b, Value address, ValueRange elements, Value condition) {
  store(b, "shared", address, elements, condition);
}

void storeMatrices(ScalarBuilder &b, Value address, ValueRange words) {
  instruction(b, "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};",
              {address, words[0], words[1], words[2], words[3]});
}

void storeAsync(ScalarBuilder &b, Value address, Value value, Value barrier, Value condition) {
  instruction(b, "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [$0], $1, [$2];",
              {address, b.bitcast(value, b.getI32Type()), barrier}, condition);
}

void fenceAsyncProxy(ScalarBuilder &b) { instruction(b, "fence.proxy.async.shared::cta;"); }

void mbarrierInit(ScalarBuilder &b, Value address, int64_t arrivals, Value condition) {
  instruction(b, "mbarrier.init.shared::cta.b64 [$0], " + Twine(arrivals) + ";", address,
              condition);
}

void fenceMbarrierInit(ScalarBuilder &b) { instruction(b, "fence.mbarrier_init.release.cluster;"); }

void mbarrierArrive(ScalarBuilder &b, Value address, Value condition) {
  instruction(b, "mbarrier.arrive.shared::cta.b64 _, [$0];", address, condition);
}

void mbarrierArriveIn(ScalarBuilder &b, Value rank, Value address, Value condition) {
  instruction(b,
              "{\n\t.reg .b32 remote;\n\t"
              "@$2 mapa.shared::cluster.u32 remote, $0, $1;\n\t"
              "@$2 mbarrier.arrive.shared::cluster.b64 _, [remote];\n\t}",
              {address, rank, condition});
}

void mbarrierExpect(ScalarBuilder &b, Value address, Value bytes, Value condition) {
  instruction(b, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", {address, bytes},
              condition);
}

void mbarrierWait(ScalarBuilder &b, Value address, Value parity, Scope scope) {
  instruction(b,
              "{\n\t.reg .pred done;\n\tagain:\n\tmbarrier.try_wait.parity" +
                  Twine(scope == Scope::Cluster ? ".acquire.cluster" : "") +
                  ".shared::cta.b64 done, [$0], $1;\n\t@!done bra again;\n\t}",
              {address, parity});
}

void prefetchTensorMap(ScalarBuilder &b, Value map) {
  instruction(b, "prefetch.tensormap [$0];", map);
}

void copyTensor(ScalarBuilder &b, const TensorCopy &copy) {
  Assembly code(b);
  code.inputsOf({copy.destination, copy.map, copy.column, copy.row, copy.barrier});
  std::string opcode =
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes";
  std::string operands = " [$0], [$1, {$2, $3}], [$4]";
  if (copy.receivers) {
    opcode += ".multicast::cluster";
    operands += ", " + code.input(b.create<arith::TruncIOp>(b.getI16Type(), copy.receivers));
  }
  if (copy.evictFirst) {
    opcode += ".L2::cache_hint";
    operands += ", " + code.input(evictFirstPolicy(b));
  }
  code.emit(opcode + operands + ";");
}

void storeTensor(ScalarBuilder &b, Value map, Value column, Value row, Value source) {
  instruction(b, "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [$0, {$1, $2}], [$3];",
              {map, column, row, source});
  instruction(b, "cp.async.bulk.commit_group;");
}

void waitForStores(ScalarBuilder &b, int64_t later) {
  instruction(b, "cp.async.bulk.wait_group.read " + Twine(later) + ";");
}

Values packWords(ScalarBuilder &b, ValueRange elements) {
  Type element = elements.front().getType();
  Type word = wordOf(b, element, std::ssize(elements));
  if (word.getIntOrFloatBitWidth() == element.getIntOrFloatBitWidth())
    return llvm::map_to_vector(elements, [&](Value value) { return b.bitcast(value, word); });
  Values words;
  for (size_t first = 0; first < elements.size(); first += 2) {
    Value pair = b.create<LLVM::PoisonOp>(VectorType::get(2, element));
    for (int half : {0, 1})
      pair = b.create<LLVM::InsertElementOp>(pair, elements[first + half], b.i32(half));
    words.push_back(b.create<LLVM::BitcastOp>(word, pair));
  }
  return words;
}

Values unpackWords(ScalarBuilder &b, ValueRange words, Type element) {
  Values elements;
  for (Value word : words) {
    if (word.getType().getIntOrFloatBitWidth() == element.getIntOrFloatBitWidth()) {
      elements.push_back(b.bitcast(word, element));
      continue;
    }
    Value pair = b.create<LLVM::BitcastOp>(VectorType::get(2, element), word);
    for (int half : {0, 1})
      elements.push_back(b.create<LLVM::ExtractElementOp>(pair, b.i32(half)));
  }
  return elements;
}

Values pin(ScalarBuilder &b, ValueRange values) {
  Assembly code(b);
  code.update(values);
  return code.emit("");
}

void wgmmaFence(ScalarBuilder &b) { instruction(b, "wgmma.fence.sync.aligned;"); }

// Upstream's op takes A only from shared memory, and attention keeps its weights in registers.
Values wgmma(ScalarBuilder &b, const Wgmma &operands, ValueRange sums) {
  Assembly code(b);
  std::string accumulator = braced(
      sums.empty() ? code.outputsOf(b.getF32Type(), operands.columns / 2) : code.update(sums));
  bool isShared = operands.a.size() == 1;
  std::string a = isShared ? code.input(operands.a[0]) : braced(code.inputsOf(operands.a));
  std::string descriptor = code.input(operands.bDescriptor);
  StringRef type = operands.element.isBF16() ? "bf16" : "f16";
  std::string transposes =
      llvm::formatv("{0}, {1}", isShared ? ", 0" : "", operands.transposeB ? 1 : 0);
  return code.emit(llvm::formatv(
      "wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {3}, {4}, {5}, {6}, 1, 1{7};",
      operands.columns, operands.e4m3 ? 32 : 16, operands.e4m3 ? "e4m3" : type, accumulator, a,
      descriptor, code.input(b.i1(!sums.empty())), operands.e4m3 ? "" : transposes));
}

void wgmmaCommit(ScalarBuilder &b) { instruction(b, "wgmma.commit_group.sync.aligned;"); }

Values wgmmaWait(ScalarBuilder &b, int64_t inFlight, ValueRange sums) {
  Assembly code(b);
  code.update(sums);
  return code.emit(llvm::formatv("wgmma.wait_group.sync.aligned {0};", inFlight));
}

// From an `and` and an `or` with a constant each, ptxas makes two.
Value maskAndSet(ScalarBuilder &b, Value word, int64_t mask, int64_t set) {
  Assembly code(b);
  code.output(b.getI32Type());
  code.inputsOf({word, b.i32(mask), b.i32(set)});
  return code.emit("lop3.b32 $0, $1, $2, $3, 0xEA;", /*hasSideEffects=*/false).front();
}

Value packE4M3(ScalarBuilder &b, Value low, Value high) {
  Assembly code(b);
  code.output(b.getI16Type());
  code.inputsOf({high, low});
  return code.emit("cvt.rn.satfinite.e4m3x2.f32 $0, $1, $2;", /*hasSideEffects=*/false).front();
}

Value approximate(ScalarBuilder &b, StringRef instruction, ValueRange operands) {
  Assembly code(b);
  code.output(b.getF32Type());
  std::string inputs = llvm::join(code.inputsOf(operands), ", ");
  return code.emit(llvm::formatv("{0}.f32 $0, {1};", instruction, inputs), /*hasSideEffects=*/false)
      .front();
}

} // namespace diecast::ptx
