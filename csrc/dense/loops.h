// reduce_then_map(context, rows, width, reduce, each, map) is three loops of common/loops.h:
// reduce_columns with `reduce`, for_each over the columns with `each`, and map_rows with `map`. A
// step may read what the steps before it wrote for the same columns.
#pragma once

#include "common/loops.h"

namespace gnnops {
namespace {

#ifdef GNNOPS_CUDA

// Up to this many rows, launches cost more than the work, so a block takes all rows of its columns.
constexpr int64_t kRowsOfOneBlock = 8192;
constexpr int kOwnTiles = 2;  // 32 bytes of each row, the least that the memory delivers
constexpr int kOwnRows = kBlockThreads / kOwnTiles;

template <class L, class Reduce, class Each, class Map>
GNNOPS_KERNEL reduce_then_map_kernel(int64_t rows, int64_t width, Reduce reduce, Each each,
                                     Map map) {
  const int64_t tile = int64_t(blockIdx.x) * kOwnTiles + threadIdx.x;
  const bool is_inside = tile < L::tiles(width);
  const L lanes(width, tile);
  auto state = decltype(reduce.term(lanes, 0))::start();
  if (is_inside) {
    merge_terms(state, threadIdx.y, rows, kOwnRows,
                [&](int64_t row) { return reduce.term(lanes, row); });
  }
  merge_block(state);
  if (is_inside && threadIdx.y == 0) reduce.finish(lanes, state);
  __syncthreads();
  if (is_inside && threadIdx.y < L::kChannels) each(lanes.channel + threadIdx.y);
  __syncthreads();
  for (int64_t row = threadIdx.y; is_inside && row < rows; row += kOwnRows) map(lanes, row);
}

#endif

template <class Reduce, class Each, class Map>
void reduce_then_map(Context& context, int64_t rows, int64_t width, const Reduce& reduce,
                     const Each& each, const Map& map) {
#ifdef GNNOPS_CUDA
  if (rows <= kRowsOfOneBlock) {
    return with_lanes<typename Map::T>(context, width, [&]<class L>() {
      launch(context, reduce_then_map_kernel<L, Reduce, Each, Map>,
             ceil_div(L::tiles(width), kOwnTiles), dim3(kOwnTiles, kOwnRows), rows, width, reduce,
             each, map);
    });
  }
#endif
  reduce_columns(context, rows, width, reduce);
  for_each(context, width, each);
  map_rows(context, rows, width, map);
}

}  // namespace
}  // namespace gnnops
