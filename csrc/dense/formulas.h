// What a dense block computes for one row, shared by the passes and the CPU's tiles.
#pragma once

#include "common/reducers.h"
#include "dense/dense.h"

namespace gnnops {

// An `Affine` that has a table, for the channels in hand.
template <class L>
struct Columns {
  using Values = typename L::Values;
  Values centre, scale, shift;
  bool rectify;

  GNNOPS_INLINE Columns(const L& lanes, const typename L::Scalar* table, bool relu)
      : centre(lanes.load(table, 0)),
        scale(lanes.load(table, 1)),
        shift(lanes.load(table, 2)),
        rectify(relu) {}

  // Both passes use this formula, so that backward opens exactly the gates that forward did.
  GNNOPS_INLINE Values linear(const Values& x) const { return (x - centre) * scale + shift; }

  GNNOPS_INLINE Values operator()(const Values& x) const {
    return rectify ? relu(linear(x)) : linear(x);
  }

  GNNOPS_INLINE Values gated(const Values& x, const Values& grad) const {
    return rectify ? relu_gradient(linear(x), grad) : grad;
  }
};

// The sums from which the gradient of an affine map's table follows.
template <class L>
struct AffineSums {
  using Values = typename L::Values;
  Values plain, centred;

  static GNNOPS_INLINE AffineSums start() { return {}; }

  static GNNOPS_INLINE AffineSums of(const Columns<L>& map, const Values& x, const Values& gated) {
    return {gated, gated * (x - map.centre)};
  }

  GNNOPS_INLINE void merge(const AffineSums& later) {
    plain = plain + later.plain;
    centred = centred + later.centred;
  }

  GNNOPS_INLINE void store(const L& lanes, const Columns<L>& map, typename L::Scalar* out) const {
    lanes.store(out, 0, Values{} - plain * map.scale);
    lanes.store(out, 1, centred);
    lanes.store(out, 2, plain);
  }
};

template <class L>
using WeightedMoments = Moments<L, typename L::Scalar>;

template <class L>
GNNOPS_INLINE void store_moments(const L& lanes, const WeightedMoments<L>& state,
                                 typename L::Scalar* out) {
  lanes.store(out, 0, state.mean);
  lanes.store(out, 1, state.squares / (state.count > 0 ? state.count : 1));
  lanes.store(out, 2, L::Values::all(state.count));
}

// An `Upstream` that has a normalisation.
template <class T>
struct ProductGradient {
  const T *grad, *z;
  const Acc<T>*table, *correction, *row_weight;
  bool relu, finished;

  explicit ProductGradient(const Upstream& up)
      : grad(up.grad),
        z(up.z),
        table(up.affine.table),
        correction(up.correction),
        row_weight(up.row_weight),
        relu(up.affine.relu),
        finished(up.finished) {}

  template <class L>
  GNNOPS_INLINE auto at(const L& lanes, const Columns<L>& map, int64_t row) const {
    const auto value = lanes.load(z, row);
    auto direct = grad ? lanes.load(grad, row) : typename L::Values{};
    if (finished) direct = map.gated(value, direct) * map.scale;
    if (!correction) return direct;
    const auto shared =
        lanes.load(correction, 0) + lanes.load(correction, 1) * (value - map.centre);
    return row_weight ? direct + shared * row_weight[row] : direct + shared;
  }
};

}  // namespace gnnops
