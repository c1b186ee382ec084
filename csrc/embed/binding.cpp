#include "common/binding.h"

#include "embed/checked_labels.h"

namespace gnnops {
namespace {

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

GNNOPS_REGISTER(embed);

}  // namespace
}  // namespace gnnops
