// What the readers of formats that keep transformers' files beside the model have in common.
#include "compiler/reader/ModelReader.h"

#include "compiler/hub/ModelFiles.h"
#include "compiler/support/Failure.h"

namespace diecast {

llvm::Expected<TextCodec> readTextCodec(llvm::StringRef folder) {
  TextCodec codec;
  if (tokenizer::hasTokenizer(folder)) {
    DIECAST_CHECK(tokenizer::compileTokenizer(folder).moveInto(codec.vocabulary));
    DIECAST_CHECK(chat::compileChat(folder).moveInto(codec.chatTemplate));
  }
  return codec;
}

std::vector<std::string> listTextCodecFiles(llvm::StringRef folder) {
  std::vector<std::string> files;
  files.reserve(std::size(hub::tokenizerFiles));
  for (const char *name : hub::tokenizerFiles)
    files.push_back(joinPath(folder, name));
  return files;
}

void ModelReader::noteChangeOfType(ImportedModel &model, const ImportRequest &request) const {
  bool keepsMatrices = !request.willBeQuantized && !model.matrices.isQuantized();
  if (checkpoint && keepsMatrices && checkpoint->mainType() != model.matrices.type)
    model.notes.push_back(llvm::formatv("the checkpoint's {0} matrices become {1}",
                                        nameOf(checkpoint->mainType()), model.matrices.name()));
}

llvm::Error ModelReader::mergeAdapter(llvm::StringRef) {
  return makeError("--adapter cannot be merged into {0}; name the base model's folder or hub name, "
                   "with its safetensors files",
                   source.description);
}

std::vector<std::string> ModelReader::inputFiles() const {
  std::vector<std::string> files = {source.description,
                                    joinPath(source.folder, "model.safetensors")};
  for (const char *name : hub::settingsFiles)
    files.push_back(joinPath(source.folder, name));
  return files;
}

} // namespace diecast
