// A model in one input format. The driver gets its settings, tokenizer, chat template, graph and
// tensors from here as values, and never learns which files they came from.
#pragma once

#include "compiler/chat/CompileChat.h"
#include "compiler/import/Generation.h"
#include "compiler/import/Import.h"
#include "compiler/reader/ModelSource.h"
#include "compiler/tokenizer/CompileTokenizer.h"

namespace diecast {

/// What is known of a model before any of its weights is at hand.
struct ModelSettings {
  /// Such as "llama".
  std::string family;
  GenerationConfig generation;
  /// The longest context, the file that says so, and why if that is less than the model was made
  /// for.
  std::optional<int64_t> positionLimit = {};
  std::string limitedBy = {};
  std::string limitReason = {};
  /// The EOS id to take if nothing names one.
  std::optional<int64_t> assumedEosId = {};
};

/// Both are empty for a model that works on ids alone.
struct TextCodec {
  tokenizer::CompiledTokenizer vocabulary;
  chat::CompiledChat chatTemplate;
};

/// From a folder with a tokenizer.json, or with no tokenizer at all.
llvm::Expected<TextCodec> readTextCodec(llvm::StringRef folder);
/// The files that `readTextCodec` would read, present or not.
std::vector<std::string> listTextCodecFiles(llvm::StringRef folder);

struct ImportRequest {
  /// A reader may lower it if `mayShorten`.
  int64_t context = 0;
  bool mayShorten = false;
  /// Without one, the matrices keep their own, and f32 becomes bf16.
  std::optional<format::ElementType> type = {};
  bool willBeQuantized = false;
  bool draftsWithMtp = false;
  /// If the executable is for a weights file that exists, the matrices that this was packed from.
  const llvm::StringSet<> *packedMatrices = nullptr;
};

/// The methods are in the order of their cost, and each needs those before it.
class ModelReader {
public:
  explicit ModelReader(ModelSource source) : source(std::move(source)) {}
  virtual ~ModelReader() = default;

  /// The files whose presence or content can change an artifact, but for those of the tokenizer and
  /// the checkpoint's shards.
  virtual std::vector<std::string> inputFiles() const;

  virtual llvm::Expected<ModelSettings> readSettings(llvm::ArrayRef<std::string> ignoredKeys) = 0;
  virtual llvm::Expected<TextCodec> readTokenizer() { return readTextCodec(source.folder); }
  /// Whether the graph depends on the checkpoint in ways that a weights file does not record.
  virtual bool needsCheckpoint() const { return false; }
  /// Without this step, the model is imported as if its weights were to be random.
  virtual llvm::Error openCheckpoint() {
    return Checkpoint::open(source.folder).moveInto(checkpoint);
  }
  /// `folder` holds a LoRA adapter. It does nothing if the checkpoint is not open.
  virtual llvm::Error mergeAdapter(llvm::StringRef folder);
  virtual llvm::Expected<ImportedModel> import(mlir::MLIRContext &context,
                                               ImportRequest &request) = 0;
  /// A smaller model with the same kernels, which is quicker to time.
  virtual llvm::Expected<mlir::OwningOpRef<mlir::ModuleOp>> cutDown(const ImportedModel &model) {
    return mlir::OwningOpRef(model.module.get().clone());
  }

  const ModelSource source;
  /// The tensors, under the names of the module's weights.
  std::optional<Checkpoint> checkpoint;

protected:
  /// Tells the user if the checkpoint's matrices are to be rounded to another type of floats.
  void noteChangeOfType(ImportedModel &model, const ImportRequest &request) const;
};

std::unique_ptr<ModelReader> makeTransformersReader(const ModelSource &source);
std::unique_ptr<ModelReader> makeGgufReader(const ModelSource &source);
std::unique_ptr<ModelReader> makeOnnxReader(const ModelSource &source);
std::unique_ptr<ModelReader> makeMlirReader(const ModelSource &source);

} // namespace diecast
