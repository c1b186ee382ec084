// The units of set-based k-GNNs: all pairs, or all connected triples, and their local neighbours.
#pragma once

#include <array>
#include <vector>

#include "common/adjacency.h"
#include "common/work.h"

namespace gnnops {

// The subsets of one simple, undirected graph whose neighbours are in rising order.
class Subsets {
 public:
  using Nodes =
      std::array<int32_t, 3>;  // rising, counted from the graph's first; a pair ends in -1

  // Incomplete if `work` stops.
  Subsets(const Adjacency& adjacency, int32_t first, int32_t n, int k, Work& work);

  // In lexicographic order.
  const std::vector<Nodes>& all() const { return subsets_; }

  // Writes the numbers of the subsets that swap one node of `subset` for a neighbour of that node,
  // unless `out` is null. Returns how many there are.
  int64_t neighbours(const Nodes& subset, int64_t* out) const;

  int64_t pair_number(int64_t a, int64_t b) const { return a * (2 * n_ - a - 1) / 2 + b - a - 1; }

 private:
  void add_triples(int32_t v);
  int64_t find(const Nodes& subset) const;

  Adjacency adjacency_;
  int32_t first_;
  int64_t n_;
  int k_;
  std::vector<Nodes> subsets_;
  std::vector<int64_t> by_first_;  // where the triples of each least node start
};

}  // namespace gnnops
