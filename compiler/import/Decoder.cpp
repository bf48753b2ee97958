// Wraps the blocks of DecoderBuilder in functions.
#include "compiler/import/Decoder.h"

#include "compiler/import/DecoderBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace diecast {
namespace {

/// A module with one function of the ids, and of `features` if those have a width. `body` gives the
/// results.
mlir::OwningOpRef<mlir::ModuleOp>
buildModule(mlir::MLIRContext &context, mlir::Type matrixType, int64_t features,
            llvm::function_ref<llvm::SmallVector<mlir::Value>(mlir::ImplicitLocOpBuilder &,
                                                              mlir::ValueRange)>
                body) {
  mlir::ImplicitLocOpBuilder builder(mlir::NameLoc::get(mlir::StringAttr::get(&context, "model")),
                                     &context);
  mlir::OwningOpRef module = mlir::ModuleOp::create(builder.getLoc());
  builder.setInsertionPointToEnd(module->getBody());
  llvm::SmallVector<mlir::Type> inputs{
      mlir::RankedTensorType::get({Tensor::tokens}, builder.getI32Type())};
  if (features != 0)
    inputs.push_back(mlir::RankedTensorType::get({Tensor::tokens, features}, builder.getF32Type()));
  auto function =
      builder.create<mlir::func::FuncOp>(llm::modelName, builder.getFunctionType(inputs, {}));
  function->setAttr(llm::cacheTypeKey, mlir::TypeAttr::get(matrixType));
  builder.setInsertionPointToEnd(function.addEntryBlock());
  auto exit = builder.create<mlir::func::ReturnOp>(body(builder, function.getArguments()));
  function.setType(builder.getFunctionType(inputs, exit.getOperandTypes()));
  return module;
}

void addMtpFunction(Decoder &built, DecoderConfig config, const TableNames &tables,
                    mlir::Type matrixType) {
  config.layerCount = 1;
  config.deltaNet.reset();
  config.storage.layers = (mtpPrefix + "layers").str();
  auto module = buildModule(*matrixType.getContext(), matrixType, config.hiddenSize,
                            [&](auto &builder, mlir::ValueRange arguments) {
                              DecoderBuilder blocks(builder, config, matrixType);
                              llvm::SmallVector<mlir::Value> results =
                                  blocks.predictNext(arguments, tables);
                              for (auto &[name, view] : blocks.views)
                                built.views[name] = view;
                              llvm::append_range(built.stacks, blocks.stacks);
                              return results;
                            });
  auto drafter = *module->getOps<mlir::func::FuncOp>().begin();
  drafter.setName(llm::drafterName);
  drafter->moveAfter(&built.module->getBody()->front());
}

} // namespace

Decoder buildDecoder(mlir::MLIRContext &context, const DecoderConfig &config,
                     const TableNames &tables, mlir::Type matrixType, bool draftsWithMtp) {
  Decoder built;
  built.module = buildModule(context, matrixType, 0, [&](auto &builder, mlir::ValueRange ids) {
    DecoderBuilder blocks(builder, config, matrixType);
    llvm::SmallVector<mlir::Value> results = blocks.decoder(ids.front(), tables);
    results.resize(draftsWithMtp ? 2 : 1);
    built.views = std::move(blocks.views);
    built.stacks = std::move(blocks.stacks);
    built.layerInputs = std::move(blocks.layerInputs);
    return results;
  });
  if (draftsWithMtp)
    addMtpFunction(built, config, tables, matrixType);
  return built;
}

mlir::Value buildFeatures(mlir::ImplicitLocOpBuilder &builder, const EagleConfig &config,
                          llvm::ArrayRef<mlir::Value> hiddenStates, mlir::Type matrixType) {
  return DecoderBuilder(builder, config.decoder, matrixType).features(config, hiddenStates).value();
}

mlir::OwningOpRef<mlir::ModuleOp> buildHead(mlir::MLIRContext &context, const EagleConfig &config,
                                            mlir::Operation *table, mlir::Type matrixType) {
  return buildModule(context, matrixType, config.decoder.hiddenSize,
                     [&](auto &builder, mlir::ValueRange arguments) {
                       DecoderBuilder blocks(builder, config.decoder, matrixType);
                       return blocks.draft(config, arguments, table);
                     });
}

} // namespace diecast
