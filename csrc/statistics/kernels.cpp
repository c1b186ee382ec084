// Neighbourhood statistics and their gradients, for every back end.
#include "common/functions.h"
#include "common/loops.h"
#include "common/reducers.h"
#include "statistics/statistics.h"

namespace gnnops {
namespace {

// As in PyG, a variance up to this has a deviation of 0, where the root's slope is unbounded.
constexpr double kLeastVariance = 1e-5;

template <class T>
struct Message {
  const T *x, *attr;

  template <class L>
  GNNOPS_INLINE auto load(const L& lanes, int64_t source, int64_t edge) const {
    const auto value = lanes.load(x, source);
    return attr ? value + lanes.load(attr, edge) : value;
  }
};

template <class Element>
struct Forward {
  using T = Element;
  // A sum beside the running mean, which would turn infinity into NaN. Min is max of negations.
  template <class L>
  using State = Both<Both<Sum<L>, Moments<L>>, Both<Max<L>, Max<L>>>;
  Adjacency incoming;
  Message<T> message;
  const T* shift;
  Places places;
  T* out;
  Acc<T>* moments;
  int32_t* winners;

  template <class L>
  GNNOPS_INLINE void prefetch(const L& lanes, int64_t position) const {
    lanes.prefetch(message.x, incoming.neighbours[position]);
    if (message.attr) lanes.prefetch(message.attr, incoming.edges[position]);
  }

  template <class L>
  GNNOPS_INLINE State<L> term(const L& lanes, int64_t, int64_t position) const {
    const int32_t edge = incoming.edges[position];
    const auto value = message.load(lanes, incoming.neighbours[position], edge);
    const auto id = L::Ids::all(edge);
    return {{{value}, {value, {}, 1}}, {{value, id}, {value * Acc<T>(-1), id}}};
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, int64_t target, const State<L>& state) const {
    using Values = typename L::Values;
    const int32_t degree = incoming.degree(target);
    const Acc<T> share = Acc<T>(1) / Acc<T>(degree + (degree == 0));
    const Values sum = state.first.first.value, mean = state.first.second.mean;
    // An infinite message makes the variance NaN, wherever it comes in the row.
    const Values variance = state.first.second.squares * share + (mean - mean);
    const Values deviation = select(variance <= Acc<T>(kLeastVariance), {}, sqrt(variance));
    const Values offset = shift && degree ? lanes.load(shift, target) : Values{};
    const Max<L>&high = state.second.first, &low = state.second.second;
    const int64_t row = target * places.count;
    if (places.sum >= 0) lanes.store(out, row + places.sum, sum + offset * Acc<T>(degree));
    if (places.mean >= 0) lanes.store(out, row + places.mean, sum * share + offset);
    if (places.max >= 0) lanes.store(out, row + places.max, degree ? offset + high.value : offset);
    if (places.min >= 0) lanes.store(out, row + places.min, degree ? offset - low.value : offset);
    if (places.variance >= 0) lanes.store(out, row + places.variance, variance);
    if (places.deviation >= 0) lanes.store(out, row + places.deviation, deviation);

    const auto first = L::Ids::all(degree ? incoming.edges[incoming.offsets[target]] : -1);
    lanes.store(moments, 2 * target, sum * share);
    lanes.store(moments, 2 * target + 1, deviation);
    lanes.store(winners, 2 * target, select(high.winner < 0, first, high.winner));
    lanes.store(winners, 2 * target + 1, select(low.winner < 0, first, low.winner));
  }
};

template <class T>
struct Upstream {
  const T* grad;
  Places places;

  template <class L>
  GNNOPS_INLINE auto load(const L& lanes, int64_t target, int place) const {
    return place < 0 ? typename L::Values{} : lanes.load(grad, target * places.count + place);
  }
};

// Max and min aside, a message's gradient is affine in the message. This finds each target's two
// coefficients, so that an edge gathers those and not every statistic.
template <class Element>
struct Coefficients {
  using T = Element;
  Adjacency incoming;
  Upstream<T> upstream;
  const Acc<T>* moments;
  Acc<T>* coefficients;
  T* grad_shift;

  template <class L>
  GNNOPS_INLINE void operator()(const L& lanes, int64_t target) const {
    using Values = typename L::Values;
    const Places& places = upstream.places;
    const int32_t degree = incoming.degree(target);
    const Acc<T> share = Acc<T>(1) / Acc<T>(degree + (degree == 0));
    const Values sum = upstream.load(lanes, target, places.sum);
    const Values mean = upstream.load(lanes, target, places.mean);
    Values constant = sum + mean * share, slope{};
    if (places.variance >= 0 || places.deviation >= 0) {
      const Values deviation = lanes.load(moments, 2 * target + 1);
      const Values ratio = upstream.load(lanes, target, places.deviation) / deviation;
      slope = (upstream.load(lanes, target, places.variance) * Acc<T>(2) +
               select(deviation == Acc<T>(0), {}, ratio)) *
              share;
      constant = constant - slope * lanes.load(moments, 2 * target);
    }
    lanes.store(coefficients, 2 * target, constant);
    lanes.store(coefficients, 2 * target + 1, slope);
    if (!grad_shift) return;
    const Values total = sum * Acc<T>(degree) + mean + upstream.load(lanes, target, places.max) +
                         upstream.load(lanes, target, places.min);
    lanes.store(grad_shift, target, degree ? total : Values{});
  }
};

template <class Element>
struct SourceGradients {
  using T = Element;
  Adjacency outgoing;
  Message<T> message;
  Upstream<T> upstream;
  const Acc<T>* coefficients;
  const int32_t* winners;
  T *grad_x, *grad_attr;

  template <class L>
  GNNOPS_INLINE void prefetch(const L& lanes, int64_t position) const {
    const int64_t target = outgoing.neighbours[position];
    const Places& places = upstream.places;
    GNNOPS_UNROLL
    for (int side = 0; side < 2; ++side) {
      lanes.prefetch(coefficients, 2 * target + side);
      const int place = side ? places.min : places.max;
      if (place < 0) continue;
      lanes.prefetch(winners, 2 * target + side);
      lanes.prefetch(upstream.grad, target * places.count + place);
    }
  }

  template <class L>
  GNNOPS_INLINE auto term(const L& lanes, int64_t source, int64_t position) const {
    const int64_t target = outgoing.neighbours[position];
    const int32_t edge = outgoing.edges[position];
    const Places& places = upstream.places;
    auto grad = lanes.load(coefficients, 2 * target);
    if (places.variance >= 0 || places.deviation >= 0) {
      grad = grad + lanes.load(coefficients, 2 * target + 1) * message.load(lanes, source, edge);
    }
    GNNOPS_UNROLL
    for (int side = 0; side < 2; ++side) {
      const int place = side ? places.min : places.max;
      if (place < 0) continue;
      const auto won = lanes.load(winners, 2 * target + side) == edge;
      grad = select(won, grad + upstream.load(lanes, target, place), grad);
    }
    return after_loads([=, this, &lanes]() GNNOPS_ALWAYS {
      if (grad_attr) lanes.store(grad_attr, edge, grad);
      return Sum<L>{grad};
    });
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, int64_t source, const Sum<L>& state) const {
    lanes.store(grad_x, source, state.value);
  }
};

}  // namespace

void statistics_forward(Context& context, const Statistics& op, Data out) {
  dispatch(op.dtype, [&]<class T>() {
    const Adjacency& a = op.plan.incoming;
    reduce_rows(context, a, op.width,
                Forward<T>{a, {op.x, op.attr}, op.shift, op.places, out, op.moments, op.winners});
  });
}

void statistics_gradients(Context& context, const Statistics& op, Data grad, Data grad_x,
                          Data grad_attr, Data grad_shift) {
  dispatch(op.dtype, [&]<class T>() {
    const Adjacency &in = op.plan.incoming, &out = op.plan.outgoing;
    const Upstream<T> upstream{grad, op.places};
    auto* coefficients = context.scratch<Acc<T>>(2 * in.rows * op.width);
    map_rows(context, in.rows, op.width,
             Coefficients<T>{in, upstream, op.moments, coefficients, grad_shift});
    reduce_rows(context, out, op.width,
                SourceGradients<T>{
                    out, {op.x, op.attr}, upstream, coefficients, op.winners, grad_x, grad_attr});
  });
}

}  // namespace gnnops
