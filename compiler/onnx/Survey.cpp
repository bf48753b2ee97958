// The walks over a graph that need no shapes.
#include "compiler/onnx/Survey.h"

#include "compiler/onnx/Step.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/BLAKE3.h"

namespace diecast::onnx {
namespace {

/// Those that the rules honour, or that cannot change a result in f32. Other operators have none.
llvm::StringRef attributesOf(llvm::StringRef op) {
  constexpr const char *reduction = "axes keepdims noop_with_empty_axes";
  constexpr const char *norm = "axis epsilon stash_type";
  static const std::map<llvm::StringRef, llvm::StringRef> table = {
      {"Attention",
       "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"},
      {"Cast", "to saturate round_mode"},
      {"CastLike", "saturate round_mode"},
      {"Concat", "axis"},
      {"Constant", "value value_float value_floats value_int value_ints"},
      {"ConstantOfShape", "value"},
      {"CumSum", "exclusive reverse"},
      {"DequantizeLinear", "axis block_size output_dtype"},
      {"Dropout", "ratio seed"},
      {"Elu", "alpha"},
      {"Flatten", "axis"},
      {"Gather", "axis"},
      {"GatherElements", "axis"},
      {"GatherND", "batch_dims"},
      {"Gelu", "approximate"},
      {"Gemm", "alpha beta transA transB"},
      {"HardSigmoid", "alpha beta"},
      {"If", "then_branch else_branch"},
      {"LayerNormalization", norm},
      {"LeakyRelu", "alpha"},
      {"Mod", "fmod"},
      {"RMSNormalization", norm},
      {"ReduceL2", reduction},
      {"ReduceMax", reduction},
      {"ReduceMean", reduction},
      {"ReduceMin", reduction},
      {"ReduceProd", reduction},
      {"ReduceSum", reduction},
      {"Reshape", "allowzero"},
      {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim"},
      {"ScatterND", "reduction"},
      {"Shape", "start end"},
      {"SimplifiedLayerNormalization", norm},
      {"Softmax", "axis"},
      {"Split", "axis num_outputs split"},
      {"Squeeze", "axes"},
      {"Swish", "alpha"},
      {"Transpose", "perm"},
      {"Trilu", "upper"},
      {"Unsqueeze", "axes"},
      {"com.microsoft.FusedMatMul", "alpha transA transB transBatchA transBatchB"},
      {"com.microsoft.GatherBlockQuantized", "bits block_size gather_axis quantize_axis"},
      {"com.microsoft.GroupQueryAttention",
       "do_rotary kv_num_heads local_window_size num_heads qk_norm_epsilon qk_output "
       "rotary_interleaved scale sliding_window_cache smooth_softmax softcap"},
      {"com.microsoft.MatMulNBits", "K N accuracy_level bits block_size"},
      {"com.microsoft.MoE",
       "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion "
       "swiglu_limit use_sparse_mixer"},
      {"com.microsoft.MultiHeadAttention", "num_heads scale unidirectional"},
      {"com.microsoft.QMoE", "activation_alpha activation_beta activation_type block_size "
                             "expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits "
                             "fc3_expert_weight_bits k normalize_routing_weights quant_type "
                             "swiglu_fusion swiglu_limit use_sparse_mixer weights_prepacked"},
      {"com.microsoft.QuickGelu", "alpha"},
      {"com.microsoft.RotaryEmbedding",
       "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
      {"com.microsoft.SkipLayerNormalization", "epsilon"},
      {"com.microsoft.SkipSimplifiedLayerNormalization", "epsilon"},
  };
  auto found = table.find(op);
  return found == table.end() ? "" : found->second;
}

const std::map<llvm::StringRef, Role> &rolesByName() {
  static const std::map<llvm::StringRef, Role> roles = {{"input_ids", Role::Ids},
                                                        {"attention_mask", Role::AttentionMask},
                                                        {"position_ids", Role::Positions},
                                                        {"cache_position", Role::CachePositions},
                                                        {"use_cache_branch", Role::UsesCache},
                                                        {"logits_to_keep", Role::LogitsToKeep},
                                                        {"num_logits_to_keep", Role::LogitsToKeep}};
  return roles;
}

class OperatorCheck {
public:
  explicit OperatorCheck(const Graph &graph) {
    for (const Input &input : graph.inputs)
      if (input.name == "input_ids" || !rolesByName().contains(input.name))
        activations[input.name] = true;
    visit(graph);
  }

  void report() const {
    constexpr size_t mostListed = 100;
    std::string list;
    for (const auto &[what, use] :
         llvm::make_range(faults.begin(), faults.begin() + std::min(faults.size(), mostListed)))
      list +=
          llvm::formatv("\n  {0}: {1}{2}", what, use.first->describe(),
                        use.second > 1 ? llvm::formatv(" and {0} more", use.second - 1).str() : "");
    if (!list.empty())
      refuse("it uses what Diecast does not support (see docs/reference/onnx.md):{0}", list);
  }

private:
  void visit(const Graph &graph) {
    for (const Node &node : graph.nodes) {
      auto isActivation = [&](const std::string &name) { return activations.lookup(name); };
      bool readsActivations = llvm::any_of(node.inputs, isActivation);
      bool isStructure = llvm::is_contained({"Constant", "Dropout", "Identity", "If"}, node.op);
      if (!isStructure && !findDataRule(node.op) && (readsActivations || !findIndexRule(node.op)))
        note(node, findIndexRule(node.op) ? " of activations" : "");
      else
        visitAttributes(node);
      if (node.op == "If")
        readsActivations = llvm::any_of(node.attributes, [&](const Attribute &branch) {
          return branch.graph && llvm::any_of(branch.graph->outputs, isActivation);
        });
      if (node.op == "CastLike")
        readsActivations = !node.inputs.empty() && isActivation(node.inputs.front());
      // The two branches of an If may use one name for different things.
      for (const std::string &output : node.outputs)
        activations[output] =
            readsActivations && !output.empty() && node.op != "Shape" && node.op != "Size";
    }
  }

  void visitAttributes(const Node &node) {
    for (const Attribute &attribute : node.attributes) {
      if (!llvm::is_contained(llvm::split(attributesOf(node.op), ' '), attribute.name) ||
          (attribute.name == "reduction" && attribute.text != "none"))
        note(node, " with the attribute " + attribute.name.substr(0, 100));
      if (attribute.graph)
        visit(*attribute.graph);
    }
  }

  void note(const Node &node, const std::string &detail) {
    ++faults.try_emplace(node.op.substr(0, 100) + detail, &node, 0).first->second.second;
  }

  llvm::StringMap<bool> activations;
  /// The first node with each fault, and how many have it.
  llvm::MapVector<std::string, std::pair<const Node *, int64_t>, std::map<std::string, unsigned>>
      faults;
};

class GraphDigest {
public:
  void addGraph(const Graph &graph) {
    for (const Input &input : graph.inputs)
      define(input.name, "input " + input.name);
    for (const auto &[name, constant] : graph.initializers)
      define(name, spell(constant));
    for (const Node &node : graph.nodes) {
      std::string text = node.op;
      for (const std::string &input : node.inputs)
        text += " " + digests.lookup(input);
      std::map<std::string, std::string> attributes;
      for (const Attribute &attribute : node.attributes)
        attributes[attribute.name] = spell(attribute);
      for (const auto &[name, value] : attributes)
        text += " " + name + "=" + value;
      std::string digest = digestOf(text);
      for (auto [index, output] : llvm::enumerate(node.outputs))
        if (!output.empty())
          define(output, digest + " " + std::to_string(index));
    }
  }

  std::string spellOutputs(const Graph &graph) const {
    std::string text;
    for (const std::string &output : graph.outputs)
      text += digests.lookup(output) + " ";
    return text;
  }

private:
  static std::string digestOf(llvm::StringRef text) {
    return llvm::toHex(llvm::BLAKE3::hash<16>(llvm::arrayRefFromStringRef(text)));
  }

  void define(const std::string &name, const std::string &text) { digests[name] = digestOf(text); }

  static std::string spell(const Constant &constant) {
    const StoredTensor &stored = constant.stored;
    std::string text =
        llvm::formatv("{0} {1} ", static_cast<int>(constant.type), spellShape(stored.shape));
    bool mayBeWeights =
        constant.type != DataType::Bool && (isFloat(constant.type) || bitsOf(constant.type) <= 8);
    if (bitsOf(constant.type) == 0 || (mayBeWeights && stored.elementCount() > 1))
      return text;
    // The end of a stored mask has its longest row.
    uint64_t length = std::min<uint64_t>(stored.bytes, 1 << 16);
    auto bytes = stored.file->readSome(stored.offset + stored.bytes - length, length);
    refuseIf(bytes.takeError());
    return text + *bytes;
  }

  std::string spell(const Attribute &attribute) {
    std::string text = attribute.text;
    for (double number : attribute.numbers)
      text += " " + llvm::utohexstr(llvm::bit_cast<uint64_t>(number));
    if (attribute.graph)
      addGraph(*attribute.graph);
    return text + (attribute.tensor ? spell(*attribute.tensor) : "") +
           (attribute.graph ? spellOutputs(*attribute.graph) : "");
  }

  llvm::StringMap<std::string> digests;
};

void countBytes(const Graph &graph, std::map<format::ElementType, uint64_t> &bytes) {
  for (const auto &[name, constant] : graph.initializers)
    if (constant.stored.type)
      bytes[*constant.stored.type] += constant.stored.bytes;
  for (const Node &node : graph.nodes)
    for (const Attribute &attribute : node.attributes)
      if (attribute.graph)
        countBytes(*attribute.graph, bytes);
}

/// `derived` names the values that are computed from the input so far.
bool gathersAt(const Graph &graph, llvm::StringSet<> &derived) {
  auto isDerived = [&](const std::string &name) { return derived.contains(name); };
  for (const Node &node : graph.nodes) {
    if (node.op.starts_with("Gather") && node.inputs.size() > 1 && isDerived(node.inputs[1]))
      return true;
    for (const Attribute &attribute : node.attributes)
      if (attribute.graph && gathersAt(*attribute.graph, derived))
        return true;
    if (node.op != "Range" && node.op != "Slice" && llvm::any_of(node.inputs, isDerived))
      derived.insert(node.outputs.begin(), node.outputs.end());
  }
  return false;
}

} // namespace

Role roleOf(const Input &input) {
  if (auto found = rolesByName().find(input.name); found != rolesByName().end())
    return found->second;
  if (!input.name.starts_with("past") || !isFloat(input.type))
    refuse(
        "it has the input '{0:200}', but a decoder takes input_ids, attention_mask, position_ids, "
        "logits_to_keep and caches named past_key_values.N.key and .value",
        input.name);
  return Role::Cache;
}

bool isReadAsIndices(const Graph &graph, const Input &input) {
  llvm::StringSet<> derived = {input.name};
  return gathersAt(graph, derived);
}

void checkOperators(const Graph &graph) { OperatorCheck(graph).report(); }

std::string spellGraph(const Graph &graph) {
  GraphDigest digest;
  digest.addGraph(graph);
  return digest.spellOutputs(graph);
}

format::ElementType mainTypeOf(const Graph &graph) {
  std::map<format::ElementType, uint64_t> bytes = {{format::ElementType::F32, 0}};
  countBytes(graph, bytes);
  return llvm::max_element(bytes, llvm::less_second())->first;
}

} // namespace diecast::onnx
