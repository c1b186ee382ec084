// The loops that turn a functor into a kernel, for the back end being compiled.
//
// A functor has an element type `T`, and its methods are templates over the `Lanes` type L that
// loads and stores the channels in hand. CPU tiles may overlap, so a functor never reads what it
// writes. The GPU may compute a term twice.
//
//   for_each(context, count, f)           f(i)
//   find_first(context, count, f)         the least i with f(i), or -1; waits for the device
//   map_rows(context, rows, width, f)     f(lanes, row)
//   reduce_rows(context, adjacency, width, f)
//       merges f.term(lanes, row, position) over each row, then calls f.finish(lanes, row, state)
//   reduce_columns(context, rows, width, f)
//       merges f.term(lanes, row) over all rows, in a fixed order that need not be theirs, then
//       calls f.finish(lanes, state)
//   dot_edges(context, adjacency, width, f)
//       sums f.term(lanes, row, position) over the channels, then calls f.finish(row, position,
//       sum)
//
// The two loops over an adjacency also call f.prefetch(lanes, position) ahead of f.term.
// A term of reduce_rows that stores or branches should first load, and then return
// after_loads(rest). rest() holds what was loaded, and returns the term.
#pragma once

#ifdef GNNOPS_CUDA
#include "common/cuda/loops.cuh"
#else
#include "common/cpu/loops.h"
#endif
