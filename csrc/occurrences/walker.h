// A depth-first search that draws each node from the neighbours of an earlier one.
//
// Any further adjacency is one bit test: a node that a later step must be compared with marks its
// neighbours. A path marks nothing and a cycle one node, so both run as plain walks.
#pragma once

#include <bit>
#include <random>

#include "common/module.h"
#include "occurrences/simple_graph.h"

namespace gnnops {

constexpr int kMostTemplateNodes = 32;

// A node of the template, in the order of the search. Masks have a bit for each earlier step.
struct Step {
  uint32_t adjacent;  // steps whose nodes must be neighbours of this one's
  uint32_t smaller;   // steps whose nodes must have lower numbers; this breaks every symmetry
  int32_t degree;
  int32_t column;              // its number in the template
  int64_t label;               // negative for any
  const int64_t* edge_labels;  // to each step, likewise
};

struct Search {
  const SimpleGraph& graph;
  const int64_t *node_label, *edge_label;  // in the caller's order; null if the template has none
  std::vector<Step> steps;
  bool induced;
};

// `found(nodes)` takes an occurrence's nodes by step, and returns whether to go on.
template <class Found>
class Walker {
 public:
  Walker(const Search& search, Found found, Work& work)
      : search_(search),
        graph_(search.graph),
        size_(search.steps.size()),
        found_(found),
        work_(work) {
    for (int i = 0; i < size_; ++i) {
      const uint32_t adjacent = search.steps[i].adjacent, parent = std::bit_floor(adjacent);
      tested_[i] = (search.induced ? (uint32_t{1} << i) - 1 : adjacent) & ~parent;
      marking_ |= tested_[i];
    }
    if (marking_) near_.resize(graph_.size());
  }

  bool operator()(int64_t root, int64_t end) {
    for (; root < end; ++root) {
      if (fits(0, root) && !place(0, root)) return false;
    }
    return true;
  }

  // The steps of the whole search, from random descents in its tree (Knuth, 1975). Roots are drawn
  // by their degree, as hubs have most of the work.
  double estimate() {
    std::mt19937_64 random(0);
    const int64_t slots = graph_.size() + graph_.neighbours.size();
    double total = 0;
    int64_t probes = 0;
    for (steps_ = 0; steps_ < 4'000'000; ++probes, ++steps_) {
      const int64_t slot = random() % slots;
      const int32_t root = slot < graph_.size() ? slot : graph_.neighbours[slot - graph_.size()];
      if (!fits(0, root)) continue;
      nodes_[0] = root;
      total += descend(1, random) * slots / (1 + graph_.degree(root));
    }
    return total / probes;
  }

 private:
  double descend(int i, std::mt19937_64& random) {
    if (i == size_) return 0;
    const int64_t before = steps_;
    int64_t count = 0;
    int32_t chosen = 0;
    toggle_marks(i - 1);
    for_candidates(i, [&](int32_t node) {
      if (random() % ++count == 0) chosen = node;
      return true;
    });
    nodes_[i] = chosen;
    double steps = steps_ - before;
    if (count > 0) steps += count * descend(i + 1, random);
    toggle_marks(i - 1);
    return steps;
  }

  GNNOPS_INLINE bool fits(int i, int32_t node) const {
    const Step& step = search_.steps[i];
    if (tested_[i] && (near_[node] ^ step.adjacent) & tested_[i]) return false;
    bool taken = false;
    for (int j = 0; j < i; ++j) taken |= nodes_[j] == node;
    if (taken || graph_.degree(node) < step.degree) return false;
    if (step.label >= 0 && search_.node_label[graph_.original[node]] != step.label) return false;
    for (int j = 0; search_.edge_label && j < i; ++j) {
      const int64_t label = step.edge_labels[j];
      if (label >= 0 && search_.edge_label[graph_.edges[graph_.find(nodes_[j], node)]] != label)
        return false;
    }
    return true;
  }

  GNNOPS_INLINE void toggle_marks(int i) {
    if (!(marking_ >> i & 1)) return;
    steps_ += graph_.degree(nodes_[i]) / 4;
    for (int32_t p = graph_.offsets[nodes_[i]]; p < graph_.offsets[nodes_[i] + 1]; ++p) {
      near_[graph_.neighbours[p]] ^= uint32_t{1} << i;
    }
  }

  GNNOPS_INLINE bool place(int i, int32_t node) {
    nodes_[i] = node;
    return i + 1 == size_ ? found_(nodes_) : extend(i + 1);
  }

  bool extend(int i) {
    if (steps_ > 1 << 18) {
      work_.add_steps(std::exchange(steps_, 0));
      if (!work_.going()) return false;
    }
    toggle_marks(i - 1);
    const bool going =
        for_candidates(i, [&](int32_t node) GNNOPS_ALWAYS { return place(i, node); });
    toggle_marks(i - 1);
    return going;
  }

  // Calls f(node) for each node that fits step i, until it returns false.
  template <class F>
  GNNOPS_INLINE bool for_candidates(int i, const F& f) {
    const Step& step = search_.steps[i];
    int32_t least = 0;
    for (uint32_t rest = step.smaller; rest; rest &= rest - 1) {
      least = std::max(least, nodes_[std::countr_zero(rest)] + 1);
    }
    bool going = true;
    if (step.adjacent) {
      const int32_t parent = nodes_[std::bit_width(step.adjacent) - 1];
      const int32_t* first = graph_.neighbours.data() + graph_.offsets[parent];
      const int32_t *last = first + graph_.degree(parent), *p = last;
      while (going && p > first && p[-1] >= least) {
        --p;
        going = !fits(i, *p) || f(*p);
      }
      steps_ += 1 + (last - p);
    } else {  // another component of the template
      const int32_t* ends = &graph_.ptr[graph_.batch[nodes_[0]]];
      for (int32_t node = std::max(least, ends[0]); going && node < ends[1]; ++node, ++steps_) {
        going = !fits(i, node) || f(node);
      }
    }
    return going;
  }

  const Search& search_;
  const SimpleGraph& graph_;
  const int size_;
  Found found_;
  Work& work_;
  int64_t steps_ = 0;  // candidates looked at, and not yet reported
  int32_t nodes_[kMostTemplateNodes];
  uint32_t tested_[kMostTemplateNodes], marking_ = 0;
  std::vector<uint32_t> near_;  // bit i: the node is a neighbour of step i's
};

}  // namespace gnnops
