// Aggregation and its gradients, for every back end.
#include "aggregate/message.h"
#include "common/loops.h"
#include "common/reducers.h"

namespace gnnops {
namespace {

// Adds self_weight[row] * table[row].
template <class T>
struct SelfTerm {
  const Acc<T>* weight;
  int64_t stride;

  explicit SelfTerm(const Aggregation& op) : weight(op.self_weight), stride(op.self_stride) {}

  template <class L, class P>
  GNNOPS_INLINE P add(const L& lanes, const P& value, const T* table, int64_t row) const {
    return weight ? value + lanes.load(table, row) * weight[row * stride] : value;
  }
};

// One row for each target.
template <class Element, Form kForm, bool kSelects>
struct Forward {
  using T = Element;
  Adjacency incoming;
  Message<T, kForm> message;
  SelfTerm<T> self;
  bool mean;
  Acc<T> sign;  // min is max on negated messages
  int32_t* winner;
  T* out;

  template <class L>
  GNNOPS_INLINE void prefetch(const L& lanes, int64_t position) const {
    lanes.prefetch(message.x, incoming.neighbours[position]);
    message.prefetch_edge(lanes, incoming, position);
  }

  template <class L>
  GNNOPS_INLINE auto term(const L& lanes, int64_t, int64_t position) const {
    const int32_t edge = incoming.edges[position];
    const auto held = message.operands(lanes, incoming.neighbours[position], edge);
    const auto weight = message.weight_at(incoming, position);
    return after_loads([=, this]() GNNOPS_ALWAYS {
      if constexpr (kSelects) {
        return Max<L>{message.unweighted(held) * (weight * sign), L::Ids::all(edge)};
      } else {
        return Sum<L>{message.unweighted(held) * weight};
      }
    });
  }

  template <class L, class State>
  GNNOPS_INLINE void finish(const L& lanes, int64_t target, const State& state) const {
    const int32_t degree = incoming.degree(target);
    auto value = state.value;
    if constexpr (kSelects) {
      const auto first = L::Ids::all(degree ? incoming.edges[incoming.offsets[target]] : -1);
      lanes.store(winner, target, select(state.winner < 0, first, state.winner));
      value = degree ? value * sign : typename L::Values{};
    } else if (mean) {
      value = value / Acc<T>(degree + (degree == 0));
    }
    lanes.store(out, target, self.add(lanes, value, message.x, target));
  }
};

// The share of a target's gradient that reaches one of its edges.
template <class T, bool kSelects>
struct Upstream {
  Adjacency incoming;
  const T* grad;
  const int32_t* winner;
  bool mean;

  Upstream(const Aggregation& op, Data grad)
      : incoming(op.plan.incoming),
        grad(grad),
        winner(op.winner),
        mean(op.reduce == Reduce::kMean) {}

  GNNOPS_INLINE Acc<T> share(Acc<T> value, int64_t target) const {
    return !kSelects && mean ? quick_divide(value, Acc<T>(incoming.degree(target))) : value;
  }

  // `value` in the channels that `edge` won; exactly 0 elsewhere, whatever `value` holds.
  template <class L, class P>
  GNNOPS_INLINE P where_won(const L& lanes, int64_t target, int32_t edge, const P& value) const {
    return kSelects ? select(lanes.load(winner, target) == edge, value, P{}) : value;
  }
};

// One row for each source: a gather on the transposed plan, so no atomics.
template <class Element, Form kForm, bool kSelects>
struct FeatureGradients {
  using T = Element;
  Adjacency outgoing;
  Message<T, kForm> message;
  SelfTerm<T> self;
  Upstream<T, kSelects> upstream;
  T* grad_x;
  T* grad_attr;

  template <class L>
  GNNOPS_INLINE void prefetch(const L& lanes, int64_t position) const {
    const int32_t target = outgoing.neighbours[position];
    lanes.prefetch(upstream.grad, target);
    if (kSelects) lanes.prefetch(upstream.winner, target);
    if (message.kGeneral && grad_attr) lanes.prefetch(grad_attr, outgoing.edges[position]);
    message.prefetch_edge(lanes, outgoing, position);
  }

  template <class L>
  GNNOPS_INLINE auto term(const L& lanes, int64_t source, int64_t position) const {
    const int32_t target = outgoing.neighbours[position], edge = outgoing.edges[position];
    const auto share = upstream.share(message.weight_at(outgoing, position), target);
    const auto arrived = lanes.load(upstream.grad, target);
    const auto held = message.operands(
        lanes, source, edge, (message.kGeneral && message.rectify) || message.is_product());
    return after_loads([=, this, &lanes]() GNNOPS_ALWAYS {
      const auto grad = message.gated(held, arrived * share);
      const bool product = message.is_product();
      if (message.kGeneral && grad_attr) {
        lanes.store(grad_attr, edge,
                    upstream.where_won(lanes, target, edge, product ? grad * held.value : grad));
      }
      return Sum<L>{upstream.where_won(lanes, target, edge, product ? grad * held.feature : grad)};
    });
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, int64_t source, const Sum<L>& state) const {
    lanes.store(grad_x, source, self.add(lanes, state.value, upstream.grad, source));
  }
};

template <class Element, Form kForm, bool kSelects>
struct WeightGradient {
  using T = Element;
  Message<T, kForm> message;
  Upstream<T, kSelects> upstream;
  Acc<T>* grad_weight;

  template <class L>
  GNNOPS_INLINE void prefetch(const L& lanes, int64_t position) const {
    lanes.prefetch(message.x, upstream.incoming.neighbours[position]);
    if (message.kGeneral && message.attr)
      lanes.prefetch(message.attr, upstream.incoming.edges[position]);
  }

  template <class L>
  GNNOPS_INLINE auto term(const L& lanes, int64_t target, int64_t position) const {
    const int32_t edge = upstream.incoming.edges[position];
    const auto value = message.unweighted(lanes, upstream.incoming.neighbours[position], edge);
    return upstream.where_won(lanes, target, edge, value * lanes.load(upstream.grad, target));
  }

  GNNOPS_INLINE void finish(int64_t target, int64_t position, Acc<T> sum) const {
    grad_weight[upstream.incoming.edges[position]] = upstream.share(sum, target);
  }
};

// Calls f.operator()<T, kForm, kSelects>().
template <class F>
void specialise(const Aggregation& op, const F& f) {
  dispatch(op.dtype, op.selects(), [&]<class T, bool kSelects>() {
    // Weighted max and min are too rare to earn a form of their own.
    if (op.attr.given() || op.relu || (kSelects && op.weight.given())) {
      f.template operator()<T, Form::kGeneral, kSelects>();
    } else if (!op.weight.given()) {
      f.template operator()<T, Form::kPlain, kSelects>();
    } else if constexpr (!kSelects) {
      f.template operator()<T, Form::kWeighted, false>();
    }
  });
}

}  // namespace

void aggregate_forward(Context& context, const Aggregation& op, Data out) {
  specialise(op, [&]<class T, Form kForm, bool kSelects>() {
    reduce_rows(
        context, op.plan.incoming, op.width,
        Forward<T, kForm, kSelects>{op.plan.incoming, Message<T, kForm>(op), SelfTerm<T>(op),
                                    op.reduce == Reduce::kMean,
                                    Acc<T>(op.reduce == Reduce::kMin ? -1 : 1), op.winner, out});
  });
}

void aggregate_feature_gradients(Context& context, const Aggregation& op, Data grad, Data grad_x,
                                 Data grad_attr) {
  specialise(op, [&]<class T, Form kForm, bool kSelects>() {
    reduce_rows(context, op.plan.outgoing, op.width,
                FeatureGradients<T, kForm, kSelects>{op.plan.outgoing,
                                                     Message<T, kForm>(op),
                                                     SelfTerm<T>(op),
                                                     {op, grad},
                                                     grad_x,
                                                     grad_attr});
  });
}

void aggregate_weight_gradient(Context& context, const Aggregation& op, Data grad,
                               Data grad_weight) {
  specialise(op, [&]<class T, Form kForm, bool kSelects>() {
    dot_edges(context, op.plan.incoming, op.width,
              WeightGradient<T, kForm, kSelects>{Message<T, kForm>(op), {op, grad}, grad_weight});
  });
}

}  // namespace gnnops
