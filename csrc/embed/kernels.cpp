#include "common/loops.h"
#include "embed/embed.h"

namespace gnnops {
namespace {

template <class Element>
struct Embed {
  using T = Element;
  Labels labels;
  const T *weight, *bias;
  T* out;

  template <class L>
  GNNOPS_INLINE void operator()(const L& lanes, int64_t row) const {
    typename L::Values sum{};
    labels.each(row, [&](int64_t entry) { sum = sum + lanes.load(weight, entry); });
    lanes.store(out, row, sum + lanes.load(bias, 0));
  }
};

}  // namespace

void embed_forward(Context& context, Dtype dtype, const Labels& labels, int64_t width, Data weight,
                   Data bias, Data out) {
  dtype == Dtype::kFloat64
      ? map_rows(context, labels.rows, width, Embed<double>{labels, weight, bias, out})
      : map_rows(context, labels.rows, width, Embed<float>{labels, weight, bias, out});
}

}  // namespace gnnops
