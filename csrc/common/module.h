// What the parts of gnnops._C share. It binds host-side combinatorics on NumPy arrays.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <vector>

#include "common/errors.h"
#include "common/work.h"

namespace gnnops {

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

template <class T>
Array<T> to_array(const std::vector<T>& values) {
  return Array<T>(values.size(), values.data());
}

// `count` items, each `cost` elements of work.
struct SharedWork : Work {
  const int64_t tasks;

  SharedWork(const char* what, int64_t count, int64_t cost)
      : SharedWork(what, count, cost, tasks_for(count * cost)) {}

  // Calls make() in each thread, then what it returned on runs (begin, end) of the items, until one
  // returns false. Long items should ask `going` themselves.
  template <class Make>
  void share_out(const Make& make) {
    run(tasks, [&](int64_t) {
      auto worker = make();
      while (const auto range = take()) {
        if (!worker(range->begin, range->end)) stop();
      }
    });
  }

 private:
  SharedWork(const char* what, int64_t count, int64_t cost, int64_t tasks)
      : Work(what, count, std::min(count / (8 * tasks), 1 + 65536 / (cost + 1))), tasks(tasks) {}
};

void bind_networkx(py::module_& m);
void bind_occurrences(py::module_& m);
void bind_refine(py::module_& m);
void bind_distances(py::module_& m);

}  // namespace gnnops
