// A dense block: out = ReLU(norm(input · weightᵀ + bias)) + residual.
//
// A normalisation is an affine map of each column, which only a whole pass over the rows can find.
// A block may therefore stop at the product z and hand that map on. The next block applies it to
// its input as it reads, so the normalised rows are never stored.
#pragma once

#include "common/adjacency.h"
#include "common/context.h"
#include "gathered/gathered.h"
#include "tuple/space.h"

namespace gnnops {

// (x - centre) * scale + shift, then perhaps ReLU. Without a table it is the identity.
struct Affine {
  Data table;  // [3, width] of the accumulator type: centre, scale and shift
  bool relu = false;
};

// Rows of features have the type `dtype`. All else has its accumulator type.
struct Table {
  Dtype dtype;
  int64_t rows, width;
};

// What a block's product gives, and how that is normalised.
struct Normalisation {
  Table z;
  Data weight, bias;
  Data row_weight;  // how many rows each one stands for, if it is given
  Data moments;     // [3, width]: the mean, the biased variance and the number of rows
  Affine affine;
  double eps;
  bool of_batch;  // whether the moments are those of z, and not running ones
};

struct Running {
  Data mean, variance, batches;
  double momentum;
};

// What a backward pass knows of the gradient of z. That is `grad` itself, or with `finished` what
// `grad` gives through `affine`, plus row_weight * (offset + slope * (z - centre)) for the batch's
// moments.
struct Upstream {
  Data grad, z;
  Affine affine;
  bool finished = false;
  Data correction;  // [2, width]: offset and slope
  Data row_weight;
};

// The passes over rows and columns, on every back end.

void find_moments(Context& context, const Normalisation& norm, Data z);

// Writes norm.affine. Moves the running moments towards the batch's, or else takes them over.
void find_affine(Context& context, const Normalisation& norm, const Running& running);

// out = affine(x) + other + bias, of which the last two may be absent.
void apply_affine(Context& context, const Table& table, Data x, const Affine& affine, Data other,
                  Data bias, Data out);

// find_moments, find_affine and apply_affine, in one launch where z is small.
void normalise(Context& context, const Normalisation& norm, const Running& running, Data z,
               Data other, Data out);

// The gradient of an affine map's table, [3, width], from that of its result.
void affine_gradient(Context& context, const Table& table, Data x, const Affine& affine, Data grad,
                     Data out);

// From the sum of two gradients of norm.affine, either of which may be absent.
void normalisation_gradients(Context& context, const Normalisation& norm, Data first, Data second,
                             Data grad_weight, Data grad_bias, Data correction);

void write_upstream(Context& context, const Table& table, const Upstream& upstream, Data out);

// The last three likewise. It fills upstream.correction, and writes `out` if that is given.
void normalise_backward(Context& context, const Normalisation& norm, const Upstream& upstream,
                        Data grad_affine, Data grad_weight, Data grad_bias, Data out);

// The sum of each column, in the accumulator type.
void column_sums(Context& context, const Table& table, Data x, Data out);

// The product, in float32, for back ends that multiply tile by tile within their cache.
struct Product {
  // kRows       affine(x) · weightᵀ, plus any extra · extra_weightᵀ
  // kSums       ((1 + own) x + the sum over the sources of `plan`) · weightᵀ
  // kTupleSums  [x ‖ its local sums in `space`] · weightᵀ
  // kPattern    the gathered product of affine(x), whose rows come in groups of `positions`
  enum class Source { kRows, kSums, kTupleSums, kPattern } source;
  int64_t rows, inputs, extras, outputs;
  const float *x, *extra, *weight, *extra_weight, *bias;
  Affine affine;

  Plan plan;
  const float* own;
  Space space;
  Entries by_output;
  int64_t positions, matrices;

  bool sums() const { return source == Source::kSums || source == Source::kTupleSums; }
};

// Those that are null are not wanted. `affine` goes with `x`, and the weights go together.
struct ProductGradients {
  float *x, *extra, *affine, *weight, *extra_weight;
};

struct Tiles {
  // Writes after(z) + residual. If `measured` is given, also writes its moments.
  void (*forward)(Context& context, const Product& op, const Normalisation* measured,
                  const Affine& after, const float* residual, float* out);
  // With sums, `upstream` must be a plain `grad`.
  void (*backward)(Context& context, const Product& op, const Upstream& upstream,
                   const ProductGradients& grads);
};

// Null where PyTorch's matrix product is the faster.
const Tiles* tiles();

}  // namespace gnnops
