// One layer of a marking network, on a row for each node and each set of the items in its reach.
//
// An item is a node that may be marked, or a run. A node's rows are its sets of at most k items, by
// size and then in colexicographic order. Host only.
#pragma once

#include <numeric>

#include "hops/balls.h"

namespace gnnops {

// The rising items of each node.
struct Items {
  const int32_t *offsets, *items;

  int32_t count(int64_t node) const { return offsets[node + 1] - offsets[node]; }
  const int32_t* of(int64_t node) const { return items + offsets[node]; }
};

// Binomials in doubles, which are exact for all counts that can be held.
class Binomials {
 public:
  Binomials(int64_t most, int64_t k)
      : k_(k), choose_((most + 1) * (k + 1)), below_(choose_.size()) {
    for (int64_t n = 0; n <= most; ++n) {
      for (int64_t size = 0; size <= k; ++size) {
        choose_[at(n, size)] = !size ? 1 : !n ? 0 : choose(n - 1, size) + choose(n - 1, size - 1);
        below_[at(n, size)] = !size ? 0 : below(n, size - 1) + choose(n, size - 1);
      }
    }
  }

  double choose(int64_t n, int64_t size) const { return choose_[at(n, size)]; }
  double below(int64_t n, int64_t size) const { return below_[at(n, size)]; }  // smaller sets
  double total(int64_t n) const { return below(n, k_) + choose(n, k_); }

 private:
  int64_t at(int64_t n, int64_t size) const { return n * (k_ + 1) + size; }

  int64_t k_;
  std::vector<double> choose_, below_;
};

// Where each node's triples start in the three vectors of their places.
struct TripleList {
  const int64_t* starts;
  int32_t *t, *i, *j;
};

// A row reads its own node's row of the layer before, and each neighbour's, for the part of its set
// that was in their reach. A neighbour is marked if the set has one of its `own` items.
struct MarkLayer {
  Adjacency incoming;
  Items reach, before, own;
  int64_t k;
  const Binomials& binomials;
  const int64_t *starts, *starts_before;
  TripleList plain, marked;
  int32_t* sizes;  // of each row's set
};

class MarkWriter {
 public:
  explicit MarkWriter(const MarkLayer& layer) : l_(layer) {}

  void operator()(int64_t node) {
    const int32_t count = l_.reach.count(node), degree = l_.incoming.degree(node);
    const int32_t first_edge = l_.incoming.offsets[node];
    const auto source = [&](int32_t s) {
      return s ? l_.incoming.neighbours[first_edge + s - 1] : int32_t(node);
    };
    seen_.assign(int64_t(count) * (degree + 1), {-1, false});
    for (int32_t s = 0; s <= degree; ++s) {
      const int32_t *items = l_.reach.of(node), w = source(s);
      const auto at = [&](int32_t item) -> Seen& {
        return seen_[place_of(items, 0, count, item) * (degree + 1) + s];
      };
      for (int32_t p = 0; p < l_.before.count(w); ++p) at(l_.before.of(w)[p]).place = p;
      for (int32_t p = 0; s && p < l_.own.count(w); ++p) at(l_.own.of(w)[p]).marks = true;
    }
    int64_t row = l_.starts[node], next[] = {l_.plain.starts[node], l_.marked.starts[node]};
    for (int32_t size = 0; size <= std::min<int64_t>(l_.k, count); ++size) {
      set_.resize(size);
      std::iota(set_.begin(), set_.end(), 0);
      do {
        for (int32_t s = 0; s <= degree; ++s) {
          const int32_t w = source(s);
          double rank = 0;
          int32_t kept = 0;
          bool marked = false;
          for (const int32_t member : set_) {
            const Seen seen = seen_[int64_t(member) * (degree + 1) + s];
            if (seen.place >= 0) rank += l_.binomials.choose(seen.place, ++kept);
            marked |= seen.marks;
          }
          const TripleList& list = marked ? l_.marked : l_.plain;
          const int64_t triple = next[marked]++;
          list.t[triple] = row;
          list.i[triple] =
              l_.starts_before[w] + int64_t(rank + l_.binomials.below(l_.before.count(w), kept));
          list.j[triple] = s ? l_.incoming.edges[first_edge + s - 1] : l_.incoming.size;
        }
        l_.sizes[row++] = size;
      } while (advance(count));
    }
  }

 private:
  struct Seen {
    int32_t place;  // of an item among those of one source, or -1
    bool marks;
  };

  // Moves to the next set of the same size, if there is one.
  bool advance(int32_t count) {
    for (size_t p = 0; p < set_.size(); ++p) {
      if (set_[p] + 1 < (p + 1 < set_.size() ? set_[p + 1] : count)) {
        ++set_[p];
        std::iota(set_.begin(), set_.begin() + p, 0);
        return true;
      }
    }
    return false;
  }

  const MarkLayer l_;
  std::vector<Seen> seen_;
  std::vector<int32_t> set_;
};

}  // namespace gnnops
