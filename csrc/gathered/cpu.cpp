#include <bit>

#include "common/loops.h"
#include "gathered/gathered.h"

namespace gnnops {
namespace {

// A block of a product that fills the registers: 24 of 32 with AVX-512, else 12 of 16.
template <class L>
struct Block {
  using T = typename L::Scalar;
  static constexpr int kRows =
      std::min<int>((simd::kBytes == 64 ? 24 : 12) * simd::kBytes / sizeof(typename L::Values), 8);
  typename L::Values sums[kRows];

  // Adds a[i * across + k * along] * b[k * stride] for k below `depth`. Of the block's rows i only
  // `rows` may exist; the others repeat the last.
  GNNOPS_INLINE void add(const L& lanes, const T* a, int64_t across, int64_t along, int64_t rows,
                         const T* b, int64_t stride, int64_t depth) {
    int64_t offsets[kRows];
    GNNOPS_UNROLL
    for (int i = 0; i < kRows; ++i) offsets[i] = std::min<int64_t>(i, rows - 1) * across;
    for (int64_t k = 0; k < depth; ++k, a += along, b += stride) {
      const auto right = lanes.load(b, 0);
      GNNOPS_UNROLL
      for (int i = 0; i < kRows; ++i) sums[i] = sums[i] + right * a[offsets[i]];
    }
  }

  GNNOPS_INLINE void fill(const typename L::Values& value) {
    GNNOPS_UNROLL
    for (int i = 0; i < kRows; ++i) sums[i] = value;
  }

  GNNOPS_INLINE void merge(const Block& other) {
    GNNOPS_UNROLL
    for (int i = 0; i < kRows; ++i) sums[i] = sums[i] + other.sums[i];
  }

  GNNOPS_INLINE void store(const L& lanes, T* out, int64_t stride, int64_t rows) const {
    GNNOPS_UNROLL
    for (int i = 0; i < kRows; ++i)
      lanes.store(out + std::min<int64_t>(i, rows - 1) * stride, 0, sums[i]);
  }
};

template <class F>
void with_blocks(Dtype dtype, int64_t width, const F& f) {
  dtype == Dtype::kFloat64 ? with_lanes<double>(width, f) : with_lanes<float>(width, f);
}

// A multiply-add is about a sixteenth of the work that moving an element is.
int64_t cost_of(int64_t multiplications) { return multiplications / 16 + 1; }

}  // namespace

void gathered_product(Context&, Dtype dtype, int64_t count, const Rows& x, Data weight,
                      const Entries& entries, const Rows& out) {
  constexpr int64_t kChunk = 48;  // rows that go through one tile of the weights in turn
  const int64_t depth = x.width, width = out.width;
  const int64_t x_stride = x.positions * depth, out_stride = out.positions * width;
  with_blocks(dtype, width, [&]<class L>() {
    using T = typename L::Scalar;
    const T *from = x.data, *matrices = weight;
    T* to = out.data;
    parallel_ranges(
        count, cost_of(entries.length * depth * out_stride), [=](int64_t begin, int64_t end) {
          for (; begin < end; begin += kChunk) {
            for (int64_t i = 0; i < entries.rows * L::tiles(width); ++i) {
              const int64_t q = i / L::tiles(width);
              const L lanes(width, i % L::tiles(width));
              for (int64_t s = begin; s < std::min(end, begin + kChunk); s += Block<L>::kRows) {
                Block<L> block;
                block.fill({});
                entries.each(q, [&](int64_t p, int64_t w) GNNOPS_ALWAYS {
                  block.add(lanes, from + s * x_stride + p * depth, x_stride, 1, end - s,
                            matrices + w * depth * width, width, depth);
                });
                block.store(lanes, to + s * out_stride + q * width, out_stride, end - s);
              }
            }
          }
        });
  });
}

void gathered_outer(Context& context, Dtype dtype, int64_t count, const Rows& a, const Rows& b,
                    const Entries& entries, Data out) {
  const int64_t depth = a.width, width = b.width, matrices = entries.rows;
  const int64_t a_stride = a.positions * depth, b_stride = b.positions * width;
  // Rows of both operands that stay in the first-level cache while a block passes over them.
  const int64_t chunk = ceil_div(64, std::max<int64_t>(entries.length, 1));
  // The number of shares depends on the sizes alone, so the thread count changes no bit.
  const int64_t shares = std::bit_floor<uint64_t>(std::clamp<int64_t>(
      count * entries.length / 256, 1, std::max<int64_t>(32 / std::max<int64_t>(matrices, 1), 2)));
  with_blocks(dtype, width, [&]<class L>() {
    using T = typename L::Scalar;
    constexpr int kRows = Block<L>::kRows;
    const T *left = a.data, *right = b.data;
    const int64_t groups = ceil_div(depth, kRows), blocks = L::tiles(width) * groups;
    Block<L>* partial = context.scratch<Block<L>>(shares * matrices * blocks);
    const int64_t cost = cost_of(count / shares * entries.length * depth * width);
    parallel_ranges(shares * matrices, cost, [=](int64_t item, int64_t end) {
      for (; item < end; ++item) {
        const int64_t share = item / matrices, stop = count * (share + 1) / shares;
        std::fill_n(partial + item * blocks, blocks, Block<L>{});
        for (int64_t s = count * share / shares; s < stop; s += chunk) {
          for (int64_t i = 0; i < blocks; ++i) {
            const L lanes(width, i / groups);
            const int64_t first = i % groups * kRows;
            Block<L> block;
            block.fill({});
            entries.each(item % matrices, [&](int64_t p, int64_t q) GNNOPS_ALWAYS {
              block.add(lanes, left + s * a_stride + p * depth + first, 1, a_stride, depth - first,
                        right + s * b_stride + q * width, b_stride, std::min(chunk, stop - s));
            });
            partial[item * blocks + i].merge(block);
          }
        }
      }
    });
    T* to = out;
    parallel_ranges(matrices * blocks, shares * kRows * L::kStep, [=](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        for (int64_t share = 1; share < shares; ++share)
          partial[i].merge(partial[share * matrices * blocks + i]);
        const int64_t first = i % groups * kRows;
        partial[i].store(L(width, i % blocks / groups), to + (i / blocks * depth + first) * width,
                         width, depth - first);
      }
    });
  });
}

void mix_positions(Context&, Dtype dtype, int64_t count, const Rows& x, Data matrix,
                   const Rows& out) {
  const int64_t width = x.width, depth = x.positions, rows = out.positions;
  with_blocks(dtype, width, [&]<class L>() {
    using T = typename L::Scalar;
    const T *from = x.data, *factors = matrix;
    T* to = out.data;
    const int64_t tiles = L::tiles(width);
    parallel_ranges(count, width * (rows + cost_of(rows * depth)), [=](int64_t s, int64_t end) {
      for (; s < end; ++s) {
        for (int64_t tile = 0; tile < tiles; ++tile) {
          const L lanes(width, tile);
          for (int64_t first = 0; first < rows; first += Block<L>::kRows) {
            Block<L> block;
            block.fill({});
            block.add(lanes, factors + first * depth, depth, 1, rows - first,
                      from + s * depth * width, width, depth);
            block.store(lanes, to + (s * rows + first) * width, width, rows - first);
          }
        }
      }
    });
  });
}

}  // namespace gnnops
