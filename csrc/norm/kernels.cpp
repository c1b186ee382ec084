// Batch normalisation and its gradients, for every back end. Each pass reads its inputs twice:
// once for the column sums, once to write the result.
#include "common/loops.h"
#include "common/reducers.h"
#include "norm/norm.h"

namespace gnnops {
namespace {

template <class Element>
struct Statistics {
  using T = Element;
  const T* x;
  Acc<T>*mean, *variance;

  template <class L>
  GNNOPS_INLINE Moments<L> term(const L& lanes, int64_t row) const {
    return {lanes.load(x, row), {}, 1};
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, const Moments<L>& state) const {
    lanes.store(mean, 0, state.mean);
    lanes.store(variance, 0, state.squares / Acc<T>(state.count > 1 ? state.count : 1));
  }
};

template <class Scalar>
struct InverseDeviation {
  const Scalar* variance;
  Scalar eps;
  Scalar* out;

  GNNOPS_INLINE void operator()(int64_t i) const {
    out[i] = 1 / std::sqrt(variance[i] + eps);
  }
};

// The formula that both passes share, so that backward opens exactly the gates that forward did.
template <class T>
struct Normalise {
  const T* x;
  const Acc<T>*weight, *bias, *mean, *inverse;
  bool rectify;

  Normalise(Context& context, const BatchNorm& op)
      : x(op.x), weight(op.weight), bias(op.bias), mean(op.mean), rectify(op.relu) {
    auto* out = context.scratch<Acc<T>>(op.width);
    for_each(context, op.width, InverseDeviation<Acc<T>>{op.variance, Acc<T>(op.eps), out});
    inverse = out;
  }

  template <class L>
  GNNOPS_INLINE auto standard(const L& lanes, int64_t row) const {
    return (lanes.load(x, row) - lanes.load(mean, 0)) * lanes.load(inverse, 0);
  }

  template <class L, class P>
  GNNOPS_INLINE P affine(const L& lanes, const P& standard) const {
    return standard * lanes.load(weight, 0) + lanes.load(bias, 0);
  }

  template <class L, class P>
  GNNOPS_INLINE P gated(const L& lanes, const P& standard, const P& grad) const {
    return rectify ? relu_gradient(affine(lanes, standard), grad) : grad;
  }
};

template <class Element>
struct Forward {
  using T = Element;
  Normalise<T> norm;
  T* out;

  template <class L>
  GNNOPS_INLINE void operator()(const L& lanes, int64_t row) const {
    const auto value = norm.affine(lanes, norm.standard(lanes, row));
    lanes.store(out, row, norm.rectify ? relu(value) : value);
  }
};

// A column reduction for the parameters, then a row map for x.
template <class Element>
struct Gradients {
  using T = Element;
  Normalise<T> norm;
  const T* grad;
  Acc<T> per_row;
  Acc<T>*grad_weight, *grad_bias;
  T* grad_x;

  template <class L>
  GNNOPS_INLINE Both<Sum<L>, Sum<L>> term(const L& lanes, int64_t row) const {
    const auto standard = norm.standard(lanes, row);
    const auto gated = norm.gated(lanes, standard, lanes.load(grad, row));
    return {{gated * standard}, {gated}};
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, const Both<Sum<L>, Sum<L>>& sums) const {
    lanes.store(grad_weight, 0, sums.first.value);
    lanes.store(grad_bias, 0, sums.second.value);
  }

  template <class L>
  GNNOPS_INLINE void operator()(const L& lanes, int64_t row) const {
    const auto standard = norm.standard(lanes, row);
    const auto gated = norm.gated(lanes, standard, lanes.load(grad, row));
    const auto shared = standard * lanes.load(grad_weight, 0) + lanes.load(grad_bias, 0);
    const auto scale = lanes.load(norm.weight, 0) * lanes.load(norm.inverse, 0);
    lanes.store(grad_x, row, (gated - shared * per_row) * scale);
  }
};

}  // namespace

void batch_norm_forward(Context& context, const BatchNorm& op, Data out) {
  dispatch(op.dtype, [&]<class T>() {
    reduce_columns(context, op.rows, op.width, Statistics<T>{op.x, op.mean, op.variance});
    map_rows(context, op.rows, op.width, Forward<T>{{context, op}, out});
  });
}

void batch_norm_gradients(Context& context, const BatchNorm& op, Data grad, Data grad_x,
                          Data grad_weight, Data grad_bias) {
  dispatch(op.dtype, [&]<class T>() {
    const Gradients<T> gradients{{context, op}, grad,      Acc<T>(1.0 / op.rows),
                                 grad_weight,   grad_bias, grad_x};
    reduce_columns(context, op.rows, op.width, gradients);
    map_rows(context, op.rows, op.width, gradients);
  });
}

}  // namespace gnnops
