// Walks NetworkX's dictionaries, which in Python takes longer than most of what gnnops then does.
#include "common/module.h"

namespace gnnops {
namespace {

// A view's mappings become dictionaries; a graph's own are not copied.
py::dict as_dict(py::handle mapping) { return py::reinterpret_borrow<py::object>(mapping); }

// The value of an int, or a negative number.
int64_t small_integer(py::handle value) {
  int overflow;
  return PyLong_CheckExact(value.ptr()) ? PyLong_AsLongLongAndOverflow(value.ptr(), &overflow) : -1;
}

// The attributes of nodes or of edges.
struct Attributes {
  py::str features_key;
  py::function plain;  // makes a label hashable by value
  py::str label_key{"label"}, weight_key{"weight"};
  std::vector<int64_t> codes{};
  py::dict code_of{};
  py::list features{};
  py::dict weights{};  // by row, for those that have one
  py::object last{};   // the label before, which is often the same object

  void add(py::handle attributes) {
    const py::dict items = as_dict(attributes);
    PyObject* found = nullptr;
    if (PyDict_GET_SIZE(items.ptr()) > 0) {
      found = PyDict_GetItem(items.ptr(), label_key.ptr());
      if (PyDict_GET_SIZE(items.ptr()) > (found != nullptr)) {
        if (PyObject* own = PyDict_GetItem(items.ptr(), features_key.ptr())) features.append(own);
        if (PyObject* own = PyDict_GetItem(items.ptr(), weight_key.ptr())) {
          weights[py::int_(codes.size())] = own;
        }
      }
    }
    const py::handle given = found ? found : Py_None;
    if (given.is(last)) return codes.push_back(codes.back());
    last = py::reinterpret_borrow<py::object>(given);
    const bool simple = PyLong_CheckExact(last.ptr()) || PyUnicode_CheckExact(last.ptr()) || !found;
    const py::object label = simple ? last : plain(last);
    PyObject* code = PyDict_GetItem(code_of.ptr(), label.ptr());
    codes.push_back(code ? PyLong_AsLongLong(code) : int64_t(code_of.size()));
    if (!code) code_of[label] = codes.back();
  }

  py::tuple result() const {
    return py::make_tuple(to_array(codes), py::list(code_of), features, weights);
  }
};

// The ends of all directed edges, and for nodes and for edges: label codes, the labels behind
// them, and the features and weights of those that have any.
py::tuple read_networkx(const py::list& graphs, const py::function& plain) {
  Attributes nodes{"x", plain}, edges{"edge_attr", plain};
  std::vector<int64_t> ends;
  for (const py::handle graph : graphs) {
    const int64_t first = nodes.codes.size();
    const bool several = graph.attr("is_multigraph")().cast<bool>();
    const py::dict members = as_dict(graph.attr("_node")), number;
    bool counted = true;  // the nodes are 0, 1, 2, ...
    for (const auto [node, attributes] : members) {
      counted = counted && small_integer(node) == int64_t(nodes.codes.size()) - first;
      nodes.add(attributes);
    }
    const int64_t count = members.size();
    const auto number_of = [&](py::handle node) -> int64_t {
      if (const int64_t own = counted ? small_integer(node) : -1; own >= 0 && own < count)
        return first + own;
      if (number.empty()) {
        int64_t next = 0;
        for (const auto member : members) number[member.first] = next++;
      }
      PyObject* found = PyDict_GetItem(number.ptr(), node.ptr());
      GNNOPS_CHECK(found, "an edge of a NetworkX graph ends at no node of it");
      return first + PyLong_AsLongLong(found);
    };
    for (const auto [node, neighbours] : as_dict(graph.attr("_adj"))) {
      const int64_t source = number_of(node);
      for (const auto [neighbour, found] : as_dict(neighbours)) {
        const auto add = [&, target = number_of(neighbour)](py::handle attributes) {
          ends.push_back(source), ends.push_back(target);
          edges.add(attributes);
        };
        if (!several) add(found);
        if (several) {
          for (const auto parallel : as_dict(found)) add(parallel.second);
        }
      }
    }
  }
  return py::make_tuple(to_array(ends), nodes.result(), edges.result());
}

}  // namespace

void bind_networkx(py::module_& m) { m.def("read_networkx", &read_networkx); }

}  // namespace gnnops
