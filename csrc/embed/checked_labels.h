// Labels as both bindings receive them.
#pragma once

#include "common/binding.h"
#include "embed/embed.h"

namespace gnnops {

// `starts` and `limits` are trusted, as a plan's entries are.
inline Labels checked_labels(Call& call, const Tensor& like, const Tensor& label,
                             const Tensor& starts, const Tensor& limits) {
  GNNOPS_CHECK(
      like.dim() == 2 && accumulator_type(feature_dtype(like, "weight")) == like.scalar_type(),
      "weight must be a matrix of float32 or float64");
  GNNOPS_CHECK(label.dim() == 2, "label must have shape [rows, columns]");
  return {call.input(label, "label", ScalarType::Long, {label.size(0), starts.numel()}),
          call.input(starts, "starts", ScalarType::Long, {starts.numel()}),
          call.input(limits, "limits", ScalarType::Long, {starts.numel()}), label.size(0),
          starts.numel()};
}

}  // namespace gnnops
