// The values of `hidden_act`, each as primitives.
#pragma once

#include <map>
#include <string_view>

namespace diecast {

class Tensor;
using Activation = Tensor (*)(Tensor);

/// x * sigmoid(gate)
Tensor gated(Tensor x, Tensor gate);

/// By the names that transformers gives them.
const std::map<std::string_view, Activation> &activations();

} // namespace diecast
