// out[t] = Σ over the triples (t, i, j) of weight[j] * activation(a[i] <combine> b[j])
//
// A triple may lack i or j, which is then the number of rows of its table. Its term is the other
// table's row as it is.
#pragma once

#include "common/adjacency.h"
#include "common/context.h"

namespace gnnops {

// One of the three places of the triples. `groups.neighbours` lists the triples of each row. The
// places i and j have a last group, for the triples that lack them.
struct Place {
  Adjacency groups;
  const int32_t* rows;  // of each triple
};

// `b` and `weight` may be null.
struct TripleSum {
  Dtype dtype;
  int64_t width;
  Place target, first, second;
  Data a, b, weight;
  bool multiply, relu;
};

void sum_triples(Context& context, const TripleSum& op, Data out);

// That of the weight is a table of the accumulator type, whose rows are still to be summed.
enum class Operand { kA, kB, kWeight };

void triple_gradient(Context& context, const TripleSum& op, Operand operand, Data grad, Data out);

}  // namespace gnnops
