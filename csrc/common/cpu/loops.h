// The loops of common/loops.h on CPU threads and SIMD registers.
//
// Workers take functors by value: a local copy cannot alias the stores, so it stays in registers.
#pragma once

#include <algorithm>
#include <atomic>

#include "common/adjacency.h"
#include "common/context.h"
#include "common/cpu/lanes.h"
#include "common/work.h"

namespace gnnops {

template <class Rest>
GNNOPS_INLINE auto after_loads(const Rest& rest) {
  return rest();
}

template <class F>
void for_each(Context&, int64_t count, const F& functor) {
  parallel_ranges(count, 4, [&](int64_t begin, int64_t end) {
    const F f = functor;
    for (int64_t i = begin; i < end; ++i) f(i);
  });
}

template <class F>
int64_t find_first(Context&, int64_t count, const F& functor) {
  std::atomic<int64_t> first = count;
  parallel_ranges(count, 4, [&](int64_t i, int64_t end) {
    const F f = functor;
    while (i < end && !f(i)) ++i;
    int64_t known = first;
    while (i < end && i < known && !first.compare_exchange_weak(known, i)) {
    }
  });
  return first < count ? first.load() : -1;
}

template <class F>
void map_rows(Context&, int64_t rows, int64_t width, const F& functor) {
  with_lanes<typename F::T>(width, [&]<class L>() {
    parallel_ranges(rows, width, [&functor, width](int64_t begin, int64_t end) {
      const F f = functor;
      const int64_t channels = width, tiles = L::tiles(width);
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t tile = 0; tile < tiles; ++tile) f(L(channels, tile), row);
      }
    });
  });
}

template <class F>
void reduce_columns(Context& context, int64_t rows, int64_t width, const F& functor) {
  constexpr int64_t kBlock = 128;
  with_lanes<typename F::T>(width, [&]<class L>() {
    using State = decltype(functor.term(L(width, 0), 0));
    const int64_t blocks = ceil_div(rows, kBlock), tiles = L::tiles(width);
    State* partial = context.scratch<State>(blocks * tiles);
    parallel_ranges(blocks, kBlock * width, [&](int64_t begin, int64_t end) {
      const F f = functor;
      for (int64_t block = begin; block < end; ++block) {
        const int64_t stop = std::min(rows, (block + 1) * kBlock);
        for (int64_t tile = 0; tile < tiles; ++tile) {
          const L lanes(width, tile);
          State state = State::start();
          for (int64_t row = block * kBlock; row < stop; ++row) state.merge(f.term(lanes, row));
          partial[block * tiles + tile] = state;
        }
      }
    });
    for (int64_t tile = 0; tile < tiles; ++tile) {
      State state = State::start();
      for (int64_t block = 0; block < blocks; ++block) state.merge(partial[block * tiles + tile]);
      functor.finish(L(width, tile), state);
    }
  });
}

namespace detail {

constexpr int kPartLength = 1024;
using Split = Parts<kPartLength>;

// How many positions ahead to prefetch, and the last position from which to do so. While the rows
// fit in the cache, prefetching would only take issue slots.
struct Lookahead {
  int64_t distance, until;

  Lookahead(const Adjacency& a, int64_t width)
      : distance(std::clamp<int64_t>(1024 / (width + 1), 16, 48)),
        until(a.size * width > (1 << 21) ? a.size - distance : 0) {}
};

// Calls f(tails, begin, end) on shares of the tails of long rows, then f(nullptr, begin, end) on
// shares of the heads of all rows. Threads get equal work, not equal numbers of rows.
using PartWorker = std::function<void(const Part* tails, int64_t begin, int64_t end)>;
void for_parts(const Adjacency& a, int64_t width, const PartWorker& f);

template <class L, class F, class State>
__attribute__((noinline)) void reduce_parts(const F f, const Adjacency a, int64_t width,
                                            State* partial, const Part* tails, int64_t begin,
                                            int64_t end) {
  const int64_t tiles = L::tiles(width);
  const Lookahead ahead(a, width);
  for (int64_t item = begin; item < end; ++item) {
    const Part part = tails ? tails[item] : Split::head(a, item);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const L lanes(width, tile);
      State state = State::start();
      for (int64_t position = part.begin; position < part.end; ++position) {
        if (position < ahead.until) f.prefetch(lanes, position + ahead.distance);
        state.merge(f.term(lanes, part.row, position));
      }
      if (tails) [[unlikely]] {
        partial[part.begin / kPartLength * tiles + tile] = state;
        continue;
      }
      if (part.end - part.begin == kPartLength) [[unlikely]] {
        Split::for_tails(a, part, [&](int64_t slot) { state.merge(partial[slot * tiles + tile]); });
      }
      f.finish(lanes, part.row, state);
    }
  }
}

// The same sums for short rows of one tile, where the tests above would take
// as long as the arithmetic. Stops at the first long row, and returns its number.
template <class L, class F, class State>
__attribute__((noinline)) int64_t reduce_short_rows(const F f, const Adjacency a, int64_t width,
                                                    int64_t row, int64_t end) {
  const L lanes(width, 0);
  const Lookahead ahead(a, width);
  for (int64_t position = a.offsets[row]; row < end; ++row) {
    const int64_t stop = a.offsets[row + 1];
    if (stop - position > kPartLength) break;
    State state = State::start();
    if (stop <= ahead.until) {
      for (; position < stop; ++position) {
        f.prefetch(lanes, position + ahead.distance);
        state.merge(f.term(lanes, row, position));
      }
    } else {
      for (; position < stop; ++position) state.merge(f.term(lanes, row, position));
    }
    f.finish(lanes, row, state);
  }
  return row;
}

template <class L, class F>
__attribute__((noinline)) void dot_parts(const F f, const Adjacency a, int64_t width,
                                         const Part* tails, int64_t begin, int64_t end) {
  const int64_t tiles = L::tiles(width);
  const Lookahead ahead(a, width);
  // The last tile steps back over channels that are already counted.
  const L last(width, tiles - 1);
  typename L::Ids lane;
  for (int i = 0; i < L::kStep; ++i) lane.at[0][i] = i;
  const auto counted = lane < typename L::Id((tiles - 1) * L::kStep - last.channel);

  for (int64_t item = begin; item < end; ++item) {
    const Part part = tails ? tails[item] : Split::head(a, item);
    for (int64_t position = part.begin; position < part.end; ++position) {
      const bool prefetch = position < ahead.until;
      if (prefetch) f.prefetch(last, position + ahead.distance);
      auto sum = select(counted, {}, f.term(last, part.row, position));
      L lanes = last;
      for (lanes.channel = 0; lanes.channel < last.channel; lanes.channel += L::kStep) {
        if (prefetch) f.prefetch(lanes, position + ahead.distance);
        sum = sum + f.term(lanes, part.row, position);
      }
      f.finish(part.row, position, simd::total(sum.at[0]));
    }
  }
}

}  // namespace detail

template <class F>
void reduce_rows(Context& context, const Adjacency& a, int64_t width, const F& f) {
  with_lanes<typename F::T>(width, [&]<class L>() {
    using State = decltype(f.term(L(width, 0), 0, 0));
    State* partial = context.scratch<State>(detail::Split::slots(a) * L::tiles(width));
    detail::for_parts(a, width, [&](const Part* tails, int64_t begin, int64_t end) {
      if (tails || L::tiles(width) > 1) {
        return detail::reduce_parts<L>(f, a, width, partial, tails, begin, end);
      }
      while ((begin = detail::reduce_short_rows<L, F, State>(f, a, width, begin, end)) < end) {
        detail::reduce_parts<L>(f, a, width, partial, nullptr, begin, begin + 1);
        ++begin;
      }
    });
  });
}

template <class F>
void dot_edges(Context&, const Adjacency& a, int64_t width, const F& f) {
  using T = typename F::T;
  detail::for_parts(a, width, [&](const Part* tails, int64_t begin, int64_t end) {
    width < kLanes<T> ? detail::dot_parts<Lanes<T, 1, true>>(f, a, width, tails, begin, end)
                      : detail::dot_parts<Lanes<T, 1, false>>(f, a, width, tails, begin, end);
  });
}

}  // namespace gnnops
