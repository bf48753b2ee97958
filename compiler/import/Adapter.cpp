// LoRA (arXiv 2106.09685) adds scale * B A to a matrix. An adapter may also bring whole tensors,
// which replace the model's.
#include "compiler/import/Adapter.h"

#include "compiler/import/ModulePattern.h"
#include "compiler/import/Settings.h"
#include "compiler/import/TensorReader.h"

#include <cmath>
#include <mutex>

namespace diecast {
namespace {

/// These are read below, or say only how the adapter was trained or which tensors it has.
constexpr llvm::StringLiteral knownAdapterKeys[] = {"alpha_pattern",
                                                    "auto_mapping",
                                                    "base_model_name_or_path",
                                                    "bias",
                                                    "eva_config",
                                                    "exclude_modules",
                                                    "fan_in_fan_out",
                                                    "inference_mode",
                                                    "init_lora_weights",
                                                    "layers_pattern",
                                                    "layers_to_transform",
                                                    "lora_alpha",
                                                    "lora_dropout",
                                                    "megatron_core",
                                                    "modules_to_save",
                                                    "peft_type",
                                                    "peft_version",
                                                    "qalora_group_size",
                                                    "r",
                                                    "rank_pattern",
                                                    "revision",
                                                    "runtime_config",
                                                    "target_modules",
                                                    "task_type",
                                                    "use_rslora"};

void refuseOtherVariants(const Settings &settings) {
  constexpr llvm::StringLiteral remedy =
      "; merge it with PEFT's merge_and_unload(), and compile the saved model";
  if (settings.text("peft_type") != "LORA")
    settings.refuse("peft_type", "only LORA is supported" + remedy);
  if (settings.text("task_type").value_or("CAUSAL_LM") != "CAUSAL_LM")
    settings.refuse("task_type", "only a CAUSAL_LM adapter generates text");
  // The others, such as PiSSA, take their first values out of the base model.
  if (settings.mentions("init_lora_weights") &&
      !llvm::is_contained({"true", "false", R"("gaussian")", R"("eva")", R"("orthogonal")"},
                          settings.show("init_lora_weights")))
    settings.refuse("init_lora_weights", "that changes the base model too" + remedy);
  for (const std::string &key : settings.keys())
    if (settings.isSet(key) && !llvm::is_contained(knownAdapterKeys, key))
      settings.refuse(key, "this variant of LoRA is not supported" + remedy);
}

/// base + scale * left * right. The factors are read once, when first needed.
class LowRankSum {
public:
  LowRankSum(StoredTensor base, StoredTensor left, StoredTensor right, float scale)
      : base(std::move(base)), factors{std::move(left), std::move(right)}, scale(scale) {}

  llvm::Error read(int64_t first, llvm::MutableArrayRef<float> numbers) {
    DIECAST_CHECK(loadFactors());
    DIECAST_CHECK(TensorReader().readFloats(base, first, numbers));
    int64_t rank = factors[1].shape[0], width = factors[1].shape[1];
    std::vector<float> added;
    while (!numbers.empty()) {
      int64_t row = first / width, column = first % width;
      added.assign(std::min(std::ssize(numbers), width - column), 0);
      for (int64_t term = 0; term < rank; ++term) {
        float factor = values[0][row * rank + term];
        const float *line = &values[1][term * width + column];
        for (size_t index = 0; index < added.size(); ++index)
          added[index] += factor * line[index];
      }
      for (size_t index = 0; index < added.size(); ++index)
        numbers[index] += scale * added[index];
      first += std::ssize(added);
      numbers = numbers.drop_front(added.size());
    }
    return llvm::Error::success();
  }

private:
  llvm::Error loadFactors() {
    std::lock_guard lock(mutex);
    for (auto [factor, loaded] : llvm::zip_equal(factors, values)) {
      if (!loaded.empty())
        continue;
      std::vector<float> numbers(factor.elementCount());
      DIECAST_CHECK(TensorReader().readFloats(factor, 0, numbers));
      if (!llvm::all_of(numbers, [](float number) { return std::isfinite(number); }))
        return makeError("{0}: tensor {1} holds a number that is not finite; check the adapter",
                         factor.file->path(), factor.name);
      loaded = std::move(numbers);
    }
    return llvm::Error::success();
  }

  StoredTensor base;
  std::array<StoredTensor, 2> factors;
  float scale;
  std::mutex mutex;
  std::array<std::vector<float>, 2> values;
};

class AdapterMerger {
public:
  AdapterMerger(const Settings &settings, const AdaptedModel &model, Checkpoint &checkpoint)
      : settings(settings), model(model), checkpoint(checkpoint) {}

  llvm::Error merge(const StoredTensors &tensors) {
    for (const auto &[name, tensor] : tensors)
      DIECAST_CHECK(sort(name, tensor));
    // A tied pair is one parameter, which stays one where the adapter has only saved it again. What
    // is trained applies to one of its two uses.
    for (const auto &[name, tensor] : savedBases)
      DIECAST_CHECK(
          replace(model.isTied && !checkpoint.find(name) ? partnerOf(name) : name, tensor));
    for (const std::string &name : {model.embedding, model.head})
      if (const StoredTensor *partner = checkpoint.find(partnerOf(name));
          model.isTied && partner && !checkpoint.find(name) &&
          (trains(model.embedding) || trains(model.head)))
        checkpoint.replace(name, *partner);
    for (const auto &[name, tensor] : wholeTensors)
      DIECAST_CHECK(replace(name, tensor));
    for (const auto &[module, pair] : pairs)
      DIECAST_CHECK(addProduct(module, pair));
    return settings.takeError();
  }

private:
  struct Pair {
    /// A and B.
    std::array<const StoredTensor *, 2> factors = {};
    bool isEmbedding = false;
  };

  static llvm::Error refuse(const StoredTensor &tensor, const llvm::Twine &fault) {
    return makeError("{0}: tensor {1} {2}", tensor.file->path(), tensor.name, fault.str());
  }

  const std::string &partnerOf(llvm::StringRef table) const {
    return Checkpoint::isSameName(table, model.head) ? model.embedding : model.head;
  }

  bool trains(llvm::StringRef table) const {
    return llvm::any_of(
               wholeTensors,
               [&](const auto &entry) { return Checkpoint::isSameName(entry.first, table); }) ||
           llvm::any_of(pairs, [&](const auto &entry) {
             return Checkpoint::isSameName(entry.first + ".weight", table);
           });
  }

  llvm::Error sort(llvm::StringRef name, const StoredTensor &tensor) {
    if (!tensor.type)
      return refuse(tensor,
                    "has type " + tensor.typeName + "; save the adapter in BF16, F16 or F32");
    name.consume_front("base_model.model.");
    for (auto [index, ending] : llvm::enumerate(std::array{
             ".lora_A.weight", ".lora_B.weight", ".lora_embedding_A", ".lora_embedding_B"}))
      if (name.consume_back(ending)) {
        Pair &pair = pairs[name.str()];
        pair.factors[index % 2] = &tensor;
        pair.isEmbedding = index >= 2;
        return llvm::Error::success();
      }
    auto [module, part] = name.split(".base_layer.");
    (part.empty() ? wholeTensors[name.str()] : savedBases[(module + "." + part).str()]) = tensor;
    return llvm::Error::success();
  }

  /// The model's tensor `name`, which `own` of the adapter is for.
  llvm::Expected<StoredTensor> findBase(llvm::StringRef name, const StoredTensor &own,
                                        llvm::ArrayRef<int64_t> shape) const {
    const StoredTensor *base = checkpoint.find(name);
    if (!base || !base->type)
      return refuse(
          own, "is for " + name +
                   ", which the model lacks; name the base model that the adapter was trained on");
    if (shape != llvm::ArrayRef(base->shape))
      return refuse(
          own,
          llvm::formatv("is for a {0} of shape [{1}], but the model's has [{2}]; name the base "
                        "model that the adapter was trained on or, "
                        "if it has a larger vocabulary, merge it with PEFT's merge_and_unload()",
                        name, llvm::iterator_range(shape), llvm::iterator_range(base->shape)));
    return *base;
  }

  llvm::Error replace(llvm::StringRef name, const StoredTensor &tensor) {
    DIECAST_CHECK(findBase(name, tensor, tensor.shape).takeError());
    checkpoint.replace(name, tensor);
    return llvm::Error::success();
  }

  /// The number of the first pattern that matches the end of the module's name, or else of `key`.
  llvm::Expected<double> numberFor(llvm::StringRef module, llvm::StringRef patternsKey,
                                   llvm::StringRef key) const {
    constexpr double usual = 8;
    Settings patterns = settings.section(patternsKey);
    for (const std::string &pattern : patterns.keys()) {
      ModulePattern compiled;
      bool matches = false;
      DIECAST_CHECK(ModulePattern::compile(R"((.*\.)?()" + pattern + ")$").moveInto(compiled));
      DIECAST_CHECK(compiled.matches(module).moveInto(matches));
      if (matches)
        return patterns.number(pattern).value_or(usual);
    }
    return settings.number(key).value_or(usual);
  }

  llvm::Error addProduct(const std::string &module, const Pair &pair) {
    auto [a, b] = pair.factors;
    if (!a || !b || a->shape.size() != 2 || b->shape.size() != 2 || a->shape[0] != b->shape[1] ||
        a->bytes == 0 || b->bytes == 0)
      return refuse(
          a ? *a : *b,
          "is not one of two matrices that can be multiplied; download the adapter again");
    double alpha = 0, rank = 0;
    DIECAST_CHECK(numberFor(module, "alpha_pattern", "lora_alpha").moveInto(alpha));
    DIECAST_CHECK(numberFor(module, "rank_pattern", "r").moveInto(rank));
    if (rank != static_cast<double>(a->shape[0]))
      return refuse(
          *a,
          llvm::formatv("has the rank {0}, but {1} says {2:F0}; check that the two belong together",
                        a->shape[0], settings.path(), rank));
    auto scale =
        static_cast<float>(alpha / (settings.isSet("use_rslora") ? std::sqrt(rank) : rank));

    std::string name = module + ".weight";
    bool isTransposed =
        pair.isEmbedding || (model.isTransposed && !Checkpoint::isSameName(name, model.head));
    StoredTensor left = isTransposed ? a->permute({1, 0}).value() : *b,
                 right = isTransposed ? b->permute({1, 0}).value() : *a, base;
    DIECAST_CHECK(findBase(name, *a, {left.shape[0], right.shape[1]}).moveInto(base));
    auto sum = std::make_shared<LowRankSum>(base, left, right, scale);
    checkpoint.replace(
        name,
        computeFloats(base, base.shape, [sum](int64_t first, llvm::MutableArrayRef<float> numbers) {
          return sum->read(first, numbers);
        }));
    return llvm::Error::success();
  }

  const Settings &settings;
  const AdaptedModel &model;
  Checkpoint &checkpoint;
  /// By module.
  std::map<std::string, Pair> pairs;
  /// Of the modules that have a pair, and of the others.
  StoredTensors savedBases, wholeTensors;
};

} // namespace

llvm::Error mergeAdapter(llvm::StringRef folder, const AdaptedModel &model,
                         Checkpoint &checkpoint) {
  Settings settings;
  DIECAST_CHECK(Settings::read(joinPath(folder, adapterConfigFile)).moveInto(settings));
  refuseOtherVariants(settings);
  DIECAST_CHECK(settings.takeError());
  std::string path = joinPath(folder, adapterWeightsFile);
  if (!isPresent(path))
    return makeError(
        "{0} is missing; load the adapter in PEFT and call save_pretrained() to get it", path);
  StoredTensors tensors;
  DIECAST_CHECK(readSafetensorsHeader(path).moveInto(tensors));
  if (tensors.empty())
    return makeError("{0} holds no tensor; save the adapter again", path);
  return AdapterMerger(settings, model, checkpoint).merge(tensors);
}

} // namespace diecast
