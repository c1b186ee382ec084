// map_runs(context, adjacency, runs, rows, width, f) calls
//   f.operator()<kRuns>(lanes, neighbours)
// on all rows, kRuns consecutive runs of one node at a time. kRuns is 1 unless F::kGroupsRuns.
//
// The runs of a hub spread over the workers, but its edges in one run are not split.
#pragma once

#include <vector>

#include "common/loops.h"
#include "marked/marked.h"

namespace gnnops {
namespace {

// The edges of a node, for the run that is in `row`.
struct Neighbours {
  int64_t row, run, begin, end;

  static GNNOPS_INLINE Neighbours of(const Adjacency& a, const Runs& runs, int64_t row) {
    const int64_t node = runs.node_of(row);
    return {row, row - runs.first(node), a.offsets[node], a.offsets[node + 1]};
  }

  // The row at the other end of an edge, in the same run.
  GNNOPS_INLINE int64_t other(const Adjacency& a, const Runs& runs, int64_t position) const {
    return runs.first(a.neighbours[position]) + run;
  }
};

#ifdef GNNOPS_CUDA

// Threads that are side by side take a node's runs, so they read the same edge and adjacent rows.
template <class F>
struct OneRun {
  using T = typename F::T;
  Adjacency a;
  Runs runs;
  F f;

  template <class L>
  GNNOPS_INLINE void operator()(const L& lanes, int64_t row) const {
    f.template operator()<1>(lanes, Neighbours::of(a, runs, row));
  }
};

template <class F>
void map_runs(Context& context, const Adjacency& a, const Runs& runs, int64_t rows, int64_t width,
              const F& f) {
  map_rows(context, rows, width, OneRun<F>{a, runs, f});
}

#else

// A narrow row takes less time to add than to find, so runs that share their edges fill up the
// registers together.
template <class L, class F>
__attribute__((noinline)) void walk_runs(const F f, const Adjacency a, const Runs runs,
                                         int64_t width, int64_t row, int64_t end) {
  constexpr int kRuns = F::kGroupsRuns ? 4 * simd::kBytes / sizeof(typename L::Values) : 1;
  const int64_t tiles = L::tiles(width);
  for (int64_t node = runs.node_of(row); row < end; ++node) {
    const int64_t first = runs.first(node), stop = lesser(runs.first(node + 1), end);
    const auto at = [&] {
      return Neighbours{row, row - first, a.offsets[node], a.offsets[node + 1]};
    };
    if constexpr (kRuns > 1) {
      for (; row + kRuns <= stop; row += kRuns) {
        for (int64_t tile = 0; tile < tiles; ++tile)
          f.template operator()<kRuns>(L(width, tile), at());
      }
    }
    for (; row < stop; ++row) {
      for (int64_t tile = 0; tile < tiles; ++tile) f.template operator()<1>(L(width, tile), at());
    }
  }
}

template <class F>
void map_runs(Context&, const Adjacency& a, const Runs& runs, int64_t rows, int64_t width,
              const F& f) {
  if (rows == 0) return;
  // Threads get equal work, not equal numbers of rows: a row costs its edges, and its own store.
  const auto cost = [&](int64_t node) { return a.degree(node) + int64_t{3}; };
  int64_t total = 0;
  for (int64_t node = 0; node < a.rows; ++node) total += runs.count(node) * cost(node);
  const int64_t threads = tasks_for(total * width / 4);
  const int64_t tasks = threads * (1 + total * width / (threads * kSlice));
  std::vector<int64_t> cuts{0};
  for (int64_t node = 0, done = 0; int64_t(cuts.size()) < tasks;) {
    const int64_t missing = total * int64_t(cuts.size()) / tasks - done;
    if (const int64_t work = runs.count(node) * cost(node); work <= missing) {
      done += work, ++node;
    } else {
      cuts.push_back(runs.first(node) + missing / cost(node));
    }
  }
  cuts.push_back(rows);
  with_lanes<typename F::T>(width, [&]<class L>() {
    parallel_ranges(tasks, total * width / tasks, [&](int64_t begin, int64_t end) {
      walk_runs<L>(f, a, runs, width, cuts[begin], cuts[end]);
    });
  });
}

#endif

}  // namespace
}  // namespace gnnops
