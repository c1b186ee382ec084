// The consistency loss in SIMD registers, with no exponential, logarithm or division for a triple.
//
// For m cosines s, let e = exp(s), and let r_i = Σ_j y_ij be i's rank in the layer before. Then
//   the loss is  Σ_ij log(e_i + e_j) − 2 Σ_i r_i s_i − m log 2,
//   its slope    2 (e_i Σ_j 1 / (e_i + e_j) − r_i).
// The fractions are added over a common denominator, whose logarithm is the first sum.
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <vector>

#include "common/functions.h"
#include "common/loops.h"
#include "consistency/consistency.h"

namespace gnnops {
namespace {

// Each e_i + e_j lies in [2/e, 2e], so a product of this many is far from overflow.
constexpr int kFactors = 32;

// A product of positive numbers in each lane, with the exponents kept apart.
template <class T>
struct Product {
  using V = simd::Vector<T>;
  using Ids = decltype(V{} < V{});
  static constexpr int kShift = std::numeric_limits<T>::digits - 1;
  V mantissa = V{} + 1;
  Ids exponent{};

  GNNOPS_INLINE void times(V factor) {
    const Ids bits = Ids(mantissa * factor), power = (bits - Ids(V{} + 1)) >> kShift;
    exponent += power;
    mantissa = V(bits - (power << kShift));
  }

  double log() const {
    double product = 1, power = 0;
    for (int i = 0; i < kLanes<T>; ++i) product *= mantissa[i], power += exponent[i];
    return std::log(product) + power * std::numbers::ln2;
  }
};

// `now`, `before` and `e` hold m values and zeros up to a whole vector; `e` is scratch.
template <class T>
double row_loss(const T* now, const T* before, T* e, T* slopes, int64_t m) {
  using V = simd::Vector<T>;
  for (int64_t i = 0; i < m; i += kLanes<T>) {
    simd::store(e + i, elementary::exp(simd::load<V>(now + i)));
  }
  V lane;
  for (int i = 0; i < kLanes<T>; ++i) lane[i] = i;
  Product<T> product;
  double linear = 0;
  for (int64_t i = 0; i < m; i += kLanes<T>) {
    const V own = simd::load<V>(e + i), earlier = simd::load<V>(before + i);
    const auto inside = lane < T(m - i);
    V fractions{};
    typename Product<T>::Ids below{}, above{};
    for (int64_t first = 0; first < m; first += kFactors) {
      V numerator{}, denominator = V{} + 1;
      const auto count = [&](int64_t j) {
        below = before[j] < earlier ? below + 1 : below;
        above = before[j] > earlier ? above + 1 : above;
      };
      int64_t j = first;
      const int64_t end = std::min(m, first + kFactors);
      if ((end - j) % 2) numerator = V{} + 1, denominator = own + e[j], count(j++);
      for (; j < end; j += 2) {  // two at a time, which halves the chain of dependent products
        const V a = own + e[j], b = own + e[j + 1], both = a * b;
        numerator = numerator * both + denominator * (a + b);
        denominator *= both;
        count(j), count(j + 1);
      }
      fractions += numerator / denominator;
      product.times(inside ? denominator : V{} + 1);
    }
    // Comparisons pass over a NaN; the product with 0 does not.
    const V ranks = (__builtin_convertvector(below - above, V) + T(m)) / 2 + earlier * 0;
    simd::store(slopes + i, 2 * (own * fractions - ranks));
    linear += simd::total(ranks * simd::load<V>(now + i));
  }
  return product.log() - 2 * linear - m * std::numbers::ln2;
}

// Rows of tables are padded to whole tiles.
constexpr int kTile = 4;

template <class T>
int64_t padded(int64_t width) {
  return ceil_div(width, kTile * kLanes<T>) * kTile * kLanes<T>;
}

// out += Σ_t weights[t * stride] * table[t], over `terms` rows of `width`.
template <class T>
void add_rows(const T* weights, int64_t stride, const T* table, int64_t terms, int64_t width,
              T* out) {
  using P = Pack<simd::Vector<T>, kTile>;
  const auto load = [](const T* from) {
    P pack;
    GNNOPS_UNROLL
    for (int i = 0; i < kTile; ++i) pack.at[i] = simd::load<simd::Vector<T>>(from + i * kLanes<T>);
    return pack;
  };
  for (int64_t c = 0; c < width; c += kTile * kLanes<T>) {
    P sum = load(out + c);
    for (int64_t t = 0; t < terms; ++t)
      sum = sum + load(table + t * width + c) * weights[t * stride];
    GNNOPS_UNROLL
    for (int i = 0; i < kTile; ++i) simd::store(out + c + i * kLanes<T>, sum.at[i]);
  }
}

template <class T>
T dot(const T* a, const T* b, int64_t width) {
  using V = simd::Vector<T>;
  V sum{};
  for (int64_t c = 0; c < width; c += kLanes<T>) sum += simd::load<V>(a + c) * simd::load<V>(b + c);
  return simd::total(sum);
}

// The references are taken a share at a time, so that memory grows only with the number of graphs.
template <class T>
class Pass {
  static constexpr int64_t kShare = 256;

 public:
  Pass(Context& context, const Consistency<T>& op)
      : op_(op), n_(op.graphs), wide_(padded<T>(op.width)), long_(padded<T>(n_)) {
    const int64_t rows = op.layers * n_, share = std::min(kShare, op.count);
    const auto zeros = [&](int64_t size) {
      T* start = context.scratch<T>(size);
      std::fill_n(start, size, T{});
      return start;
    };
    units_ = zeros(rows * wide_), sums_ = zeros(rows * wide_);
    columns_ = zeros(op.layers * op.width * long_);
    inverses_ = context.scratch<T>(rows);
    chosen_ = context.scratch<T>(op.layers * share * wide_);
    slopes_ = context.scratch<T>(op.layers * share * n_);
    losses_ = context.scratch<double>(op.count);
  }

  void run() const {
    const int64_t rows = op_.layers * n_;
    for (int64_t row = 0; row < rows; ++row) normalise(row);
    Work work("comparing layers", op_.count, kShare);
    work.run(1, [&](int64_t) {
      while (const auto range = work.take()) {
        const int64_t first = range->begin, share = range->end - first;
        parallel_ranges(share, rows * (n_ + wide_) / 4, [&](int64_t begin, int64_t end) {
          std::vector<T> buffer(4 * long_);
          for (int64_t r = begin; r < end; ++r) compare(first + r, r, share, buffer.data());
        });
        parallel_ranges(rows - n_, share * wide_ / 4, [&](int64_t begin, int64_t end) {
          for (int64_t row = n_ + begin; row < n_ + end; ++row) {
            const int64_t start = row / n_ * share;
            add_rows(slopes_ + start * n_ + row % n_, n_, chosen_ + start * wide_, share, wide_,
                     sums_ + row * wide_);
          }
        });
      }
    });
    const double triples = double(op_.count) * (n_ - 1) * (n_ - 2);
    *op_.loss = T(std::accumulate(losses_, losses_ + op_.count, 0.0) / triples);
    for (int64_t row = 0; row < rows; ++row) project(row, T(1 / triples));
  }

 private:
  void normalise(int64_t row) const {
    T* unit = units_ + row * wide_;
    std::copy_n(op_.vectors + row * op_.width, op_.width, unit);
    const auto divide = [&](T divisor) {
      if (divisor == 0) divisor = T(INFINITY);
      for (T* at = unit; at < unit + wide_; at += kLanes<T>) {
        simd::store(at, simd::load<simd::Vector<T>>(at) / divisor);
      }
      return 1 / divisor;
    };
    // First by the largest entry, so that the squares neither overflow nor vanish.
    const T first = divide(std::transform_reduce(
        unit, unit + op_.width, T{}, [](T a, T b) { return std::max(a, b); },
        [](T value) { return std::abs(value); }));
    inverses_[row] = first * divide(std::sqrt(dot(unit, unit, wide_)));
    T* column = columns_ + row / n_ * op_.width * long_ + row % n_;
    for (int64_t c = 0; c < op_.width; ++c) column[c * long_] = unit[c];
  }

  // One reference graph's loss over all layers, and the gradient that it gets as the reference.
  void compare(int64_t reference, int64_t r, int64_t share, T* buffer) const {
    const int64_t k = op_.references[reference], m = n_ - 1;
    T *now = buffer, *before = now + long_, *e = before + long_, *slopes = e + long_;
    losses_[reference] = 0;
    for (int64_t layer = 0; layer < op_.layers; ++layer, std::swap(now, before)) {
      const T *units = units_ + layer * n_ * wide_, *unit = units + k * wide_;
      std::fill_n(now, long_, T{});
      add_rows(unit, 1, columns_ + layer * op_.width * long_, op_.width, long_, now);
      *std::copy(now + k + 1, now + n_, now + k) = 0;
      if (layer == 0) continue;
      losses_[reference] += row_loss(now, before, e, slopes, m);
      T* kept = slopes_ + (layer * share + r) * n_;
      *std::copy_n(slopes, k, kept) = 0;
      std::copy(slopes + k, slopes + m, kept + k + 1);
      std::copy_n(unit, wide_, chosen_ + (layer * share + r) * wide_);
      add_rows(kept, 1, units, n_, wide_, sums_ + (layer * n_ + k) * wide_);
    }
  }

  // From the gradient of a unit vector to that of the vector.
  void project(int64_t row, T scale) const {
    using V = simd::Vector<T>;
    const T* unit = units_ + row * wide_;
    T* sum = sums_ + row * wide_;
    const T along = dot(sum, unit, wide_), factor = scale * inverses_[row];
    for (int64_t c = 0; c < wide_; c += kLanes<T>) {
      simd::store(sum + c, (simd::load<V>(sum + c) - along * simd::load<V>(unit + c)) * factor);
    }
    std::copy_n(sum, op_.width, op_.gradient + row * op_.width);
  }

  const Consistency<T>& op_;
  const int64_t n_, wide_, long_;  // graphs; the padded width; the padded number of graphs
  T *units_, *sums_;               // [layers, n, wide], and their gradients
  T* columns_;                     // the units transposed, [layers, width, long]
  T *inverses_, *chosen_, *slopes_;
  double* losses_;
};

}  // namespace

template <class T>
void consistency(Context& context, const Consistency<T>& op) {
  if (op.graphs > 2 && op.count > 0) return Pass<T>(context, op).run();
  *op.loss = 0;
  std::fill_n(op.gradient, op.layers * op.graphs * op.width, T{});
}

template void consistency(Context&, const Consistency<float>&);
template void consistency(Context&, const Consistency<double>&);

}  // namespace gnnops
