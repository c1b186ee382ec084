#include "common/binding.h"
#include "groups/groups.h"

namespace gnnops {
namespace {

Element element_of(const Tensor& src) {
  if (src.scalar_type() == ScalarType::Long) return Element::kInt64;
  if (src.scalar_type() == ScalarType::Int) return Element::kInt32;
  return Element(feature_dtype(src, "src"));
}

// The axes of `index` stand for those of `shape` from `start` on, and it is broadcast over the
// rest.
Grouping grouping(const Tensor& index, const Shape& shape, int64_t dim, int64_t start,
                  int64_t items, int64_t groups, bool pointers) {
  const int64_t dims = shape.size();
  const char* name = pointers ? "indptr" : "index";
  GNNOPS_CHECK(index.is_cpu() && index.scalar_type() == ScalarType::Long, name,
               " must be int64, on the device of src");
  GNNOPS_CHECK(0 <= start && start + index.dim() <= dims, name, " has too many dimensions for src");
  GNNOPS_CHECK(items >= 0 && groups >= 0, "dim_size must not be negative");
  GNNOPS_CHECK(items <= kMaxCount, "src has ", items, " items, but the limit is ", kMaxCount);
  GNNOPS_CHECK(!pointers || (start + index.dim() == dim + 1 && index.size(dim - start) > groups),
               "indptr must end with an axis of ", groups + 1, " offsets");
  const auto stride = [&](int64_t axis, int64_t size) -> int64_t {
    axis -= start;
    if (axis < 0 || axis >= index.dim() || index.size(axis) == 1) return 0;
    GNNOPS_CHECK(index.size(axis) == size, name, " has shape ", describe(shape_of(index)),
                 ", which does not fit src, of shape ", describe(shape), ", along dim ", dim);
    return index.stride(axis);
  };
  const auto* entries = static_cast<const int64_t*>(index.const_data_ptr());
  Grouping by{
      1, items, 1, groups, pointers, entries, {}, stride(dim, pointers ? groups + 1 : items), {}};
  for (int64_t axis = dim - 1; axis >= 0; --axis) {
    by.outer *= shape[axis];
    by.outer_axes.push_back({shape[axis], stride(axis, shape[axis])});
  }
  while (!by.outer_axes.empty() && by.outer_axes.back().stride == 0) by.outer_axes.pop_back();
  bool varies = false;
  for (int64_t axis = dim + 1; axis < dims; ++axis) {
    by.inner *= shape[axis];
    varies = stride(axis, shape[axis]) != 0 || varies;
  }
  if (!varies) return by;
  by.columns.assign(by.inner, 0);
  for (int64_t axis = dims - 1, span = 1; axis > dim; span *= shape[axis--]) {
    const int64_t step = stride(axis, shape[axis]);
    for (int64_t k = 0; k < by.inner; ++k) by.columns[k] += k / span % shape[axis] * step;
  }
  return by;
}

Shape checked_shape(const Tensor& src, int64_t dim) {
  GNNOPS_CHECK(0 <= dim && dim < src.dim(), "dim is ", dim, ", but src has ", src.dim(),
               " dimensions");
  return shape_of(src);
}

std::tuple<Tensor, Tensor> reduce_by_index(const Tensor& src, const Tensor& index, int64_t dim,
                                           int64_t start, int64_t size, int64_t combine,
                                           bool pointers) {
  Call call(src, "src");
  GNNOPS_CHECK(0 <= combine && combine <= int(Combine::kFlooredMean), "no reduction has the code ",
               combine);
  const Combine how = Combine(combine);
  GNNOPS_CHECK(!pointers || how != Combine::kProduct, "runs have no product");
  Shape shape = checked_shape(src, dim), extra_shape{0};
  const Element element = element_of(src);
  const Grouping by = grouping(index, shape, dim, start, shape[dim], size, pointers);
  const Data items = call.input(src, "src", src.scalar_type(), shape);
  shape[dim] = size;
  if (how != Combine::kSum && how != Combine::kProduct) extra_shape = shape;
  if ((how == Combine::kMean || how == Combine::kFlooredMean) && by.columns.empty()) {
    std::fill(extra_shape.begin() + dim + 1, extra_shape.end(), 1);
  }
  const Tensor out = call.output(shape, src.scalar_type());
  const Tensor extra = call.output(extra_shape, ScalarType::Long);
  if (by.outer > 0) reduce_groups(call, by, element, how, items, data_of(out), data_of(extra));
  return {out, extra};
}

Tensor spread_by_index(const Tensor& src, const Tensor& index, int64_t dim, int64_t start,
                       int64_t size, bool pointers) {
  Call call(src, "src");
  Shape shape = checked_shape(src, dim);
  element_of(src);
  const Grouping by = grouping(index, shape, dim, start, size, shape[dim], pointers);
  const Data rows = call.input(src, "src", src.scalar_type(), shape);
  shape[dim] = size;
  const Tensor out = call.output(shape, src.scalar_type());
  if (by.outer > 0) spread_groups(by, src.element_size(), rows, data_of(out));
  return out;
}

GNNOPS_REGISTER(reduce_by_index);
GNNOPS_REGISTER(spread_by_index);

}  // namespace
}  // namespace gnnops
