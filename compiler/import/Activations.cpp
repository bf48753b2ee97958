// A new activation function needs a row here and nothing else.
#include "compiler/import/Activations.h"

#include "compiler/import/Tensor.h"

#include <cmath>
#include <numbers>

namespace diecast {

Tensor gated(Tensor x, Tensor gate) { return x / ((-gate).apply<mlir::math::ExpOp>() + 1); }

static Tensor silu(Tensor x) { return gated(x, x); }

static Tensor relu(Tensor x) { return x.atLeast(0); }

static Tensor squaredRelu(Tensor x) {
  Tensor positive = relu(x);
  return positive * positive;
}

static Tensor exactGelu(Tensor x) {
  Tensor step = (x * (1 / std::numbers::sqrt2)).apply<mlir::math::ErfOp>() + 1;
  return x * 0.5 * step;
}

static Tensor tanhGelu(Tensor x) {
  Tensor cubic = (x * x * 0.044715 + 1) * x * std::sqrt(2 / std::numbers::pi);
  Tensor step = cubic.apply<mlir::math::TanhOp>() + 1;
  return x * 0.5 * step;
}

const std::map<std::string_view, Activation> &activations() {
  static const std::map<std::string_view, Activation> table = {
      {"gelu", exactGelu},
      {"gelu_accurate", tanhGelu},
      {"gelu_fast", tanhGelu},
      {"gelu_new", tanhGelu},
      {"gelu_python", exactGelu},
      {"gelu_python_tanh", tanhGelu},
      {"gelu_pytorch_tanh", tanhGelu},
      {"linear", [](Tensor x) { return x; }},
      {"quick_gelu", [](Tensor x) { return gated(x, x * 1.702); }},
      {"relu", relu},
      {"relu2", squaredRelu},
      {"sigmoid", [](Tensor x) { return gated(x.filledWith(1), x); }},
      {"silu", silu},
      {"swish", silu},
      {"tanh", [](Tensor x) { return x.apply<mlir::math::TanhOp>(); }},
  };
  return table;
}

} // namespace diecast
