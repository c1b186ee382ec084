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
  // While a graph is read a tile of each row at a time, the next one is fetched in order.
  const T *ahead_a = nullptr, *ahead_b = nullptr, *ahead_out = nullptr;

  static GNNOPS_INLINE void fetch(const T*& ahead) {
    __builtin_prefetch(ahead, 0, 2);
    ahead += L::kStep;
  }

  // Copies a tile of rows start + x * across + l * along into strips of kSide values of x. Rows
  // in the tensor lie a power of two apart, which would leave most cache sets unused.
  static const T* gather(const L lanes, const T* table, int64_t start, int64_t across,
                         int64_t along, int64_t count, int64_t depth, V* panel, const T* ahead) {
    for (int64_t first = 0; first < count; first += kSide) {
      for (int64_t l = 0; l < depth; ++l) {
        GNNOPS_UNROLL
        for (int x = 0; x < kSide; ++x) {
          fetch(ahead);
          *panel++ =
              lanes.load(table, start + std::min(first + x, count - 1) * across + l * along).at[0];
        }
      }
    }
    return ahead;
  }

  void run(const Item& item) {
    const int64_t next = (item.start + item.n * item.n) * op.width;
    ahead_a = static_cast<const T*>(op.a) + next, ahead_b = static_cast<const T*>(op.b) + next;
    ahead_out = out + next;
    for (int64_t tile = 0; tile < L::tiles(op.width); ++tile) run(item, L(op.width, tile));
  }

  void run(const Item& item, const L lanes) {
    const auto [start, n, top, left] = item;
    const int64_t height = std::min(kBlock, n - top), length = std::min(kBlock, n - left);
    const int64_t a_across = op.transpose_a ? 1 : n, a_along = op.transpose_a ? n : 1;
    const int64_t b_across = op.transpose_b ? n : 1, b_along = op.transpose_b ? 1 : n;
    for (int64_t l = 0; l < n; l += kDepth) {
      const int64_t depth = std::min(kDepth, n - l);
      ahead_a = gather(lanes, op.a, start + top * a_across + l * a_along, a_across, a_along, height,
                       depth, panel_a, ahead_a);
      ahead_b = gather(lanes, op.b, start + left * b_across + l * b_along, b_across, b_along,
                       length, depth, panel_b, ahead_b);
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
             int64_t length) {
    const T* ahead = ahead_out;
    for (int i = 0; i < std::min<int64_t>(kSide, height); ++i) {
      for (int j = 0; j < std::min<int64_t>(kSide, length); ++j) {
        fetch(ahead);
        lanes.store(out, row + i * n + j, typename L::Values{block[i * kSide + j]});
      }
    }
    ahead_out = ahead;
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
  // Large graphs go first, so that threads finish together. Small ones stay in their order.
  std::ranges::stable_sort(items, std::greater{}, [](const Item& item) { return item.n / kBlock; });
  const int64_t tasks = std::min<int64_t>(items.size(), tasks_for(work));

  const bool narrow = op.width < (op.dtype == Dtype::kFloat64 ? kLanes<double> : kLanes<float>);
  dispatch(op.dtype, narrow, [&]<class T, bool kNarrow>() {
    using L = Lanes<T, 1, kNarrow>;
    constexpr int64_t kPanel = kBlock * kDepth, kEach = 2 * kPanel + kBlock * kBlock;
    auto* scratch = context.scratch<simd::Vector<Acc<T>>>(tasks * kEach);
    Work blocks("multiplying tuples", items.size(),
                std::min<int64_t>(items.size() / (4 * tasks + 1),
                                  kSlice / (work / (items.size() + 1) + 1)));
    blocks.run(tasks, [&](int64_t task) {
      auto* own = scratch + task * kEach;
      Worker<T, L> worker{op, out, own, own + kPanel, own + 2 * kPanel};
      while (const auto range = blocks.take()) {
        for (int64_t i = range->begin; i < range->end && blocks.going(); ++i) worker.run(items[i]);
      }
    });
  });
}

}  // namespace gnnops
