// Reductions by an index along any axis, and their gathers, in one pass and with no plan.
#pragma once

#include <vector>

#include "common/context.h"
#include "common/types.h"

namespace gnnops {

enum class Element { kFloat64, kFloat32, kFloat16, kBFloat16, kInt64, kInt32 };

// The two means differ in how they round an integer.
enum class Combine { kSum, kMean, kMax, kMin, kProduct, kFlooredMean };

// An index, broadcast over a tensor of items [outer, items, inner]. Or, with `pointers`, the
// groups + 1 offsets at which runs of items start.
struct Grouping {
  struct Axis {
    int64_t size, stride;
  };

  int64_t outer, items, inner, groups;
  bool pointers;
  const int64_t* index;
  std::vector<Axis> outer_axes;  // the last first
  int64_t step;                  // from one item's entry to the next
  std::vector<int64_t> columns;  // the offset of each column's entry; empty if a row has only one

  const int64_t* entries(int64_t slice) const {
    const int64_t* found = index;
    for (const Axis& axis : outer_axes) {
      found += slice % axis.size * axis.stride;
      slice /= axis.size;
    }
    return found;
  }
};

// `out` is [outer, groups, inner]. `extra` is the item that gave each max or min, or for a mean the
// size of each group, with one column if a row has one entry. Both throw on a bad entry.
void reduce_groups(Context& context, const Grouping& by, Element element, Combine combine, Data src,
                   Data out, int64_t* extra);

// Each item of `out` becomes its group's row of `src`, or 0 if no run holds it.
void spread_groups(const Grouping& by, int64_t element_bytes, Data src, Data out);

}  // namespace gnnops
