// Many short windows serve better than a few long ones, since a narrow text makes the errors on
// other texts larger.
#include "compiler/calibrate/CalibrationText.h"

#include "compiler/calibrate/HostModel.h"
#include "compiler/support/Failure.h"
#include "compiler/support/ProgressBar.h"
#include "compiler/weights/Packer.h"
#include "runtime/tokenizer/Tokenizer.h"

#include "llvm/Support/JSON.h"

#include <random>

namespace diecast {

constexpr int64_t windowCount = 32;
constexpr int64_t leastTextTokens = 256;

static int64_t windowLength(const format::Manifest &manifest) {
  return std::min<int64_t>(256, manifest.context);
}

static llvm::Expected<std::vector<int32_t>>
encodeText(llvm::ArrayRef<uint8_t> blob, llvm::StringRef text, bool addsSpecialTokens) {
  auto tokenizer = tokenizer::Tokenizer::load({blob.data(), blob.size()});
  if (!tokenizer)
    return llvm::createStringError(tokenizer.error().message);
  auto ids = tokenizer->encode(text, {.addSpecialTokens = addsSpecialTokens});
  if (!ids)
    return llvm::createStringError(ids.error().message);
  return std::move(*ids);
}

/// What a prompt starts with, such as BOS.
static llvm::Expected<std::vector<int32_t>> openingIds(llvm::ArrayRef<uint8_t> tokenizer,
                                                       const format::Manifest &manifest) {
  std::vector<int32_t> ids;
  if (!tokenizer.empty())
    DIECAST_CHECK(encodeText(tokenizer, "", /*addsSpecialTokens=*/true).moveInto(ids));
  llvm::erase_if(ids, [&](int32_t id) { return id >= manifest.vocabularySize; });
  ids.resize(std::min<size_t>(ids.size(), windowLength(manifest) > 1 ? 1 : 0));
  return ids;
}

llvm::Expected<runtime::TokenRuns> readCalibrationText(llvm::StringRef path,
                                                       llvm::ArrayRef<uint8_t> tokenizer,
                                                       const format::Manifest &manifest) {
  if (tokenizer.empty())
    return makeError("--calibrate {0} needs a tokenizer; add --tokenizer, or leave out the file",
                     path);
  std::string text;
  if (llvm::Error failed = readTextFile(path, /*sizeLimit=*/128 << 20).moveInto(text))
    return makeError(
        "--calibrate takes a text file, or nothing if it comes last or before an option: {0}",
        llvm::toString(std::move(failed)));
  if (text.find('\0') != std::string::npos)
    return makeError("--calibrate {0} is not text; give a file of plain text, and no importance "
                     "matrix or archive",
                     path);
  std::vector<int32_t> ids, opening;
  DIECAST_CHECK(encodeText(tokenizer, llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text),
                           /*addsSpecialTokens=*/false)
                    .moveInto(ids));
  llvm::erase_if(ids, [&](int32_t id) { return id >= manifest.vocabularySize; });
  if (std::ssize(ids) < leastTextTokens)
    return makeError(
        "--calibrate {0} has {1} tokens, and at least {2} are needed; give a longer text, or none",
        path, ids.size(), leastTextTokens);

  DIECAST_CHECK(openingIds(tokenizer, manifest).moveInto(opening));
  int64_t length = windowLength(manifest) - std::ssize(opening);
  runtime::TokenRuns windows(std::min(windowCount, std::ssize(ids) / length), opening);
  for (auto [index, window] : llvm::enumerate(windows))
    llvm::append_range(window,
                       llvm::ArrayRef(ids).slice(index * ids.size() / windows.size(), length));
  return windows;
}

llvm::Expected<runtime::TokenRuns> writeCalibrationText(mlir::ModuleOp imported,
                                                        const Checkpoint &checkpoint,
                                                        llvm::ArrayRef<uint8_t> tokenizer,
                                                        format::Manifest manifest,
                                                        llvm::StringRef scratchPath) {
  // Each starts from a token of its own, or a chat model would write 32 greetings.
  std::vector<int32_t> opening;
  DIECAST_CHECK(openingIds(tokenizer, manifest).moveInto(opening));
  runtime::TokenRuns prompts(windowCount, opening);
  std::minstd_rand random(windowCount);
  for (std::vector<int32_t> &prompt : prompts)
    prompt.push_back(static_cast<int32_t>(random() % manifest.drawnAmong));

  manifest.context = windowLength(manifest);
  manifest.batch = windowCount;
  manifest.hasFp8Cache = false;
  printNote("writing {0} tokens to calibrate on", windowCount * manifest.context);
  auto model = HostModel::compile(imported, {{.quantType = format::QuantType::Int4,
                                              .groupSize = 32,
                                              .mixesFormats = true,
                                              .context = manifest.context,
                                              .batch = windowCount,
                                              .tokenCount = manifest.drawnAmong},
                                             {}});
  if (!model)
    return model.takeError();
  manifest.cpu = model->features;
  auto scratch = OutputFile::create(scratchPath);
  if (!scratch)
    return scratch.takeError();
  DIECAST_CHECK(packWeights(model->recipes, checkpoint, manifest, *scratch));
  ProgressBar bar;
  auto windows = runtime::continuePrompts(
      manifest, model->plan, model->kernels.get(), scratch->draftPath(), prompts,
      [&](size_t tokens) { bar.update("writing a text", tokens, windowCount * manifest.context); });
  if (!windows)
    return makeError("--calibrate could not write its text: {0}", windows.error().message);
  return std::move(*windows);
}

} // namespace diecast
