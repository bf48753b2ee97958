// No drafter can change an output, so one that does not suit the model would only be slow, and
// nobody would learn why. It is refused instead.
#include "compiler/driver/DraftReader.h"

#include "compiler/import/Drafter.h"
#include "compiler/import/Generation.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"
#include "dialects/llm/Ops.h"

#include "llvm/ADT/StringExtras.h"

namespace diecast {

/// No settings at all for a model of another format.
static llvm::Expected<Settings> readConfigOf(const ModelSource &source) {
  if (source.makeReader != makeTransformersReader)
    return Settings();
  return Settings::read(source.description);
}

llvm::Error DraftReader::readSettings(const ModelSource &model) {
  Settings own;
  DIECAST_CHECK(readConfigOf(reader->source).moveInto(own));
  // A drafter draws by the model's settings.
  if (!describesHead(own))
    return reader->readSettings(generationKeys()).takeError();
  DIECAST_CHECK(readEagleConfig(own).moveInto(head));
  Settings ofModel;
  DIECAST_CHECK(readConfigOf(model).moveInto(ofModel));
  std::vector<std::string> classes = ofModel.texts("architectures");
  const std::vector<std::string> &wanted = head->modelArchitectures;
  if (!classes.empty() && !wanted.empty() && !llvm::is_contained(wanted, classes.front()))
    return makeError("the head {0} was made for another model: a {1}, and {2} is a {3}; use a head "
                     "for this one, or --draft lookup",
                     reader->source.name, llvm::join(wanted, " or "), model.name, classes.front());
  return llvm::Error::success();
}

llvm::Error DraftReader::checkTokenizer(const TextCodec &ofModel) {
  const std::string &folder = reader->source.folder;
  if (head || ofModel.vocabulary.blob.empty() || !tokenizer::hasTokenizer(folder))
    return llvm::Error::success();
  tokenizer::CompiledTokenizer own;
  DIECAST_CHECK(tokenizer::compileTokenizer(folder).moveInto(own));
  sharesTokenizer = own.modelIdentity == ofModel.vocabulary.modelIdentity;
  if (!sharesTokenizer)
    return makeError(
        "the draft model {0} has another tokenizer than the model; use a smaller model "
        "of the same family, or --draft lookup",
        reader->source.name);
  return llvm::Error::success();
}

llvm::Error DraftReader::addTo(ImportedModel &model, ImportRequest request, const Target &target) {
  const std::string &name = reader->source.name;
  if (head) {
    vocabularySize = head->draftVocabularySize;
    return addEagleHead(model, *head, reader->checkpoint ? &*reader->checkpoint : nullptr, name);
  }
  request.mayShorten = false;
  request.type = model.matrices.type;
  request.packedMatrices = nullptr;
  ImportedModel drafter;
  DIECAST_CHECK(reader->import(*model.module->getContext(), request).moveInto(drafter));
  for (format::QuantType type : drafter.quantTypes)
    if (!target.supports(type))
      return makeError("the draft model {0} has {1} weights, which are not for the {2}; use its "
                       "original",
                       name, nameOf(type), target.title());
  vocabularySize = drafter.vocabularySize;
  addDraftModel(model, std::move(drafter));
  return llvm::Error::success();
}

/// Models with one tokenizer may pad their vocabularies differently.
llvm::Error DraftReader::checkVocabulary(int64_t drawnAmong, int64_t ofModel) const {
  if (head || (sharesTokenizer ? vocabularySize >= drawnAmong : vocabularySize == ofModel))
    return llvm::Error::success();
  return makeError("the draft model {0} has a vocabulary of {1}, and the model one of {2}; use a "
                   "model with the same tokenizer, or --draft lookup",
                   reader->source.name, vocabularySize, ofModel);
}

std::vector<std::string> DraftReader::inputFiles() const {
  std::vector<std::string> inputs = reader->inputFiles();
  llvm::append_range(inputs, listTextCodecFiles(reader->source.folder));
  if (reader->checkpoint)
    llvm::append_range(inputs, reader->checkpoint->paths());
  return inputs;
}

} // namespace diecast
