// gnnops._C: what is not a tensor op. No torch type crosses this boundary.
#include "common/module.h"

#include <dlfcn.h>

namespace gnnops {
namespace {

py::handle new_report;  // a class with update(done) and close()

// The exception that stopped this thread's work, until the native code has unwound.
thread_local py::error_already_set* reason = nullptr;

bool tell_python(void** report, const char* what, double done, double total) {
  const py::gil_scoped_acquire gil;
  try {
    if (!what) {
      py::reinterpret_steal<py::object>(static_cast<PyObject*>(*report)).attr("close")();
      return true;
    }
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (!*report) *report = new_report(what, total).release().ptr();
    py::handle(static_cast<PyObject*>(*report)).attr("update")(done);
    return true;
  } catch (py::error_already_set& error) {
    if (!what) {
      error.restore();
      PyErr_SetInterrupt();  // a destructor cannot raise it, and only Ctrl-C gets here
      PyErr_Clear();
    } else {
      delete std::exchange(reason, new py::error_already_set(error));
    }
    return false;
  }
}

void raise_interruption() {
  if (const std::unique_ptr<py::error_already_set> error{std::exchange(reason, nullptr)}) {
    throw *error;
  }
}

void watch(const std::vector<std::string>& libraries, py::object report) {
  new_report = report.release();
  gnnops_set_watcher(tell_python);
  for (const std::string& path : libraries) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
    void* setter = library ? dlsym(library, "gnnops_set_watcher") : nullptr;
    if (setter) reinterpret_cast<decltype(&gnnops_set_watcher)>(setter)(tell_python);
  }
}

}  // namespace
}  // namespace gnnops

PYBIND11_MODULE(_C, m) {
  m.attr("compiler") = GNNOPS_COMPILER;
  m.attr("torch_version") = GNNOPS_TORCH_VERSION;
  m.attr("cuda_version") = GNNOPS_CUDA_VERSION;
  m.attr("cuda_architectures") = GNNOPS_CUDA_ARCHITECTURES;
  m.def("host_memory", &gnnops::host_memory);
  m.def("cgroup_memory", &gnnops::cgroup_memory);
  m.def("describe_bytes", &gnnops::describe_bytes);
  m.def("watch", &gnnops::watch);
  m.def("raise_interruption", &gnnops::raise_interruption);
  pybind11::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const gnnops::Interrupted&) {
      try {
        gnnops::raise_interruption();
      } catch (pybind11::error_already_set& reason) {
        return reason.restore();
      }
      throw;
    }
  });
  gnnops::bind_distances(m);
  gnnops::bind_networkx(m);
  gnnops::bind_occurrences(m);
  gnnops::bind_refine(m);
}
