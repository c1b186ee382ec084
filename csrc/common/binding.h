// What every binding needs: checked access to tensors, allocation and registration.
//
// Bindings are compiled once and linked into each kernel library, whatever its device.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <span>
#include <vector>

#include "common/adjacency.h"
#include "common/context.h"
#include "common/errors.h"

namespace gnnops {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Shape = std::vector<int64_t>;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;  // a Shape, or a list that needs no heap

Shape shape_of(const Tensor& tensor);
// The shape of `tensor` with another number of rows.
Shape with_rows(const Tensor& tensor, int64_t rows);
// The number of elements in one row.
int64_t width_of(const Tensor& tensor);
std::string describe(const Shape& shape);

// The element type of a tensor of features, which has at least one dimension.
Dtype feature_dtype(const Tensor& tensor, const char* name);
Reduce reduction(int64_t code);
// The torch dtype of Acc<T>.
ScalarType accumulator_type(Dtype dtype);

// One op call, on the device and current stream of its first tensor.
class Call final : public Context {
 public:
  Call(const Tensor& first, const char* name);

  // The contiguous data of an argument that must have this dtype and shape.
  Data input(const Tensor& tensor, const char* name, ScalarType dtype, Sizes shape);
  Data input(const OptionalTensor& tensor, const char* name, ScalarType dtype, Sizes shape) {
    return tensor ? input(*tensor, name, dtype, shape) : Data{};
  }

  // An int32 or int64 vector, or one row of such a matrix.
  Indices indices(const Tensor& tensor, const char* name, int64_t row = -1);

  // The entries of a plan are trusted: only Graph and the loader make them.
  Adjacency adjacency(const Tensor& offsets, const Tensor& neighbours, const Tensor& edges);

  Tensor output(Sizes shape, ScalarType dtype);

  // If `input` is given, appends an output like it to `grads`, and returns that output's data.
  Data gradient(const OptionalTensor& input, std::vector<Tensor>& grads);

  // Refuses, before any allocation, a result that the host cannot hold.
  void require_memory(double bytes, const char* what) const;

  // One entry of `values`, for an error message.
  int64_t read(const Indices& values, int64_t i) const;

 private:
  void* allocate(int64_t bytes) override;
  void check_device(const Tensor& tensor, const char* name) const;

  const char* first_name_;
  int32_t device_type_, device_index_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::vector<Tensor> temporaries_;
};

// Null for a tensor with no elements.
inline Data data_of(const Tensor& tensor) { return {tensor.mutable_data_ptr()}; }

// The six tensors of gnnops.plans.graph.Plan, as parameters and as a checked Plan.
#define GNNOPS_PLAN_PARAMETERS                                                \
  const Tensor &in_offsets, const Tensor &in_sources, const Tensor &in_edges, \
      const Tensor &out_offsets, const Tensor &out_targets, const Tensor &out_edges
#define GNNOPS_PLAN(call)                                     \
  Plan {                                                      \
    (call).adjacency(in_offsets, in_sources, in_edges),       \
        (call).adjacency(out_offsets, out_targets, out_edges) \
  }

// Registers `function` as the kernel of the op of the same name, for this library's device.
// Schemas are in Python, beside the fake kernels.
#define GNNOPS_REGISTER(function)                                                               \
  const torch::stable::detail::StableTorchLibraryInit registered_##function(                    \
      torch::stable::detail::StableLibrary::Kind::IMPL,                                         \
      [](torch::stable::detail::StableLibrary& m) { m.impl(#function, TORCH_BOX(&function)); }, \
      "gnnops", ::gnnops::backend::dispatch_key(), __FILE__, __LINE__)

}  // namespace gnnops
