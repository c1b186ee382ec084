// Each share of the rows adds into a table of its own, so the gradient needs no sort.
#include "common/loops.h"
#include "embed/embed.h"

namespace gnnops {
namespace {

template <class T>
void add_row(const T* from, int64_t width, T* to) {
  using V = simd::Vector<T>;
  int64_t c = 0;
  for (; c + kLanes<T> <= width; c += kLanes<T>) {
    simd::store(to + c, simd::load<V>(to + c) + simd::load<V>(from + c));
  }
  for (; c < width; ++c) to[c] += from[c];
}

template <class T>
void gradients(Context& context, const Labels& labels, int64_t width, int64_t entries,
               const T* grad, T* out) {
  const int64_t size = (entries + 1) * width, rows = labels.rows;
  const int64_t shares = std::clamp<int64_t>(rows / (1024 + 8 * entries), 1, 256);
  T* others = context.scratch<T>((shares - 1) * size);
  parallel_ranges(shares, rows / shares * width, [&](int64_t share, int64_t end) {
    for (; share < end; ++share) {
      T* table = share ? others + (share - 1) * size : out;
      std::fill_n(table, size, T{});
      for (int64_t r = rows * share / shares; r < rows * (share + 1) / shares; ++r) {
        const auto add = [&](int64_t entry) {
          add_row(grad + r * width, width, table + entry * width);
        };
        labels.each(r, add);
        add(entries);
      }
    }
  });
  for (int64_t share = 1; share < shares; ++share) add_row(others + (share - 1) * size, size, out);
}

}  // namespace

void embed_gradients(Context& context, Dtype dtype, const Labels& labels, int64_t width,
                     int64_t entries, Data grad, Data out) {
  dtype == Dtype::kFloat64 ? gradients<double>(context, labels, width, entries, grad, out)
                           : gradients<float>(context, labels, width, entries, grad, out);
}

}  // namespace gnnops
