// Block-sparse products of many rows by small matrices, on the CPU, in float32 or float64.
//
// For a set of entries (q, p, w):  out[s, q] = Σ x[s, p] · weight[w].  The gather is part of the
// product, and nothing is packed first: matrices that stay in cache never repay that.
#pragma once

#include "common/context.h"
#include "common/types.h"

namespace gnnops {

// The entries, listed by one of q, p and w: [2, rows, length], with the two other numbers in the
// two planes. A row ends at its first negative number.
struct Entries {
  const int32_t* table;
  int64_t rows, length;

  template <class F>
  GNNOPS_INLINE void each(int64_t row, const F& f) const {
    const int32_t *first = table + row * length, *second = first + rows * length;
    for (int64_t i = 0; i < length && first[i] >= 0; ++i) f(first[i], second[i]);
  }
};

// [count, positions, width]
struct Rows {
  Data data;
  int64_t positions, width;
};

// `entries` lists (p, w) for each q.
void gathered_product(Context& context, Dtype dtype, int64_t count, const Rows& x, Data weight,
                      const Entries& entries, const Rows& out);

// out[w] = Σ_s Σ a[s, p]ᵀ · b[s, q]. `entries` lists (p, q) for each w.
void gathered_outer(Context& context, Dtype dtype, int64_t count, const Rows& a, const Rows& b,
                    const Entries& entries, Data out);

// out[s] = matrix · x[s], for a matrix of [out.positions, x.positions].
void mix_positions(Context& context, Dtype dtype, int64_t count, const Rows& x, Data matrix,
                   const Rows& out);

}  // namespace gnnops
