// Streams a checkpoint into the weights file.
#pragma once

#include "compiler/import/Checkpoint.h"
#include "compiler/weights/ColumnCosts.h"
#include "compiler/weights/OutputFile.h"
#include "compiler/weights/PackedTensor.h"
#include "runtime/format/Manifest.h"

namespace diecast {

/// By the name of a matrix or, in a stack, by its `nameInStack`.
using CostsByName = llvm::StringMap<const ColumnCosts *>;
using CostsSink = llvm::function_ref<llvm::Error(const CostsByName &)>;
/// Measures the costs of a few matrices at a time, and hands them over.
using Calibrator = llvm::function_ref<llvm::Error(CostsSink)>;

/// Writes a safetensors file whose tensors start at multiples of `format::bufferAlignment`. It
/// holds a few megabytes in memory for each thread, whatever the size of the model.
llvm::Error packWeights(llvm::ArrayRef<PackedTensor> tensors, const Checkpoint &checkpoint,
                        const format::Manifest &manifest, OutputFile &output,
                        Calibrator calibrate = {});

/// Fills zeroed memory with the bytes that a weights file would have for one tensor.
llvm::Error packTensor(const PackedTensor &tensor, const Checkpoint &checkpoint, uint8_t *memory);

/// A short digest for `format::Fingerprints`.
std::string fingerprint(llvm::StringRef bytes);

/// The digest of the recipes, in whatever order they come.
std::string fingerprintLayout(llvm::ArrayRef<PackedTensor> tensors);

} // namespace diecast
