// How the dense block's two passes on the CPU read a tile, and pack their weights. For cpu.cpp.
#pragma once

#include <bit>
#include <utility>
#include <vector>

#include "common/loops.h"
#include "dense/dense.h"
#include "dense/formulas.h"
#include "dense/gemm.h"

namespace gnnops {
namespace {

using gemm::Lookahead;
using gemm::Rows;
using gemm::stride_for;
using Source = Product::Source;

constexpr int64_t kTile = 48;  // items; a multiple of every block's rows

// Narrow rows need more of them to repay a tile's set-up, and wide ones to repay reading the
// weights.
int64_t tile_for(const Product& op) {
  const int64_t widest = std::max(op.inputs, op.outputs);
  return kTile * (widest <= 24 ? 4 : widest <= 48 || widest >= 192 ? 2 : 1);
}

// The rows of a table from `row` on, for a product that uses them where they lie.
Rows in_place(const float* table, int64_t width, int64_t row) {
  return {const_cast<float*>(table) + row * width, width};
}

// Whether a product can use rows of this width where they lie, as whole vectors. Long ones would
// meet too few cache sets.
bool whole_vectors(int64_t width) { return width % gemm::kStep == 0 && width <= 96; }

// Calls f(lanes) for each run of the channels. Runs may overlap.
template <class F>
GNNOPS_INLINE void for_channels(int64_t width, const F& f) {
  with_lanes<float>(width, [&]<class L>() {
    for (int64_t tile = 0; tile < L::tiles(width); ++tile) f(L(width, tile), tile);
  });
}

// Room for one reducer's state for each run of the channels, in floats.
int64_t states_size(int64_t width) { return 4 * stride_for(width) + 16 * gemm::kStep; }

template <class State>
State& state_at(float* states, int64_t tile) {
  return reinterpret_cast<State*>(states)[tile];
}

// One weight matrix, in the caller's layout: entry (i, o) is at i * down + o * across.
struct Matrix {
  const float* values;
  float* grad;
  int64_t inputs, down, across;
};

// Position `to` of an item's result takes position `from` of its input through a matrix.
struct Term {
  int64_t to, from, matrix;
};

// The product as terms on items. In a tile, an item has a row for each of its positions.
struct Terms {
  int64_t items, from = 1, to = 1;  // the positions of the input and of the result
  int64_t group = 1;                // the rows of x in one item
  std::vector<Matrix> matrices;
  std::vector<Term> terms;

  // Sums commute with the matrices. Backward therefore gathers the gradient, and not x again.
  Terms(const Product& op, const ProductGradients* grads) : items(op.rows) {
    const auto grad = [&](int64_t offset) {
      return grads && grads->weight ? grads->weight + offset : nullptr;
    };
    if (op.source == Source::kPattern) {
      from = to = group = op.positions, items = op.rows / group;
      for (int64_t w = 0, size = op.inputs * op.outputs; w < op.matrices; ++w) {
        matrices.push_back({op.weight + w * size, grad(w * size), op.inputs, op.outputs, 1});
      }
      for (int64_t q = 0; q < to; ++q) {
        op.by_output.each(q, [&](int64_t p, int64_t w) { terms.push_back({q, p, w}); });
      }
      return;
    }
    const int64_t slots = op.source == Source::kTupleSums ? 1 + op.space.k : 1;
    (grads ? to : from) = slots;
    for (int64_t j = 0; j < slots; ++j) {
      const int64_t offset = j * op.inputs;
      matrices.push_back({op.weight + offset, grad(offset), op.inputs, 1, slots * op.inputs});
      terms.push_back(grads ? Term{j, 0, j} : Term{0, j, j});
    }
    if (op.extras) {
      matrices.push_back(
          {op.extra_weight, grads ? grads->extra_weight : nullptr, op.extras, 1, op.extras});
      terms.push_back({0, from++, 1});
    }
  }
};

// to[r, c] = from[r * down + c * across], where one of the two steps is 1. Zeros fill the rows.
void pack(const float* from, int64_t rows, int64_t columns, int64_t down, int64_t across,
          const Rows& to) {
  using Four = simd::Vector<float, 4>;
  const int64_t padded = ceil_div(columns, gemm::kStep) * gemm::kStep;
  int64_t r = 0;
  for (; across != 1 && r + 4 <= rows; r += 4) {
    int64_t c = 0;
    for (; c + 4 <= columns; c += 4) {
      __m128 v[4];
      GNNOPS_UNROLL
      for (int i = 0; i < 4; ++i) v[i] = simd::load<Four>(from + (c + i) * across + r);
      _MM_TRANSPOSE4_PS(v[0], v[1], v[2], v[3]);
      GNNOPS_UNROLL
      for (int i = 0; i < 4; ++i) simd::store(to.data + (r + i) * to.stride + c, v[i]);
    }
    for (; c < padded; ++c) {
      for (int i = 0; i < 4; ++i) {
        to.data[(r + i) * to.stride + c] = c < columns ? from[c * across + r + i] : 0;
      }
    }
  }
  for (; r < rows; ++r) {
    float* row = to.data + r * to.stride;
    if (across == 1) std::copy_n(from + r * down, columns, row);
    for (int64_t c = across == 1 ? columns : 0; c < padded; ++c) {
      row[c] = c < columns ? from[r * down + c * across] : 0;
    }
  }
}

void read_rows(const float* x, int64_t width, const Affine& affine, int64_t begin, int64_t end,
               const Rows& tile) {
  for_channels(width, [&]<class L>(const L lanes, int64_t) {
    float* to = tile.data;
    if (!affine.table.given()) {
      for (int64_t r = begin; r < end; ++r, to += tile.stride) lanes.store(to, 0, lanes.load(x, r));
      return;
    }
    const Columns<L> map(lanes, affine.table, affine.relu);
    for (int64_t r = begin; r < end; ++r, to += tile.stride) {
      lanes.store(to, 0, map(lanes.load(x, r)));
    }
  });
}

// The rows origin + w * stride of x, summed over the neighbours w of `node`.
template <class L>
GNNOPS_INLINE auto neighbour_sum(const L& lanes, const float* x, const Adjacency& a, int64_t node,
                                 int64_t origin, int64_t stride) {
  typename L::Values sum{};
  for (int32_t p = a.offsets[node], end = a.offsets[node + 1]; p < end; ++p) {
    sum = sum + lanes.load(x, origin + a.neighbours[p] * stride);
  }
  return sum;
}

void read_sums(const float* x, int64_t width, const Adjacency a, float own, int64_t begin,
               int64_t end, const Rows tile) {
  for_channels(width, [&](const auto lanes, int64_t) {
    float* to = tile.data;
    for (int64_t r = begin; r < end; ++r, to += tile.stride) {
      lanes.store(to, 0, neighbour_sum(lanes, x, a, r, 0, 1) + lanes.load(x, r) * own);
    }
  });
}

// Takes the tuples in runs that differ at the last position only.
void read_tuple_sums(const float* x, int64_t width, const Adjacency a, const Space& space,
                     int64_t row, int64_t end, Rows tile) {
  const int64_t *starts = space.starts_of(space.k), item = (1 + space.k) * tile.stride;
  read_rows(x, width, {}, row, end, {tile.data, item});
  for (int64_t graph = segment_of(starts, space.graphs, row); row < end; ++graph) {
    const Members members(space, graph);
    while (row < std::min(end, starts[graph + 1])) {
      int64_t index = row - starts[graph], stride = 1, count = 0;
      for (int j = space.k; j > 0; --j, stride *= members.n) {
        const int64_t digit = members.pop(index), node = members.first + digit;
        const int64_t last = j == space.k, origin = row - node * stride;
        if (last) count = std::min(members.n - digit, end - row);
        for_channels(width, [=](const auto lanes, int64_t) {
          float* to = tile.data + j * tile.stride;
          for (int64_t i = 0; i < count; ++i, to += item) {
            lanes.store(to, 0,
                        neighbour_sum(lanes, x, a, node + i * last, origin + i * !last, stride));
          }
        });
      }
      row += count, tile.data += count * item;
    }
  }
}

// What both passes share.
class Pass {
 protected:
  Pass(Context& context, const Product& op, const ProductGradients* grads)
      : op_(op),
        plan_(op, grads),
        in_stride_(stride_for(std::max(op.inputs, op.extras))),
        out_stride_(stride_for(op.outputs)),
        packed_size_(grads ? op.outputs * in_stride_
                           : std::max(op.inputs, op.extras) * out_stride_),
        packed_(context.scratch<float>(plan_.matrices.size() * packed_size_)) {
    for (const Term& term : plan_.terms) each_ += plan_.matrices[term.matrix].inputs * op.outputs;
    for (size_t i = 0; i < plan_.matrices.size() && (!grads || grads->x); ++i) {
      const Matrix& m = plan_.matrices[i];
      grads ? pack(m.values, op.outputs, m.inputs, m.across, m.down, packed(i, in_stride_))
            : pack(m.values, m.inputs, op.outputs, m.down, m.across, packed(i, out_stride_));
    }
  }

  Rows packed(int64_t matrix, int64_t stride) const {
    return {packed_ + matrix * packed_size_, stride};
  }

  // Calls tile(share, buffer, begin, end) on the items of each share in order, after open(share).
  // A thread's buffer starts as zeros.
  template <class Open, class Tile>
  void run(Context& context, int64_t shares, int64_t products, int64_t buffer_size,
           const Open& open, const Tile& tile) const {
    const int64_t elements = plan_.items * (products * each_ / 64 + op_.inputs + op_.outputs);
    const int64_t tasks = std::min(shares, tasks_for(elements));
    const int64_t eights = ceil_div(plan_.items, 8);
    const auto first = [&](int64_t s) { return std::min(eights * s / shares * 8, plan_.items); };
    float* buffers = context.scratch<float>(tasks * buffer_size);
    Work work("multiplying", plan_.items);
    work.count_steps([&] { return plan_.items; });
    work.run(tasks, [&](int64_t task) {
      float* buffer = buffers + task * buffer_size;
      std::fill_n(buffer, buffer_size, 0.0f);
      for (int64_t share = shares * task / tasks; share < shares * (task + 1) / tasks; ++share) {
        open(share);
        for (int64_t item = first(share), end = first(share + 1), done = 0; item < end;) {
          const int64_t stop = std::min(item + tile_, end);
          tile(share, buffer, item, stop);
          item = stop;
          if (++done % 64 == 0 && (work.add_steps(64 * tile_), !work.going())) return;
        }
      }
    });
  }

  void read_input(int64_t begin, int64_t end, float* tile) const {
    const int64_t stride = op_.extras ? 2 * in_stride_ : in_stride_;
    read_rows(op_.x, op_.inputs, op_.affine, begin * plan_.group, end * plan_.group,
              {tile, stride});
    if (op_.extras) read_rows(op_.extra, op_.extras, {}, begin, end, {tile + in_stride_, stride});
  }

  void read_summed(const float* table, int64_t width, const Adjacency& a, int64_t begin,
                   int64_t end, const Rows& tile) const {
    op_.source == Source::kSums ? read_sums(table, width, a, 1 + *op_.own, begin, end, tile)
                                : read_tuple_sums(table, width, a, op_.space, begin, end, tile);
  }

  // Asks for the rows of the tile after `end`. Sums also read rows further on.
  void expect(Lookahead& ahead, const float* table, int64_t width, int64_t end,
              bool summed = false) const {
    const int64_t first = end + (summed ? 8 * kTile : 0);
    ahead.add(table, plan_.group * width, first, std::min(first + tile_, plan_.items));
  }

  static void clear(const Rows& rows, int64_t count, int64_t width) {
    for (int64_t i = 0; i < count; ++i) std::fill_n(rows.data + i * rows.stride, width, 0.0f);
  }

  int64_t tile_items() const { return std::min(tile_, plan_.items); }

  bool reads_plain_rows() const {
    return plan_.from == 1 && plan_.group == 1 && !op_.affine.table.given();
  }

  const Product& op_;
  const Terms plan_;
  const int64_t in_stride_, out_stride_, packed_size_;
  float* const packed_;
  const int64_t tile_ = tile_for(op_);
  int64_t each_ = 0;  // multiplications for one item
};

}  // namespace
}  // namespace gnnops
