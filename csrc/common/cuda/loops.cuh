// The loops of common/loops.h as CUDA kernels.
//
// threadIdx.x runs along a row's channels, so that loads coalesce, and threadIdx.y over rows: a
// narrow row takes a fraction of a warp. Each output is written once, with no atomics.
#pragma once

#include <algorithm>
#include <bit>

#include "common/adjacency.h"
#include "common/cuda/lanes.cuh"
#include "common/cuda/launch.cuh"

namespace gnnops {
namespace {

constexpr int kPartLength = 256;
using Split = Parts<kPartLength>;

// A block with one thread for each tile of a row, as far as it reaches, and rows to fill it.
inline dim3 row_block(int64_t tiles) {
  const unsigned x = std::clamp<int64_t>(tiles, 1, kBlockThreads);
  return dim3(x, kBlockThreads / x);
}

__device__ inline int64_t item_of_thread() {
  return int64_t(blockIdx.x) * blockDim.y + threadIdx.y;
}

// Merges term(i) for i = begin, begin + step, ... below end. A short last round repeats a term and
// drops it, so that its loads too are in flight together: most rows have no other round.
template <class State, class Term>
__device__ __forceinline__ void merge_terms(State& state, int64_t begin, int64_t end, int64_t step,
                                            const Term& term) {
  // Terms loaded before the first is used. Four large states would not fit in the registers.
  constexpr int kInFlight = sizeof(State) <= 80 ? 4 : 2;
#pragma unroll 1
  for (; begin < end; begin += kInFlight * step) {
    State terms[kInFlight];
    GNNOPS_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      terms[i] = term(begin + i * step < end ? begin + i * step : begin);
    }
    GNNOPS_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (begin + i * step < end) state.merge(terms[i]);
    }
  }
}

// Merges partial[slot * stride] for the parts that follow `head`, whose slots are consecutive.
template <class State>
__device__ __forceinline__ void merge_tails(State& state, const Adjacency& a, const Part& head,
                                            const State* partial, int64_t stride) {
  if (head.end - head.begin < kPartLength) return;
  const int64_t first = head.end / kPartLength;
  const int64_t count = ceil_div(a.offsets[head.row + 1] - head.end, kPartLength);
  merge_terms(state, first, first + count, 1, [&](int64_t slot) { return partial[slot * stride]; });
}

template <class F>
__global__ void for_each_kernel(int64_t count, F f) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) f(i);
}

template <class F>
__global__ void find_first_kernel(int64_t count, F f, unsigned long long* first) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count && f(i)) atomicMin(first, static_cast<unsigned long long>(i));
}

template <class L, class F>
GNNOPS_KERNEL map_rows_kernel(int64_t rows, int64_t width, F f) {
  const int64_t row = item_of_thread();
  if (row >= rows) return;
  for (int64_t tile = threadIdx.x; tile < L::tiles(width); tile += blockDim.x) {
    f(L(width, tile), row);
  }
}

// Launched twice: over the slots, to leave the tails of long rows in `partial`, then over the rows.
template <class L, class F, class State>
GNNOPS_KERNEL reduce_rows_kernel(Adjacency a, int64_t width, F f, State* partial, bool tails) {
  const int64_t item = item_of_thread(), tiles = L::tiles(width);
  if (item >= (tails ? Split::slots(a) : a.rows)) return;
  const Part part = tails ? Split::tail(a, item) : Split::head(a, item);
  if (tails && part.begin >= part.end) return;
  for (int64_t tile = threadIdx.x; tile < tiles; tile += blockDim.x) {
    const L lanes(width, tile);
    State state = State::start();
    merge_terms(state, part.begin, part.end, 1,
                [&](int64_t position) { return f.term(lanes, part.row, position); });
    if (tails) {
      partial[item * tiles + tile] = state;
    } else {
      merge_tails(state, a, part, partial + tile, tiles);
      f.finish(lanes, part.row, state);
    }
  }
}

constexpr int kColumnTiles = 8;  // 128 bytes of each row
constexpr int kColumnRows = kBlockThreads / kColumnTiles;

// Launched twice: blocks leave their share of the rows in `partial`, then one block merges those.
template <class L, class F, class State>
GNNOPS_KERNEL reduce_columns_kernel(int64_t count, int64_t width, F f, State* partial,
                                    bool merging) {
  __shared__ State states[kColumnRows][kColumnTiles];
  const int64_t tiles = L::tiles(width), tile = int64_t(blockIdx.x) * kColumnTiles + threadIdx.x;
  const L lanes(width, tile);
  State state = State::start();
  if (tile < tiles) {
    merge_terms(state, blockIdx.y * kColumnRows + threadIdx.y, count, gridDim.y * kColumnRows,
                [&](int64_t i) { return merging ? partial[i * tiles + tile] : f.term(lanes, i); });
  }
  for (unsigned half = kColumnRows / 2; half > 0; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) states[threadIdx.y][threadIdx.x] = state;
    __syncthreads();
    if (threadIdx.y < half) state.merge(states[threadIdx.y + half][threadIdx.x]);
  }
  if (threadIdx.y > 0 || tile >= tiles) return;
  if (gridDim.y == 1) {
    f.finish(lanes, state);
  } else {
    partial[blockIdx.y * tiles + tile] = state;
  }
}

// blockDim.x, a power of two within a warp, share each edge and add up by shuffles.
template <class L, class F>
GNNOPS_KERNEL dot_edges_kernel(Adjacency a, int64_t width, F f) {
  const int64_t item = item_of_thread(), slots = Split::slots(a);
  if (item >= slots + a.rows) return;
  const Part part = item < slots ? Split::tail(a, item) : Split::head(a, item - slots);
  const unsigned group = kAllLanes >> (kWarp - blockDim.x) << (threadIdx.y * blockDim.x % kWarp);
  for (int64_t position = part.begin; position < part.end; ++position) {
    typename L::Scalar sum = 0;
    for (int64_t tile = threadIdx.x; tile < L::tiles(width); tile += blockDim.x) {
      const auto products = f.term(L(width, tile), part.row, position);
      for (const auto product : products.at) sum += product;
    }
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
      sum += __shfl_xor_sync(group, sum, half);
    }
    if (threadIdx.x == 0) f.finish(part.row, position, sum);
  }
}

template <class F>
void for_each(Context& context, int64_t count, const F& f) {
  launch(context, for_each_kernel<F>, ceil_div(count, kBlockThreads), kBlockThreads, count, f);
}

template <class F>
int64_t find_first(Context& context, int64_t count, const F& f) {
  if (count == 0) return -1;
  auto* first = context.scratch<unsigned long long>(1);
  check_cuda(cudaMemsetAsync(first, 0xff, sizeof *first, stream_of(context)));
  launch(context, find_first_kernel<F>, ceil_div(count, kBlockThreads), kBlockThreads, count, f,
         first);
  int64_t result;
  backend::copy_to_host(context, &result, first, sizeof result);
  return result;
}

template <class F>
void map_rows(Context& context, int64_t rows, int64_t width, const F& f) {
  with_lanes<typename F::T>(context, width, [&]<class L>() {
    const dim3 block = row_block(L::tiles(width));
    launch(context, map_rows_kernel<L, F>, ceil_div(rows, block.y), block, rows, width, f);
  });
}

template <class F>
void reduce_rows(Context& context, const Adjacency& a, int64_t width, const F& f) {
  with_lanes<typename F::T>(context, width, [&]<class L>() {
    using State = decltype(f.term(L(width, 0), 0, 0));
    const int64_t slots = Split::slots(a);
    State* partial = context.scratch<State>(slots * L::tiles(width));
    const dim3 block = row_block(L::tiles(width));
    const auto kernel = reduce_rows_kernel<L, F, State>;
    launch(context, kernel, ceil_div(slots, block.y), block, a, width, f, partial, true);
    launch(context, kernel, ceil_div(a.rows, block.y), block, a, width, f, partial, false);
  });
}

template <class F>
void reduce_columns(Context& context, int64_t rows, int64_t width, const F& f) {
  with_lanes<typename F::T>(context, width, [&]<class L>() {
    using State = decltype(f.term(L(width, 0), 0));
    const int64_t shares = std::clamp<int64_t>(rows / (8 * kColumnRows), 1, 512);
    State* partial = context.scratch<State>(shares * L::tiles(width));
    const unsigned columns = ceil_div(L::tiles(width), kColumnTiles);
    const dim3 block(kColumnTiles, kColumnRows);
    const auto kernel = reduce_columns_kernel<L, F, State>;
    launch(context, kernel, dim3(columns, shares), block, rows, width, f, partial, false);
    if (shares > 1) launch(context, kernel, columns, block, shares, width, f, partial, true);
  });
}

template <class F>
void dot_edges(Context& context, const Adjacency& a, int64_t width, const F& f) {
  with_lanes<typename F::T>(context, width, [&]<class L>() {
    const dim3 block =
        row_block(std::bit_ceil<uint64_t>(std::min<int64_t>(L::tiles(width), kWarp)));
    launch(context, dot_edges_kernel<L, F>, ceil_div(Split::slots(a) + a.rows, block.y), block, a,
           width, f);
  });
}

}  // namespace
}  // namespace gnnops
