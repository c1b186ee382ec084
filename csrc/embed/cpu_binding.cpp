#include "common/binding.h"
#include "embed/checked_labels.h"

namespace gnnops {
namespace {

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

GNNOPS_REGISTER(embed_backward);

}  // namespace
}  // namespace gnnops
