// Batch normalisation over rows, with an optional ReLU in the same pass.
#pragma once

#include "common/context.h"
#include "common/types.h"

namespace gnnops {

// x is [rows, width] of `dtype`. The rest are [width], of its accumulator type.
struct BatchNorm {
  Dtype dtype;
  int64_t rows, width;
  Data x, weight, bias;
  Data mean, variance;  // of the batch, the variance biased; the forward pass writes them
  double eps;
  bool relu;
};

void batch_norm_forward(Context& context, const BatchNorm& op, Data out);

void batch_norm_gradients(Context& context, const BatchNorm& op, Data grad, Data grad_x,
                          Data grad_weight, Data grad_bias);

}  // namespace gnnops
