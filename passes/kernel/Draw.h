// The part of sampling that is done for each logit, by whoever computes it.
#pragma once

#include "passes/kernel/Candidates.h"

namespace diecast {

/// Applies a slot's bias, penalties and mask to the logit of a token.
mlir::Value adjustLogit(ProgramBuilder &b, mlir::Value row, mlir::Value token, mlir::Value logit);

/// Whether `adjustLogit` may change a logit of this slot.
mlir::Value needsAdjusting(ProgramBuilder &b, mlir::Value slot);

/// Takes the adjusted logit of a token into the argmax of its row.
void addToArgmax(ProgramBuilder &b, mlir::Value logits, mlir::Value row, mlir::Value token,
                 mlir::Value adjusted);

/// The words of a slot's state that those two read.
constexpr std::array drawStateFields = {StateField::HasBiases,        StateField::HasMask,
                                        StateField::HasPenalties,     StateField::RepetitionPenalty,
                                        StateField::FrequencyPenalty, StateField::PresencePenalty,
                                        StateField::Temperature,      StateField::Draws,
                                        StateField::SeedLow,          StateField::SeedHigh,
                                        StateField::Truncates,        StateField::TopK};

/// Whether `addToArgmax` adds noise to this slot's logits.
mlir::Value needsNoise(ProgramBuilder &b, mlir::Value slot);

/// How many of the logits name a token, and so can be drawn.
int64_t drawnAmong(mlir::Value logits);

/// The argmax of a row, with the id -1 if any logit was NaN. This clears it for the next draw.
Candidate takeArgmax(Team &team, mlir::Value logits, mlir::Value row);

/// The adjusted logits, which are kept only for a draw that truncates.
mlir::Value adjustedLogits(ProgramBuilder &b, mlir::Value logits);

/// The random part of a draw.
class GumbelMax {
public:
  /// For a row of the logits.
  GumbelMax(ProgramBuilder &b, mlir::Value row, mlir::Value slot);

  /// The largest of these over any set of tokens is a draw from the softmax of that set.
  mlir::Value score(mlir::Value logit, mlir::Value token, mlir::Value isNoisy = {}) const;

  const mlir::Value temperature;

private:
  mlir::Value randomBits(mlir::Value token) const;
  mlir::Value gumbelNoise(mlir::Value token) const;

  ProgramBuilder &b;
  mlir::Value draws;
  std::array<mlir::Value, 2> seed;
};

} // namespace diecast
