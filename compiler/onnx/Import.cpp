// Finds the context and the branch for which a graph translates, and turns refusals into errors.
#include "compiler/onnx/Import.h"

#include "compiler/import/Elements.h"
#include "compiler/onnx/Prober.h"
#include "compiler/onnx/Survey.h"
#include "compiler/onnx/Translator.h"
#include "compiler/support/Failure.h"
#include "dialects/llm/Ops.h"

namespace diecast::onnx {
namespace {

/// What a module computes with, whatever the order and the layout.
std::map<std::string, int64_t> takeInventory(mlir::ModuleOp module) {
  std::map<std::string, int64_t> inventory;
  module.walk([&](mlir::Operation *op) {
    if (!mlir::isa<llm::WeightOp, llm::SplatOp, llm::MatmulOp, llm::ReduceOp, llm::MaskOp>(op) &&
        !mlir::isa<mlir::math::MathDialect>(op->getDialect()))
      return;
    std::string item = op->getName().getStringRef().str();
    if (auto splat = mlir::dyn_cast<llm::SplatOp>(op))
      item += std::to_string(splat.getValue().bitcastToAPInt().getZExtValue());
    if (auto mask = mlir::dyn_cast<llm::MaskOp>(op))
      item += std::to_string(mask.getWindow().value_or(0));
    ++inventory[item];
  });
  return inventory;
}

class Importer {
public:
  Importer(mlir::MLIRContext &context, const Model &model, const ImportOptions &options)
      : context(context), model(model), options(options), stored(mainTypeOf(model.graph)),
        request{options.context, chooseMatrixType(context, options.type, stored)} {}

  Imported run() {
    checkOperators(model.graph);
    bool isMerged = false;
    for (const Input &input : model.graph.inputs)
      isMerged |= roleOf(input) == Role::UsesCache;
    Translated translated = isMerged ? translateMerged() : translateLongest();

    Imported imported{std::move(translated.model), std::move(translated.checkpoint),
                      request.context};
    imported.model.identity = spellGraph(model.graph) + translated.bakedNumbers;
    imported.model.module->getBody()->front().setAttr(llm::cacheTypeKey,
                                                      mlir::TypeAttr::get(request.matrixType));
    stateRoles(*imported.model.module);
    describeWeights(imported.model);
    if (!imported.model.matrices.isQuantized() && stored != imported.model.matrices.type)
      notes.push_back(llvm::formatv("the model's {0} matrices become {1}", nameOf(stored),
                                    nameOf(imported.model.matrices.type)));
    if (translated.dropsRounding)
      notes.emplace_back("the model's weights stay int8, but its activations are not rounded as "
                         "DynamicQuantizeLinear does, which makes a logit depend on later tokens");
    imported.model.notes = std::move(notes);
    return imported;
  }

private:
  std::optional<Translated> attempt(int64_t positions) {
    try {
      return translate(context, model, {positions, request.matrixType, request.usesCache});
    } catch (const Refusal &) {
      return std::nullopt;
    }
  }

  /// Tables of positions and stored masks end somewhere, and only trying tells where.
  Translated translateLongest() {
    try {
      return translate(context, model, request);
    } catch (const Refusal &refusal) {
      int64_t works = Prober::shortestContext, fails = request.context;
      if (!refusal.mayBeLength || works >= fails)
        throw;
      // What fails at any length is the real fault, which a short table would otherwise hide.
      std::optional<Translated> longest =
          translate(context, model, {works, request.matrixType, request.usesCache});
      for (int64_t middle = (works + fails) / 2; middle != works; middle = (works + fails) / 2) {
        std::optional<Translated> longer = attempt(middle);
        (longer ? works : fails) = middle;
        if (longer)
          longest = std::move(longer);
      }
      if (!options.mayShorten)
        refuse("--context {0} is more than the {1} positions that it allows: {2}", request.context,
               works, refusal.message());
      notes.push_back(llvm::formatv("the context is capped at {0}: {1}", works, refusal.message()));
      request.context = works;
      return std::move(*longest);
    }
  }

  /// One branch takes a prompt, and the other extends its cache. Some exporters traced the second
  /// with one token, so that it has no causal mask. The first says all there is to say.
  Translated translateMerged() {
    request.usesCache = false;
    Translated first = translateLongest();
    request.usesCache = true;
    std::optional<Translated> later = attempt(request.context);
    if (!later)
      notes.emplace_back("this merged decoder is compiled from its branch for the prompt, and the "
                         "other cannot be checked against that");
    else if (takeInventory(*first.model.module) != takeInventory(*later->model.module))
      refuse("the two branches of this merged decoder compute different things");
    return first;
  }

  mlir::MLIRContext &context;
  const Model &model;
  const ImportOptions &options;
  format::ElementType stored;
  Request request;
  std::vector<std::string> notes;
};

llvm::Expected<Imported> importFrom(mlir::MLIRContext &context, llvm::StringRef path,
                                    llvm::function_ref<Model()> read,
                                    const ImportOptions &options) {
  try {
    Model model = read();
    return Importer(context, model, options).run();
  } catch (const Refusal &refusal) {
    std::string message = refusal.message();
    return llvm::StringRef(message).starts_with(path) ? makeError("{0}", message)
                                                      : makeError("{0}: {1}", path, message);
  }
}

} // namespace

llvm::Expected<Imported> importModel(mlir::MLIRContext &context, llvm::StringRef path,
                                     const ImportOptions &options) {
  return importFrom(context, path, [&] { return readModel(path); }, options);
}

llvm::Expected<Imported> importModel(mlir::MLIRContext &context, llvm::StringRef path,
                                     llvm::StringRef bytes, const ImportOptions &options) {
  return importFrom(context, path, [&] { return readModel(path, bytes); }, options);
}

std::vector<std::string> listModelFiles(llvm::StringRef path) {
  try {
    return readModel(path).paths;
  } catch (const Refusal &) {
    return {};
  }
}

} // namespace diecast::onnx
