// The rules of colour refinement. gnnops/wl composes them into methods, and sizes their arrays.
#include "refine/engine.h"
#include "tuple/space.h"

namespace gnnops {
namespace {

using Colours = const Array<int64_t>&;
using Ints = const Array<int32_t>&;

// An item is its values in some columns.
Array<int64_t> by_columns(const Mode& mode, const std::vector<Array<int64_t>>& columns) {
  std::vector<const int64_t*> data;
  for (const auto& column : columns) data.push_back(column.data());
  return recolour(
      columns.at(0).size(), columns.size(), mode,
      [&](int64_t item, auto& sink) {
        for (const int64_t* column : data) sink.fixed(column[item]);
      },
      columns.size() == 1);
}

// Item i is the multiset colours[starts[i] + j * strides[i]] for j below counts[i].
Array<int64_t> by_multisets(const Mode& mode, Colours colours, Colours starts, Colours strides,
                            Colours counts) {
  const int64_t *from = colours.data(), *start = starts.data(), *stride = strides.data(),
                *count = counts.data();
  return recolour(starts.size(), colours.size() / (starts.size() + 1), mode,
                  [=](int64_t i, auto& sink) {
                    for (int64_t j = 0; j < count[i]; ++j)
                      sink.member(0, from[start[i] + j * stride[i]]);
                  });
}

struct Neighbours {
  Array<int32_t> offsets, nodes;
  Array<int64_t> tags;  // by position
};

// Each graph has any number of runs, of one item for each node. An item is its colour and those of
// its neighbours in the same run, without the `absent` ones, which stay alike.
Array<int64_t> by_neighbours(const Mode& mode, Colours colours, Ints ptr, Colours starts,
                             const std::vector<Neighbours>& sides,
                             const std::optional<Array<bool>>& absent) {
  struct Side {
    const int32_t *offsets, *nodes;
    const int64_t* tags;
  };
  std::vector<Side> lists;
  for (const auto& side : sides)
    lists.push_back({side.offsets.data(), side.nodes.data(), side.tags.data()});
  const int64_t *from = colours.data(), *start = starts.data(), graphs = ptr.size() - 1;
  const int32_t* first = ptr.data();
  const bool* gone = absent ? absent->data() : nullptr;
  const bool one_run = colours.size() == first[graphs];
  const int64_t cost = sides.size() * sides.at(0).nodes.size() / (first[graphs] + 1);
  return recolour(
      colours.size(), cost, mode, [&, from, start, first, gone](int64_t item, auto& sink) {
        if (gone && gone[item]) return;
        int64_t node = item;
        if (!one_run) {
          const int64_t graph = segment_of(start, graphs, item);
          node = first[graph] + (item - start[graph]) % (first[graph + 1] - first[graph]);
        }
        sink.fixed(from[item]);
        for (const Side& side : lists) {
          for (int32_t p = side.offsets[node]; p < side.offsets[node + 1]; ++p) {
            const int64_t other = item - node + side.nodes[p];
            if (!gone || !gone[other]) sink.member(side.tags[p], from[other]);
          }
        }
      });
}

// The k-tuples of a batch, with k up to kLongestMember.
class Tuples {
 public:
  Tuples(Ints ptr, Colours starts, Ints offsets, Ints sources)
      : ptr_(ptr),
        offsets_(offsets),
        sources_(sources),
        starts_(starts),
        space_{ptr_.data(), starts_.data(), ptr_.size() - 1, int(starts_.shape(0) - 1)} {
    GNNOPS_CHECK(space_.k >= 2 && space_.k <= kLongestMember, "k must be from 2 to ",
                 kLongestMember);
  }

  // `pairs` has a value for each 2-tuple, with the nodes' labels on the diagonal.
  Array<int64_t> atomic(const Mode& mode, Colours pairs) const {
    return recolour(rows(k()), k() * k(), mode, [&, from = pairs.data()](int64_t row, auto& sink) {
      const Tuple v(space_, k(), row);
      const int64_t* matrix = from + space_.starts_of(2)[v.graph];
      for (int i = 0; i < k(); ++i) {
        for (int j = 0; j < k(); ++j) sink.fixed(matrix[v.digits[i] * v.n + v.digits[j]]);
      }
    });
  }

  // The multiset of each whole line, then each tuple with its k lines.
  Array<int64_t> with_lines(const Mode& mode, Colours colours) const {
    const int64_t* from = colours.data();
    const auto lines =
        recolour(rows(k() - 1) * k(), mean_size(), mode, [&](int64_t item, auto& sink) {
          const Line line = line_of(item);
          for (int64_t w = 0; w < line.n; ++w) sink.member(0, from[line.start + w * line.stride]);
        });
    return recolour(rows(k()), k(), mode, [&, of_line = lines.data()](int64_t row, auto& sink) {
      const Tuple v(space_, k(), row);
      const int64_t index = row - space_.starts_of(k())[v.graph];
      sink.fixed(from[row]);
      for (int j = 0; j < k(); ++j) {
        const int64_t stride = v.strides[j],
                      shorter = index / (stride * v.n) * stride + index % stride;
        sink.fixed(of_line[(space_.starts_of(k() - 1)[v.graph] + shorter) * k() + j]);
      }
    });
  }

  // [rows, k]: how many tuples on each of a tuple's lines have its colour.
  Array<int32_t> line_counts(Colours colours) const {
    Array<int32_t> result({rows(k()), int64_t(k())});
    SharedWork(kRefining, rows(k() - 1) * k(), 16 * mean_size())
        .share_out([&, from = colours.data(), out = result.mutable_data()] {
          return [=, this, sorted = std::vector<int64_t>()](int64_t item, int64_t end) mutable {
            for (; item < end; ++item) {
              const Line line = line_of(item);
              sorted.clear();
              for (int64_t w = 0; w < line.n; ++w)
                sorted.push_back(from[line.start + w * line.stride]);
              std::ranges::sort(sorted);
              for (int64_t w = 0, row = line.start; w < line.n; ++w, row += line.stride) {
                out[row * k() + item % k()] = std::ranges::equal_range(sorted, from[row]).size();
              }
            }
            return true;
          };
        });
    return result;
  }

  // `own`, and for each position the colours of the local neighbours, each with any `counts`.
  Array<int64_t> with_neighbours(const Mode& mode, Colours own, Colours colours,
                                 const std::optional<Array<int32_t>>& counts) const {
    const int64_t *kept = own.data(), *from = colours.data();
    const int32_t *offsets = offsets_.data(), *sources = sources_.data(),
                  *alike = counts ? counts->data() : nullptr;
    return recolour(rows(k()), k() * sources_.size() / offsets_.size(), mode,
                    [=, this](int64_t row, auto& sink) {
                      const Tuple v(space_, k(), row);
                      sink.fixed(kept[row]);
                      for (int j = 0; j < k(); ++j) {
                        const int64_t node = v.first + v.digits[j];
                        for (int32_t p = offsets[node]; p < offsets[node + 1]; ++p) {
                          const int64_t other = row + (sources[p] - node) * v.strides[j];
                          sink.member(j + (alike ? k() * alike[other * k() + j] : 0), from[other]);
                        }
                      }
                    });
  }

  Array<int64_t> folklore(const Mode& mode, Colours colours) const {
    return recolour(rows(k()), mean_size(), mode,
                    [&, from = colours.data()](int64_t row, auto& sink) {
                      const Tuple v(space_, k(), row);
                      sink.fixed(from[row]);
                      if (k() == 2) {
                        const int64_t *column = from + row - v.digits[0] * v.n,
                                      *line = from + row - v.digits[1];
                        for (int64_t w = 0; w < v.n; ++w) sink.member(column[w * v.n], line[w]);
                        return;
                      }
                      int64_t member[kLongestMember];
                      for (int64_t w = 0; w < v.n; ++w) {
                        for (int j = 0; j < k(); ++j)
                          member[j] = from[row + (w - v.digits[j]) * v.strides[j]];
                        sink.member({member, size_t(k())});
                      }
                    });
  }

 private:
  struct Tuple : Members {
    int64_t digits[kLongestMember], strides[kLongestMember];

    Tuple(const Space& space, int order, int64_t row)
        : Members(space, segment_of(space.starts_of(order), space.graphs, row)) {
      int64_t index = row - space.starts_of(order)[graph];
      for (int64_t j = order - 1, stride = 1; j >= 0; --j, stride *= n)
        digits[j] = pop(index), strides[j] = stride;
    }
  };

  struct Line {
    int64_t start, stride, n;
  };

  // Item shorter * k + j is the line at position j through the (k - 1)-tuple `shorter`.
  Line line_of(int64_t item) const {
    const Tuple v(space_, k() - 1, item / k());
    const int j = item % k();
    int64_t start = space_.starts_of(k())[v.graph];
    for (int i = 0; i < k() - 1; ++i) start += v.digits[i] * v.strides[i] * (i < j ? v.n : 1);
    return {start, j == 0 ? v.strides[0] * v.n : v.strides[j - 1], v.n};
  }

  int k() const { return space_.k; }
  int64_t rows(int order) const { return space_.starts_of(order)[space_.graphs]; }
  int64_t mean_size() const { return rows(k()) / (rows(k() - 1) + 1) + 1; }

  Array<int32_t> ptr_, offsets_, sources_;
  Array<int64_t> starts_;
  Space space_;
};

}  // namespace

void bind_refine(py::module_& m) {
  py::class_<Mode>(m, "Mode")
      .def(py::init<bool, uint64_t>(), py::arg("exact"), py::arg("hash_mask") = ~uint64_t{0})
      .def_readonly("exact", &Mode::exact)
      .def("by_columns", &by_columns)
      .def("by_multisets", &by_multisets)
      .def("by_neighbours", &by_neighbours);
  py::class_<Neighbours>(m, "Neighbours")
      .def(py::init<Array<int32_t>, Array<int32_t>, Array<int64_t>>());
  py::class_<Tuples>(m, "Tuples")
      .def(py::init<Ints, Colours, Ints, Ints>())
      .def("atomic", &Tuples::atomic)
      .def("with_lines", &Tuples::with_lines)
      .def("line_counts", &Tuples::line_counts)
      .def("with_neighbours", &Tuples::with_neighbours)
      .def("folklore", &Tuples::folklore);
}

}  // namespace gnnops
