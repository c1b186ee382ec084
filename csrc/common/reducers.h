// Reducers: small mergeable states, over the packs of a `Lanes` type L.
//
// `start()` is the state of no terms, and one term is a state too. `merge(later)` takes in terms
// that come after its own, so the parts of a long row can be reduced apart.
#pragma once

#include <cmath>

#include "common/pack.h"

namespace gnnops {

template <class L>
struct Sum {
  typename L::Values value;

  static GNNOPS_INLINE Sum start() { return {}; }
  GNNOPS_INLINE void merge(const Sum& later) { value = value + later.value; }
};

// The largest value and the first term that holds it. NaN beats every number. The winner stays
// negative while no term exceeds minus infinity.
template <class L>
struct Max {
  typename L::Values value;
  typename L::Ids winner;

  static GNNOPS_INLINE Max start() {
    return {L::Values::all(typename L::Scalar(-INFINITY)), L::Ids::all(-1)};
  }
  GNNOPS_INLINE void merge(const Max& later) {
    const auto keep = (later.value <= value) | (value != value);
    value = select(keep, value, later.value);
    winner = select(keep, winner, later.winner);
  }
};

// Count, mean and sum of squared deviations, merged without cancellation (Chan et al., 1979).
template <class L, class Count = int64_t>
struct Moments {
  typename L::Values mean, squares;
  Count count;

  static GNNOPS_INLINE Moments start() { return {}; }
  GNNOPS_INLINE void merge(const Moments& later) {
    using Scalar = typename L::Scalar;
    if (later.count == 0) return;
    const Scalar share = Scalar(later.count) / Scalar(count + later.count);
    const auto step = later.mean - mean;
    mean = mean + step * share;
    squares = squares + (later.squares + step * (step * (Scalar(count) * share)));
    count += later.count;
  }
};

// Two reducers over the same terms.
template <class A, class B>
struct Both {
  A first;
  B second;

  static GNNOPS_INLINE Both start() { return {A::start(), B::start()}; }
  GNNOPS_INLINE void merge(const Both& later) {
    first.merge(later.first);
    second.merge(later.second);
  }
};

}  // namespace gnnops
