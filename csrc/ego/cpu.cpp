// Breadth-first searches from every node, each at the cost of what it finds.
#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "common/cpu/vector.h"
#include "common/pack.h"
#include "common/work.h"
#include "ego/ego.h"

namespace gnnops {
namespace {

// The nodes within some hops of a few roots, numbered in the order in which they were found.
class Ball {
 public:
  explicit Ball(int64_t nodes) : local_(nodes, -1), members_(new int32_t[nodes + 1]) {}

  // Starts again from the roots [first, last), and follows the edges of every one of `sides`.
  template <class... Sides>
  void search(int64_t first, int64_t last, int64_t hops, const Sides&... sides) {
    int32_t *local = local_.data(), *members = members_.get(), size = 0;
    for (int32_t i = 0, old = this->size(); i < old; ++i) local[members[i]] = -1;
    // Whether a node is new is too random to branch on.
    const auto add = [&](int32_t node) {
      const int32_t known = local[node], fresh = known < 0;
      members[size] = node;
      local[node] = known + (-fresh & (size + 1));
      size += fresh;
    };
    const auto follow = [&](const Adjacency& a, int32_t node) {
      for (int32_t p = a.offsets[node], end = a.offsets[node + 1]; p < end; ++p) {
        add(a.neighbours[p]);
      }
    };
    for (int64_t root = first; root < last; ++root) add(int32_t(root));
    ends_.assign(1, size);
    for (int32_t next = 0; int64_t(ends_.size()) <= hops && next < size;) {
      for (const int32_t end = size; next < end; ++next) (follow(sides, members[next]), ...);
      ends_.push_back(int32_t{size});
    }
  }

  int32_t size() const { return ends_.back(); }
  int32_t within(int64_t hops) const { return ends_[std::min<size_t>(hops, ends_.size() - 1)]; }
  int32_t member(int32_t i) const { return members_[i]; }
  int32_t local(int32_t node) const { return local_[node]; }  // -1 outside the ball

  // Calls f(source, target, position) for each edge into a member, in local numbers.
  template <class F>
  void for_edges(const Adjacency& a, const F& f) const {
    for (int32_t i = 0, count = size(); i < count; ++i) {
      for (int32_t p = a.offsets[member(i)], end = a.offsets[member(i) + 1]; p < end; ++p) {
        f(local(a.neighbours[p]), i, p);
      }
    }
  }

 private:
  std::vector<int32_t> local_, ends_{0};
  std::unique_ptr<int32_t[]> members_;
};

// Calls worker(work, ball, first, last) on ranges of roots. Each thread has a copy of `worker`.
// Balls differ widely in size, so threads take the next range when free.
template <class Worker>
void for_roots(const char* what, const Adjacency& a, const Worker& prototype) {
  Work work(what, a.rows, 128);
  work.run(tasks_for(32 * (a.rows + a.size)), [&](int64_t) {
    Worker worker = prototype;
    Ball ball(a.rows);
    while (const auto range = work.take()) worker(work, ball, range->begin, range->end);
  });
}

// Asking takes as long as searching a small ball, so only large ones do.
bool stopped(Work& work, const Ball& ball) { return ball.size() > 1024 && !work.going(); }

// Counts the walks from a block of roots at once, one root in each SIMD lane.
class Walker {
 public:
  Walker(const Plan& plan, int64_t length, bool random, double* out)
      : plan_(plan), length_(length), random_(random), out_(out) {}

  void operator()(Work& work, Ball& ball, int64_t first, int64_t last) {
    for (; first < last && !stopped(work, ball); first += kRoots) {
      block(work, ball, first, std::min(first + kRoots, last));
    }
  }

 private:
  using Row = Pack<simd::Vector<double>, 4>;
  static constexpr int64_t kLanes = simd::kBytes / sizeof(double), kRoots = 4 * kLanes;

  // After `step` of its edges, a closed walk is at most min(step, length - step) hops from its
  // root, so only those rows are computed. Row 0 is zero, and stands for all others.
  void block(Work& work, Ball& ball, int64_t first, int64_t last) {
    const Adjacency a = plan_.incoming;
    ball.search(first, last, length_ / 2, plan_.incoming, plan_.outgoing);
    for (auto& rows : rows_) rows.resize(std::max<size_t>(rows.size(), ball.size() + 1));
    Row *before = rows_[0].data() + 1, *after = rows_[1].data() + 1;
    const int64_t roots = last - first;
    for (int64_t i = 0; i < roots; ++i) {
      before[i] = {};
      before[i].at[i / kLanes][i % kLanes] = 1;
    }
    for (int64_t step = 1, known = roots; step <= length_; ++step) {
      if (step % 1024 == 0 ? !work.going() : stopped(work, ball)) return;
      const int32_t count = ball.within(std::min(step, length_ - step));
      for (int32_t i = 0; i < count; ++i) {
        Row sum{};
        for (int32_t p = a.offsets[ball.member(i)], end = a.offsets[ball.member(i) + 1]; p < end;
             ++p) {
          const int32_t source = ball.local(a.neighbours[p]);
          sum = sum + before[source | -int32_t(source >= known)];
        }
        if (random_) sum = sum * (1.0 / std::max(a.degree(ball.member(i)), 1));
        GNNOPS_UNROLL
        for (int j = 0; j < 4; ++j) after[i].at[j] = sum.at[j];
      }
      for (int64_t i = 0; i < roots; ++i) {
        out_[(first + i) * length_ + step - 1] = after[i].at[i / kLanes][i % kLanes];
      }
      std::swap(before, after);
      known = count;
    }
  }

  Plan plan_;
  int64_t length_;
  bool random_;
  double* out_;
  std::vector<Row> rows_[2];
};

}  // namespace

bool count_ego_nets(const Adjacency& incoming, int64_t hops, int64_t limit, int64_t* nodes,
                    int64_t* edges) {
  std::atomic<int64_t> total = 0;
  for_roots("finding ego nets", incoming, [&](Work& work, Ball& ball, int64_t first, int64_t last) {
    int64_t found = 0;
    for (int64_t root = first; root < last && !stopped(work, ball); ++root) {
      ball.search(root, root + 1, hops, incoming);
      int64_t inside = 0;
      ball.for_edges(incoming, [&](int32_t source, int32_t, int32_t) { inside += source >= 0; });
      nodes[root] = ball.size(), edges[root] = inside;
      found += ball.size() + inside;
    }
    if ((total += found) > limit) work.stop();
  });
  return total <= limit;
}

void fill_ego_nets(const Adjacency& incoming, int64_t hops, const EgoNets& out) {
  for_roots("finding ego nets", incoming, [&](Work& work, Ball& ball, int64_t first, int64_t last) {
    for (int64_t root = first; root < last && !stopped(work, ball); ++root) {
      ball.search(root, root + 1, hops, incoming);
      const auto start = int32_t(out.node_starts[root]);
      for (int32_t i = 0; i < ball.size(); ++i) out.nodes[start + i] = ball.member(i);
      int64_t edge = out.edge_starts[root];
      ball.for_edges(incoming, [&](int32_t source, int32_t target, int32_t position) {
        if (source < 0) return;
        out.sources[edge] = start + source, out.targets[edge] = start + target;
        out.edges[edge++] = incoming.edges[position];
      });
    }
  });
}

void count_closed_walks(const Plan& plan, int64_t length, bool random, double* out) {
  for_roots("counting closed walks", plan.incoming, Walker(plan, length, random, out));
}

}  // namespace gnnops
