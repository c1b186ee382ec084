#include "common/binding.h"
#include "gram/gram.h"

namespace gnnops {
namespace {

// SciPy's compressed rows with no repeated index, whose entries are trusted.
SparseRows sparse_rows(Call& call, const std::vector<Tensor>& parts) {
  GNNOPS_CHECK(parts.size() == 3, "a sparse matrix is its offsets, indices and values");
  const Shape entries{parts[1].numel()};
  return {call.input(parts[0], "offsets", ScalarType::Long, {parts[0].numel()}),
          call.input(parts[1], "indices", ScalarType::Long, entries),
          call.input(parts[2], "values", ScalarType::Double, entries), parts[0].numel() - 1};
}

Tensor sparse_gram(const std::vector<Tensor>& a, const std::vector<Tensor>& by_feature,
                   int64_t columns, bool minimum) {
  Call call(a.at(0), "a");
  const SparseRows rows = sparse_rows(call, a);
  const Tensor out = call.output({rows.rows, columns}, ScalarType::Double);
  gram(call, rows, sparse_rows(call, by_feature), columns, minimum, data_of(out));
  return out;
}

GNNOPS_REGISTER(sparse_gram);

}  // namespace
}  // namespace gnnops
