#include <numeric>

#include "common/binding.h"
#include "hops/balls.h"
#include "hops/mark_sets.h"

namespace gnnops {
namespace {

constexpr const char* kSearching = "finding balls";

template <class T>
const T* vector_of(Call& call, const Tensor& tensor, const char* name, int64_t size) {
  return call.input(tensor, name, sizeof(T) == 8 ? ScalarType::Long : ScalarType::Int, {size});
}

// Turns counts[1…] into running sums, and refuses a total that int32 cannot number.
int64_t accumulate(int64_t* counts, int64_t size, const char* what) {
  counts[0] = 0;
  std::partial_sum(counts, counts + size + 1, counts);
  if (counts[size] > kMaxCount) {
    fail<TooLarge>("there would be ", counts[size], " ", what, ", but the limit is ", kMaxCount,
                   "; use fewer hops, or fewer graphs at a time");
  }
  return counts[size];
}

// The number of nodes that each root reaches in at most `hops` of the plan's outgoing edges.
Tensor ball_sizes(GNNOPS_PLAN_PARAMETERS, const Tensor& roots, int64_t hops) {
  Call call(in_offsets, "graph");
  const Adjacency next = GNNOPS_PLAN(call).outgoing;
  const Indices chosen = call.indices(roots, "roots");
  const Tensor sizes = call.output({chosen.size}, ScalarType::Long);
  int64_t* out = data_of(sizes);
  share_items(kSearching, chosen.size, 64, [&] {
    return [&, search = BallSearch(next, hops)](int64_t i) mutable {
      out[i] = search.around(chosen[i]).size();
    };
  });
  return sizes;
}

// Those nodes in rising order, and their distances, given the offsets of each node's ball.
std::vector<Tensor> balls(GNNOPS_PLAN_PARAMETERS, const Tensor& offsets, int64_t hops) {
  Call call(in_offsets, "graph");
  const Adjacency next = GNNOPS_PLAN(call).outgoing;
  const int64_t* starts = vector_of<int64_t>(call, offsets, "offsets", next.rows + 1);
  const auto column = [&] { return call.output({starts[next.rows]}, ScalarType::Int); };
  const std::vector<Tensor> found{column(), column(), column()};
  int32_t *roots = data_of(found[0]), *nodes = data_of(found[1]), *distances = data_of(found[2]);
  share_items(kSearching, next.rows, 64, [&] {
    return [&, search = BallSearch(next, hops)](int64_t root) mutable {
      std::vector<int32_t>& ball = search.around(root);
      GNNOPS_CHECK(int64_t(ball.size()) == starts[root + 1] - starts[root], "offsets are wrong");
      std::ranges::sort(ball);
      int64_t pair = starts[root];
      for (const int32_t node : ball) {
        roots[pair] = root, nodes[pair] = node, distances[pair++] = search.distance(node);
      }
    };
  });
  return found;
}

// The triples (t, i, e) for each row t and each entry (w, e) in the list of the node centre[t].
// Row i is the one with the key base[t] + w * stride among those of root[t], or with no `root` of
// w. If there is none, neither is there a triple.
std::vector<Tensor> find_triples(const Tensor& offsets, const Tensor& members, const Tensor& tags,
                                 const Tensor& centre, const OptionalTensor& root,
                                 const Tensor& base, int64_t stride, const Tensor& starts,
                                 const Tensor& keys) {
  Call call(offsets, "offsets");
  const Adjacency lists = call.adjacency(offsets, members, tags);
  const int64_t rows = centre.numel();
  const int32_t* centres = vector_of<int32_t>(call, centre, "centre", rows);
  const int32_t* roots = root ? vector_of<int32_t>(call, *root, "root", rows) : nullptr;
  const int32_t* firsts = vector_of<int32_t>(call, starts, "starts", lists.rows + 1);
  const int64_t* bases = vector_of<int64_t>(call, base, "base", rows);
  const int64_t* sorted = vector_of<int64_t>(call, keys, "keys", rows);

  // Each block of rows gathers its own, so that every look-up is made once.
  constexpr int64_t kBlock = 256;
  const int64_t blocks = ceil_div(rows, kBlock);
  double most = 0;
  for (int64_t t = 0; t < rows; ++t) most += lists.degree(centres[t]);
  call.require_memory(12 * most, "the plan of these tuples' neighbours");
  std::vector<std::vector<std::array<int32_t, 3>>> gathered(blocks);
  std::vector<int64_t> begins(blocks + 1);
  share_items("planning tuples", blocks, 8 * kBlock, [&] {
    return [&, found = std::vector<std::array<int32_t, 3>>()](int64_t block) mutable {
      size_t count = 0;
      for (int64_t t = block * kBlock; t < std::min(rows, (block + 1) * kBlock); ++t) {
        const int32_t node = centres[t];
        if (found.size() < count + lists.degree(node))
          found.resize(2 * (count + lists.degree(node)));
        for (int32_t p = lists.offsets[node]; p < lists.offsets[node + 1]; ++p) {
          const int32_t w = lists.neighbours[p], u = roots ? roots[t] : w;
          const int64_t i = place_of(sorted, firsts[u], firsts[u + 1], bases[t] + w * stride);
          found[count] = {int32_t(t), int32_t(i), lists.edges[p]};
          count += i >= 0;
        }
      }
      gathered[block].assign(found.begin(), found.begin() + count);
      begins[block + 1] = count;
    };
  });
  const int64_t total = accumulate(begins.data(), blocks, "neighbours of tuples");
  const Tensor triples = call.output({3, total}, ScalarType::Int);
  int32_t* out = data_of(triples);
  parallel_ranges(blocks, 8 * kBlock, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      int64_t next = begins[block];
      for (const auto& [t, i, e] : gathered[block]) {
        out[next] = t, out[total + next] = i, out[2 * total + next++] = e;
      }
    }
  });
  return {triples};
}

// The [3, count] triples from unmarked and from marked sources, each row's size of set, and each
// node's first row. Each node's reach must hold the earlier one of itself and of its neighbours.
std::vector<Tensor> mark_layer(GNNOPS_PLAN_PARAMETERS, const std::vector<Tensor>& lists,
                               int64_t k) {
  Call call(in_offsets, "graph");
  const Adjacency incoming = GNNOPS_PLAN(call).incoming;
  const int64_t nodes = incoming.rows;
  GNNOPS_CHECK(lists.size() == 6 && k >= 0, "lists must be three pairs of offsets and items");
  const auto items = [&](int pair) {
    const int32_t* offsets = vector_of<int32_t>(call, lists[2 * pair], "offsets", nodes + 1);
    return Items{offsets, vector_of<int32_t>(call, lists[2 * pair + 1], "items", offsets[nodes])};
  };
  const Items reach = items(0), before = items(1), own = items(2);
  int32_t most = 0;
  for (int64_t v = 0; v < nodes; ++v) most = std::max(most, reach.count(v));
  k = std::min<int64_t>(k, most);
  const Binomials binomials(most, k);

  const Tensor first_rows = call.output({nodes + 1}, ScalarType::Long);
  int64_t *starts = data_of(first_rows), *earlier = call.scratch<int64_t>(nodes + 1);
  int64_t *plain = call.scratch<int64_t>(nodes + 1), *marked = call.scratch<int64_t>(nodes + 1);
  const auto counted = [](double count) { return int64_t(std::min(count, 2.0 * kMaxCount)); };
  for (int64_t v = 0; v < nodes; ++v) {
    const double rows = binomials.total(reach.count(v));
    double unmarked = 0;
    for (int32_t p = incoming.offsets[v]; p < incoming.offsets[v + 1]; ++p) {
      unmarked += binomials.total(reach.count(v) - own.count(incoming.neighbours[p]));
    }
    starts[v + 1] = counted(rows), earlier[v + 1] = counted(binomials.total(before.count(v)));
    plain[v + 1] = counted(rows + unmarked);
    marked[v + 1] = counted(rows * incoming.degree(v) - unmarked);
  }
  const int64_t rows = accumulate(starts, nodes, "sets of marks");
  accumulate(earlier, nodes, "sets of marks");
  const Tensor sizes = call.output({rows}, ScalarType::Int);
  std::vector<Tensor> found;
  const auto list = [&](int64_t* begins) {
    const int64_t count = accumulate(begins, nodes, "messages");
    int32_t* out = data_of(found.emplace_back(call.output({3, count}, ScalarType::Int)));
    return TripleList{begins, out, out + count, out + 2 * count};
  };
  const MarkLayer layer{incoming, reach,       before,       own,           k, binomials, starts,
                        earlier,  list(plain), list(marked), data_of(sizes)};
  share_items("planning marks", nodes, 1 + 16 * rows / (nodes + 1),
              [&] { return MarkWriter(layer); });
  return {found[0], found[1], sizes, first_rows};
}

GNNOPS_REGISTER(ball_sizes);
GNNOPS_REGISTER(balls);
GNNOPS_REGISTER(find_triples);
GNNOPS_REGISTER(mark_layer);

}  // namespace
}  // namespace gnnops
