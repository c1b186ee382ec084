// The gradients of all entries are the column sums of a [rows, entries + 1, width] table that is
// never stored. That needs neither atomics nor a sort.
#include "common/loops.h"
#include "common/reducers.h"
#include "embed/embed.h"

namespace gnnops {
namespace {

template <class Element>
struct EntrySums {
  using T = Element;
  Labels labels;
  int64_t width, entries;
  const T* grad;
  T* out;

  template <class L>
  GNNOPS_INLINE Sum<L> term(const L& lanes, int64_t row) const {
    const int64_t entry = lanes.channel / width;
    const L within(width, L::tiles(lanes.channel % width));
    int uses = entry == entries;
    labels.each(row, [&](int64_t used) { uses += used == entry; });
    return {uses ? within.load(grad, row) * T(uses) : typename L::Values{}};
  }

  template <class L>
  GNNOPS_INLINE void finish(const L& lanes, const Sum<L>& state) const {
    lanes.store(out, 0, state.value);
  }
};

template <class T>
void gradients(Context& context, const Labels& labels, int64_t width, int64_t entries, Data grad,
               Data out) {
  context.aligned &= width * sizeof(T) % 16 == 0;  // no tile may lie across two entries
  reduce_columns(context, labels.rows, (entries + 1) * width,
                 EntrySums<T>{labels, width, entries, grad, out});
}

}  // namespace

void embed_gradients(Context& context, Dtype dtype, const Labels& labels, int64_t width,
                     int64_t entries, Data grad, Data out) {
  dtype == Dtype::kFloat64 ? gradients<double>(context, labels, width, entries, grad, out)
                           : gradients<float>(context, labels, width, entries, grad, out);
}

}  // namespace gnnops
