#include "common/binding.h"

#include "embed/embed.h"

namespace gnnops {
namespace {

// `starts` and `limits` are trusted, as a plan's entries are.
Labels checked_labels(Call& call, const Tensor& like, const Tensor& label, const Tensor& starts,
                      const Tensor& limits) {
  GNNOPS_CHECK(
      like.dim() == 2 && accumulator_type(feature_dtype(like, "weight")) == like.scalar_type(),
      "weight must be a matrix of float32 or float64");
  GNNOPS_CHECK(label.dim() == 2, "label must have shape [rows, columns]");
  return {call.input(label, "label", ScalarType::Long, {label.size(0), starts.numel()}),
          call.input(starts, "starts", ScalarType::Long, {starts.numel()}),
          call.input(limits, "limits", ScalarType::Long, {starts.numel()}), label.size(0),
          starts.numel()};
}

Tensor embed(const Tensor& weight, const Tensor& bias, const Tensor& label, const Tensor& starts,
             const Tensor& limits) {
  Call call(weight, "weight");
  const Labels labels = checked_labels(call, weight, label, starts, limits);
  const ScalarType dtype = weight.scalar_type();
  const int64_t width = weight.size(1);
  const Data table = call.input(weight, "weight", dtype, shape_of(weight));
  const Data offset = call.input(bias, "bias", dtype, {width});
  const Tensor out = call.output({labels.rows, width}, dtype);
  embed_forward(call, feature_dtype(weight, "weight"), labels, width, table, offset, data_of(out));
  return out;
}

// The gradient of weight, with that of bias as a last row.
Tensor embed_backward(const Tensor& grad, const Tensor& weight, const Tensor& label,
                      const Tensor& starts, const Tensor& limits) {
  Call call(weight, "weight");
  const Labels labels = checked_labels(call, weight, label, starts, limits);
  const int64_t entries = weight.size(0), width = weight.size(1);
  const Data upstream = call.input(grad, "grad", weight.scalar_type(), {labels.rows, width});
  const Tensor out = call.output({entries + 1, width}, weight.scalar_type());
  embed_gradients(call, feature_dtype(weight, "weight"), labels, width, entries, upstream,
                  data_of(out));
  return out;
}

GNNOPS_REGISTER(embed);
GNNOPS_REGISTER(embed_backward);

}  // namespace
}  // namespace gnnops
