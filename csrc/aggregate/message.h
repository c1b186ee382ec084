// The value that an edge carries, and the path of a gradient back through it.
#pragma once

#include "aggregate/aggregate.h"
#include "common/pack.h"

namespace gnnops {

// What a message may have: nothing but x, a weight, or anything. Each is compiled apart, so that
// the common cases test for nothing on each edge.
enum class Form { kPlain, kWeighted, kGeneral };

// weight[e] * relu(x[u] <combine> attr[e])
template <class T, Form kForm>
struct Message {
  static constexpr bool kGeneral = kForm == Form::kGeneral;
  const T* x;
  const T* attr;
  const Acc<T>* weight;
  bool multiply, rectify;

  explicit Message(const Aggregation& op)
      : x(op.x), attr(op.attr), weight(op.weight), multiply(op.multiply), rectify(op.relu) {}

  GNNOPS_INLINE bool weighted() const {
    return kGeneral ? weight != nullptr : kForm == Form::kWeighted;
  }

  GNNOPS_INLINE Acc<T> weight_at(const Adjacency& a, int64_t position) const {
    return weighted() ? weight[a.edges[position]] : Acc<T>(1);
  }

  // An edge's rows. A GPU loads those of several edges before it computes with any.
  template <class P>
  struct Operands {
    P value, feature;
  };

  GNNOPS_INLINE bool is_product() const { return kGeneral && attr && multiply; }

  template <class L>
  GNNOPS_INLINE auto operands(const L& lanes, int64_t source, int64_t edge,
                              bool wanted = true) const {
    using P = typename L::Values;
    return Operands<P>{wanted ? lanes.load(x, source) : P{},
                       kGeneral && wanted && attr ? lanes.load(attr, edge) : P{}};
  }

  template <class P>
  GNNOPS_INLINE P combined(const Operands<P>& held) const {
    if (!kGeneral || !attr) return held.value;
    return multiply ? held.value * held.feature : held.value + held.feature;
  }

  template <class P>
  GNNOPS_INLINE P unweighted(const Operands<P>& held) const {
    return kGeneral && rectify ? relu(combined(held)) : combined(held);
  }
  template <class L>
  GNNOPS_INLINE auto unweighted(const L& lanes, int64_t source, int64_t edge) const {
    return unweighted(operands(lanes, source, edge));
  }

  // The gradient of `combined`, from that of `unweighted`.
  template <class L, class P>
  GNNOPS_INLINE P gated(const L& lanes, int64_t source, int64_t edge, const P& grad) const {
    return kGeneral && rectify ? gated(operands(lanes, source, edge), grad) : grad;
  }
  template <class P>
  GNNOPS_INLINE P gated(const Operands<P>& held, const P& grad) const {
    return kGeneral && rectify ? relu_gradient(combined(held), grad) : grad;
  }

  // The gradients of x and of attr, from that of `combined`.
  template <class L, class P>
  GNNOPS_INLINE P to_source(const L& lanes, int64_t edge, const P& grad) const {
    return kGeneral && attr && multiply ? grad * lanes.load(attr, edge) : grad;
  }
  template <class L, class P>
  GNNOPS_INLINE P to_attr(const L& lanes, int64_t source, const P& grad) const {
    return multiply ? grad * lanes.load(x, source) : grad;
  }

  template <class L>
  GNNOPS_INLINE void prefetch_edge(const L& lanes, const Adjacency& a, int64_t position) const {
    if (kGeneral && attr) lanes.prefetch(attr, a.edges[position]);
    if (weighted()) lanes.prefetch(weight + a.edges[position]);
  }
};

}  // namespace gnnops
