// The subgraph matching kernel of one pair (Kriege and Mutzel, 2012): the weight of the cliques of
// the product graph that its c-edges connect. Only those edges are listed, as d-edges are many.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "common/work.h"
#include "graph_pairs/graph_pairs.h"

namespace gnnops {

// A vertex of the product graph, which is a node of each graph.
struct Weighted {
  int32_t u, v;
  double weight;
};

class Matching {
 public:
  Matching(const GraphPairs& pairs, const Features& nodes, const Features& edges, int64_t size,
           Work& work)
      : pairs_(pairs), nodes_(nodes), edges_(edges), size_(size), work_(work) {}

  double operator()(int64_t g, int64_t h) {
    first_.read(pairs_, g), second_.read(pairs_, h);
    const int64_t depth = std::min({size_, first_.n, second_.n});
    candidates_.resize(depth + 1), chosen_.resize(depth);
    build_product(depth > 1);
    double total = 0;
    for (int32_t u = 0; u < first_.n && going_; ++u) {
      for (int32_t v = 0; v < second_.n; ++v) {
        const double weight = weights_[vertex(u, v)];
        if (weight > 0) total += weight * (1 + (depth > 1 ? grow(0, {u, v, weight}, {}) : 0));
      }
    }
    return total;
  }

 private:
  static constexpr int32_t kNone = -1, kSame = -2;

  struct Side {
    int64_t n, start;
    std::vector<int32_t> table;  // for two nodes: their edge, kNone or kSame

    void read(const GraphPairs& pairs, int64_t g) {
      const Adjacency& a = pairs.adjacency;
      n = pairs.nodes(g), start = pairs.ptr[g];
      table.assign(n * n, kNone);
      for (int64_t u = 0; u < n; ++u) {
        table[u * n + u] = kSame;
        for (int32_t p = a.offsets[start + u]; p < a.offsets[start + u + 1]; ++p) {
          table[u * n + a.neighbours[p] - start] = a.edges[p];
        }
      }
    }
    int32_t between(int32_t u, int32_t v) const { return table[u * n + v]; }
  };

  static GNNOPS_INLINE double similarity(const Features& features, int64_t i, int64_t j) {
    const double *a = features[i], *b = features[j];
    double weight = 1;  // unequal codes differ by 1 or more, so the same rule serves them
    for (int64_t f = 0; f < features.width; ++f) {
      const double rest = 1 - std::abs(a[f] - b[f]);
      weight *= rest + std::abs(rest), weight *= 0.5;  // max(rest, 0), with no branch
    }
    return weight;
  }

  int64_t vertex(int64_t u, int64_t v) const { return u * second_.n + v; }

  // Each c-edge holds its own weight times that of the vertex at its end.
  void build_product(bool with_edges) {
    const Adjacency& a = pairs_.adjacency;
    const int32_t one = first_.start, other = second_.start;
    weights_.clear(), offsets_.assign(1, 0);
    for (int32_t u = 0; u < first_.n; ++u) {
      for (int32_t v = 0; v < second_.n; ++v) {
        weights_.push_back(similarity(nodes_, one + u, other + v));
      }
    }
    size_t count = 0;
    for (int32_t u = 0; with_edges && u < first_.n; ++u) {
      for (int32_t v = 0; v < second_.n; ++v, offsets_.push_back(count)) {
        if (!(weights_[vertex(u, v)] > 0)) continue;
        const int64_t most = int64_t{a.degree(one + u)} * a.degree(other + v);
        if (!spend(most)) return;
        if (count + most > joined_.size()) joined_.resize(count + most);
        for (int32_t p = a.offsets[one + u]; p < a.offsets[one + u + 1]; ++p) {
          for (int32_t q = a.offsets[other + v]; q < a.offsets[other + v + 1]; ++q) {
            const int32_t x = a.neighbours[p] - one, y = a.neighbours[q] - other;
            const double weight =
                weights_[vertex(x, y)] * similarity(edges_, a.edges[p], a.edges[q]);
            joined_[count] = {x, y, weight};
            count += weight > 0;
          }
        }
      }
    }
  }

  // The cliques that extend the `depth` chosen vertices and `added`, by some of `rest` or by new
  // neighbours. The first vertex has the least node of the first graph, so each is found once.
  double grow(size_t depth, const Weighted added, std::span<const Weighted> rest) {
    chosen_[depth] = added;
    std::vector<Weighted>& next = candidates_[depth];
    const int64_t begin = offsets_[vertex(added.u, added.v)];
    const int64_t end = offsets_[vertex(added.u, added.v) + 1];
    if (!spend(rest.size() + end - begin)) return 0;
    next.clear();
    for (Weighted other : rest) {
      const int32_t e = first_.between(added.u, other.u), f = second_.between(added.v, other.v);
      if (e >= 0 && f >= 0) {
        other.weight *= similarity(edges_, e, f);
      } else if (e != kNone || f != kNone) {
        continue;
      }
      if (other.weight > 0) next.push_back(other);
    }
    for (const Weighted& other : std::span(joined_.data() + begin, end - begin)) {
      bool fresh = other.u > chosen_[0].u;
      for (size_t i = 0; i < depth; ++i) {
        fresh &= (first_.between(chosen_[i].u, other.u) == kNone) &
                 (second_.between(chosen_[i].v, other.v) == kNone);
      }
      if (fresh) next.push_back(other);
    }
    double total = 0;
    const bool last = depth + 2 == chosen_.size();
    for (size_t i = 0; i < next.size(); ++i) {
      const double more = last ? 0 : grow(depth + 1, next[i], std::span(next).subspan(i + 1));
      total += next[i].weight * (1 + more);
    }
    return total;
  }

  bool spend(int64_t steps) {
    if ((steps_ += steps) > 1 << 20) steps_ = 0, going_ = work_.going();
    return going_;
  }

  const GraphPairs& pairs_;
  const Features nodes_, edges_;
  const int64_t size_;
  Work& work_;
  int64_t steps_ = 0;
  bool going_ = true;
  Side first_, second_;
  std::vector<double> weights_;
  std::vector<int64_t> offsets_;
  std::vector<Weighted> joined_, chosen_;
  std::vector<std::vector<Weighted>> candidates_;
};

}  // namespace gnnops
