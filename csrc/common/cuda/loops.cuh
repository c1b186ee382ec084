// The loops of common/loops.h as CUDA kernels.
//
// threadIdx.x runs along a row's channels, so that loads coalesce, and threadIdx.y over rows: a
// narrow row takes a fraction of a warp. Each output is written once, with no atomics.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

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

template <class Rest>
struct AfterLoads {
  Rest rest;
};

// A load cannot pass a store that might overlap it, nor a branch that waits for an earlier load.
// `rest` therefore runs once all loads of a round are issued.
template <class Rest>
GNNOPS_INLINE AfterLoads<Rest> after_loads(const Rest& rest) {
  return {rest};
}

template <class State>
GNNOPS_INLINE State completed(const State& term) {
  return term;
}

template <class Rest>
GNNOPS_INLINE auto completed(const AfterLoads<Rest>& term) {
  return term.rest();
}

// A short round repeats a term and drops it, so that its loads too are in flight together: most
// rows have no other round.
template <class State, class Term, int... kSteps>
__device__ __forceinline__ void merge_round(State& state, int64_t begin, int64_t end, int64_t step,
                                            const Term& term,
                                            std::integer_sequence<int, kSteps...>) {
  const decltype(term(begin)) terms[] = {
      term(begin + kSteps * step < end ? begin + kSteps * step : begin)...};
  GNNOPS_UNROLL
  for (int i = 0; i < int(sizeof...(kSteps)); ++i) {
    if (begin + i * step < end) state.merge(completed(terms[i]));
  }
}

// Merges term(i) for i = begin, begin + step, ... below end.
template <class State, class Term>
__device__ __forceinline__ void merge_terms(State& state, int64_t begin, int64_t end, int64_t step,
                                            const Term& term) {
  // Terms loaded before the first is used. Four large states would not fit in the registers.
  constexpr int kInFlight = sizeof(State) <= 80 ? 4 : 2;
#pragma unroll 1
  for (; begin < end; begin += kInFlight * step) {
    merge_round(state, begin, end, step, term, std::make_integer_sequence<int, kInFlight>{});
  }
}

// A large plan takes one launch for the tails of its long rows, and one for the heads of all rows.
// On a small plan a launch costs more than the work, so a block takes the tails of its own rows.
enum class Stage { kTails, kHeads, kBoth };

// Calls f(stage, blocks) for each launch. A row or a slot has `tiles` items.
template <class F>
void for_stages(const Adjacency& a, int64_t tiles, dim3 block, const F& f) {
  constexpr int64_t kMostRounds = 32;  // that one block could be left with
  const int64_t tails = ceil_div(Split::slots(a) * tiles, block.y);
  if (tails > kMostRounds) f(Stage::kTails, tails);
  f(tails > kMostRounds ? Stage::kHeads : Stage::kBoth, ceil_div(a.rows * tiles, block.y));
}

// Calls f(part, item, is_tail) for this thread's parts. What f has written for a tail can be read
// at the row's head. An item is a slot or a row, times `tiles`, plus a tile.
template <class F>
__device__ __forceinline__ void for_own_parts(const Adjacency& a, int64_t tiles, Stage stage,
                                              const F& f) {
  const int64_t first = int64_t(blockIdx.x) * blockDim.y;
  int64_t item = item_of_thread();
  int rounds = stage == Stage::kTails;
  if (stage == Stage::kBoth) {
    const int32_t begin = a.offsets[first / tiles];
    const int32_t end = a.offsets[lesser(ceil_div(first + blockDim.y, tiles), a.rows)];
    if (end - begin > kPartLength) {
      const int32_t slots = ceil_div(end, kPartLength) - begin / kPartLength;
      item = begin / kPartLength * tiles + threadIdx.y;
      rounds = (uint32_t(slots * tiles) + blockDim.y - 1) / blockDim.y;
    }
  }
#pragma unroll 1
  for (int left = rounds; left >= (stage == Stage::kTails); --left, item += blockDim.y) {
    const bool is_tail = left > 0;
    if (!is_tail && rounds > 0) {
      __syncthreads();
      item = item_of_thread();
    }
    const int64_t unit = item / tiles;
    if (unit >= (is_tail ? Split::slots(a) : a.rows)) continue;
    const Part part = is_tail ? Split::tail(a, unit) : Split::head(a, unit);
    const bool is_own = uint64_t(item + (part.row - unit) * tiles - first) < blockDim.y;
    if (!is_tail || (part.begin < part.end && (is_own || stage == Stage::kTails))) {
      f(part, item, is_tail);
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

// The tails of long rows are left in `partial` for their heads.
template <class L, class F, class State>
GNNOPS_KERNEL reduce_rows_kernel(Adjacency a, int64_t width, F f, State* partial, Stage stage) {
  const int64_t tiles = L::tiles(width);
  for_own_parts(a, 1, stage, [&](const Part& part, int64_t item, bool is_tail) GNNOPS_ALWAYS {
    for (int64_t tile = threadIdx.x; tile < tiles; tile += blockDim.x) {
      const L lanes(width, tile);
      State state = State::start();
      merge_terms(state, part.begin, part.end, 1,
                  [&](int64_t position) { return f.term(lanes, part.row, position); });
      if (is_tail) {
        partial[item * tiles + tile] = state;
      } else {
        merge_tails(state, a, part, partial + tile, tiles);
        f.finish(lanes, part.row, state);
      }
    }
  });
}

// Leaves the merged states of each threadIdx.x with its thread whose threadIdx.y is 0.
template <class State>
__device__ __forceinline__ void merge_block(State& state) {
  __shared__ State states[kBlockThreads];
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (unsigned half = kBlockThreads / 2; half >= blockDim.x; half /= 2) {
    if (thread >= half && thread < 2 * half) states[thread] = state;
    __syncthreads();
    if (thread < half) state.merge(states[thread + half]);
  }
}

constexpr int kColumnTiles = 8;  // 128 bytes of each row
constexpr int kColumnRows = kBlockThreads / kColumnTiles;

// Launched twice: blocks leave their share of the rows in `partial`, then one block merges those.
template <class L, class F, class State>
GNNOPS_KERNEL reduce_columns_kernel(int64_t count, int64_t width, F f, State* partial,
                                    bool merging) {
  const int64_t tiles = L::tiles(width), tile = int64_t(blockIdx.x) * kColumnTiles + threadIdx.x;
  const L lanes(width, tile);
  State state = State::start();
  if (tile < tiles) {
    merge_terms(state, blockIdx.y * kColumnRows + threadIdx.y, count, gridDim.y * kColumnRows,
                [&](int64_t i) { return merging ? partial[i * tiles + tile] : f.term(lanes, i); });
  }
  merge_block(state);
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
    using State = decltype(completed(f.term(L(width, 0), 0, 0)));
    State* partial = context.scratch<State>(Split::slots(a) * L::tiles(width));
    const dim3 block = row_block(L::tiles(width));
    for_stages(a, 1, block, [&](Stage stage, int64_t blocks) {
      launch(context, reduce_rows_kernel<L, F, State>, blocks, block, a, width, f, partial, stage);
    });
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
