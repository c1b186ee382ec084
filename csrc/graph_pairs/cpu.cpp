// Shares the pairs of graphs among the threads.
#include "graph_pairs/matching.h"
#include "graph_pairs/overlaps.h"
#include "graph_pairs/tangent.h"

namespace gnnops {
namespace {

// Each thread gets a function of two graphs from make(work). It meets every graph with itself
// before any other pair. A pair's time is taken to follow the product of its graphs' sizes.
template <class Make>
void for_pairs(const char* what, const GraphPairs& p, const Make& make) {
  const bool square = p.first_row == p.first_column && p.rows == p.columns;
  const auto size_of = [&](int64_t g) { return p.nodes(g) + p.edges(g) + 1; };
  double diagonal = 0, rows = 0, columns = 0;
  for (int64_t g = 0; g < p.graphs; ++g) diagonal += double(size_of(g)) * size_of(g);
  for (int64_t i = 0; i < p.rows; ++i) rows += size_of(p.first_row + i);
  for (int64_t j = 0; j < p.columns; ++j) columns += size_of(p.first_column + j);
  const double total = diagonal + rows * columns / (square ? 2 : 1);

  Work work(what, 0);
  work.count_steps([=] { return total; });
  const auto share_out = [&](int64_t count, const auto& f) {
    std::atomic<int64_t> next = 0;
    work.run(tasks_for(std::min(total, 1e15)), [&](int64_t) {
      auto kernel = make(work);
      const auto counted = [&](int64_t g, int64_t h) {
        if (!work.going()) return 0.0;
        work.add_steps(size_of(g) * size_of(h));
        return kernel(g, h);
      };
      for (int64_t item; work.going() && (item = next++) < count;) f(counted, item);
    });
  };
  share_out(p.graphs, [&](const auto& kernel, int64_t g) { p.own[g] = kernel(g, g); });
  constexpr int64_t kRun = 16;
  const int64_t runs = ceil_div(p.columns, kRun);
  share_out(p.rows * runs, [&](const auto& kernel, int64_t item) {
    const int64_t i = item / runs, first = item % runs * kRun;
    for (int64_t j = first; j < std::min(first + kRun, square ? i + 1 : p.columns); ++j) {
      const int64_t g = p.first_row + i, h = p.first_column + j;
      p.out[i * p.columns + j] = g == h ? p.own[g] : kernel(g, h);
      if (square) p.out[j * p.columns + i] = p.out[i * p.columns + j];
    }
  });
}

// Refuses a batch whose largest graph cannot meet itself in every thread at once.
template <class Bytes>
void require_room(const GraphPairs& p, const Bytes& bytes) {
  double most = 0;
  for (int64_t g = 0; g < p.graphs; ++g) most = std::max(most, bytes(p.nodes(g), p.edges(g)));
  require_host_memory(most * tasks_for(INT32_MAX), "comparing the largest graphs");
}

}  // namespace

void tangent_kernel(const GraphPairs& pairs, const Features& nodes,
                    const TangentSettings& settings) {
  require_room(pairs, [](double n, double) { return 32 * n * n; });
  Deviations deviations(pairs, settings);
  for_pairs("the tangent kernel", pairs,
            [&](Work& work) { return Tangent(pairs, nodes, settings, deviations, work); });
}

void matching_kernel(const GraphPairs& pairs, const Features& nodes, const Features& edges,
                     int64_t size) {
  require_room(pairs, [](double n, double e) { return 24 * n * n + sizeof(Weighted) * e * e; });
  for_pairs("matching subgraphs", pairs,
            [&](Work& work) { return Matching(pairs, nodes, edges, size, work); });
}

void overlap_kernel(const double* a, int64_t rows, const double* b, int64_t columns, int64_t size,
                    double* out) {
  const Covariances own(a, rows, size), theirs(b, columns, size);
  parallel_ranges(rows, columns * (size * size * size / 32 + 8), [&](int64_t i, int64_t end) {
    for (; i < end; ++i) own.overlaps(i, theirs, columns, out + i * columns);
  });
}

}  // namespace gnnops
