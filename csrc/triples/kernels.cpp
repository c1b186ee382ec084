// The sum over triples and its gradients, for every back end.
#include "common/loops.h"
#include "common/reducers.h"
#include "triples/triples.h"

namespace gnnops {
namespace {

template <class T>
struct Message {
  const T *a, *b;
  const Acc<T>* weight;
  const int32_t *first, *second;
  int32_t no_first, no_second;
  bool multiply, relu;

  explicit Message(const TripleSum& op)
      : a(op.a),
        b(op.b),
        weight(op.weight),
        first(op.first.rows),
        second(op.second.rows),
        no_first(op.first.groups.rows - 1),
        no_second(op.second.groups.rows - 1),
        multiply(op.multiply),
        relu(op.relu) {}

  template <class L>
  GNNOPS_INLINE auto combined(const L& lanes, int32_t i, int32_t j) const {
    const auto x = lanes.load(a, i);
    if (!b) return x;
    const auto y = lanes.load(b, j);
    return multiply ? x * y : x + y;
  }
};

// The triples of a row lie close together in their tables, so nothing is prefetched.
template <class Element>
struct TripleTerms {
  using T = Element;
  const int32_t* order;
  Message<T> m;
  T* out;

  template <class L>
  GNNOPS_INLINE void prefetch(const L&, int64_t) const {}

  template <class L>
  GNNOPS_INLINE Sum<L> term(const L& lanes, int64_t, int64_t position) const {
    const int32_t i = m.first[order[position]], j = m.second[order[position]];
    if (j == m.no_second) return {lanes.load(m.a, i)};
    if (i == m.no_first) return m.b ? Sum<L>{lanes.load(m.b, j)} : Sum<L>{};
    auto value = m.combined(lanes, i, j);
    if (m.relu) value = relu(value);
    return {m.weight ? value * m.weight[j] : value};
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, int64_t row, const Sum<L>& state) const {
    lanes.store(out, row, state.value);
  }
};

template <class Element>
struct TripleGradient {
  using T = Element;
  const int32_t *order, *target;
  Message<T> m;
  Operand operand;
  int64_t rows;
  const T* grad;
  T* out;
  Acc<T>* wide_out;

  template <class L>
  GNNOPS_INLINE void prefetch(const L&, int64_t) const {}

  template <class L>
  GNNOPS_INLINE Sum<L> term(const L& lanes, int64_t row, int64_t position) const {
    if (row == rows) return {};
    const int32_t triple = order[position], i = m.first[triple], j = m.second[triple];
    auto value = lanes.load(grad, target[triple]);
    if (i == m.no_first || j == m.no_second) {
      return operand == Operand::kWeight ? Sum<L>{} : Sum<L>{value};
    }
    if (m.relu || operand == Operand::kWeight) {
      const auto inner = m.combined(lanes, i, j);
      if (operand == Operand::kWeight) return {value * (m.relu ? relu(inner) : inner)};
      value = relu_gradient(inner, m.weight ? value * m.weight[j] : value);
    } else if (m.weight) {
      value = value * m.weight[j];
    }
    if (!m.multiply || !m.b) return {value};
    return {value * (operand == Operand::kA ? lanes.load(m.b, j) : lanes.load(m.a, i))};
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, int64_t row, const Sum<L>& state) const {
    if (row == rows) return;
    operand == Operand::kWeight ? lanes.store(wide_out, row, state.value)
                                : lanes.store(out, row, state.value);
  }
};

}  // namespace

void sum_triples(Context& context, const TripleSum& op, Data out) {
  dispatch(op.dtype, [&]<class T>() {
    const Adjacency& groups = op.target.groups;
    reduce_rows(context, groups, op.width, TripleTerms<T>{groups.neighbours, Message<T>(op), out});
  });
}

void triple_gradient(Context& context, const TripleSum& op, Operand operand, Data grad, Data out) {
  dispatch(op.dtype, [&]<class T>() {
    const Adjacency& groups = (operand == Operand::kA ? op.first : op.second).groups;
    reduce_rows(context, groups, op.width,
                TripleGradient<T>{groups.neighbours, op.target.rows, Message<T>(op), operand,
                                  groups.rows - 1, grad, out, out});
  });
}

}  // namespace gnnops
