#include "common/binding.h"

#include "triples/triples.h"

// The nine tensors of gnnops.plans.triples.Triples.
#define GNNOPS_TRIPLES_PARAMETERS                                                             \
  const Tensor &t_offsets, const Tensor &t_order, const Tensor &t, const Tensor &i_offsets,   \
      const Tensor &i_order, const Tensor &i, const Tensor &j_offsets, const Tensor &j_order, \
      const Tensor &j
#define GNNOPS_TRIPLE_SUM(call)                                   \
  checked(call, a, b, weight, place(call, t_offsets, t_order, t), \
          place(call, i_offsets, i_order, i), place(call, j_offsets, j_order, j), multiply, relu)

namespace gnnops {
namespace {

Place place(Call& call, const Tensor& offsets, const Tensor& order, const Tensor& rows) {
  const Adjacency groups = call.adjacency(offsets, order, rows);
  return {{groups.offsets, groups.neighbours, groups.neighbours, groups.rows, groups.size},
          groups.edges};
}

TripleSum checked(Call& call, const Tensor& a, const OptionalTensor& b,
                  const OptionalTensor& weight, Place target, Place first, Place second,
                  bool multiply, bool relu) {
  const Dtype dtype = feature_dtype(a, "x");
  GNNOPS_CHECK(first.groups.rows > 0 && second.groups.rows > 0 &&
                   first.groups.size == target.groups.size &&
                   second.groups.size == target.groups.size,
               "the three places must list the same triples");
  const int64_t seconds = second.groups.rows - 1;
  return {
      .dtype = dtype,
      .width = width_of(a),
      .target = target,
      .first = first,
      .second = second,
      .a = call.input(a, "x", a.scalar_type(), with_rows(a, first.groups.rows - 1)),
      .b = call.input(b, "edge_attr", a.scalar_type(), with_rows(a, seconds)),
      .weight = call.input(weight, "edge_weight", accumulator_type(dtype), {seconds}),
      .multiply = multiply,
      .relu = relu,
  };
}

Tensor triple_sum(const Tensor& a, const OptionalTensor& b, const OptionalTensor& weight,
                  GNNOPS_TRIPLES_PARAMETERS, bool multiply, bool relu) {
  Call call(a, "x");
  const TripleSum op = GNNOPS_TRIPLE_SUM(call);
  const Tensor out = call.output(with_rows(a, op.target.groups.rows), a.scalar_type());
  sum_triples(call, op, data_of(out));
  return out;
}

Tensor triple_sum_backward(const Tensor& grad, const Tensor& a, const OptionalTensor& b,
                           const OptionalTensor& weight, GNNOPS_TRIPLES_PARAMETERS, bool multiply,
                           bool relu, int64_t operand) {
  Call call(a, "x");
  const TripleSum op = GNNOPS_TRIPLE_SUM(call);
  GNNOPS_CHECK(operand >= 0 && operand <= 2, "operand must be 0, 1 or 2");
  const Data upstream =
      call.input(grad, "grad", a.scalar_type(), with_rows(a, op.target.groups.rows));
  const auto which = static_cast<Operand>(operand);
  const int64_t rows = (which == Operand::kA ? op.first : op.second).groups.rows - 1;
  const ScalarType dtype = which == Operand::kWeight ? accumulator_type(op.dtype) : a.scalar_type();
  const Tensor out = call.output(with_rows(a, rows), dtype);
  triple_gradient(call, op, which, upstream, data_of(out));
  return out;
}

GNNOPS_REGISTER(triple_sum);
GNNOPS_REGISTER(triple_sum_backward);

}  // namespace
}  // namespace gnnops
