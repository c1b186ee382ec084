// The counting sort on the CPU: each thread counts, then places, its own run of the keys.
#include <algorithm>
#include <utility>

#include "common/work.h"
#include "graph/graph.h"

namespace gnnops {

void sort_by_key(Context& context, const Indices& keys, const Indices& values, int64_t rows,
                 int32_t* offsets, int32_t* order, int32_t* sorted) {
  const int64_t size = keys.size;
  // Each run has a counter for every row, so more runs than keys a row would outgrow the input.
  const int64_t runs = std::clamp<int64_t>(size / (rows + 1), 1, tasks_for(size));
  int32_t* counters = context.scratch<int32_t>(runs * rows);

  run_tasks(runs, [&](int64_t run) {
    const Indices key = keys;
    int32_t* count = counters + run * rows;
    std::fill_n(count, rows, 0);
    for (int64_t i = size * run / runs, end = size * (run + 1) / runs; i < end; ++i)
      ++count[key[i]];
  });

  int32_t next = 0;
  for (int64_t row = 0; row < rows; ++row) {
    offsets[row] = next;
    for (int64_t run = 0; run < runs; ++run)
      next += std::exchange(counters[run * rows + row], next);
  }
  offsets[rows] = next;

  run_tasks(runs, [&, order, sorted](int64_t run) {
    const Indices key = keys, value = values;
    int32_t* cursor = counters + run * rows;
    for (int64_t i = size * run / runs, end = size * (run + 1) / runs; i < end; ++i) {
      const int32_t position = cursor[key[i]]++;
      order[position] = int32_t(i);
      if (sorted) sorted[position] = int32_t(value[i]);
    }
  });
}

}  // namespace gnnops
