// The features of the shortest-path kernel.
#include "common/module.h"

#include <unordered_map>

namespace gnnops {
namespace {

// For each graph, the counts of (label, label, distance) over ordered pairs of different nodes that
// a path joins. Returns offsets by graph, keys and counts. Keys equal where the triples do.
py::tuple count_distances(const Array<int32_t>& offsets, const Array<int32_t>& targets,
                          const Array<int32_t>& ptr, const Array<int64_t>& labels, int64_t kinds,
                          int64_t largest) {
  GNNOPS_CHECK(double(kinds) * kinds * largest < 0x1p62, "there are too many different labels");
  const int32_t *row = offsets.data(), *neighbours = targets.data(), *first = ptr.data();
  const int64_t *label = labels.data(), graphs = ptr.size() - 1;
  std::vector<std::unordered_map<int64_t, int64_t>> found(graphs);
  SharedWork work("counting distances", graphs, 16 * largest * targets.size() / (graphs + 1));
  const auto size_of = [&](int64_t g) { return int64_t{first[g + 1] - first[g]}; };
  work.count_steps([&] {
    double pairs = 0;
    for (int64_t g = 0; g < graphs; ++g) pairs += size_of(g) * size_of(g);
    return pairs;
  });
  work.share_out([&] {
    return [&, queue = std::vector<int32_t>(), distance = std::vector<int32_t>()](
               int64_t g, int64_t end) mutable {
      for (; g < end; ++g) {
        for (int32_t source = first[g]; source < first[g + 1]; ++source) {
          if (source % 16 == 0) {
            work.add_steps(16 * size_of(g));
            if (!work.going()) return false;
          }
          distance.assign(size_of(g), -1);
          distance[source - first[g]] = 0;
          queue.assign(1, source);
          for (size_t i = 0; i < queue.size(); ++i) {
            const int32_t node = queue[i], steps = distance[node - first[g]];
            if (i > 0) ++found[g][(label[source] * kinds + label[node]) * largest + steps];
            for (int32_t p = row[node]; p < row[node + 1]; ++p) {
              int32_t& known = distance[neighbours[p] - first[g]];
              if (known < 0) known = steps + 1, queue.push_back(neighbours[p]);
            }
          }
        }
      }
      return true;
    };
  });
  std::vector<int64_t> starts{0}, keys, counts;
  for (const auto& one : found) {
    for (const auto& [key, count] : one) keys.push_back(key), counts.push_back(count);
    starts.push_back(keys.size());
  }
  return py::make_tuple(to_array(starts), to_array(keys), to_array(counts));
}

}  // namespace

void bind_distances(py::module_& m) { m.def("count_distances", &count_distances); }

}  // namespace gnnops
