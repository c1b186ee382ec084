// The passes of a dense block over its rows and columns, for every back end.
#include "dense/formulas.h"
#include "dense/loops.h"

namespace gnnops {
namespace {

template <class Element>
struct FindMoments {
  using T = Element;
  const T* z;
  const Acc<T>* row_weight;
  Acc<T>* out;

  template <class L>
  GNNOPS_INLINE WeightedMoments<L> term(const L& lanes, int64_t row) const {
    return {lanes.load(z, row), {}, row_weight ? row_weight[row] : 1};
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, const WeightedMoments<L>& state) const {
    store_moments(lanes, state, out);
  }
};

template <class S>
struct FindAffine {
  int64_t width;
  const S *weight, *bias;
  S *moments, *affine, *mean, *variance;
  int64_t* batches;
  S eps, momentum;
  bool of_batch;

  static FindAffine of(const Normalisation& norm, const Running& running) {
    return {norm.z.width,      norm.weight,         norm.bias,        norm.moments,
            norm.affine.table, running.mean,        running.variance, running.batches,
            S(norm.eps),       S(running.momentum), norm.of_batch};
  }

  GNNOPS_INLINE void operator()(int64_t c) const {
    if (!of_batch) {
      moments[c] = mean[c], moments[width + c] = variance[c], moments[2 * width + c] = 0;
    } else if (mean) {
      mean[c] = (1 - momentum) * mean[c] + momentum * moments[c];
      const S rows = moments[2 * width + c], unbiased = rows > 1 ? rows / (rows - 1) : 1;
      variance[c] = (1 - momentum) * variance[c] + momentum * moments[width + c] * unbiased;
      if (c == 0 && batches) ++*batches;
    }
    affine[c] = moments[c];
    affine[width + c] = weight[c] / std::sqrt(moments[width + c] + eps);
    affine[2 * width + c] = bias[c];
  }
};

template <class Element>
struct Apply {
  using T = Element;
  const T *x, *other;
  const Acc<T>*table, *bias;
  bool relu;
  T* out;

  template <class L>
  GNNOPS_INLINE void operator()(const L& lanes, int64_t row) const {
    auto value = lanes.load(x, row);
    if (table) value = Columns<L>(lanes, table, relu)(value);
    if (other) value = value + lanes.load(other, row);
    lanes.store(out, row, bias ? value + lanes.load(bias, 0) : value);
  }
};

// Without a table, the plain sums of `grad`.
template <class Element>
struct AffineGradient {
  using T = Element;
  const T *x, *grad;
  const Acc<T>* table;
  bool relu;
  Acc<T>* out;

  template <class L>
  GNNOPS_INLINE AffineSums<L> term(const L& lanes, int64_t row) const {
    if (!table) return {lanes.load(grad, row), {}};
    const Columns<L> map(lanes, table, relu);
    const auto value = lanes.load(x, row);
    return AffineSums<L>::of(map, value, map.gated(value, lanes.load(grad, row)));
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, const AffineSums<L>& sums) const {
    table ? sums.store(lanes, Columns<L>(lanes, table, relu), out)
          : lanes.store(out, 0, sums.plain);
  }
};

template <class S>
struct NormalisationGradients {
  int64_t width;
  const S *first, *second, *moments, *affine;
  S eps;
  S *grad_weight, *grad_bias, *correction;

  static NormalisationGradients of(const Normalisation& norm, Data first, Data second,
                                   Data grad_weight, Data grad_bias, Data correction) {
    return {norm.z.width, first,       second,    norm.moments, norm.affine.table,
            S(norm.eps),  grad_weight, grad_bias, correction};
  }

  GNNOPS_INLINE S given(int64_t i) const {
    return (first ? first[i] : 0) + (second ? second[i] : 0);
  }

  GNNOPS_INLINE void operator()(int64_t c) const {
    const S spread = moments[width + c] + eps, rows = moments[2 * width + c];
    grad_weight[c] = given(width + c) / std::sqrt(spread);
    grad_bias[c] = given(2 * width + c);
    if (!correction) return;
    correction[c] = rows > 0 ? given(c) / rows : 0;
    correction[width + c] = rows > 0 ? -given(width + c) * affine[width + c] / (spread * rows) : 0;
  }
};

template <class Element>
struct WriteUpstream {
  using T = Element;
  ProductGradient<T> gradient;
  T* out;

  template <class L>
  GNNOPS_INLINE void operator()(const L& lanes, int64_t row) const {
    lanes.store(out, row,
                gradient.at(lanes, Columns<L>(lanes, gradient.table, gradient.relu), row));
  }
};

template <class F>
void with_scalar(Dtype dtype, const F& f) {
  dtype == Dtype::kFloat64 ? f.template operator()<double>() : f.template operator()<float>();
}

}  // namespace

void find_moments(Context& context, const Normalisation& norm, Data z) {
  dispatch(norm.z.dtype, [&]<class T>() {
    reduce_columns(context, norm.z.rows, norm.z.width,
                   FindMoments<T>{z, norm.row_weight, norm.moments});
  });
}

void find_affine(Context& context, const Normalisation& norm, const Running& running) {
  with_scalar(norm.z.dtype, [&]<class S>() {
    for_each(context, norm.z.width, FindAffine<S>::of(norm, running));
  });
}

void normalise(Context& context, const Normalisation& norm, const Running& running, Data z,
               Data other, Data out) {
  dispatch(norm.z.dtype, [&]<class T>() {
    reduce_then_map(context, norm.z.rows, norm.z.width,
                    FindMoments<T>{z, norm.row_weight, norm.moments},
                    FindAffine<Acc<T>>::of(norm, running),
                    Apply<T>{z, other, norm.affine.table, nullptr, norm.affine.relu, out});
  });
}

void apply_affine(Context& context, const Table& table, Data x, const Affine& affine, Data other,
                  Data bias, Data out) {
  dispatch(table.dtype, [&]<class T>() {
    map_rows(context, table.rows, table.width,
             Apply<T>{x, other, affine.table, bias, affine.relu, out});
  });
}

void affine_gradient(Context& context, const Table& table, Data x, const Affine& affine, Data grad,
                     Data out) {
  dispatch(table.dtype, [&]<class T>() {
    reduce_columns(context, table.rows, table.width,
                   AffineGradient<T>{x, grad, affine.table, affine.relu, out});
  });
}

void column_sums(Context& context, const Table& table, Data x, Data out) {
  affine_gradient(context, table, {}, {}, x, out);
}

void normalisation_gradients(Context& context, const Normalisation& norm, Data first, Data second,
                             Data grad_weight, Data grad_bias, Data correction) {
  with_scalar(norm.z.dtype, [&]<class S>() {
    for_each(
        context, norm.z.width,
        NormalisationGradients<S>::of(norm, first, second, grad_weight, grad_bias, correction));
  });
}

void write_upstream(Context& context, const Table& table, const Upstream& upstream, Data out) {
  dispatch(table.dtype, [&]<class T>() {
    map_rows(context, table.rows, table.width, WriteUpstream<T>{ProductGradient<T>(upstream), out});
  });
}

void normalise_backward(Context& context, const Normalisation& norm, const Upstream& upstream,
                        Data grad_affine, Data grad_weight, Data grad_bias, Data out) {
  dispatch(norm.z.dtype, [&]<class T>() {
    const int64_t rows = norm.z.rows, width = norm.z.width;
    Acc<T>* sums = upstream.finished ? context.scratch<Acc<T>>(3 * width) : nullptr;
    const AffineGradient<T> reduce{upstream.z, upstream.grad, norm.affine.table, norm.affine.relu,
                                   sums};
    const auto each = NormalisationGradients<Acc<T>>::of(norm, {sums}, grad_affine, grad_weight,
                                                         grad_bias, upstream.correction);
    const WriteUpstream<T> map{ProductGradient<T>(upstream), out};
    if (sums && out.given()) return reduce_then_map(context, rows, width, reduce, each, map);
    if (sums) reduce_columns(context, rows, width, reduce);
    for_each(context, width, each);
    if (out.given()) map_rows(context, rows, width, map);
  });
}

#ifdef GNNOPS_CUDA
const Tiles* tiles() { return nullptr; }
#endif

}  // namespace gnnops
