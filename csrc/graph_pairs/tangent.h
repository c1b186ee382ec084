// The graph neural tangent kernel of one pair (Du et al., 2019). Its two matrices stay in cache.
#pragma once

#include <algorithm>
#include <vector>

#include "common/cpu/vector.h"
#include "common/errors.h"
#include "common/functions.h"
#include "common/work.h"
#include "graph_pairs/graph_pairs.h"

namespace gnnops {

using Doubles = simd::Vector<double>;
constexpr int64_t kDoubles = sizeof(Doubles) / sizeof(double);

// For each node and layer, the root of Σ's diagonal entry when its graph meets itself. Each graph
// is padded with zeros to whole vectors.
class Deviations {
 public:
  struct Entry {
    Doubles root, inverse;
  };

  Deviations(const GraphPairs& pairs, const TangentSettings& settings) : starts_{0} {
    for (int64_t g = 0; g < pairs.graphs; ++g) {
      starts_.push_back(starts_.back() + ceil_div(pairs.nodes(g), kDoubles));
    }
    const double count = double(starts_.back()) * settings.blocks * settings.layers;
    require_host_memory(count * sizeof(Entry), "the tangent kernel's layers");
    entries_.resize(count);
  }

  Entry* of(int64_t graph, int64_t layer) {
    return entries_.data() + layer * starts_.back() + starts_[graph];
  }

 private:
  std::vector<int64_t> starts_;
  std::vector<Entry> entries_;
};

class Tangent {
 public:
  Tangent(const GraphPairs& pairs, const Features& nodes, const TangentSettings& settings,
          Deviations& deviations, Work& work)
      : pairs_(pairs), nodes_(nodes), settings_(settings), deviations_(deviations), work_(work) {}

  // A graph must have met itself before it meets another.
  double operator()(int64_t g, int64_t h) {
    const size_t cells = kDoubles * vectors(g) * vectors(h);
    if (cells > state_.size()) state_.resize(cells), spare_.resize(cells);
    start(g, h);
    double total = 0;
    for (int64_t block = 0, layer = 0; block < settings_.blocks; ++block) {
      // Only rows add up in SIMD, so each block transposes once and the graphs change places.
      spread<true>(g, vectors(h), state_.data(), spare_.data());
      spread<false>(h, vectors(g), spare_.data(), state_.data());
      std::swap(g, h);
      double sum = 0;
      for (int64_t i = 0; i < settings_.layers; ++i, ++layer) {
        if (cells > 1 << 14 && !work_.going()) return 0;
        if (g == h) record(g, layer);
        sum = activate(g, h, layer);
      }
      total = settings_.jumping ? total + sum : sum;
    }
    return total;
  }

 private:
  using Cell = Pack<Doubles, 2>;  // Σ and Θ, for one node of the rows and a vector of the columns

  int64_t vectors(int64_t g) const { return ceil_div(pairs_.nodes(g), kDoubles); }

  void start(int64_t g, int64_t h) {
    const int64_t width = vectors(h), n = pairs_.nodes(g), m = pairs_.nodes(h);
    columns_.assign(width * nodes_.width, Doubles{});
    for (int64_t v = 0; v < width * kDoubles; ++v) {
      for (int64_t f = 0; f < nodes_.width; ++f) {  // no label equals the padding's -1
        columns_[v / kDoubles * nodes_.width + f][v % kDoubles] =
            v < m ? nodes_[pairs_.ptr[h] + v][f] : -(f < nodes_.labels);
      }
    }
    for (int64_t u = 0; u < n; ++u) {
      const double* own = nodes_[pairs_.ptr[g] + u];
      for (int64_t c = 0; c < width; ++c) {
        const Doubles* theirs = columns_.data() + c * nodes_.width;
        Doubles sum{};
        for (int64_t f = 0; f < nodes_.labels; ++f) sum = theirs[f] == own[f] ? sum + 1 : sum;
        for (int64_t f = nodes_.labels; f < nodes_.width; ++f) sum += theirs[f] * own[f];
        state_[u * width + c] = {sum, sum};
      }
    }
  }

  // out = (A + I) in for graph g, or the transpose of that.
  template <bool kTranspose>
  void spread(int64_t g, int64_t width, const Cell* in, Cell* out) const {
    const int64_t n = pairs_.nodes(g), first = pairs_.ptr[g], across = vectors(g);
    const int32_t *offsets = pairs_.adjacency.offsets + first, *near = pairs_.adjacency.neighbours;
    for (int64_t u = 0; u < n; ++u) {
      const int32_t begin = offsets[u], end = offsets[u + 1];
      const double scale = settings_.mean ? 1.0 / (end - begin + 1) : 1;
      for (int64_t c = 0; c < width; ++c) {
        Cell sum = in[u * width + c];
        for (int32_t p = begin; p < end; ++p) sum = sum + in[(near[p] - first) * width + c];
        sum = sum * scale;
        if constexpr (kTranspose) {
          GNNOPS_UNROLL
          for (int64_t lane = 0; lane < kDoubles; ++lane) {
            Cell& cell = out[(c * kDoubles + lane) * across + u / kDoubles];
            if (u == (across - 1) * kDoubles) cell = {};  // for its padding
            cell.at[0][u % kDoubles] = sum.at[0][lane], cell.at[1][u % kDoubles] = sum.at[1][lane];
          }
        } else {
          out[u * width + c].at[0] = sum.at[0], out[u * width + c].at[1] = sum.at[1];
        }
      }
    }
  }

  void record(int64_t g, int64_t layer) {
    Deviations::Entry* own = deviations_.of(g, layer);
    for (int64_t u = 0; u < pairs_.nodes(g); ++u) {
      const int64_t c = u / kDoubles, lane = u % kDoubles;
      const double root = std::sqrt(std::max(state_[u * vectors(g) + c].at[0][lane], 0.0));
      own[c].root[lane] = root, own[c].inverse[lane] = root > 0 ? 1 / root : 0;
    }
  }

  // One ReLU layer of infinite width. Returns the sum of Θ.
  double activate(int64_t g, int64_t h, int64_t layer) {
    const Deviations::Entry *own = deviations_.of(g, layer), *theirs = deviations_.of(h, layer);
    const int64_t width = vectors(h), n = pairs_.nodes(g);
    const Doubles one = Doubles{} + 1;
    Doubles total{};
    Cell* cell = state_.data();
    for (int64_t u = 0; u < n; ++u) {
      const double root = own[u / kDoubles].root[u % kDoubles];
      const double inverse = own[u / kDoubles].inverse[u % kDoubles];
      for (int64_t c = 0; c < width; ++c, ++cell) {
        const Doubles cosine = cell->at[0] * (theirs[c].inverse * inverse);
        // A root would turn the rounding of a cosine of 1 into an error of 1e-8.
        Doubles gap = one - (cosine < 0 ? -cosine : cosine);
        gap = gap < 1e-14 ? Doubles{} : gap;
        const Doubles angle = elementary::sqrt(gap) * arccosine_factor(gap);
        const Doubles slope = cosine < 0 ? angle : one - angle;
        const Doubles sine = elementary::sqrt(gap * (2 - gap));
        cell->at[0] = cell->at[0] * slope + sine * (theirs[c].root * (root * M_1_PI));
        total += cell->at[1] = cell->at[1] * slope + cell->at[0];
      }
    }
    return simd::total(total);
  }

  // arccos(1 - t) / (π √t) for t in [0, 1], to within 3e-15: a Chebyshev fit of degree 15.
  static GNNOPS_INLINE Doubles arccosine_factor(Doubles t) {
    static constexpr double kTerms[] = {
        0.4501581580785517,      0.037513179840566964,    0.008440465405799636,
        0.0025120452310668,      0.0008547587401349572,   0.0003150731417194901,
        0.00011963097216804658,  6.049794757110181e-05,   -1.755328054366693e-05,
        9.927722911495722e-05,   -0.00015359567161121355, 0.00019779293678042547,
        -0.00017145071626667926, 0.00010173168344050796,  -3.620308373185428e-05,
        6.191545236304472e-06};
    // In pairs, then pairs of pairs, so that few steps wait for each other.
    Doubles sums[8];
    GNNOPS_UNROLL
    for (int i = 0; i < 8; ++i) sums[i] = t * kTerms[2 * i + 1] + kTerms[2 * i];
    GNNOPS_UNROLL
    for (int step = 0; step < 3; ++step) {
      t *= t;
      GNNOPS_UNROLL
      for (int i = 0; i < 4 >> step; ++i) sums[i] = t * sums[2 * i + 1] + sums[2 * i];
    }
    return sums[0];
  }

  const GraphPairs& pairs_;
  const Features nodes_;
  const TangentSettings settings_;
  Deviations& deviations_;
  Work& work_;
  std::vector<Cell> state_, spare_;
  std::vector<Doubles> columns_;
};

}  // namespace gnnops
