// In activation order (GPTQ's desc_act), the columns of a group are scattered. The packer sorts
// them, so that the matmul kernels stay as they are, and the input is put in the same order. Where
// other matmuls make that input, as gate and up do for down, their rows are sorted instead.
#include "compiler/import/QuantizedWeights.h"

#include "compiler/import/Prequantized.h"
#include "compiler/import/Tensor.h"
#include "compiler/support/Faults.h"

#include "llvm/ADT/MapVector.h"

namespace diecast {
namespace {

class QuantizedMarker {
public:
  QuantizedMarker(const Decoder &decoder, const DecoderConfig &config, Checkpoint *checkpoint)
      : module(decoder.module.get()), config(config), checkpoint(checkpoint),
        builder(module.getLoc(), module.getContext()), views(decoder.views) {}

  llvm::Error run() {
    Faults faults(Checkpoint::listedTensors);
    module.walk([&](llm::WeightOp weight) {
      faults.passes(weight.getType().getRank() == 3 ? markStack(weight) : mark(weight));
    });
    DIECAST_CHECK(faults.take());
    for (auto &[weight, matrix] : matrices) {
      for (mlir::Operation *user : weight.getUsers()) {
        builder.setInsertionPoint(user);
        builder.setLoc(user->getLoc());
        auto matmul = mlir::dyn_cast<llm::MatmulOp>(user);
        if (matmul)
          DIECAST_CHECK(scaleInput(matmul, matrix));
        if (matmul && matrix.isReordered)
          reorderInput(matmul, matrix);
        else if (matrix.isReordered)
          return makeError("{0} is in activation order, which an embedding cannot be; use a copy "
                           "of the model that also holds the plain embedding",
                           matrix.module);
      }
    }
    if (checkpoint)
      for (auto &[weight, matrix] : matrices)
        define(weight.getDefiningOp<llm::WeightOp>().getName(), std::move(matrix.stored));
    return llvm::Error::success();
  }

private:
  struct Matrix {
    std::string module;
    bool isReordered = false;
    /// Empty if there is no checkpoint.
    QuantizedMatrix stored;
  };

  /// An input as it was scaled or reordered for one matrix, which its siblings may take too.
  struct Prepared {
    const Matrix *matrix;
    mlir::Value value;
  };

  void define(llvm::StringRef name, QuantizedMatrix stored) {
    stored.levels.quantization = std::make_shared<Quantization>(std::move(stored.quantization));
    checkpoint->define(name, std::move(stored.levels));
  }

  static void encode(llm::WeightOp weight, const MatrixFormat &format) {
    using Layout = MatrixFormat::Layout;
    format::QuantType type = format.layout == Layout::Fp8     ? format::QuantType::Fp8
                             : format.layout == Layout::Mxfp4 ? format::QuantType::Mxfp4
                                                              : format::integerType(format.bits);
    llm::setFormat(weight, {.quantType = type,
                            .groupSize = format.groupSize,
                            .offsets = format.hasZeroPoints ? format::Offsets::ZeroPoints
                                                            : format::Offsets::None});
  }

  /// One kernel multiplies by all the experts, so they must have the format of the first.
  llvm::Error markStack(llm::WeightOp weight) {
    auto viewOf = [&](int64_t expert) -> const WeightView & {
      return views.at(nameInStack(weight.getName(), expert));
    };
    std::optional<MatrixFormat> format;
    DIECAST_CHECK(storedFormatOf(config, checkpoint, viewOf(0).source, LayerMatrix | ExpertMatrix)
                      .moveInto(format));
    if (!format)
      return llvm::Error::success();
    encode(weight, *format);
    llvm::ArrayRef<int64_t> shape = llm::shapeOf(weight);
    for (int64_t expert = 0; checkpoint && expert < shape[0]; ++expert) {
      const WeightView &view = viewOf(expert);
      std::string name = llvm::StringRef(view.source).rsplit('.').first.str();
      QuantizedMatrix stored;
      DIECAST_CHECK(
          claimQuantized(*checkpoint, *format, name, view.rows.groups * view.rows.period, shape[2])
              .moveInto(stored));
      if (!stored.quantization.columnOrder.empty())
        return makeError("{0} is in activation order, which an expert cannot be; use a copy of the "
                         "model without desc_act, or its original and --quant",
                         name);
      stored.quantization.rows = view.rows;
      define(nameInStack(weight.getName(), expert), std::move(stored));
      DIECAST_CHECK(checkpoint->claimIfZero(name + ".bias"));
    }
    return llvm::Error::success();
  }

  llvm::Error mark(llm::WeightOp weight) {
    auto found = views.find(weight.getName());
    const WeightView *view = found == views.end() ? nullptr : &found->second;
    llvm::StringRef source = view ? llvm::StringRef(view->source) : weight.getName();
    llvm::ArrayRef<int64_t> shape = view ? llvm::ArrayRef(view->shape) : llm::shapeOf(weight);
    std::optional<MatrixFormat> format;
    // Only a checkpoint can show that a router, or a table other than the tokens', is quantized.
    bool isLinear = weight.getRole() != llm::WeightRole::Router &&
                    llvm::any_of(weight->getUsers(), llvm::IsaPred<llm::MatmulOp>);
    if (shape.size() == 2 &&
        (checkpoint || isLinear || source == config.storage.embedding + ".weight"))
      DIECAST_CHECK(storedFormatOf(config, checkpoint, source).moveInto(format));
    if (!format)
      return llvm::Error::success();
    encode(weight, *format);
    Matrix &matrix = matrices[weight.getResult()];
    matrix.module = source.rsplit('.').first;
    matrix.isReordered =
        format->isReordered && format->groupSize != 0 && format->groupSize < shape[1];
    if (!checkpoint)
      return llvm::Error::success();
    DIECAST_CHECK(claimQuantized(*checkpoint, *format, matrix.module, shape[0], shape[1])
                      .moveInto(matrix.stored));
    matrix.isReordered = !matrix.stored.quantization.columnOrder.empty();
    if (view)
      matrix.stored.quantization.rows = view->rows;
    // AutoGPTQ gave every matrix a bias.
    return checkpoint->claimIfZero(matrix.module + ".bias");
  }

  mlir::Value vectorFor(llm::MatmulOp matmul, const std::string &name) {
    auto type =
        mlir::RankedTensorType::get(llm::shapeOf(matmul.getLhs()).back(), builder.getF32Type());
    return builder.create<llm::WeightOp>(type, name);
  }

  /// ModelOpt's AWQ and SmoothQuant multiply the input by a vector, which the matrix makes up for.
  llvm::Error scaleInput(llm::MatmulOp matmul, const Matrix &matrix) {
    auto nameFor = [](const Matrix &scaled) { return scaled.module + ".pre_quant_scale"; };
    if (!checkpoint || !checkpoint->find(nameFor(matrix)))
      return llvm::Error::success();
    mlir::Value input = matmul.getLhs();
    DIECAST_CHECK(checkpoint->claim(nameFor(matrix), llm::shapeOf(input).back()));
    for (Prepared earlier : scaled[input]) {
      bool isSame = false;
      DIECAST_CHECK(
          checkpoint->areEqual(nameFor(*earlier.matrix), nameFor(matrix)).moveInto(isSame));
      if (isSame) {
        matmul.getLhsMutable().assign(earlier.value);
        return llvm::Error::success();
      }
    }
    Tensor factors(builder, vectorFor(matmul, nameFor(matrix)));
    matmul.getLhsMutable().assign((Tensor(builder, input) * factors).value());
    scaled[input].push_back({&matrix, matmul.getLhs()});
    return llvm::Error::success();
  }

  /// Whether each column of the matmul's input comes from that row of quantized matrices alone, and
  /// nothing else sees it. Those matrices are then in `producers`.
  bool findProducers(llm::MatmulOp matmul, llvm::SmallVector<Matrix *> &producers) {
    llvm::SetVector<mlir::Operation *> ops;
    ops.insert(matmul.getLhs().getDefiningOp());
    for (size_t next = 0; next < ops.size(); ++next) {
      mlir::Operation *op = ops[next];
      if (auto producer = mlir::dyn_cast<llm::MatmulOp>(op)) {
        auto *found = matrices.find(producer.getRhs());
        if (found == matrices.end() || !producer.getRhs().hasOneUse())
          return false;
        producers.push_back(&found->second);
      } else if (op->hasTrait<mlir::OpTrait::Elementwise>()) {
        for (mlir::Value operand : op->getOperands())
          if (!operand.getDefiningOp<llm::SplatOp>())
            ops.insert(operand.getDefiningOp());
      } else {
        return false;
      }
    }
    return llvm::all_of(ops, [&](mlir::Operation *op) {
      return llvm::all_of(op->getUsers(), [&](mlir::Operation *user) {
        return user == matmul || ops.contains(user);
      });
    });
  }

  void reorderInput(llm::MatmulOp matmul, const Matrix &matrix) {
    const std::vector<int32_t> &order = matrix.stored.quantization.columnOrder;
    if (llvm::SmallVector<Matrix *> producers; findProducers(matmul, producers)) {
      for (Matrix *producer : producers)
        producer->stored.quantization.rowOrder = order;
      return;
    }
    // Matrices of one input are quantized against the same activations, and so in the same order.
    mlir::Value input = matmul.getLhs();
    for (Prepared earlier : reordered[input])
      if (earlier.matrix->stored.quantization.columnOrder == order)
        return matmul.getLhsMutable().assign(earlier.value);

    std::string name = matrix.module + ".column_order";
    if (checkpoint)
      checkpoint->define(name, holdFloats(name, std::vector<double>(order.begin(), order.end())));
    matmul.getLhsMutable().assign(
        builder.create<llm::GatherColumnsOp>(input.getType(), input, vectorFor(matmul, name)));
    reordered[input].push_back({&matrix, matmul.getLhs()});
  }

  mlir::ModuleOp module;
  const DecoderConfig &config;
  Checkpoint *checkpoint;
  mlir::ImplicitLocOpBuilder builder;
  const WeightViews &views;
  /// By weight, in the order of their matmuls.
  llvm::MapVector<mlir::Value, Matrix> matrices;
  /// By the input as it was.
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Prepared, 3>> scaled, reordered;
};

} // namespace

llvm::Expected<std::optional<MatrixFormat>> storedFormatOf(const DecoderConfig &config,
                                                           const Checkpoint *checkpoint,
                                                           llvm::StringRef name, unsigned roles) {
  llvm::StringRef module = name.rsplit('.').first;
  if (!config.quantized || (checkpoint && !holdsQuantized(*checkpoint, module)))
    return std::nullopt;
  if (module == config.storage.embedding)
    roles = EmbeddingMatrix;
  else if (module == config.storage.head)
    roles = HeadMatrix;
  std::vector<std::string> names = {module.str()};
  // Versions of transformers differ in where a multimodal model has its decoder.
  if (!config.storage.otherParts.empty()) {
    names.push_back("language_model." + module.str());
    if (module.consume_front("model."))
      names.push_back("model.language_model." + module.str());
  }
  std::optional<MatrixFormat> format;
  DIECAST_CHECK(config.quantized->formatOf(names, roles).moveInto(format));
  return format || !checkpoint ? format : config.quantized->usualFormat();
}

llvm::Error markQuantized(const Decoder &decoder, const DecoderConfig &config,
                          Checkpoint *checkpoint) {
  if (checkpoint)
    forgetActivationScales(*checkpoint);
  return QuantizedMarker(decoder, config, checkpoint).run();
}

} // namespace diecast
