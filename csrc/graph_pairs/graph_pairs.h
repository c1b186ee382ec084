// Graph kernels that have no features, and so work on one pair of graphs at a time.
#pragma once

#include "common/adjacency.h"

namespace gnnops {

// Two ranges of a batch of undirected simple graphs, and where their kernel goes.
struct GraphPairs {
  Adjacency adjacency;
  const int32_t* ptr;
  int64_t graphs, first_row, rows, first_column, columns;
  double* out;  // [rows, columns]
  double* own;  // [graphs]: each graph's kernel with itself

  int64_t nodes(int64_t g) const { return ptr[g + 1] - ptr[g]; }
  int64_t first_edge(int64_t g) const { return adjacency.offsets[ptr[g]]; }
  int64_t edges(int64_t g) const { return first_edge(g + 1) - first_edge(g); }
};

// A row of numbers for each node or edge: `labels` codes, and then attributes.
struct Features {
  const double* values;
  int64_t width, labels;

  const double* operator[](int64_t row) const { return values + row * width; }
};

struct TangentSettings {
  int64_t blocks, layers;
  bool mean, jumping;
};

// The graph neural tangent kernel. Two nodes' inputs have as their product the number of labels
// that they share, plus the dot product of their attributes.
void tangent_kernel(const GraphPairs& pairs, const Features& nodes,
                    const TangentSettings& settings);

// The connected subgraph matching kernel, on up to `size` nodes. Two nodes or edges with the same
// labels weigh the product of max(0, 1 - |difference|) over their attributes.
void matching_kernel(const GraphPairs& pairs, const Features& nodes, const Features& edges,
                     int64_t size);

// out[i, j] = (det a_i det b_j)^¼ / det((a_i + b_j) / 2)^½, for positive definite matrices.
void overlap_kernel(const double* a, int64_t rows, const double* b, int64_t columns, int64_t size,
                    double* out);

}  // namespace gnnops
