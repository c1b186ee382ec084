// map_tuples(context, space, order, rows, width, cost, f) calls f(lanes, members, row, index) for
// each of the `rows` tuples of an order. `cost` is about how many rows each one reads.
#pragma once

#include "common/loops.h"
#include "tuple/space.h"

namespace gnnops {
namespace {

#ifdef GNNOPS_CUDA

template <class L, class F>
GNNOPS_KERNEL map_tuples_kernel(Space space, int order, int64_t rows, int64_t width, F f) {
  const int64_t row = item_of_thread();
  if (row >= rows) return;
  const int64_t* starts = space.starts_of(order);
  const Members members(space, segment_of(starts, space.graphs, row));
  for (int64_t tile = threadIdx.x; tile < L::tiles(width); tile += blockDim.x) {
    f(L(width, tile), members, row, row - starts[members.graph]);
  }
}

template <class F>
void map_tuples(Context& context, const Space& space, int order, int64_t rows, int64_t width,
                int64_t, const F& f) {
  with_lanes<typename F::T>(context, width, [&]<class L>() {
    const dim3 block = row_block(L::tiles(width));
    launch(context, map_tuples_kernel<L, F>, ceil_div(rows, block.y), block, space, order, rows,
           width, f);
  });
}

#else

template <class L, class F>
__attribute__((noinline)) void map_tuple_range(const Space space, int order, int64_t width,
                                               const F f, int64_t row, int64_t end) {
  const int64_t* starts = space.starts_of(order);
  const int64_t tiles = L::tiles(width);
  for (int64_t graph = segment_of(starts, space.graphs, row); row < end; ++graph) {
    const Members members(space, graph);
    const int64_t start = starts[graph], stop = std::min(end, starts[graph + 1]);
    for (; row < stop; ++row) {
      for (int64_t tile = 0; tile < tiles; ++tile) f(L(width, tile), members, row, row - start);
    }
  }
}

template <class F>
void map_tuples(Context&, const Space& space, int order, int64_t rows, int64_t width, int64_t cost,
                const F& f) {
  // Dense graphs cost more a row than sparse ones, so threads take runs of rows as they finish.
  const int64_t tasks = std::min(rows, tasks_for(rows * width * cost));
  Work runs("summing over tuples", rows,
            std::min(ceil_div(rows, 16 * tasks + 1), kSlice / (width * cost + 1)));
  with_lanes<typename F::T>(width, [&]<class L>() {
    runs.run(tasks, [&](int64_t) {
      while (const auto run = runs.take()) {
        map_tuple_range<L>(space, order, width, f, run->begin, run->end);
      }
    });
  });
}

#endif

}  // namespace
}  // namespace gnnops
