#include "common/binding.h"

#include "graph/graph.h"

namespace gnnops {
namespace {

void check_count(int64_t count, const char* name) {
  GNNOPS_CHECK(count >= 0, name, " must not be negative, but is ", count);
  GNNOPS_CHECK(count <= kMaxCount, name, " is ", count, ", which would need a plan of ",
               describe_bytes(4.0 * count), "; the limit is ", kMaxCount);
}

Tensor int32_vector(Call& call, int64_t size) { return call.output({size}, ScalarType::Int); }

// Appends one direction of the plan.
void add_adjacency(Call& call, const Indices& keys, const Indices& others, int64_t rows,
                   std::vector<Tensor>& plan) {
  const Tensor offsets = int32_vector(call, rows + 1);
  const Tensor neighbours = int32_vector(call, keys.size), edges = int32_vector(call, keys.size);
  sort_by_key(call, keys, others, rows, data_of(offsets), data_of(edges), data_of(neighbours));
  plan.insert(plan.end(), {offsets, neighbours, edges});
}

// Appends ptr as int32, and the graph of each target node.
void add_batch(Call& call, const Tensor& ptr, int64_t nodes, std::vector<Tensor>& plan) {
  const Indices offsets = call.indices(ptr, "ptr");
  GNNOPS_CHECK(offsets.size > 0, "ptr must have at least one entry");
  const int64_t bad = first_bad_offset(call, offsets, nodes);
  GNNOPS_CHECK(bad < 0, "ptr must rise from 0 to the number of nodes, ", nodes, ", but ptr[", bad,
               "] is ", call.read(offsets, bad));
  const Tensor narrowed = int32_vector(call, offsets.size), batch = int32_vector(call, nodes);
  narrow_indices(call, offsets, data_of(narrowed));
  fill_segments(call, data_of(narrowed), offsets.size - 1, nodes, data_of(batch));
  plan.insert(plan.end(), {narrowed, batch});
}

// The six tensors of the plan, then ptr and batch if ptr is given.
std::vector<Tensor> plan_edges(const Tensor& edge_index, int64_t num_sources, int64_t num_targets,
                               const OptionalTensor& ptr, bool bipartite) {
  Call call(edge_index, "edge_index");
  GNNOPS_CHECK(edge_index.dim() == 2 && edge_index.size(0) == 2,
               "edge_index must have shape [2, E], not ", describe(shape_of(edge_index)));
  check_count(num_sources, "num_nodes");
  check_count(num_targets, "num_nodes");
  const Indices sources = call.indices(edge_index, "edge_index", 0);
  const Indices targets = call.indices(edge_index, "edge_index", 1);
  call.require_memory(16.0 * sources.size + 8.0 * (num_sources + num_targets),
                      "the plan of edge_index and num_nodes");

  if (const int64_t edge = first_outside(call, sources, num_sources, targets, num_targets);
      edge >= 0) {
    const int64_t source = call.read(sources, edge);
    const bool row = source >= 0 && source < num_sources;
    fail<std::out_of_range>("edge_index[", row, ", ", edge, "] is ",
                            row ? call.read(targets, edge) : source, ", but there are ",
                            row ? num_targets : num_sources,
                            !bipartite ? ""
                            : row      ? " target"
                                       : " source",
                            " nodes");
  }
  std::vector<Tensor> plan;
  add_adjacency(call, targets, sources, num_targets, plan);
  add_adjacency(call, sources, targets, num_sources, plan);
  if (!ptr) return plan;

  add_batch(call, *ptr, num_targets, plan);
  if (!bipartite) {
    GNNOPS_CHECK(num_sources == num_targets, "only a bipartite graph has two node counts");
    const int64_t edge = first_crossing(call, sources, targets, data_of(plan.back()));
    GNNOPS_CHECK(edge < 0, "edge_index[:, ", edge, "] joins nodes ", call.read(sources, edge),
                 " and ", call.read(targets, edge), ", which ptr puts in different graphs");
  }
  return plan;
}

// The offsets of the groups, the positions in group order, and the index as int32.
std::tuple<Tensor, Tensor, Tensor> sort_index(const Tensor& index, int64_t dim_size, bool check) {
  Call call(index, "index");
  check_count(dim_size, "dim_size");
  const Indices keys = call.indices(index, "index");
  call.require_memory(8.0 * keys.size + 8.0 * dim_size, "the plan of index and dim_size");
  if (const int64_t bad = check ? first_outside(call, keys, dim_size, {}, 0) : -1; bad >= 0) {
    fail<std::out_of_range>("index[", bad, "] is ", call.read(keys, bad), ", but dim_size is ",
                            dim_size);
  }
  const Tensor offsets = int32_vector(call, dim_size + 1), order = int32_vector(call, keys.size);
  const Tensor narrowed = int32_vector(call, keys.size);
  narrow_indices(call, keys, data_of(narrowed));
  sort_by_key(call, keys, {}, dim_size, data_of(offsets), data_of(order), nullptr);
  return {offsets, order, narrowed};
}

std::tuple<Tensor, Tensor, Tensor> plan_index(const Tensor& index, int64_t dim_size) {
  return sort_index(index, dim_size, true);
}

std::tuple<Tensor, Tensor, Tensor> plan_own_index(const Tensor& index, int64_t dim_size) {
  return sort_index(index, dim_size, !index.is_cuda());
}

GNNOPS_REGISTER(plan_edges);
GNNOPS_REGISTER(plan_index);
GNNOPS_REGISTER(plan_own_index);

}  // namespace
}  // namespace gnnops
