// A float32 matrix product for tiles that lie in the cache.
#pragma once

#include <algorithm>

#include "common/cpu/lanes.h"

namespace gnnops::gemm {

using Floats = simd::Floats;
constexpr int64_t kStep = kLanes<float>;

// The row stride of a tile: an odd number of cache lines, so that a column meets every cache set.
constexpr int64_t stride_for(int64_t width) { return (ceil_div(width, 16) | 1) * 16; }

// Memory that the next tile will need. The products fetch it a line at a time, so that the time of
// the transfer hides behind their arithmetic.
class Lookahead {
 public:
  void add(const float* table, int64_t width, int64_t begin, int64_t end) {
    if (!table || begin >= end || count_ == kMost) return;
    ranges_[count_++] = {reinterpret_cast<const char*>(table + begin * width),
                         reinterpret_cast<const char*>(table + end * width)};
    bytes_ += (end - begin) * width * sizeof(float);
  }

  // Spreads the ranges over this many fetches.
  void pace(int64_t fetches) { step_ = std::min<int64_t>(bytes_ * 5 / 4 / (fetches + 1) + 1, 64); }

  struct Run {
    const char* address;
    int64_t step;
  };

  GNNOPS_INLINE Run take(int64_t fetches) {
    if (next_ == count_) return {reinterpret_cast<const char*>(this), 0};
    const char* address = ranges_[next_].begin;
    if ((ranges_[next_].begin += fetches * step_) >= ranges_[next_].end) ++next_;
    return {address, step_};
  }

 private:
  static constexpr int kMost = 6;
  struct {
    const char *begin, *end;
  } ranges_[kMost];
  int count_ = 0, next_ = 0;
  int64_t bytes_ = 0, step_ = 0;
};

// The left factor, whose entries are broadcast: a[i * across + k * along].
struct Left {
  const float* data;
  int64_t across, along;
};

// Rows of whole vectors.
struct Rows {
  float* data;
  int64_t stride;
};

constexpr bool kWide = simd::kBytes == 64;
constexpr int kMostVectors = kWide ? 4 : 3;
constexpr int kUnroll = kWide ? 1 : 4;    // steps of a block between two fetches
constexpr int kDepth = kWide ? 64 : 128;  // of a panel of the right factor, in the first cache

// The rows of a block, whose sums fill most of the registers.
constexpr int rows_for(int vectors) { return std::min((kWide ? 24 : 12) / vectors, kWide ? 8 : 6); }

// About how often `multiply` fetches.
constexpr int64_t fetches(int64_t multiplications) { return multiplications / (24 * 16); }

template <int kRows, int kVectors>
GNNOPS_INLINE void block(const Left& a, const float* left, const Rows& b, int64_t depth,
                         bool adding, float* out, int64_t stride, Lookahead::Run ahead) {
  Floats sums[kRows][kVectors];
  GNNOPS_UNROLL
  for (int i = 0; i < kRows; ++i) {
    GNNOPS_UNROLL
    for (int j = 0; j < kVectors; ++j) sums[i][j] = Floats{};
  }
  const float* right = b.data;
  const int64_t across = a.across, along = a.along, down = b.stride;
  const auto step = [&]() GNNOPS_ALWAYS {
    Floats row[kVectors];
    GNNOPS_UNROLL
    for (int j = 0; j < kVectors; ++j) row[j] = simd::load<Floats>(right + j * kStep);
    GNNOPS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const float factor = left[i * across];
      GNNOPS_UNROLL
      for (int j = 0; j < kVectors; ++j) sums[i][j] += row[j] * factor;
    }
    left += along, right += down;
  };
  for (int64_t k = depth / kUnroll; k > 0; --k, ahead.address += ahead.step) {
    __builtin_prefetch(ahead.address, 0, 2);
    GNNOPS_UNROLL
    for (int u = 0; u < kUnroll; ++u) step();
  }
  for (int64_t k = depth % kUnroll; k > 0; --k) step();
  GNNOPS_UNROLL
  for (int i = 0; i < kRows; ++i) {
    GNNOPS_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      float* to = out + i * stride + j * kStep;
      simd::store(to, adding ? sums[i][j] + simd::load<Floats>(to) : sums[i][j]);
    }
  }
}

template <int kRows, int kVectors>
__attribute__((noinline)) void blocks(int64_t count, const Left a, const Rows b, int64_t depth,
                                      bool adding, const Rows out, Lookahead& ahead) {
  for (int64_t i = 0; i < count * kRows; i += kRows) {
    block<kRows, kVectors>(a, a.data + i * a.across, b, depth, adding, out.data + i * out.stride,
                           out.stride, ahead.take(depth / kUnroll));
  }
}

template <int kVectors>
void panel(int64_t rows, Left a, const Rows& b, int64_t depth, bool adding, Rows out,
           Lookahead& ahead) {
  const auto cover = [&]<int kRows>(int64_t count) {
    if (count <= 0) return;
    blocks<kRows, kVectors>(count, a, b, depth, adding, out, ahead);
    rows -= count * kRows, a.data += count * kRows * a.across,
        out.data += count * kRows * out.stride;
  };
  cover.template operator()<rows_for(kVectors)>(rows / rows_for(kVectors));
  cover.template operator()<4>(rows / 4);
  cover.template operator()<1>(rows);
}

// out (+)= a · b, for out of [rows, width]. Whole vectors of b are read, and of out written. Each
// entry is summed in the same order, wherever it lies.
inline void multiply(int64_t rows, int64_t width, int64_t depth, const Left& a, const Rows& b,
                     bool adding, const Rows& out, Lookahead& ahead) {
  int64_t left = ceil_div(width, kStep), column = 0;
  for (int64_t panels = ceil_div(left, kMostVectors); panels > 0; --panels) {
    const int64_t vectors = ceil_div(left, panels), parts = ceil_div(depth, kDepth * 3 / 2);
    for (int64_t part = 0; part < std::max<int64_t>(parts, 1); ++part) {
      const int64_t k = parts ? depth * part / parts : 0,
                    end = parts ? depth * (part + 1) / parts : 0;
      const auto run = vectors == 1   ? panel<1>
                       : vectors == 2 ? panel<2>
                       : vectors == 3 ? panel<3>
                                      : panel<kMostVectors>;
      run(rows, {a.data + k * a.along, a.across, a.along},
          {b.data + k * b.stride + column, b.stride}, end - k, adding || part > 0,
          {out.data + column, out.stride}, ahead);
    }
    left -= vectors, column += vectors * kStep;
  }
}

}  // namespace gnnops::gemm
