// out[r] = bias + Σ_c weight[starts[c] + label[r, c]], over the labels that lie in their range.
#pragma once

#include "common/context.h"
#include "common/types.h"

namespace gnnops {

struct Labels {
  const int64_t *label, *starts, *limits;  // [rows, columns], and twice [columns]
  int64_t rows, columns;

  // Calls f(the row of the weights) for each of a row's labels.
  template <class F>
  GNNOPS_INLINE void each(int64_t row, const F& f) const {
    for (int64_t c = 0; c < columns; ++c) {
      const int64_t value = label[row * columns + c];
      if (value >= 0 && value < limits[c]) f(starts[c] + value);
    }
  }
};

// In float32 or float64, as parameters are.
void embed_forward(Context& context, Dtype dtype, const Labels& labels, int64_t width, Data weight,
                   Data bias, Data out);

// `out` is [entries + 1, width]: the gradient of weight, and then that of bias. The GPU reads all
// labels once for each entry.
void embed_gradients(Context& context, Dtype dtype, const Labels& labels, int64_t width,
                     int64_t entries, Data grad, Data out);

}  // namespace gnnops
