#include "common/binding.h"

#include <sys/mman.h>

#include <algorithm>

namespace gnnops {
namespace {

std::string describe(ScalarType dtype) {
  switch (dtype) {
    case ScalarType::Double:
      return "float64";
    case ScalarType::Float:
      return "float32";
    case ScalarType::Half:
      return "float16";
    case ScalarType::BFloat16:
      return "bfloat16";
    case ScalarType::Long:
      return "int64";
    case ScalarType::Int:
      return "int32";
    case ScalarType::Bool:
      return "bool";
    default:
      return torch::headeronly::toString(dtype);
  }
}

int32_t device_type_of(const Tensor& tensor) {
  int32_t type;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &type));
  return type;
}

std::string describe_device(int32_t type, int32_t index) {
  if (type == aoti_torch_device_type_cpu()) return "cpu";
  return type == aoti_torch_device_type_cuda() ? "cuda:" + std::to_string(index) : "another device";
}

// Writing a large fresh output costs more in page faults than in arithmetic. Huge pages take 512
// times fewer. This is advice, so a kernel that declines it changes nothing.
void advise_huge_pages(void* address, int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t start = reinterpret_cast<uintptr_t>(address);
  const uintptr_t begin = (start + kPage - 1) / kPage * kPage,
                  end = (start + bytes) / kPage * kPage;
  if (end > begin) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace

Shape shape_of(const Tensor& tensor) {
  const auto sizes = tensor.sizes();
  return {sizes.begin(), sizes.end()};
}

Shape with_rows(const Tensor& tensor, int64_t rows) {
  Shape shape = shape_of(tensor);
  shape[0] = rows;
  return shape;
}

int64_t width_of(const Tensor& tensor) {
  int64_t width = 1;
  for (const int64_t size : tensor.sizes().slice(1)) width *= size;
  return width;
}

std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

Dtype feature_dtype(const Tensor& tensor, const char* name) {
  GNNOPS_CHECK(tensor.dim() > 0, name, " must have at least one dimension");
  switch (tensor.scalar_type()) {
    case ScalarType::Double:
      return Dtype::kFloat64;
    case ScalarType::Float:
      return Dtype::kFloat32;
    case ScalarType::Half:
      return Dtype::kFloat16;
    case ScalarType::BFloat16:
      return Dtype::kBFloat16;
    default:
      fail(name, " must be float64, float32, float16 or bfloat16, not ",
           describe(tensor.scalar_type()));
  }
}

Reduce reduction(int64_t code) {
  GNNOPS_CHECK(code >= 0 && code <= int(Reduce::kMin), "reduce must be 0 to 3, not ", code);
  return Reduce(code);
}

ScalarType accumulator_type(Dtype dtype) {
  return dtype == Dtype::kFloat64 ? ScalarType::Double : ScalarType::Float;
}

Call::Call(const Tensor& first, const char* name)
    : first_name_(name),
      device_type_(device_type_of(first)),
      device_index_(first.get_device_index()) {
  if (first.is_cuda()) {
    guard_.emplace(device_index_);
    stream = backend::current_stream(device_index_);
  }
}

void Call::check_device(const Tensor& tensor, const char* name) const {
  const int32_t type = device_type_of(tensor), index = tensor.get_device_index();
  GNNOPS_CHECK(type == device_type_ && (!guard_ || index == device_index_), name, " is on ",
               describe_device(type, index), ", but ", first_name_, " is on ",
               describe_device(device_type_, device_index_));
}

Data Call::input(const Tensor& tensor, const char* name, ScalarType dtype, Sizes shape) {
  check_device(tensor, name);
  GNNOPS_CHECK(tensor.scalar_type() == dtype, name, " must be ", describe(dtype), ", not ",
               describe(tensor.scalar_type()));
  GNNOPS_CHECK(std::ranges::equal(tensor.sizes(), shape), name, " must have shape ",
               describe(shape.vec()), ", not ", describe(shape_of(tensor)));
  if (!tensor.is_contiguous()) {
    Tensor& copy = temporaries_.emplace_back(output(shape, dtype));
    return data_of(torch::stable::copy_(copy, tensor));
  }
  void* address = const_cast<void*>(tensor.const_data_ptr());
  // Tables of features are read in vectors; one scalar for each node or edge never is.
  if (shape.size() > 1 || dtype != ScalarType::Int) {
    aligned = aligned && reinterpret_cast<uintptr_t>(address) % 16 == 0;
  }
  return {address};
}

Indices Call::indices(const Tensor& tensor, const char* name, int64_t row) {
  check_device(tensor, name);
  const ScalarType dtype = tensor.scalar_type();
  GNNOPS_CHECK(dtype == ScalarType::Long || dtype == ScalarType::Int, name,
               " must be int64 or int32, not ", describe(dtype));
  const int64_t last = row < 0 ? 0 : 1;
  GNNOPS_CHECK(tensor.dim() == last + 1, name, " must have one dimension, not shape ",
               describe(shape_of(tensor)));
  const int64_t size = tensor.size(last);
  GNNOPS_CHECK(size <= kMaxCount, name, " has ", size, " entries, but the limit is ", kMaxCount);
  const auto* address = static_cast<const char*>(tensor.const_data_ptr());
  if (row > 0 && size > 0) address += row * tensor.stride(0) * tensor.element_size();
  return {address, size, tensor.stride(last), dtype == ScalarType::Long};
}

Adjacency Call::adjacency(const Tensor& offsets, const Tensor& neighbours, const Tensor& edges) {
  const int64_t rows = std::max<int64_t>(offsets.numel() - 1, 0);
  const int64_t size = neighbours.numel();
  return {input(offsets, "graph", ScalarType::Int, {rows + 1}),
          input(neighbours, "graph", ScalarType::Int, {size}),
          input(edges, "graph", ScalarType::Int, {size}), rows, size};
}

void Call::require_memory(double bytes, const char* what) const {
  if (!guard_) require_host_memory(bytes, what);
}

Tensor Call::output(Sizes shape, ScalarType dtype) {
  const auto code = torch::stable::detail::to<int32_t>(torch::stable::detail::from(dtype));
  double bytes = aoti_torch_dtype_element_size(code);
  for (const int64_t size : shape) bytes *= size;
  require_memory(bytes, "the result");
  std::array<int64_t, 66> strides;
  GNNOPS_CHECK(shape.size() <= strides.size(), "the result would have ", shape.size(), " axes");
  if (!shape.empty()) strides[shape.size() - 1] = 1;
  for (int64_t i = int64_t(shape.size()) - 1; i > 0; --i) {
    strides[i - 1] = strides[i] * std::max<int64_t>(shape[i], 1);
  }
  AtenTensorHandle handle;
  if (aoti_torch_empty_strided(shape.size(), shape.data(), strides.data(), code, device_type_,
                               device_index_, &handle) != TORCH_SUCCESS) {
    fail<TooLarge>("out of memory on ", describe_device(device_type_, device_index_),
                   ": gnnops tried to allocate ", describe_bytes(bytes));
  }
  Tensor tensor(handle);
  if (!guard_) advise_huge_pages(tensor.mutable_data_ptr(), bytes);
  return tensor;
}

Data Call::gradient(const OptionalTensor& input, std::vector<Tensor>& grads) {
  if (!input) return {};
  return data_of(grads.emplace_back(output(shape_of(*input), input->scalar_type())));
}

void* Call::allocate(int64_t bytes) {
  if (bytes == 0) return nullptr;
  return temporaries_.emplace_back(output({bytes}, ScalarType::Byte)).mutable_data_ptr();
}

int64_t Call::read(const Indices& values, int64_t i) const {
  const int64_t size = values.wide ? 8 : 4;
  int64_t entry[1];
  backend::copy_to_host(*this, entry,
                        static_cast<const char*>(values.address) + i * values.stride * size, size);
  return Indices{entry, 1, 1, values.wide}[0];
}

}  // namespace gnnops
