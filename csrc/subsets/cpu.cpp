#include <algorithm>
#include <span>

#include "subsets/subsets.h"

namespace gnnops {
namespace {

std::span<const int32_t> row_of(const Adjacency& a, int64_t node) {
  return {a.neighbours + a.offsets[node], size_t(a.degree(node))};
}

Subsets::Nodes ordered(Subsets::Nodes nodes, int k) {
  const auto order = [&](int i) {
    if (nodes[i] > nodes[i + 1]) std::swap(nodes[i], nodes[i + 1]);
  };
  order(0);
  if (k == 3) order(1), order(0);
  return nodes;
}

}  // namespace

Subsets::Subsets(const Adjacency& adjacency, int32_t first, int32_t n, int k, Work& work)
    : adjacency_(adjacency), first_(first), n_(n), k_(k), by_first_(n + 1) {
  for (int32_t v = 0; v < n && (v % 64 != 63 || work.going()); ++v) {
    if (k == 2) {
      for (int32_t w = v + 1; w < n; ++w) subsets_.push_back({v, w, -1});
    } else {
      add_triples(v);
    }
    by_first_[v + 1] = subsets_.size();
  }
}

// Those whose least node is v: a later neighbour, and a later neighbour of either.
void Subsets::add_triples(int32_t v) {
  const int64_t start = subsets_.size();
  const auto later = [&](int32_t node) {
    const auto row = row_of(adjacency_, node);
    return std::span(std::ranges::upper_bound(row, first_ + v), row.end());
  };
  const auto near = later(first_ + v);
  for (size_t i = 0; i < near.size(); ++i) {
    for (const int32_t w : near.subspan(i + 1)) {
      subsets_.push_back({v, near[i] - first_, w - first_});
    }
  }
  const int64_t middle = subsets_.size();  // so far they are in order
  for (const int32_t u : near) {
    for (const int32_t w : later(u)) {
      if (std::ranges::binary_search(near, w)) continue;
      subsets_.push_back(ordered({v, u - first_, w - first_}, 3));
    }
  }
  std::sort(subsets_.begin() + middle, subsets_.end());
  std::inplace_merge(subsets_.begin() + start, subsets_.begin() + middle, subsets_.end());
}

int64_t Subsets::find(const Nodes& subset) const {
  if (k_ == 2) return pair_number(subset[0], subset[1]);
  const auto end = subsets_.begin() + by_first_[subset[0] + 1];
  const auto found = std::lower_bound(subsets_.begin() + by_first_[subset[0]], end, subset);
  return found != end && *found == subset ? found - subsets_.begin() : -1;
}

int64_t Subsets::neighbours(const Nodes& subset, int64_t* out) const {
  int64_t count = 0;
  for (int slot = 0; slot < k_; ++slot) {
    for (const int32_t neighbour : row_of(adjacency_, first_ + subset[slot])) {
      Nodes other = subset;
      other[slot] = neighbour - first_;
      if (std::ranges::count(subset, other[slot])) continue;
      const int64_t number = find(ordered(other, k_));
      if (number < 0) continue;
      if (out) out[count] = number;
      ++count;
    }
  }
  return count;
}

}  // namespace gnnops
