// A GGUF file, which holds the settings, the tokenizer and the tensors of a model.
#include "compiler/gguf/Tensors.h"
#include "compiler/gguf/Vocabulary.h"
#include "compiler/hub/GgufNames.h"
#include "compiler/import/Settings.h"
#include "compiler/reader/ModelReader.h"

namespace diecast {
namespace {

class GgufReader final : public ModelReader {
public:
  using ModelReader::ModelReader;

  std::vector<std::string> inputFiles() const override {
    return hub::partsOfGguf(source.description);
  }

  llvm::Expected<ModelSettings> readSettings(llvm::ArrayRef<std::string> ignoredKeys) override {
    DIECAST_CHECK(gguf::readFile(inputFiles()).moveInto(file));
    DIECAST_CHECK(gguf::readModel(file).moveInto(model));
    GenerationConfig generation;
    DIECAST_CHECK(
        readGenerationKeys(Settings(gguf::describeGeneration(file), file.path()), ignoredKeys)
            .moveInto(generation));
    const DecoderConfig &config = model.config;
    return ModelSettings{config.family, std::move(generation), config.positionLimit(), file.path(),
                         config.rope.limitReason};
  }

  llvm::Expected<TextCodec> readTokenizer() override {
    TextCodec codec;
    if (!gguf::hasVocabulary(file))
      return codec;
    llvm::json::Object description;
    DIECAST_CHECK(gguf::describeTokenizer(file).moveInto(description));
    DIECAST_CHECK(
        tokenizer::compileTokenizer(std::move(description), "the tokenizer of " + file.path())
            .moveInto(codec.vocabulary));
    DIECAST_CHECK(
        chat::compileChat(gguf::describeChat(file), file.path()).moveInto(codec.chatTemplate));
    return codec;
  }

  /// The tensors come with the header, which also gives the formats of weights that are to be
  /// random.
  llvm::Error openCheckpoint() override { return llvm::Error::success(); }

  llvm::Expected<ImportedModel> import(mlir::MLIRContext &context,
                                       ImportRequest &request) override {
    DIECAST_CHECK(gguf::nameTensors(file, model).moveInto(checkpoint));
    ImportedModel imported;
    DIECAST_CHECK(importDecoder(context, model.config, &checkpoint.value(),
                                {request.type, request.draftsWithMtp})
                      .moveInto(imported));
    noteChangeOfType(imported, request);
    for (const char *key : {"general.sampling.mirostat", "general.sampling.xtc_probability"})
      if (file.keys.getNumber(key).value_or(0) != 0)
        imported.notes.push_back(
            llvm::formatv("the file's {0} is not implemented, and is left out", key));
    return imported;
  }

private:
  gguf::File file;
  gguf::Model model;
};

} // namespace

std::unique_ptr<ModelReader> makeGgufReader(const ModelSource &source) {
  return std::make_unique<GgufReader>(source);
}

} // namespace diecast
