// The k-tuples of a batch of graphs, and the arithmetic that stands in for a tuple graph.
#pragma once

#include "common/types.h"

namespace gnnops {

// Graph after graph, each one's n^k tuples in row-major order.
struct Space {
  const int32_t* ptr;     // [graphs + 1] node offsets
  const int64_t* starts;  // [k + 1, graphs + 1] tuple offsets, for each order up to k
  int64_t graphs;
  int k;

  GNNOPS_INLINE const int64_t* starts_of(int order) const { return starts + order * (graphs + 1); }
};

// One graph of a space. A tuple's index in it is its nodes, written as digits in base n.
struct Members {
  int64_t graph, first, n;
  uint64_t reciprocal;

  GNNOPS_INLINE Members(const Space& space, int64_t graph)
      : graph(graph),
        first(space.ptr[graph]),
        n(space.ptr[graph + 1] - first),
        reciprocal(n > 1 ? reciprocal_of(n) : 0) {}

  // Removes and returns the last digit.
  GNNOPS_INLINE int64_t pop(int64_t& index) const {
    int64_t rest = high_product(index, reciprocal), digit = index - rest * n;
#ifdef GNNOPS_CUDA
    if (digit >= n) ++rest, digit -= n;
#endif
    index = rest;
    return digit;
  }

 private:
  static GNNOPS_INLINE uint64_t high_product(uint64_t a, uint64_t b) {
    return static_cast<unsigned __int128>(a) * b >> 64;
  }

  // 2^64 / n. The CPU's is rounded up, which makes `pop` exact while index * n < 2^64.
  //
  // A GPU has no divider, and each of its threads needs this. One Newton step from a float leaves
  // it too small by under a part in 2^37, so a quotient below 2^37 is too small by one at most.
  static GNNOPS_INLINE uint64_t reciprocal_of(int64_t n) {
#ifdef GNNOPS_CUDA
    const auto rough = uint64_t(quick_divide(0x1p64f - 0x1p44f, float(int32_t(n))));
    return rough + high_product(rough, 0 - rough * n);
#else
    return ~uint64_t{0} / n + 1;
#endif
  }
};

}  // namespace gnnops
