// The nodes within a few hops of each node, and look-ups among them. Host only.
#pragma once

#include <algorithm>
#include <vector>

#include "common/adjacency.h"
#include "common/work.h"

namespace gnnops {

// Calls make() in each thread, and what it returned for each of `count` items.
template <class Make>
void share_items(const char* what, int64_t count, int64_t cost, const Make& make) {
  Work work(what, count, std::clamp<int64_t>(count / 64, 1, 1 + 4096 / cost));
  work.run(tasks_for(count * cost * 16), [&](int64_t) {
    auto worker = make();
    while (const auto range = work.take()) {
      for (int64_t item = range->begin; item < range->end; ++item) worker(item);
    }
  });
}

// Breadth-first search that costs only as much as the ball.
class BallSearch {
 public:
  BallSearch(const Adjacency& next, int64_t hops)
      : next_(next), hops_(hops), distance_(next.rows, -1) {}

  // The ball's nodes, by distance.
  std::vector<int32_t>& around(int32_t root) {
    for (const int32_t node : ball_) distance_[node] = -1;
    ball_.assign(1, root);
    distance_[root] = 0;
    for (size_t done = 0; done < ball_.size() && distance_[ball_[done]] < hops_; ++done) {
      const int32_t node = ball_[done];
      for (int32_t p = next_.offsets[node]; p < next_.offsets[node + 1]; ++p) {
        if (const int32_t other = next_.neighbours[p]; distance_[other] < 0) {
          distance_[other] = distance_[node] + 1;
          ball_.push_back(other);
        }
      }
    }
    return ball_;
  }

  int32_t distance(int32_t node) const { return distance_[node]; }

 private:
  const Adjacency next_;
  const int64_t hops_;
  std::vector<int32_t> distance_, ball_;
};

// The place of `key` in a rising run of keys, or -1. It does not branch on their values.
template <class Key>
int64_t place_of(const Key* keys, int64_t begin, int64_t end, Key key) {
  if (begin == end) return -1;
  for (int64_t length = end - begin; length > 1; length -= length / 2) {
    begin += keys[begin + length / 2] <= key ? length / 2 : 0;
  }
  return keys[begin] == key ? begin : -1;
}

}  // namespace gnnops
