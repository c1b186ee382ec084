// A dense block's product on the CPU, one tile of rows at a time.
//
// A tile is read into the cache through its normalisation or its sums, multiplied there, and
// measured as it is written out. Rows are divided into shares that depend on the sizes alone, and
// shares are merged in order, so the thread count changes no bit.
#include "dense/dense.h"

#ifndef __AVX2__

const gnnops::Tiles* gnnops::tiles() { return nullptr; }

#else

#include "dense/tile_pass.h"

namespace gnnops {
namespace {

class Forward : Pass {
 public:
  Forward(Context& context, const Product& op, const Normalisation* measured, const Affine& after,
          const float* residual, float* out)
      : Pass(context, op, nullptr),
        measured_(measured),
        after_(after),
        residual_(residual),
        out_(out) {
    const int64_t shares =
        std::bit_floor<uint64_t>(std::clamp<int64_t>(plan_.items / (2 * kTile), 1, 256));
    const int64_t size = measured ? states_size(op.outputs) : 0;
    float* states = context.scratch<float>(shares * size);
    const int64_t input_size = tile_items() * plan_.from * in_stride_;
    const bool direct = !(measured || after.table.given() || op.bias) && plan_.to == 1 &&
                        op.outputs % gemm::kStep == 0;
    run(
        context, shares, 1, input_size + tile_items() * plan_.to * out_stride_,
        [&](int64_t share) { std::fill_n(states + share * size, size, 0.0f); },
        [&](int64_t share, float* buffer, int64_t begin, int64_t end) {
          const Rows result =
              direct ? in_place(out, op.outputs, begin) : Rows{buffer + input_size, out_stride_};
          multiply(begin, end, buffer, result);
          if (direct) return;
          write(begin * plan_.group, end * plan_.group, result.data, states + share * size);
        });
    if (!measured) return;
    for_channels(op.outputs, [&]<class L>(const L lanes, int64_t tile) {
      auto total = WeightedMoments<L>::start();
      for (int64_t share = 0; share < shares; ++share) {
        total.merge(state_at<WeightedMoments<L> >(states + share * size, tile));
      }
      store_moments<L>(lanes, total, measured->moments);
    });
  }

 private:
  void multiply(int64_t begin, int64_t end, float* buffer, const Rows result) const {
    Rows input{buffer, in_stride_};
    if (op_.sums()) {
      read_summed(op_.x, op_.inputs, op_.plan.incoming, begin, end, input);
    } else if (reads_plain_rows()) {
      input = in_place(op_.x, op_.inputs, begin);
    } else {
      read_input(begin, end, buffer);
    }
    Lookahead ahead;
    ahead.add(out_, plan_.group * op_.outputs, begin, end);
    ahead.add(residual_, plan_.group * op_.outputs, begin, end);
    expect(ahead, op_.x, op_.inputs, end, op_.sums());
    expect(ahead, op_.extra, op_.extras, end);
    ahead.pace(gemm::fetches((end - begin) * each_));
    for (int64_t q = 0; q < plan_.to; ++q) {
      const Rows to{result.data + q * result.stride, plan_.to * result.stride};
      bool adding = false;
      for (const Term& term : plan_.terms) {
        if (term.to != q) continue;
        gemm::multiply(end - begin, op_.outputs, plan_.matrices[term.matrix].inputs,
                       {input.data + term.from * input.stride, plan_.from * input.stride, 1},
                       packed(term.matrix, out_stride_), std::exchange(adding, true), to, ahead);
      }
      if (!adding) clear(to, end - begin, op_.outputs);
    }
  }

  void write(int64_t begin, int64_t end, const float* result, float* states) const {
    const int64_t stride = out_stride_;
    const float *residual = residual_, *row_weight = measured_ ? measured_->row_weight : Data{};
    float* out = out_;
    for_channels(op_.outputs, [=, this]<class L>(const L lanes, int64_t tile) {
      using Values = typename L::Values;
      const Values bias = op_.bias ? lanes.load(op_.bias, 0) : Values{};
      const auto z = [&](int64_t r) GNNOPS_ALWAYS {
        return lanes.load(result + (r - begin) * stride, 0) + bias;
      };
      if (after_.table.given()) {
        const Columns<L> map(lanes, after_.table, after_.relu);
        for (int64_t r = begin; r < end; ++r) {
          lanes.store(out, r, residual ? map(z(r)) + lanes.load(residual, r) : map(z(r)));
        }
      } else if (!measured_) {
        for (int64_t r = begin; r < end; ++r) lanes.store(out, r, z(r));
      } else if (row_weight) {
        for (int64_t r = begin; r < end; ++r) {
          lanes.store(out, r, z(r));
          state_at<WeightedMoments<L> >(states, tile).merge({z(r), {}, row_weight[r]});
        }
      } else {
        // Within a tile, sums about its first row lose little, and a constant column nothing.
        const Values origin = z(begin);
        Values sum{}, squares{};
        for (int64_t r = begin; r < end; ++r) {
          const Values value = z(r), step = value - origin;
          lanes.store(out, r, value);
          sum = sum + step, squares = squares + step * step;
        }
        const Values mean = sum / float(end - begin);
        state_at<WeightedMoments<L> >(states, tile)
            .merge({origin + mean, relu(squares - sum * mean), float(end - begin)});
      }
    });
  }

  const Normalisation* measured_;
  const Affine after_;
  const float* residual_;
  float* out_;
};

class Backward : Pass {
 public:
  Backward(Context& context, const Product& op, const Upstream& upstream,
           const ProductGradients& grads)
      : Pass(context, op, &grads),
        upstream_(upstream),
        grads_(grads),
        by_input_(op.source == Source::kPattern),
        matrix_size_(by_input_ ? op.inputs * out_stride_ : op.outputs * in_stride_),
        states_size_(grads.affine ? states_size(op.inputs) : 0),
        share_size_(states_size_ + (grads.weight ? plan_.matrices.size() * matrix_size_ : 0)) {
    // A share has its own sums for the weights, which should stay small beside its rows.
    const int64_t most =
        std::max<int64_t>(op.rows * (op.inputs + op.outputs) / (8 * share_size_ + 1), 2);
    shares_ =
        std::bit_floor<uint64_t>(std::clamp<int64_t>(std::min(plan_.items / kTile, most), 1, 64));
    sums_ = context.scratch<float>(shares_ * share_size_);
    const int64_t input_size = tile_items() * plan_.from * in_stride_;
    run(
        context, shares_, 2, input_size + tile_items() * plan_.to * out_stride_,
        [&](int64_t share) { std::fill_n(sums_ + share * share_size_, share_size_, 0.0f); },
        [&](int64_t share, float* buffer, int64_t begin, int64_t end) {
          tile(begin, end, buffer, buffer + input_size, sums_ + share * share_size_);
        });
    if (grads.affine) merge_affine();
    if (grads.weight) merge_weights();
  }

 private:
  // `input` holds the block's input, and then its gradient.
  void tile(int64_t begin, int64_t end, float* input, float* gradient, float* sums) const {
    const bool direct = reads_plain_rows() && whole_vectors(op_.inputs);
    const bool given =
        op_.source == Source::kRows && !upstream_.affine.table.given() && op_.outputs <= 96;
    if (!given) read_gradient(begin, end, {gradient, out_stride_});
    Lookahead ahead;
    ahead.add(grads_.x, plan_.group * op_.inputs, begin, end);
    ahead.add(grads_.extra, op_.extras, begin, end);
    expect(ahead, upstream_.grad, op_.outputs, end, op_.sums());
    expect(ahead, upstream_.z, op_.outputs, end);
    expect(ahead, op_.x, op_.inputs, end);
    expect(ahead, op_.extra, op_.extras, end);
    ahead.pace(gemm::fetches((end - begin) * each_ * (!!grads_.x + !!grads_.weight)));
    const auto from = [&](const float* table, int64_t p) {
      if (direct) return in_place(table, op_.inputs, begin);
      return Rows{input + p * in_stride_, plan_.from * in_stride_};
    };
    const auto to = [&](int64_t q) {
      if (given) return in_place(upstream_.grad, op_.outputs, begin);
      return Rows{gradient + q * out_stride_, plan_.to * out_stride_};
    };

    if (grads_.weight) {
      if (!direct) read_input(begin, end, input);
      for (const Term& term : plan_.terms) {
        const int64_t inputs = plan_.matrices[term.matrix].inputs;
        const Rows a = from(op_.x, term.from), g = to(term.to),
                   total = weight_sums(sums, term.matrix);
        by_input_ ? gemm::multiply(inputs, op_.outputs, end - begin, {a.data, 1, a.stride}, g, true,
                                   total, ahead)
                  : gemm::multiply(op_.outputs, inputs, end - begin, {g.data, 1, g.stride}, a, true,
                                   total, ahead);
      }
    }
    if (!grads_.x) return;
    for (int64_t p = 0; p < plan_.from; ++p) {
      bool adding = false;
      for (const Term& term : plan_.terms) {
        if (term.from != p) continue;
        gemm::multiply(end - begin, plan_.matrices[term.matrix].inputs, op_.outputs,
                       {to(term.to).data, to(term.to).stride, 1}, packed(term.matrix, in_stride_),
                       std::exchange(adding, true), from(grads_.x, p), ahead);
      }
      if (!adding) clear(from(grads_.x, p), end - begin, op_.inputs);
    }
    if (direct) return;
    const int64_t stride = op_.extras ? 2 * in_stride_ : in_stride_;
    write_gradient({input, stride}, op_.inputs, op_.affine, begin * plan_.group, end * plan_.group,
                   grads_.x, sums);
    if (op_.extras)
      write_gradient(from(nullptr, 1), op_.extras, {}, begin, end, grads_.extra, nullptr);
  }

  void read_gradient(int64_t begin, int64_t end, const Rows tile) const {
    if (op_.sums()) {
      return read_summed(upstream_.grad, op_.outputs, op_.plan.outgoing, begin, end, tile);
    }
    begin *= plan_.group, end *= plan_.group;
    if (!upstream_.affine.table.given())
      return read_rows(upstream_.grad, op_.outputs, {}, begin, end, tile);
    const ProductGradient<float> gradient(upstream_);
    for_channels(op_.outputs, [=]<class L>(const L lanes, int64_t) {
      const Columns<L> map(lanes, gradient.table, gradient.relu);
      float* to = tile.data;
      for (int64_t r = begin; r < end; ++r, to += tile.stride)
        lanes.store(to, 0, gradient.at(lanes, map, r));
    });
  }

  void write_gradient(const Rows tile, int64_t width, const Affine& affine, int64_t begin,
                      int64_t end, float* out, float* states) const {
    const float* x = op_.x;
    for_channels(width, [=]<class L>(const L lanes, int64_t run) {
      const float* from = tile.data;
      if (!affine.table.given()) {
        for (int64_t r = begin; r < end; ++r, from += tile.stride)
          lanes.store(out, r, lanes.load(from, 0));
        return;
      }
      const Columns<L> map(lanes, affine.table, affine.relu);
      auto sums = AffineSums<L>::start();
      for (int64_t r = begin; r < end; ++r, from += tile.stride) {
        const auto value = lanes.load(x, r), gated = map.gated(value, lanes.load(from, 0));
        sums.merge(AffineSums<L>::of(map, value, gated));
        lanes.store(out, r, gated * map.scale);
      }
      state_at<AffineSums<L> >(states, run).merge(sums);
    });
  }

  // In the layout of the caller's weights, so that they are written with no transposing.
  Rows weight_sums(float* sums, int64_t matrix) const {
    return {sums + states_size_ + matrix * matrix_size_, by_input_ ? out_stride_ : in_stride_};
  }

  void merge_affine() const {
    for_channels(op_.inputs, [&]<class L>(const L lanes, int64_t run) {
      auto total = AffineSums<L>::start();
      for (int64_t share = 0; share < shares_; ++share) {
        total.merge(state_at<AffineSums<L> >(sums_ + share * share_size_, run));
      }
      total.store(lanes, Columns<L>(lanes, op_.affine.table, op_.affine.relu), grads_.affine);
    });
  }

  void merge_weights() const {
    for (size_t i = 0; i < plan_.matrices.size(); ++i) {
      const Matrix& m = plan_.matrices[i];
      const Rows first = weight_sums(sums_, i);
      const int64_t rows = by_input_ ? m.inputs : op_.outputs,
                    width = by_input_ ? op_.outputs : m.inputs;
      parallel_ranges(rows, shares_ * width / 4, [&](int64_t begin, int64_t end) {
        for_channels(width, [&](const auto lanes, int64_t) {
          for (int64_t r = begin; r < end; ++r) {
            auto total = lanes.load(first.data + r * first.stride, 0);
            for (int64_t share = 1; share < shares_; ++share) {
              total = total + lanes.load(first.data + share * share_size_ + r * first.stride, 0);
            }
            lanes.store(m.grad + r * (by_input_ ? m.down : m.across), 0, total);
          }
        });
      });
    }
  }

  const Upstream& upstream_;
  const ProductGradients& grads_;
  const bool by_input_;  // whether a row of the weights belongs to an input
  const int64_t matrix_size_, states_size_, share_size_;
  int64_t shares_;
  float* sums_;
};

constexpr Tiles kTiles{
    [](Context& context, const Product& op, const Normalisation* measured, const Affine& after,
       const float* residual, float* out) { Forward(context, op, measured, after, residual, out); },
    [](Context& context, const Product& op, const Upstream& upstream,
       const ProductGradients& grads) { Backward(context, op, upstream, grads); }};

}  // namespace

const Tiles* tiles() { return &kTiles; }

}  // namespace gnnops

#endif
