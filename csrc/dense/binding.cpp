#include "common/binding.h"

#include "dense/dense.h"
#include "tuple/checked_space.h"

namespace gnnops {
namespace {

// What all three ops take. The tensors that are given choose the steps.
#define DENSE_PARAMETERS                                                                           \
  const Tensor &x, const OptionalTensor &x_affine, const OptionalTensor &weight,                   \
      const OptionalTensor &extra, const OptionalTensor &extra_weight, const OptionalTensor &bias, \
      const OptionalTensor &norm_weight, const OptionalTensor &norm_bias,                          \
      const OptionalTensor &row_weight, const OptionalTensor &own,                                 \
      const OptionalTensor &in_offsets, const OptionalTensor &in_sources,                          \
      const OptionalTensor &out_offsets, const OptionalTensor &out_targets,                        \
      const OptionalTensor &ptr, const OptionalTensor &starts, const OptionalTensor &by_output,    \
      bool x_relu, bool relu, bool finish, double eps
#define DENSE_ARGUMENTS                                                                       \
  x, x_affine, weight, extra, extra_weight, bias, norm_weight, norm_bias, row_weight, own,    \
      in_offsets, in_sources, out_offsets, out_targets, ptr, starts, by_output, x_relu, relu, \
      finish, eps

using Source = Product::Source;

struct Block {
  Table input, output;
  ScalarType features, scalars;
  Product product;  // its pointers are floats only if `tiled`
  Data x, bias;
  Normalisation norm;
  bool tiled;

  Shape shape() const { return {output.rows, output.width}; }
};

Block checked(Call& call, DENSE_PARAMETERS) {
  const Dtype dtype = feature_dtype(x, "x");
  GNNOPS_CHECK(x.dim() == 2, "x must have shape [rows, channels], not ", describe(shape_of(x)));
  GNNOPS_CHECK(!weight || weight->dim() == (by_output ? 3 : 2), "weight must be a matrix, not ",
               describe(shape_of(*weight)));
  GNNOPS_CHECK(!extra || extra->dim() == 2, "extra must have shape [rows, channels]");
  GNNOPS_CHECK(weight || !(extra || bias || (x_affine && norm_weight)), "weight is missing");
  GNNOPS_CHECK(weight || x_affine || norm_weight, "the block has no step");
  GNNOPS_CHECK(extra.has_value() == extra_weight.has_value(), "extra and extra_weight go together");
  GNNOPS_CHECK(norm_weight.has_value() == norm_bias.has_value(), "norm_weight needs norm_bias");
  const ScalarType features = x.scalar_type(), scalars = accumulator_type(dtype);
  const int64_t rows = x.size(0), inputs = x.size(1), extras = extra ? extra->size(1) : 0;
  const int64_t outputs = !weight ? inputs : weight->size(by_output ? 2 : 0);
  Block block{};
  block.input = {dtype, rows, inputs}, block.output = {dtype, rows, outputs};
  block.features = features, block.scalars = scalars;
  block.tiled = weight && dtype == Dtype::kFloat32 && tiles();

  Product& op = block.product;
  op.source = by_output ? Source::kPattern
              : starts  ? Source::kTupleSums
              : own     ? Source::kSums
                        : Source::kRows;
  GNNOPS_CHECK(op.source == Source::kRows || (block.tiled && !extra && !(op.sums() && x_affine)),
               "only a float32 product of x alone, on AVX2 or AVX-512, reads through a structure");
  op.rows = rows, op.inputs = inputs, op.extras = extras, op.outputs = outputs;
  Shape matrix{outputs, inputs};
  if (op.sums()) {
    GNNOPS_CHECK(in_offsets && in_sources && out_offsets && out_targets, "graph is missing");
    op.plan = {call.adjacency(*in_offsets, *in_sources, *in_sources),
               call.adjacency(*out_offsets, *out_targets, *out_targets)};
    int64_t expected = op.plan.incoming.rows;
    if (starts) {
      op.space = checked_space(call, ptr.value(), *starts);
      matrix[1] *= 1 + op.space.k;
      expected = op.space.starts_of(op.space.k)[op.space.graphs];
    }
    GNNOPS_CHECK(rows == expected && op.plan.incoming.rows == op.plan.outgoing.rows, "x must have ",
                 expected, " rows, not ", rows);
    op.own = call.input(own, "eps", scalars, {1});
  } else if (by_output) {
    GNNOPS_CHECK(by_output->dim() == 3 && by_output->size(1) > 0 && rows % by_output->size(1) == 0,
                 "x does not fit the pattern");
    op.positions = by_output->size(1), op.matrices = weight->size(0);
    op.by_output = {call.input(by_output, "pattern", ScalarType::Int, with_rows(*by_output, 2)),
                    op.positions, by_output->size(2)};
    for (int64_t q = 0; q < op.positions; ++q) {
      op.by_output.each(q, [&](int64_t p, int64_t w) {
        GNNOPS_CHECK(p < op.positions && w < op.matrices, "weight does not fit the pattern");
      });
    }
    matrix = {op.matrices, inputs, outputs};
  }
  op.x = block.x = call.input(x, "x", features, {rows, inputs});
  op.affine = {call.input(x_affine, "x_affine", scalars, {3, inputs}), x_relu};
  op.weight = call.input(weight, "weight", features, matrix);
  op.extra = call.input(extra, "extra", features, {rows, extras});
  op.extra_weight = call.input(extra_weight, "extra_weight", features, {outputs, extras});
  op.bias = block.bias = call.input(bias, "bias", scalars, {outputs});
  block.norm = {.z = block.output,
                .weight = call.input(norm_weight, "norm_weight", scalars, {outputs}),
                .bias = call.input(norm_bias, "norm_bias", scalars, {outputs}),
                .row_weight = call.input(row_weight, "row_weight", scalars, {rows}),
                .moments = {},
                .affine = {{}, relu && finish},
                .eps = eps,
                .of_batch = true};
  return block;
}

// PyTorch's product, which is cuBLAS on a GPU. Autocast leaves the form with `out` alone.
void multiply(const Tensor& a, const Tensor& b, const Tensor& out) {
  using torch::stable::detail::from;
  std::array<StableIValue, 3> stack{from(a), from(b), from(out)};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::mm", "out", stack.data(), TORCH_ABI_VERSION));
  torch::stable::detail::to<Tensor>(stack[0]);
}

Tensor transposed(const Tensor& matrix) { return torch::stable::transpose(matrix, 0, 1); }

Tensor normalised_input(Call& call, const Block& block, const Tensor& x) {
  if (!block.product.affine.table.given()) return x;
  const Tensor out = call.output(shape_of(x), block.features);
  apply_affine(call, block.input, block.x, block.product.affine, {}, {}, data_of(out));
  return out;
}

Tensor library_product(Call& call, const Block& block, const Tensor& x, const Tensor& weight,
                       const OptionalTensor& extra, const OptionalTensor& extra_weight) {
  const auto term = [&](const Tensor& rows, const Tensor& matrix) {
    const Tensor out = call.output(block.shape(), block.features);
    multiply(rows, transposed(matrix), out);
    return out;
  };
  const Tensor first = term(normalised_input(call, block, x), weight);
  if (!extra && !block.bias.given()) return first;
  const OptionalTensor second = extra ? OptionalTensor(term(*extra, *extra_weight)) : std::nullopt;
  const Tensor sum = call.output(block.shape(), block.features);
  apply_affine(call, block.output, data_of(first), {}, second ? data_of(*second) : Data{},
               block.bias, data_of(sum));
  return sum;
}

// The result, its affine map, z and its moments. With `finish` the result is normalised; without,
// it is z itself, or empty if that is x. The third has z only for the gradient of a finished block.
using Results = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// With `batches`, the running moments follow the batch's. Without, any that are given replace them.
Results dense_tracking(DENSE_PARAMETERS, const OptionalTensor& residual,
                       const OptionalTensor& running_mean, const OptionalTensor& running_var,
                       bool keep, const OptionalTensor& batches, double momentum) {
  Call call(x, "x");
  Block block = checked(call, DENSE_ARGUMENTS);
  GNNOPS_CHECK(!residual || (norm_weight && finish), "residual needs a finished normalisation");
  GNNOPS_CHECK(running_mean.has_value() == running_var.has_value(), "running_var is missing");
  const int64_t width = block.output.width;
  for (const OptionalTensor* buffer : {&running_mean, &running_var}) {
    GNNOPS_CHECK(!batches || (*buffer && (*buffer)->is_contiguous()),
                 "running_mean and running_var must be contiguous");
  }
  const Running running{call.input(running_mean, "running_mean", block.scalars, {width}),
                        call.input(running_var, "running_var", block.scalars, {width}),
                        call.input(batches, "num_batches_tracked", ScalarType::Long, {}), momentum};
  const Data added = call.input(residual, "residual", block.features, block.shape());
  const Shape table{norm_weight ? 3 : 0, width};
  const Tensor affine = call.output(table, block.scalars),
               moments = call.output(table, block.scalars);
  const Tensor nothing = call.output({0, width}, block.features);
  Normalisation& norm = block.norm;
  norm.moments = data_of(moments), norm.affine.table = data_of(affine);
  norm.of_batch = batches || !running_mean;
  const bool measured = norm_weight && norm.of_batch;
  if (norm_weight && !measured) find_affine(call, norm, running);

  OptionalTensor z;
  if (block.tiled) {
    // With its map known beforehand, a block that needs no gradient takes one pass.
    const bool folded = norm_weight && !measured && finish && !keep;
    z = call.output(block.shape(), block.features);
    tiles()->forward(call, block.product, measured ? &norm : nullptr,
                     folded ? norm.affine : Affine{}, folded ? added : Data{}, data_of(*z));
    if (folded) return {*z, affine, nothing, moments};
  } else if (weight) {
    z = library_product(call, block, x, *weight, extra, extra_weight);
  } else if (x_affine) {
    z = call.output(block.shape(), block.features);
    apply_affine(call, block.input, block.x, block.product.affine, {}, {}, data_of(*z));
  }
  const Data values = z ? data_of(*z) : block.x;
  const bool at_once = measured && finish && !block.tiled;
  if (measured && !at_once) {
    if (!block.tiled) find_moments(call, norm, values);
    find_affine(call, norm, running);
  }
  if (!norm_weight || !finish) {
    return {z ? *z : call.output({0, width}, block.features), affine, nothing, moments};
  }
  const Tensor out = call.output(block.shape(), block.features);
  at_once ? normalise(call, norm, running, values, added, data_of(out))
          : apply_affine(call, block.output, values, norm.affine, added, {}, data_of(out));
  return {out, affine, z && keep ? *z : nothing, moments};
}

Results dense(DENSE_PARAMETERS, const OptionalTensor& residual, const OptionalTensor& running_mean,
              const OptionalTensor& running_var, bool keep) {
  return dense_tracking(DENSE_ARGUMENTS, residual, running_mean, running_var, keep, {}, 0);
}

// The gradients of the inputs that are given, in their order. Those of x, x_affine and extra come
// only with `for_input`, and those of the two matrices only with `for_weight`.
std::vector<Tensor> dense_backward(const OptionalTensor& grad, const OptionalTensor& grad_affine,
                                   const OptionalTensor& z, const OptionalTensor& affine,
                                   const OptionalTensor& moments, DENSE_PARAMETERS, bool of_batch,
                                   bool for_input, bool for_weight) {
  Call call(x, "x");
  Block block = checked(call, DENSE_ARGUMENTS);
  GNNOPS_CHECK(norm_weight ? affine && moments && (z || !weight) : grad.has_value(),
               "a result of the forward pass is missing");
  const Shape table{3, block.output.width};
  std::vector<Tensor> grads;
  const auto like = [&](const OptionalTensor& input, bool wanted = true) -> OptionalTensor {
    if (!input || !wanted) return {};
    return grads.emplace_back(call.output(shape_of(*input), input->scalar_type()));
  };
  const auto data = [](const OptionalTensor& tensor) { return tensor ? data_of(*tensor) : Data{}; };
  const OptionalTensor grad_x = like(x, for_input), grad_x_affine = like(x_affine, for_input);
  const OptionalTensor grad_weight = like(weight, for_weight), grad_extra = like(extra, for_input);
  const OptionalTensor grad_extra_weight = like(extra_weight, for_weight), grad_bias = like(bias);

  Upstream upstream;
  upstream.grad = call.input(grad, "grad", block.features, block.shape());
  OptionalTensor grad_z = grad;
  if (norm_weight) {
    Normalisation& norm = block.norm;
    norm.moments = call.input(moments, "moments", block.scalars, table);
    norm.affine.table = call.input(affine, "affine", block.scalars, table);
    upstream.z = weight ? call.input(z, "z", block.features, block.shape()) : block.x;
    upstream.affine = norm.affine, upstream.row_weight = norm.row_weight;
    upstream.finished = finish && grad;
    // There is room for either type.
    if (of_batch) upstream.correction = {call.scratch<double>(2 * block.output.width)};
    // Tiles compute the gradient of z as they read it.
    const bool stored = weight && (!block.tiled || block.product.sums() || bias);
    grad_z = stored   ? call.output(block.shape(), block.features)
             : weight ? OptionalTensor()
                      : grad_x;
    const Data for_scale = data(like(norm_weight)), for_shift = data(like(norm_bias));
    normalise_backward(call, norm, upstream,
                       call.input(grad_affine, "grad_affine", block.scalars, table), for_scale,
                       for_shift, data(grad_z));
    if (stored) {
      upstream = {};
      upstream.grad = data(grad_z);
    }
  }
  // The gradient of x, from that of its normalised rows.
  const auto through_input = [&](Data given) {
    const Affine& map = block.product.affine;
    affine_gradient(call, block.input, block.x, map, given, data(grad_x_affine));
    write_upstream(call, block.input, {given, block.x, map, true, {}, {}}, data(grad_x));
  };
  if (!weight) {
    if (for_input && x_affine) through_input(upstream.grad);
    return grads;
  }

  if (bias) column_sums(call, block.output, upstream.grad, data(grad_bias));
  if (block.tiled) {
    tiles()->backward(call, block.product, upstream,
                      {data(grad_x), data(grad_extra), data(grad_x_affine), data(grad_weight),
                       data(grad_extra_weight)});
    return grads;
  }
  if (grad_weight) multiply(transposed(*grad_z), normalised_input(call, block, x), *grad_weight);
  if (grad_extra_weight) multiply(transposed(*grad_z), *extra, *grad_extra_weight);
  if (grad_extra) multiply(*grad_z, *extra_weight, *grad_extra);
  if (grad_x) {
    const Tensor normalised = x_affine ? call.output(shape_of(x), block.features) : *grad_x;
    multiply(*grad_z, *weight, normalised);
    if (x_affine) through_input(data_of(normalised));
  }
  return grads;
}

GNNOPS_REGISTER(dense);
GNNOPS_REGISTER(dense_tracking);
GNNOPS_REGISTER(dense_backward);

}  // namespace
}  // namespace gnnops
