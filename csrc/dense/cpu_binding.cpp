// Many blocks in one call. On a batch of molecules, calling a block costs as much as running it.
#include <algorithm>

#include "common/binding.h"
#include "dense/dense.h"

namespace gnnops {
namespace {

constexpr ScalarType kFloat = ScalarType::Float;
using Tensors = std::vector<Tensor>;

// Hands each block the scratch memory of the one before, which is still in the cache.
class Reusing final : public Context {
 public:
  explicit Reusing(Call& call) : call_(call) {}
  Context& next_block() { return used_ = 0, *this; }

 private:
  void* allocate(int64_t bytes) override {
    if (used_ == buffers_.size()) buffers_.emplace_back();
    std::span<char>& buffer = buffers_[used_++];
    if (int64_t(buffer.size()) < bytes) buffer = {call_.scratch<char>(bytes), size_t(bytes)};
    return buffer.data();
  }

  Call& call_;
  std::vector<std::span<char>> buffers_;
  size_t used_ = 0;
};

// Layers of equally many blocks. With `owns`, each layer starts with GIN's sums. A block has three
// `parameters`: its weight, and the weight and bias of its normalisation, which ends in ReLU.
#define STACK_PARAMETERS                                                  \
  const Tensor &x, const Tensors &parameters, const Tensors &owns,        \
      const OptionalTensor &in_offsets, const OptionalTensor &in_sources, \
      const OptionalTensor &out_offsets, const OptionalTensor &out_targets, double eps
#define STACK_ARGUMENTS x, parameters, owns, in_offsets, in_sources, out_offsets, out_targets, eps

struct Stack {
  struct Block {
    Product product;
    Normalisation norm;
    bool ends_layer;
    float *z, *finished;
  };
  std::vector<Block> blocks;
  int64_t rows, widest = 0;

  Stack(Call& call, STACK_PARAMETERS) {
    const size_t count = parameters.size() / 3, layers = std::max<size_t>(owns.size(), 1);
    GNNOPS_CHECK(tiles(), "a stack needs AVX2 or AVX-512");
    GNNOPS_CHECK(x.dim() == 2, "x must have shape [rows, channels], not ", describe(shape_of(x)));
    GNNOPS_CHECK(count > 0 && parameters.size() % (3 * layers) == 0, "parameters is incomplete");
    rows = x.size(0);
    Plan plan{};
    if (!owns.empty()) {
      plan = {call.adjacency(in_offsets.value(), in_sources.value(), *in_sources),
              call.adjacency(out_offsets.value(), out_targets.value(), *out_targets)};
      GNNOPS_CHECK(rows == plan.incoming.rows && rows == plan.outgoing.rows, "x must have ",
                   plan.incoming.rows, " rows, not ", rows);
    }
    blocks.resize(count);
    for (size_t i = 0, depth = count / layers; i < count; ++i) {
      const Tensor* given = &parameters[3 * i];
      const int64_t inputs = i ? blocks[i - 1].product.outputs : x.size(1);
      const int64_t outputs = given[1].numel();
      auto& [op, norm, ends_layer, z, finished] = blocks[i];
      op.rows = rows, op.inputs = inputs, op.outputs = outputs, op.plan = plan;
      op.weight = call.input(given[0], "weight", kFloat, {outputs, inputs});
      if (i % depth == 0 && !owns.empty()) {
        op.source = Product::Source::kSums;
        op.own = call.input(owns[i / depth], "eps", kFloat, {1});
      }
      norm.z = {Dtype::kFloat32, rows, outputs};
      norm.weight = call.input(given[1], "norm_weight", kFloat, {outputs});
      norm.bias = call.input(given[2], "norm_bias", kFloat, {outputs});
      norm.eps = eps, norm.of_batch = norm.affine.relu = true;
      ends_layer = (i + 1) % depth == 0;
      widest = std::max({widest, inputs, outputs});
    }
    blocks[0].product.x = call.input(x, "x", kFloat, shape_of(x));
  }

  // Lays out what backward needs in one buffer, if that is given, and returns its size.
  int64_t place(float* kept) {
    int64_t size = 0;
    const auto take = [&](int64_t count) {
      return kept ? kept + std::exchange(size, size + ceil_div(count, 16) * 16)
                  : (size += ceil_div(count, 16) * 16, nullptr);
    };
    for (size_t i = 0; i < blocks.size(); ++i) {
      auto& [op, norm, ends_layer, z, finished] = blocks[i];
      norm.moments = {take(3 * op.outputs)}, norm.affine.table = {take(3 * op.outputs)};
      z = take(rows * op.outputs);
      if (i + 1 == blocks.size()) break;
      Product& next = blocks[i + 1].product;
      next.x = ends_layer ? finished = take(rows * op.outputs) : z;
      if (!ends_layer) next.affine = norm.affine;
    }
    return size;
  }
};

// The result, and what backward needs. A block has three `running` tensors, as in dense_tracking.
std::tuple<Tensor, Tensor> dense_stack(STACK_PARAMETERS, const Tensors& running, double momentum) {
  Call call(x, "x");
  Stack stack(call, STACK_ARGUMENTS);
  GNNOPS_CHECK(
      running.size() == parameters.size() && std::ranges::all_of(running, &Tensor::is_contiguous),
      "running must have three contiguous tensors for each block");
  const Tensor kept = call.output({stack.place(nullptr)}, kFloat);
  const Tensor out = call.output({stack.rows, stack.blocks.back().product.outputs}, kFloat);
  stack.place(data_of(kept));
  stack.blocks.back().finished = data_of(out);
  Reusing scratch(call);
  const Tensor* buffers = running.data();
  for (const auto& [op, norm, ends_layer, z, finished] : stack.blocks) {
    const Running tracked{call.input(buffers[0], "running_mean", kFloat, {op.outputs}),
                          call.input(buffers[1], "running_var", kFloat, {op.outputs}),
                          call.input(buffers[2], "num_batches_tracked", ScalarType::Long, {}),
                          momentum};
    buffers += 3;
    Context& context = scratch.next_block();
    tiles()->forward(context, op, &norm, {}, nullptr, z);
    find_affine(context, norm, tracked);
    if (ends_layer) apply_affine(context, norm.z, {z}, norm.affine, {}, {}, {finished});
  }
  return {out, kept};
}

// The gradients of x and of the parameters.
Tensors dense_stack_backward(const Tensor& grad, const Tensor& kept, STACK_PARAMETERS) {
  Call call(x, "x");
  Stack stack(call, STACK_ARGUMENTS);
  stack.place(call.input(kept, "kept", kFloat, {stack.place(nullptr)}));
  Data given = call.input(grad, "grad", kFloat, {stack.rows, stack.blocks.back().product.outputs});
  Tensors grads{call.output(x.sizes(), kFloat)};
  for (const Tensor& parameter : parameters)
    grads.push_back(call.output(parameter.sizes(), kFloat));

  float *free = call.scratch<float>(stack.rows * stack.widest),
        *other = call.scratch<float>(stack.rows * stack.widest);
  float *grad_affine = call.scratch<float>(3 * stack.widest),
        *correction = call.scratch<float>(2 * stack.widest);
  const auto fresh = [&] { return std::swap(free, other), other; };  // never the last one written
  Reusing scratch(call);
  for (int64_t i = stack.blocks.size() - 1; i >= 0; --i) {
    const auto& [op, norm, ends_layer, z, finished] = stack.blocks[i];
    const Tensor* own = &grads[1 + 3 * i];
    Context& context = scratch.next_block();
    if (ends_layer) affine_gradient(context, norm.z, {z}, norm.affine, given, {grad_affine});
    normalisation_gradients(context, norm, {grad_affine}, {}, data_of(own[1]), data_of(own[2]),
                            {correction});
    Upstream upstream{given, {z}, norm.affine, ends_layer, {correction}, {}};
    if (op.sums()) {
      const Data plain{fresh()};
      write_upstream(context, norm.z, upstream, plain);
      upstream = {};
      upstream.grad = plain;
    }
    given = i ? Data{fresh()} : data_of(grads[0]);
    tiles()->backward(context, op, upstream,
                      {given, nullptr, op.affine.table.given() ? grad_affine : nullptr,
                       data_of(own[0]), nullptr});
  }
  return grads;
}

GNNOPS_REGISTER(dense_stack);
GNNOPS_REGISTER(dense_stack_backward);

}  // namespace
}  // namespace gnnops
