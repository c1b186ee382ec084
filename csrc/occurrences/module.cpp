// Counts, lists and tallies the occurrences of a template, each once.
#include "common/module.h"

#include "occurrences/walker.h"

namespace gnnops {
namespace {

using Labels = std::optional<Array<int64_t>>;

// A search, with the arrays that it points into. `steps` is [m, 5 + m]: the fields of each Step.
class Query {
 public:
  Query(const SimpleGraph& graph, Array<int64_t> steps, Labels nodes, Labels edges, bool induced)
      : arrays_{steps, nodes, edges},
        search_{
            graph, nodes ? nodes->data() : nullptr, edges ? edges->data() : nullptr, {}, induced} {
    const int64_t size = steps.shape(0);
    GNNOPS_CHECK(size >= 1 && size <= kMostTemplateNodes && steps.size() == size * (5 + size),
                 "steps is malformed");
    for (const int64_t* row = steps.data(); row < steps.data() + steps.size(); row += 5 + size) {
      search_.steps.push_back(
          {uint32_t(row[0]), uint32_t(row[1]), int32_t(row[2]), int32_t(row[3]), row[4], row + 5});
    }
  }

  // The number of occurrences that start before each node, or None once there are over `most`.
  py::object starts(int64_t most) const {
    constexpr int64_t kReport = 1 << 16;
    std::vector<int64_t> counts(search_.graph.size() + 1);
    std::atomic<int64_t> reported = 0;
    walk([&, own = int64_t{0}](const int32_t* nodes) mutable {
      ++counts[nodes[0] + 1];
      return ++own % kReport != 0 || (reported += kReport) <= most;
    });
    std::partial_sum(counts.begin(), counts.end(), counts.begin());
    return counts.back() > most ? py::object(py::none()) : to_array(counts);
  }

  // Writes a row of the caller's node numbers for each occurrence.
  void list(const Array<int64_t>& starts, py::array_t<int32_t> out) const {
    std::vector<int64_t> next(starts.data(), starts.data() + starts.size());
    walk([&, table = out.mutable_data()](const int32_t* nodes) {
      int32_t* row = table + next[nodes[0]]++ * search_.steps.size();
      for (const Step& step : search_.steps) row[step.column] = search_.graph.original[*nodes++];
      return true;
    });
  }

  // Adds 1 to out[node, columns[i]] for the node of each step i of each occurrence.
  void tally_nodes(const std::vector<int>& columns, py::array_t<int64_t> out) const {
    walk([&, table = out.mutable_data(), width = out.shape(1)](const int32_t* nodes) {
      for (const int column : columns)
        increment(table[search_.graph.original[*nodes++] * width + column]);
      return true;
    });
  }

  // The same for each (step, step, column) of `edges`, in both directions of the caller's edges.
  void tally_edges(const std::vector<std::array<int, 3>>& edges, py::array_t<int64_t> out) const {
    const SimpleGraph& graph = search_.graph;
    const int64_t width = out.shape(1);
    std::vector<int64_t> counts(graph.neighbours.size() * width);
    walk([&](const int32_t* nodes) {
      for (const auto& [a, b, column] : edges) {
        const auto [low, high] = std::minmax(nodes[a], nodes[b]);
        increment(counts[graph.find(low, high) * width + column]);
      }
      return true;
    });
    int64_t* row = out.mutable_data();
    for (const int32_t p : graph.position) {
      for (int64_t c = 0; c < width && p >= 0; ++c)
        row[c] += counts[p * width + c] + counts[graph.reverse[p] * width + c];
      row += width;
    }
  }

 private:
  static void increment(int64_t& count) {
    std::atomic_ref(count).fetch_add(1, std::memory_order_relaxed);
  }

  template <class Found>
  void walk(const Found& found) const {
    SharedWork work("searching for a template", search_.graph.size(), 64 * search_.steps.size());
    work.count_steps([&] { return Walker(search_, found, work).estimate(); });
    work.share_out([&] { return Walker(search_, found, work); });
  }

  std::array<Labels, 3> arrays_;
  Search search_;
};

// The caller's numbers of the edges sources[i] → targets[i], which must exist.
Array<int64_t> edges_between(const SimpleGraph& graph, const Array<int32_t>& sources,
                             const Array<int32_t>& targets) {
  Array<int64_t> out(sources.size());
  SharedWork("finding edges", sources.size(), 8)
      .share_out([&, from = sources.data(), to = targets.data(), edges = out.mutable_data()] {
        return [=, &graph](int64_t i, int64_t end) {
          for (; i < end; ++i)
            edges[i] = graph.edges[graph.find(graph.renumbered[from[i]], graph.renumbered[to[i]])];
          return true;
        };
      });
  return out;
}

}  // namespace

void bind_occurrences(py::module_& m) {
  using Ints = const Array<int32_t>&;
  py::class_<SimpleGraph>(m, "SimpleGraph")
      .def(py::init([](Ints offsets, Ints targets, Ints edges, Ints ptr) {
        const Adjacency a{offsets.data(), targets.data(), edges.data(), offsets.size() - 1,
                          edges.size()};
        for (int64_t g = 0; g + 1 < ptr.size(); ++g) {  // a bipartite Graph does not promise this
          const int32_t first = ptr.data()[g], end = ptr.data()[g + 1];
          for (int32_t p = a.offsets[first]; p < a.offsets[end]; ++p) {
            GNNOPS_CHECK(a.neighbours[p] >= first && a.neighbours[p] < end,
                         "an edge of graph joins two graphs");
          }
        }
        return SimpleGraph(a, {ptr.data(), size_t(ptr.size())});
      }))
      .def_readonly("undirected", &SimpleGraph::undirected)
      .def("edges_between", &edges_between);
  py::class_<Query>(m, "Query")
      .def(py::init<const SimpleGraph&, Array<int64_t>, Labels, Labels, bool>(),
           py::keep_alive<1, 2>())
      .def("starts", &Query::starts)
      .def("list", &Query::list)
      .def("tally_nodes", &Query::tally_nodes)
      .def("tally_edges", &Query::tally_edges);
}

}  // namespace gnnops
