// A rare feature adds to the few graphs that have it. A common one is a dense row, added in SIMD.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "common/loops.h"
#include "gram/gram.h"

namespace gnnops {
namespace {

constexpr int kRegisters = 8;
constexpr int64_t kBlock = 32;

// Sums are taken in T, a block of rows at a time.
template <class T, bool kMinimum>
void fill(Context& context, const SparseRows& a, const SparseRows& b, int64_t columns,
          double* out) {
  using Vector = simd::Vector<T>;
  constexpr int64_t kStep = sizeof(Vector) / sizeof(T), kTile = kRegisters * kStep;

  // [tiles, dense features, kTile], so that a tile of all of them stays in cache for a block.
  std::vector<int64_t> slot(b.rows, -1);
  int64_t dense = 0;
  for (int64_t f = 0; f < b.rows && columns >= kTile; ++f) {
    if (int64_t{128 / sizeof(T)} * (b.offsets[f + 1] - b.offsets[f]) > columns) slot[f] = dense++;
  }
  const int64_t tiles = ceil_div(columns, kTile), width = tiles * kTile;
  T* table = context.scratch<T>(dense * width);
  std::fill_n(table, dense * width, T{0});
  for (int64_t f = 0; f < b.rows; ++f) {
    for (int64_t p = b.offsets[f]; slot[f] >= 0 && p < b.offsets[f + 1]; ++p) {
      table[(b.indices[p] / kTile * dense + slot[f]) * kTile + b.indices[p] % kTile] = b.values[p];
    }
  }

  // Graphs that stand together are often alike in cost, so threads take blocks as they come free.
  Work work("the Gram matrix", a.rows, kBlock);
  work.run(tasks_for(a.rows * columns), [&](int64_t) {
    std::vector<std::pair<int64_t, T>> common[kBlock];
    std::vector<T> sums(std::min(kBlock, a.rows) * width);
    while (const auto block = work.take()) {
      const int64_t first = block->begin, count = block->end - first;
      for (int64_t i = 0; i < count; ++i) {
        common[i].clear();
        for (int64_t p = a.offsets[first + i]; p < a.offsets[first + i + 1]; ++p) {
          const int64_t f = slot[a.indices[p]];
          if (f >= 0) common[i].emplace_back(f * kTile, a.values[p]);
        }
      }
      for (int64_t tile = 0; tile < tiles; ++tile) {
        for (int64_t i = 0; i < count; ++i) {
          // Each row asks for its share of the next tile, whose pieces are read in no order.
          const T* next = table + std::min(tile + 1, tiles - 1) * dense * kTile;
          for (int64_t p = i * dense / kBlock * kTile; p < (i + 1) * dense / kBlock * kTile;
               p += 64 / sizeof(T)) {
            __builtin_prefetch(next + p, 0, 2);
          }
          Vector sum[kRegisters] = {};
          for (const auto& [place, value] : common[i]) {
            const auto* from =
                reinterpret_cast<const Vector*>(table + tile * dense * kTile + place);
            const Vector own = value - Vector{};
            GNNOPS_UNROLL
            for (int r = 0; r < kRegisters; ++r) {
              sum[r] += kMinimum ? (from[r] < own ? from[r] : own) : from[r] * own;
            }
          }
          GNNOPS_UNROLL
          for (int r = 0; r < kRegisters; ++r) {
            simd::store(&sums[i * width + tile * kTile + r * kStep], sum[r]);
          }
        }
      }
      for (int64_t i = 0; i < count; ++i) {
        T* __restrict row = sums.data() + i * width;
        for (int64_t p = a.offsets[first + i]; p < a.offsets[first + i + 1]; ++p) {
          const int64_t f = a.indices[p];
          const int64_t ahead = b.offsets[a.indices[std::min(p + 8, a.offsets[a.rows] - 1)]];
          __builtin_prefetch(b.indices + ahead), __builtin_prefetch(b.values + ahead);
          if (slot[f] >= 0) continue;
          const T own = a.values[p];
          for (int64_t q = b.offsets[f], stop = b.offsets[f + 1]; q < stop; ++q) {
            row[b.indices[q]] += kMinimum ? std::min<T>(own, b.values[q]) : own * T(b.values[q]);
          }
        }
        double* __restrict to = out + (first + i) * columns;
        constexpr int kWide = simd::kBytes / sizeof(double);
        int64_t j = 0;
        for (; j + kWide <= columns; j += kWide) {
          GNNOPS_UNROLL
          for (int lane = 0; lane < kWide; ++lane) to[j + lane] = row[j + lane];
        }
        std::copy(row + j, row + columns, to + j);
      }
    }
  });
}

// Whether every sum is a whole number below 2^24, which float32 holds exactly at twice the speed.
bool fits_floats(const SparseRows& a, const SparseRows& b) {
  std::atomic<bool> whole = true;
  double bounds[2];  // the largest sum of a row of `a`, and the largest entry of `b`
  parallel_ranges(2, a.offsets[a.rows] + 1, [&](int64_t side, int64_t end) {
    for (; side < end; ++side) {
      const SparseRows& m = side ? b : a;
      double bound = 0, fractions = 0;
      for (int64_t p = 0; p < m.offsets[m.rows]; ++p) {
        fractions += std::abs(m.values[p] + 0x1p52 - 0x1p52 - m.values[p]);
        bound = std::max(bound, m.values[p]);
      }
      for (int64_t i = 0; !side && i < a.rows; ++i) {
        bound = std::max(bound, std::reduce(a.values + a.offsets[i], a.values + a.offsets[i + 1]));
      }
      bounds[side] = bound;
      if (fractions != 0) whole = false;
    }
  });
  return whole && bounds[0] * bounds[1] < 0x1p24;
}

}  // namespace

void gram(Context& context, const SparseRows& a, const SparseRows& by_feature, int64_t columns,
          bool minimum, double* out) {
  const auto floats = minimum ? fill<float, true> : fill<float, false>;
  const auto doubles = minimum ? fill<double, true> : fill<double, false>;
  (fits_floats(a, by_feature) ? floats : doubles)(context, a, by_feature, columns, out);
}

}  // namespace gnnops
