// A blocked matrix product whose elements are SIMD vectors of channels.
#include <vector>

#include "common/loops.h"
#include "tuple_matmul/tuple_matmul.h"

namespace gnnops {
namespace {

constexpr int kSide = simd::kBytes == 64 ? 5 : 3;  // kSide² sums stay in registers
constexpr int64_t kBlock = 60, kDepth = 48;        // two panels and their sums fit in 1 MB

// A kBlock × kBlock part of one graph's result.
struct Item {
  int64_t start, n, top, left;
};

// sums[i, j] (+)= Σ_l a[l, i] * b[l, j]. It is a function of its own, so that nothing else takes
// its registers, and the half types share float's.
template <class V>
__attribute__((noinline)) void multiply_strips(const V* a, const V* b, int64_t depth, bool fresh,
                                               V* sums) {
  V held[kSide * kSide];
  GNNOPS_UNROLL
  for (int i = 0; i < kSide; ++i) {
    GNNOPS_UNROLL
    for (int j = 0; j < kSide; ++j) held[i * kSide + j] = fresh ? V{} : sums[i * kSide + j];
  }
  for (int64_t l = 0; l < depth; ++l, a += kSide, b += kSide) {
    GNNOPS_UNROLL
    for (int i = 0; i < kSide; ++i) {
      GNNOPS_UNROLL
      for (int j = 0; j < kSide; ++j) held[i * kSide + j] += a[i] * b[j];
    }
  }
  GNNOPS_UNROLL
  for (int i = 0; i < kSide; ++i) {
    GNNOPS_UNROLL
    for (int j = 0; j < kSide; ++j) sums[i * kSide + j] = held[i * kSide + j];
  }
}

template <class T, class L>
struct Worker {
  using V = simd::Vector<Acc<T>>;
  const TupleProduct& op;
  T* out;
  V *panel_a, *panel_b, *sums;

  // Copies a tile of rows start + x * across + l * along into strips of kSide values of x. Rows
  // in the tensor lie a power of two apart, which would leave most cache sets unused.
  static void gather(const L lanes, const T* table, int64_t start, int64_t across, int64_t along,
                     int64_t count, int64_t depth, V* panel) {
    for (int64_t first = 0; first < count; first += kSide) {
      for (int64_t l = 0; l < depth; ++l) {
        GNNOPS_UNROLL
        for (int x = 0; x < kSide; ++x) {
          *panel++ =
              lanes.load(table, start + std::min(first + x, count - 1) * across + l * along).at[0];
        }
      }
    }
  }

  void run(const Item& item, const L lanes) const {
    const auto [start, n, top, left] = item;
    const int64_t height = std::min(kBlock, n - top), length = std::min(kBlock, n - left);
    const int64_t a_across = op.transpose_a ? 1 : n, a_along = op.transpose_a ? n : 1;
    const int64_t b_across = op.transpose_b ? n : 1, b_along = op.transpose_b ? 1 : n;
    for (int64_t l = 0; l < n; l += kDepth) {
      const int64_t depth = std::min(kDepth, n - l);
      gather(lanes, op.a, start + top * a_across + l * a_along, a_across, a_along, height, depth,
             panel_a);
      gather(lanes, op.b, start + left * b_across + l * b_along, b_across, b_along, length, depth,
             panel_b);
      V* block = sums;
      for (int64_t i = 0; i < height; i += kSide) {
        for (int64_t j = 0; j < length; j += kSide) {
          multiply_strips(panel_a + i * depth, panel_b + j * depth, depth, l == 0, block);
          if (l + depth == n) {
            store(lanes, block, start + (top + i) * n + left + j, n, height - i, length - j);
          }
          if (n > kDepth) block += kSide * kSide;
        }
      }
    }
  }

  void store(const L lanes, const V* block, int64_t row, int64_t n, int64_t height,
             int64_t length) const {
    for (int i = 0; i < std::min<int64_t>(kSide, height); ++i) {
      for (int j = 0; j < std::min<int64_t>(kSide, length); ++j) {
        lanes.store(out, row + i * n + j, typename L::Values{block[i * kSide + j]});
      }
    }
  }
};

}  // namespace

void multiply_tuples(Context& context, const TupleProduct& op, Data out) {
  std::vector<Item> items;
  int64_t work = 0;
  for (int64_t graph = 0; graph < op.space.graphs; ++graph) {
    const int64_t n = Members(op.space, graph).n;
    for (int64_t top = 0; top < n; top += kBlock) {
      for (int64_t left = 0; left < n; left += kBlock) {
        items.push_back({op.space.starts_of(2)[graph], n, top, left});
      }
    }
    work += n * n * (n / 8 + 1) * op.width;
  }
  std::ranges::stable_sort(items, std::greater{}, &Item::n);  // so that threads finish together
  const int64_t tasks = std::min<int64_t>(items.size(), tasks_for(work));

  const bool narrow = op.width < (op.dtype == Dtype::kFloat64 ? kLanes<double> : kLanes<float>);
  dispatch(op.dtype, narrow, [&]<class T, bool kNarrow>() {
    using L = Lanes<T, 1, kNarrow>;
    constexpr int64_t kPanel = kBlock * kDepth, kEach = 2 * kPanel + kBlock * kBlock;
    auto* scratch = context.scratch<simd::Vector<Acc<T>>>(tasks * kEach);
    Work blocks("multiplying tuples", items.size());
    blocks.run(tasks, [&](int64_t task) {
      auto* own = scratch + task * kEach;
      const Worker<T, L> worker{op, out, own, own + kPanel, own + 2 * kPanel};
      while (const auto range = blocks.take()) {
        for (int64_t tile = 0; tile < L::tiles(op.width); ++tile)
          worker.run(items[range->begin], L(op.width, tile));
      }
    });
  });
}

}  // namespace gnnops
