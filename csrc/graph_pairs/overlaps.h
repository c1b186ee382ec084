// The Bhattacharyya overlap of zero-mean Gaussians: (det S det S')^¼ / det((S + S') / 2)^½.
//
// A determinant is the product of the pivots of an elimination. Each pivot of the mean is at least
// the geometric mean of the two matrices' own, so the ratio is taken pivot by pivot, within range.
#pragma once

#include <vector>

#include "common/cpu/vector.h"
#include "common/functions.h"
#include "common/work.h"

namespace gnnops {

// Symmetric matrices with one in each lane: the upper triangle by rows, then the pivots' roots.
class Covariances {
 public:
  using Entry = Pack<simd::Vector<double>, 2>;
  static constexpr int64_t kStep = simd::kBytes / sizeof(double), kGroup = 2 * kStep;

  Covariances(const double* matrices, int64_t count, int64_t size)
      : size_(size), triangle_(size * (size + 1) / 2) {
    entries_.resize(ceil_div(count, kGroup) * (triangle_ + size));
    parallel_ranges(ceil_div(count, kGroup), size * size * size, [&](int64_t group, int64_t end) {
      for (std::vector<Entry> copy; group < end; ++group) {
        Entry* own = &entries_[group * (triangle_ + size)];
        for (int64_t lane = 0; lane < kGroup; ++lane) {
          const double* from = matrices + lesser(group * kGroup + lane, count - 1) * size * size;
          for (int64_t i = 0, p = 0; i < size; ++i) {
            for (int64_t j = i; j < size; ++j, ++p) {
              own[p].at[lane / kStep][lane % kStep] = from[i * size + j];
            }
          }
        }
        copy.assign(own, own + triangle_);
        eliminate(copy.data(), [&](int64_t i, const Entry& pivot, const Entry&) {
          own[triangle_ + i] = sqrt(pivot);
        });
      }
    });
  }

  // The overlaps of matrix `row` with the first `count` of `other`.
  void overlaps(int64_t row, const Covariances& other, int64_t count, double* out) const {
    const int64_t length = triangle_ + size_, lane = row % kGroup;
    std::vector<double> own(length);
    for (int64_t p = 0; p < length; ++p) {
      own[p] = entries_[row / kGroup * length + p].at[lane / kStep][lane % kStep];
    }
    std::vector<Entry> mean(triangle_);
    for (int64_t first = 0; first < count; first += kGroup) {
      const Entry* theirs = &other.entries_[first / kGroup * length];
      for (int64_t p = 0; p < triangle_; ++p) set(mean[p], (theirs[p] + own[p]) * 0.5);
      Entry ratio = Entry::all(1.0);
      eliminate(mean.data(), [&](int64_t i, const Entry&, const Entry& inverse) GNNOPS_ALWAYS {
        ratio = ratio * (theirs[triangle_ + i] * own[triangle_ + i] * inverse);
      });
      ratio = sqrt(ratio);
      for (int64_t j = 0; j < lesser(kGroup, count - first); ++j) {
        out[first + j] = ratio.at[j / kStep][j % kStep];
      }
    }
  }

 private:
  // A whole pack would be copied in halves of vectors.
  static GNNOPS_INLINE void set(Entry& to, const Entry& from) {
    to.at[0] = from.at[0], to.at[1] = from.at[1];
  }

  // Calls f(i, pivot, 1 / pivot) for each row.
  template <class F>
  GNNOPS_INLINE void eliminate(Entry* row, const F& f) const {
    for (int64_t length = size_; length > 0; row += length--) {
      const Entry inverse = Entry::all(1.0) / row[0];
      f(size_ - length, row[0], inverse);
      Entry* to = row + length;
      for (int64_t i = 1; i < length; ++i) {
        const Entry factor = row[i] * inverse;
        for (int64_t j = i; j < length; ++j, ++to) set(*to, *to - factor * row[j]);
      }
    }
  }

  int64_t size_, triangle_;
  std::vector<Entry> entries_;
};

}  // namespace gnnops
