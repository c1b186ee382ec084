// The gated sum and its gradients, for every back end.
#include "common/functions.h"
#include "common/loops.h"
#include "common/reducers.h"
#include "gated/gated.h"

namespace gnnops {
namespace {

template <class L>
using TwoSums = Both<Sum<L>, Sum<L>>;

template <class T>
struct Gate {
  const T *value, *key, *query, *edge_value, *edge_key;

  explicit Gate(const GatedSum& op)
      : value(op.value),
        key(op.key),
        query(op.query),
        edge_value(op.edge_value),
        edge_key(op.edge_key) {}

  template <class L>
  struct Opened {
    typename L::Values gate, message, slope;
  };

  template <class L>
  GNNOPS_INLINE Opened<L> open(const L& lanes, int64_t target, int64_t source, int64_t edge) const {
    auto z = lanes.load(query, target) + lanes.load(key, source);
    auto content = lanes.load(value, source);
    if (edge_key) z = z + lanes.load(edge_key, edge);
    if (edge_value) content = content + lanes.load(edge_value, edge);
    const auto one = L::Values::all(Acc<T>(1));
    const auto gate = one / (one + exp(z * Acc<T>(-1))), message = gate * content;
    return {gate, message, message * (one - gate)};
  }

  template <class L>
  GNNOPS_INLINE void prefetch_edge(const L& lanes, int64_t edge) const {
    if (edge_key) lanes.prefetch(edge_key, edge);
    if (edge_value) lanes.prefetch(edge_value, edge);
  }
};

template <class Element>
struct Forward {
  using T = Element;
  Adjacency incoming;
  Gate<T> gate;
  T* out;
  Acc<T>* slope;

  template <class L>
  GNNOPS_INLINE void prefetch(const L& lanes, int64_t position) const {
    lanes.prefetch(gate.key, incoming.neighbours[position]);
    lanes.prefetch(gate.value, incoming.neighbours[position]);
    gate.prefetch_edge(lanes, incoming.edges[position]);
  }

  template <class L>
  GNNOPS_INLINE TwoSums<L> term(const L& lanes, int64_t target, int64_t position) const {
    const auto opened =
        gate.open(lanes, target, incoming.neighbours[position], incoming.edges[position]);
    return {{opened.message}, {opened.slope}};
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, int64_t target, const TwoSums<L>& state) const {
    lanes.store(out, target, state.first.value);
    lanes.store(slope, target, state.second.value);
  }
};

template <class Element>
struct QueryGradient {
  using T = Element;
  const T* grad;
  const Acc<T>* slope;
  T* grad_query;

  template <class L>
  GNNOPS_INLINE void operator()(const L& lanes, int64_t target) const {
    lanes.store(grad_query, target, lanes.load(grad, target) * lanes.load(slope, target));
  }
};

template <class Element>
struct SourceGradients {
  using T = Element;
  Adjacency outgoing;
  Gate<T> gate;
  const T* grad;
  T *grad_value, *grad_key, *grad_edge_value, *grad_edge_key;

  template <class L>
  GNNOPS_INLINE void prefetch(const L& lanes, int64_t position) const {
    lanes.prefetch(gate.query, outgoing.neighbours[position]);
    lanes.prefetch(grad, outgoing.neighbours[position]);
    gate.prefetch_edge(lanes, outgoing.edges[position]);
  }

  template <class L>
  GNNOPS_INLINE auto term(const L& lanes, int64_t source, int64_t position) const {
    const int32_t target = outgoing.neighbours[position], edge = outgoing.edges[position];
    const auto opened = gate.open(lanes, target, source, edge);
    const auto upstream = lanes.load(grad, target);
    const auto to_value = upstream * opened.gate, to_key = upstream * opened.slope;
    return after_loads([=, this, &lanes]() GNNOPS_ALWAYS {
      if (grad_edge_value) lanes.store(grad_edge_value, edge, to_value);
      if (grad_edge_key) lanes.store(grad_edge_key, edge, to_key);
      return TwoSums<L>{{to_value}, {to_key}};
    });
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, int64_t source, const TwoSums<L>& state) const {
    lanes.store(grad_value, source, state.first.value);
    lanes.store(grad_key, source, state.second.value);
  }
};

}  // namespace

void gated_forward(Context& context, const GatedSum& op, Data out, Data slope) {
  dispatch(op.dtype, [&]<class T>() {
    const Adjacency& a = op.plan.incoming;
    reduce_rows(context, a, op.width, Forward<T>{a, Gate<T>(op), out, slope});
  });
}

void gated_gradients(Context& context, const GatedSum& op, Data grad, Data slope,
                     const GatedGradients& grads) {
  dispatch(op.dtype, [&]<class T>() {
    map_rows(context, op.plan.incoming.rows, op.width, QueryGradient<T>{grad, slope, grads.query});
    const Adjacency& a = op.plan.outgoing;
    reduce_rows(context, a, op.width,
                SourceGradients<T>{a, Gate<T>(op), grad, grads.value, grads.key, grads.edge_value,
                                   grads.edge_key});
  });
}

}  // namespace gnnops
