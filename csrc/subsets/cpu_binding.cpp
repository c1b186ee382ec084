#include "common/binding.h"
#include "subsets/subsets.h"

namespace gnnops {
namespace {

// For the k-subsets of a batch: their nodes [S, k], the numbers of their (k - 1)-subsets [S, k],
// their local neighbours as an edge_index, and their offsets by graph.
std::vector<Tensor> subset_graph(const Tensor& offsets, const Tensor& neighbours, const Tensor& ptr,
                                 int64_t k) {
  Call call(offsets, "graph");
  GNNOPS_CHECK(k == 2 || k == 3, "k must be 2 or 3, not ", k);
  const Adjacency a = call.adjacency(offsets, neighbours, neighbours);
  const int32_t* firsts = call.input(ptr, "ptr", ScalarType::Int, {ptr.numel()});
  const int64_t graphs = ptr.numel() - 1;

  double most = 0;
  for (int64_t i = 0; i < (k == 2 ? graphs : a.rows); ++i) {
    const double choices = k == 2 ? firsts[i + 1] - firsts[i] : a.degree(i);
    most += choices * (choices - 1) / 2;
  }
  call.require_memory(most * (24 + 16 * k), "the subsets");

  const auto each_graph = [&](const auto& f) {
    Work work("listing subsets", graphs);
    work.count_steps([&] { return most; });
    work.run(tasks_for(int64_t(most) * 64), [&](int64_t) {
      while (const auto range = work.take()) f(work, range->begin);
    });
  };
  const auto each_subset = [](Work& work, const Subsets& subsets, const auto& f) {
    const std::span all(subsets.all());
    for (size_t i = 0; i < all.size() && work.going(); i += 256) {
      const auto some = all.subspan(i, std::min<size_t>(256, all.size() - i));
      for (const auto& subset : some) f(subset);
      work.add_steps(some.size());
    }
  };
  std::vector<std::optional<Subsets>> found(graphs);
  std::vector<int64_t> edge_starts(graphs + 1), pair_starts(graphs + 1);
  each_graph([&](Work& work, int64_t g) {
    const Subsets& subsets = found[g].emplace(a, firsts[g], firsts[g + 1] - firsts[g], k, work);
    int64_t count = 0;
    each_subset(work, subsets, [&](const auto& s) { count += subsets.neighbours(s, nullptr); });
    edge_starts[g + 1] = count;
  });

  const Tensor subset_ptr = call.output({graphs + 1}, ScalarType::Long);
  int64_t* starts = data_of(subset_ptr);
  starts[0] = 0;
  for (int64_t g = 0; g < graphs; ++g) {
    const int64_t n = firsts[g + 1] - firsts[g];
    starts[g + 1] = starts[g] + found[g]->all().size();
    edge_starts[g + 1] += edge_starts[g];
    pair_starts[g + 1] = pair_starts[g] + n * (n - 1) / 2;
  }
  const int64_t edges = edge_starts[graphs];
  call.require_memory(32.0 * edges, "the neighbours of the subsets");
  const std::vector<Tensor> result{call.output({starts[graphs], k}, ScalarType::Long),
                                   call.output({starts[graphs], k}, ScalarType::Long),
                                   call.output({2, edges}, ScalarType::Long), subset_ptr};
  int64_t *nodes = data_of(result[0]), *parts = data_of(result[1]), *index = data_of(result[2]);

  each_graph([&](Work& work, int64_t g) {
    const Subsets& subsets = *found[g];
    int64_t number = starts[g], edge = edge_starts[g];
    each_subset(work, subsets, [&](const auto& s) {
      for (int i = 0; i < k; ++i) {
        nodes[number * k + i] = firsts[g] + s[i];
        parts[number * k + i] =
            k == 2 ? firsts[g] + s[i]
                   : pair_starts[g] + subsets.pair_number(s[i == 0], s[i == 2 ? 1 : 2]);
      }
      for (const int64_t end = edge + subsets.neighbours(s, index + edge); edge < end; ++edge) {
        index[edge] += starts[g];
        index[edges + edge] = number;
      }
      ++number;
    });
  });
  return result;
}

GNNOPS_REGISTER(subset_graph);

}  // namespace
}  // namespace gnnops
