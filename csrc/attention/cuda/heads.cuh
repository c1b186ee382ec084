// attention/loops.h as a CUDA kernel.
//
// blockDim.x threads, a power of two within a warp, share one chunk of one head of one row, and
// add up by shuffles. The heads of a row are neighbours in threadIdx.y, so that loads coalesce.
#pragma once

#include "common/loops.h"

namespace gnnops {
namespace {

// Where a thread stands in the group that shares a chunk.
struct Member {
  unsigned rank, size, mask;
};

template <class Base>
class HeadLanes {
 public:
  using Scalar = typename Base::Scalar;
  using Values = typename Base::Values;
  using Heads = Pack<Scalar, 1>;

  static GNNOPS_INLINE int64_t chunks(HeadShape shape) {
    return shape.channels ? ceil_div(Base::tiles(shape.channels), kWarp) : 1;
  }

  GNNOPS_INLINE HeadLanes(HeadShape shape, int64_t tile, Member member)
      : shape_(shape),
        member_(member),
        head_(tile / chunks(shape)),
        piece_(tile % chunks(shape) * kWarp + member.rank) {}

  template <class S>
  GNNOPS_INLINE Values load(const S* table, int64_t row) const {
    return piece_ < pieces() ? lanes(piece_).load(table, row) : Values{};
  }

  template <class S>
  GNNOPS_INLINE void store(S* table, int64_t row, const Values& pack) const {
    if (piece_ < pieces()) lanes(piece_).store(table, row, pack);
  }

  GNNOPS_INLINE Heads load_heads(const Scalar* table, int64_t row) const {
    return {table[row * shape_.heads + head_]};
  }

  GNNOPS_INLINE void store_heads(Scalar* table, int64_t row, const Heads& heads) const {
    if (piece_ == 0) table[row * shape_.heads + head_] = heads.at[0];
  }

  template <class S>
  GNNOPS_INLINE void prefetch(const S* table, int64_t row) const {
    if (table && piece_ < pieces()) lanes(piece_).prefetch(table, row);
  }

  GNNOPS_INLINE void prefetch_heads(const Scalar* table, int64_t row) const {
    fetch(table + row * shape_.heads + head_);
  }

  template <class F>
  GNNOPS_INLINE Heads each_head(const F& f) const {
    return {f(head_)};
  }

  static GNNOPS_INLINE Values spread(const Heads& heads) { return Values::all(heads.at[0]); }

  template <class F>
  GNNOPS_INLINE Heads total(const F& f) const {
    Scalar sum = 0;
#pragma unroll 1
    for (int64_t piece = member_.rank; piece < pieces(); piece += kWarp) {
      const Values terms = f(lanes(piece));
      for (const Scalar term : terms.at) sum += term;
    }
#if defined(__CUDA_ARCH__) || !defined(__CUDACC__)  // not in nvcc's pass for the host
    for (unsigned half = member_.size / 2; half > 0; half /= 2) {
      sum += __shfl_xor_sync(member_.mask, sum, half);
    }
#endif
    return {sum};
  }

 private:
  GNNOPS_INLINE int64_t pieces() const { return Base::tiles(shape_.channels); }
  GNNOPS_INLINE Base lanes(int64_t piece) const {
    return Base(shape_.width(), head_ * pieces() + piece);
  }

  HeadShape shape_;
  Member member_;
  int64_t head_, piece_;
};

__device__ inline Member member_of_thread() {
  const unsigned mask = kAllLanes >> (kWarp - blockDim.x) << (threadIdx.y * blockDim.x % kWarp);
  return {threadIdx.x, blockDim.x, mask};
}

template <class L, class F>
GNNOPS_KERNEL map_heads_kernel(int64_t count, HeadShape shape, F f) {
  const int64_t tiles = shape.heads * L::chunks(shape), item = item_of_thread() / tiles;
  if (item < count) f(L(shape, item_of_thread() % tiles, member_of_thread()), item);
}

// An edge's sums over its head stand between its loads and those of the next edge. The rows of so
// many edges are therefore fetched ahead.
constexpr int kEdgesAhead = 4;

// The tails of long rows are left in `partial` for their heads.
template <class L, class F>
GNNOPS_KERNEL reduce_heads_kernel(Adjacency a, int64_t loops, HeadShape shape, F f,
                                  StateOf<F, L>* partial, Stage stage) {
  const int64_t tiles = shape.heads * L::chunks(shape);
  for_own_parts(a, tiles, stage, [&](const Part& part, int64_t item, bool is_tail) GNNOPS_ALWAYS {
    const int64_t tile = item % tiles;
    const L lanes(shape, tile, member_of_thread());
    const auto prefetch = [&](int64_t position) GNNOPS_ALWAYS {
      position = lesser(position, part.end - 1);
      f.prefetch(lanes, a.neighbours[position], a.edges[position]);
    };
    if (part.begin < part.end) {
      GNNOPS_UNROLL
      for (int i = 0; i < kEdgesAhead; ++i) prefetch(part.begin + i);
    }
    auto state = reduce_walk(lanes, f, a, Walk::over(part, loops, is_tail), [&](int64_t position) {
      if (position + kEdgesAhead < part.end) prefetch(position + kEdgesAhead);
    });
    const auto own = [&](int64_t at) { return partial + at * blockDim.x + threadIdx.x; };
    if (is_tail) {
      *own(item) = state;
    } else {
      Split::for_tails(a, part, [&](int64_t slot) { state.merge(*own(slot * tiles + tile)); });
      f.finish(lanes, part.row, state);
    }
  });
}

// Calls f.operator()<L>(tiles, block).
template <class T, class F>
void with_head_lanes(const Context& context, HeadShape shape, const F& f) {
  with_lanes<T>(context, shape.channels, [&]<class Base>() {
    using L = HeadLanes<Base>;
    const int64_t group = std::min<int64_t>(Base::tiles(shape.channels), kWarp);
    f.template operator()<L>(shape.heads * L::chunks(shape),
                             row_block(std::bit_ceil<uint64_t>(group)));
  });
}

template <class F>
void map_heads(Context& context, int64_t count, int64_t, HeadShape shape, const F& f) {
  with_head_lanes<typename F::T>(context, shape, [&]<class L>(int64_t tiles, dim3 block) {
    launch(context, map_heads_kernel<L, F>, ceil_div(count * tiles, block.y), block, count, shape,
           f);
  });
}

template <class F>
void reduce_heads(Context& context, const Adjacency& a, int64_t loops, HeadShape shape,
                  const F& f) {
  with_head_lanes<typename F::T>(context, shape, [&]<class L>(int64_t tiles, dim3 block) {
    auto* partial = context.scratch<StateOf<F, L>>(Split::slots(a) * tiles * block.x);
    for_stages(a, tiles, block, [&](Stage stage, int64_t blocks) {
      launch(context, reduce_heads_kernel<L, F>, blocks, block, a, loops, shape, f, partial, stage);
    });
  });
}

}  // namespace
}  // namespace gnnops
