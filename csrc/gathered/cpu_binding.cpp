#include "common/binding.h"
#include "gathered/gathered.h"

namespace gnnops {
namespace {

Dtype product_dtype(const Tensor& x) {
  const Dtype dtype = feature_dtype(x, "x");
  GNNOPS_CHECK(accumulator_type(dtype) == x.scalar_type(), "x must be float64 or float32");
  return dtype;
}

Rows rows_of(Call& call, const Tensor& tensor, const char* name, const Tensor& like) {
  GNNOPS_CHECK(tensor.dim() == 3, name, " must have three dimensions");
  return {call.input(tensor, name, like.scalar_type(), with_rows(tensor, like.size(0))),
          tensor.size(1), tensor.size(2)};
}

// Its numbers are trusted, as a plan's are.
Entries entries_of(Call& call, const Tensor& table) {
  GNNOPS_CHECK(table.dim() == 3, "a pattern's table must have three dimensions");
  return {call.input(table, "pattern", ScalarType::Int, with_rows(table, 2)), table.size(1),
          table.size(2)};
}

Tensor gathered_matmul(const Tensor& x, const Tensor& weight, const Tensor& by_output,
                       const Tensor& by_input, const Tensor& by_weight) {
  Call call(x, "x");
  const Dtype dtype = product_dtype(x);
  const Rows from = rows_of(call, x, "x", x);
  const Entries entries = entries_of(call, by_output);
  GNNOPS_CHECK(from.positions == entries_of(call, by_input).rows, "x does not fit the pattern");
  const int64_t width = weight.size(-1);
  const Data matrices = call.input(weight, "weight", x.scalar_type(),
                                   {entries_of(call, by_weight).rows, from.width, width});
  const Tensor out = call.output({x.size(0), entries.rows, width}, x.scalar_type());
  gathered_product(call, dtype, x.size(0), from, matrices, entries,
                   {data_of(out), entries.rows, width});
  return out;
}

Tensor gathered_gram(const Tensor& x, const Tensor& y, const Tensor& by_output,
                     const Tensor& by_input, const Tensor& by_weight) {
  Call call(x, "x");
  const Dtype dtype = product_dtype(x);
  const Rows a = rows_of(call, x, "x", x), b = rows_of(call, y, "y", x);
  GNNOPS_CHECK(a.positions == entries_of(call, by_input).rows &&
                   b.positions == entries_of(call, by_output).rows,
               "x and y do not fit the pattern");
  const Entries entries = entries_of(call, by_weight);
  const Tensor out = call.output({entries.rows, a.width, b.width}, x.scalar_type());
  gathered_outer(call, dtype, x.size(0), a, b, entries, data_of(out));
  return out;
}

Tensor mix(const Tensor& x, const Tensor& matrix) {
  Call call(x, "x");
  const Dtype dtype = product_dtype(x);
  const Rows from = rows_of(call, x, "x", x);
  const int64_t rows = matrix.size(0);
  const Data factors = call.input(matrix, "matrix", x.scalar_type(), {rows, from.positions});
  const Tensor out = call.output({x.size(0), rows, from.width}, x.scalar_type());
  mix_positions(call, dtype, x.size(0), from, factors, {data_of(out), rows, from.width});
  return out;
}

GNNOPS_REGISTER(gathered_matmul);
GNNOPS_REGISTER(gathered_gram);
GNNOPS_REGISTER(mix);

}  // namespace
}  // namespace gnnops
