// The sparse features of graph kernels.
#include "common/module.h"

#include <cstring>

namespace gnnops {
namespace {

// How often each key was added, in an open-addressed table that is used again and again.
class Tally {
 public:
  struct Entry {
    int64_t key = -1, count = 0;
  };

  // Makes room for `more` new keys.
  void reserve(size_t more) {
    if (2 * (used_.size() + more) <= slots_.size()) return;
    const std::vector<Entry> entries = take();
    for (; 4 * (entries.size() + more) > slots_.size(); --shift_) slots_.resize(2 * slots_.size());
    for (const Entry& entry : entries) add(entry.key, entry.count);
  }

  void add(int64_t key, int64_t count) {
    size_t i = uint64_t(key) * 0x9e3779b97f4a7c15 >> shift_;
    for (; slots_[i].key != key; i = (i + 1) & (slots_.size() - 1)) {
      if (slots_[i].key >= 0) continue;
      slots_[i].key = key, used_.push_back(i);
      break;
    }
    slots_[i].count += count;
  }

  // Leaves the table empty.
  std::vector<Entry> take() {
    std::vector<Entry> entries;
    entries.reserve(used_.size());
    for (const size_t i : used_) entries.push_back(std::exchange(slots_[i], {}));
    used_.clear();
    return entries;
  }

 private:
  int shift_ = 64 - 12;
  std::vector<Entry> slots_ = std::vector<Entry>(1 << 12);
  std::vector<size_t> used_;
};

// For each graph, the counts of (label, label, distance) over ordered pairs of different nodes that
// a path joins. Returns offsets by graph, keys and counts. Keys equal where the triples do.
py::tuple count_distances(const Array<int32_t>& offsets, const Array<int32_t>& targets,
                          const Array<int32_t>& ptr, const Array<int64_t>& labels, int64_t kinds,
                          int64_t largest) {
  GNNOPS_CHECK(double(kinds) * kinds * largest < 0x1p62, "there are too many different labels");
  const int32_t *row = offsets.data(), *neighbours = targets.data(), *first = ptr.data();
  const int64_t *label = labels.data(), graphs = ptr.size() - 1;
  std::vector<std::vector<Tally::Entry>> found(graphs);
  SharedWork work("counting distances", graphs, 16 * largest * targets.size() / (graphs + 1));
  const auto size_of = [&](int64_t g) { return int64_t{first[g + 1] - first[g]}; };
  work.count_steps([&] {
    double pairs = 0;
    for (int64_t g = 0; g < graphs; ++g) pairs += size_of(g) * size_of(g);
    return pairs;
  });
  work.share_out([&] {
    return [&, queue = std::vector<int32_t>(), steps = std::vector<int32_t>(),
            seen = std::vector<int32_t>(), tally = Tally()](int64_t g, int64_t end) mutable {
      for (; g < end; ++g) {
        const int32_t base = first[g];
        queue.resize(size_of(g) + 1), steps.resize(size_of(g) + 1), seen.assign(size_of(g), -1);
        for (int32_t source = base; source < first[g + 1]; ++source) {
          if (source % 64 == 0) {
            work.add_steps(64 * size_of(g));
            if (!work.going()) return false;
          }
          queue[0] = seen[source - base] = source, steps[0] = 0;
          int32_t reached = 1;
          for (int32_t i = 0; i < reached; ++i) {
            const int32_t node = queue[i], further = steps[i] + 1;
            for (int32_t p = row[node], stop = row[node + 1]; p < stop; ++p) {
              // Whether a node is new is too random to branch on.
              const int32_t next = neighbours[p];
              queue[reached] = next, steps[reached] = further;
              reached += std::exchange(seen[next - base], source) != source;
            }
          }
          tally.reserve(reached);
          for (int32_t i = 1; i < reached; ++i) {
            tally.add((label[source] * kinds + label[queue[i]]) * largest + steps[i], 1);
          }
        }
        found[g] = tally.take();
      }
      return true;
    };
  });
  std::vector<int64_t> starts{0}, keys;
  std::vector<double> counts;
  for (const auto& one : found) {
    for (const auto& [key, count] : one) keys.push_back(key), counts.push_back(count);
    starts.push_back(keys.size());
  }
  return py::make_tuple(to_array(starts), to_array(keys), to_array(counts));
}

// SciPy's compressed rows for tables side by side. In each, row i adds up the weights, or counts
// the entries, of each column in columns[ptr[i]:ptr[i + 1]]. A row's columns are in no order.
py::tuple tally(const std::vector<Array<int64_t>>& tables, const Array<int64_t>& ptr,
                const std::optional<Array<double>>& weights) {
  const int64_t *first = ptr.data(), rows = ptr.size() - 1, length = first[rows];
  const double* weight = weights ? weights->data() : nullptr;
  std::vector<int64_t> before{0};
  for (const auto& table : tables) {
    GNNOPS_CHECK(table.size() == length, "a table must have the entries that ptr counts");
    const int64_t* from = table.data();
    before.push_back(before.back() + (length ? *std::max_element(from, from + length) + 1 : 0));
  }
  // A row is first written where it would start if no column repeated.
  const int64_t sides = tables.size();
  Array<int64_t> offsets(rows + 1), indices(length * sides);
  Array<double> values(length * sides);
  int64_t *offset = offsets.mutable_data(), *index = indices.mutable_data();
  double* value = values.mutable_data();
  SharedWork("counting features", rows, 4 * length * sides / (rows + 1)).share_out([&] {
    return [&, places = std::vector<int64_t>(before.back(), -1)](int64_t row, int64_t end) mutable {
      int64_t* place = places.data();  // where each column was last written
      for (; row < end; ++row) {
        const int64_t start = first[row] * sides;
        int64_t next = start;
        for (int64_t t = 0; t < sides; ++t) {
          const int64_t *from = tables[t].data(), shift = before[t], stop = first[row + 1];
          for (int64_t i = first[row]; i < stop; ++i) {
            // Whether a column is new is too random to branch on.
            const int64_t column = shift + from[i], known = place[column], fresh = known < start;
            const int64_t at = place[column] = known + (-fresh & (next - known));
            index[next] = column, value[next] = 0;
            value[at] += weight ? weight[i] : 1;
            next += fresh;
          }
        }
        offset[row + 1] = next - start;
      }
      return true;
    };
  });
  int64_t count = offset[0] = 0;
  for (int64_t row = 0; row < rows; ++row) {
    std::memmove(index + count, index + first[row] * sides, offset[row + 1] * sizeof *index);
    std::memmove(value + count, value + first[row] * sides, offset[row + 1] * sizeof *value);
    offset[row + 1] = count += offset[row + 1];
  }
  indices.resize({count}), values.resize({count});
  return py::make_tuple(values, indices, offsets, before.back());
}

}  // namespace

void bind_distances(py::module_& m) {
  m.def("count_distances", &count_distances);
  m.def("tally", &tally);
}

}  // namespace gnnops
