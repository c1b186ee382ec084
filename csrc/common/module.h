// What the parts of gnnops._C share. It binds host-side combinatorics on NumPy arrays, which
// unlike a torch op can stop on Ctrl-C.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <vector>

#include "common/context.h"
#include "common/errors.h"
#include "common/ranges.h"

namespace gnnops {

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

template <class T>
Array<T> to_array(const std::vector<T>& values) {
  return Array<T>(values.size(), values.data());
}

// Whether threads should go on. Asking lets Python, in its own thread, handle signals.
class Going {
 public:
  bool operator()() {
    if (going_ && PyGILState_Check() && PyErr_CheckSignals() != 0) stop();
    return going_;
  }
  void stop() { going_ = false; }

 private:
  std::atomic<bool> going_ = true;
};

// Calls make() in each thread, then what it returned on runs (begin, end) of [0, count), until one
// returns false. An item is `cost` elements of work. Long items should ask `going` themselves.
template <class Make>
void share_out(int64_t count, int64_t cost, const Make& make, Going&& going = {}) {
  const int64_t tasks = tasks_for(count * cost);
  const int64_t run = std::clamp<int64_t>(count / (8 * tasks), 1, 1 + 65536 / (cost + 1));
  Ranges ranges(count, run);
  run_tasks(tasks, [&](int64_t) {
    auto work = make();
    while (const auto range = going() ? ranges.take() : std::nullopt) {
      if (!work(range->begin, range->end)) going.stop();
    }
  });
  if (PyErr_Occurred()) throw py::error_already_set();
}

void bind_networkx(py::module_& m);
void bind_occurrences(py::module_& m);
void bind_refine(py::module_& m);
void bind_distances(py::module_& m);

}  // namespace gnnops
