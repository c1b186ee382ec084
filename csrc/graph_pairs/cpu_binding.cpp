#include "common/binding.h"
#include "graph_pairs/graph_pairs.h"

namespace gnnops {
namespace {

// `ranges` holds the first row, the number of rows, and the same for the columns.
GraphPairs graph_pairs(Call& call, const Plan& plan, const Tensor& ptr, const Shape& ranges,
                       std::vector<Tensor>& out) {
  const int64_t graphs = ptr.numel() - 1;
  GNNOPS_CHECK(ranges.size() == 4 && std::ranges::min(ranges) >= 0 &&
                   std::max(ranges[0] + ranges[1], ranges[2] + ranges[3]) <= graphs,
               "the rows and the columns must be ranges of the graphs");
  out = {call.output({ranges[1], ranges[3]}, ScalarType::Double),
         call.output({graphs}, ScalarType::Double)};
  const int32_t* first = call.input(ptr, "ptr", ScalarType::Int, {graphs + 1});
  return {plan.incoming, first,     graphs,          ranges[0],      ranges[1],
          ranges[2],     ranges[3], data_of(out[0]), data_of(out[1])};
}

Features features(Call& call, const Tensor& table, const char* name, int64_t rows, int64_t labels) {
  const int64_t width = width_of(table);
  GNNOPS_CHECK(labels >= 0 && labels <= width, name, " has no ", labels, " columns of labels");
  return {call.input(table, name, ScalarType::Double, {rows, width}), width, labels};
}

std::vector<Tensor> tangent_gram(GNNOPS_PLAN_PARAMETERS, const Tensor& ptr, const Shape& ranges,
                                 const Tensor& nodes, int64_t node_labels, int64_t blocks,
                                 int64_t layers, bool mean, bool jumping) {
  GNNOPS_CHECK(blocks > 0 && layers > 0, "blocks and layers must be at least 1");
  Call call(nodes, "nodes");
  const Plan plan = GNNOPS_PLAN(call);
  std::vector<Tensor> out;
  tangent_kernel(graph_pairs(call, plan, ptr, ranges, out),
                 features(call, nodes, "nodes", plan.incoming.rows, node_labels),
                 {blocks, layers, mean, jumping});
  return out;
}

std::vector<Tensor> matching_gram(GNNOPS_PLAN_PARAMETERS, const Tensor& ptr, const Shape& ranges,
                                  const Tensor& nodes, int64_t node_labels, const Tensor& edges,
                                  int64_t edge_labels, int64_t size) {
  GNNOPS_CHECK(size > 0, "size must be at least 1");
  Call call(nodes, "nodes");
  const Plan plan = GNNOPS_PLAN(call);
  std::vector<Tensor> out;
  matching_kernel(graph_pairs(call, plan, ptr, ranges, out),
                  features(call, nodes, "nodes", plan.incoming.rows, node_labels),
                  features(call, edges, "edges", plan.incoming.size, edge_labels), size);
  return out;
}

Tensor overlap_gram(const Tensor& a, const Tensor& b) {
  GNNOPS_CHECK(a.dim() == 3 && b.dim() == 3, "a and b must be stacks of square matrices");
  Call call(a, "a");
  const int64_t rows = a.size(0), columns = b.size(0), size = a.size(1);
  const Tensor out = call.output({rows, columns}, ScalarType::Double);
  overlap_kernel(call.input(a, "a", ScalarType::Double, {rows, size, size}), rows,
                 call.input(b, "b", ScalarType::Double, {columns, size, size}), columns, size,
                 data_of(out));
  return out;
}

GNNOPS_REGISTER(overlap_gram);
GNNOPS_REGISTER(tangent_gram);
GNNOPS_REGISTER(matching_gram);

}  // namespace
}  // namespace gnnops
