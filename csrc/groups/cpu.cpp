// Each group takes its items in their order on one thread, so the bits never vary.
#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>

#include "common/cpu/vector.h"
#include "common/errors.h"
#include "common/loops.h"
#include "groups/groups.h"

namespace gnnops {
namespace {

constexpr int64_t kBlock = 512, kAhead = 12;
constexpr int64_t kWide = 8;  // from this width on, threads share out the groups of one slice

template <class T>
using Wide = std::conditional_t<sizeof(T) == 2, float, T>;

// N lanes of E, which is E itself for one.
template <class E, int N>
using Lanes = std::conditional_t<N == 1, E, simd::Vector<E, N>>;

template <int N, class T>
GNNOPS_INLINE Lanes<Wide<T>, N> read(const T* from) {
  using V = Lanes<Wide<T>, N>;
  if constexpr (sizeof(T) == 2) {
    simd::Shorts raw{};
    std::memcpy(&raw, from, 2 * N);
    const auto wide = std::is_same_v<T, Half> ? simd::from_half(raw) : simd::from_bfloat16(raw);
    return simd::load<V>(&wide);
  } else {
    return simd::load<V>(from);
  }
}

template <class T, class V>
GNNOPS_INLINE void write(T* to, V value) {
  if constexpr (sizeof(T) == 2) {
    simd::Floats wide{};
    std::memcpy(&wide, &value, sizeof value);
    const auto raw = std::is_same_v<T, Half> ? simd::to_half(wide) : simd::to_bfloat16(wide);
    std::memcpy(to, &raw, sizeof value / 2);
  } else {
    simd::store(to, value);
  }
}

// Calls f.operator()<N>(k) for runs of N columns that cover [0, width).
template <class A, class F>
GNNOPS_INLINE void for_columns(int64_t width, const F& f) {
  constexpr int kFull = simd::kBytes / sizeof(A);
  int64_t k = 0;
  for (; k + kFull <= width; k += kFull) f.template operator()<kFull>(k);
  if constexpr (kFull > 4) {
    for (; k + 4 <= width; k += 4) f.template operator()<4>(k);
  }
  for (; k < width; ++k) f.template operator()<1>(k);
}

// The first entry that a thread finds to be wrong. Errors are thrown outside the threads.
class Faults {
 public:
  void note(int64_t entry) {
    if (!found_.exchange(true)) entry_ = entry;
  }

  void raise(const Grouping& by) const {
    if (!found_) return;
    if (by.pointers) {
      fail<std::out_of_range>("indptr must rise from 0 to at most ", by.items, ", but it has ",
                              entry_, " out of order or range");
    }
    fail<std::out_of_range>("index has ", entry_, ", outside the range [0, ", by.groups, ")");
  }

 private:
  std::atomic<bool> found_ = false;
  int64_t entry_ = 0;
};

// Calls f(slice, begin, end) on threads, for ranges that cover [0, count) in every slice.
template <class F>
void for_shares(const Grouping& by, int64_t count, bool divisible, const F& f) {
  const int64_t tasks = tasks_for(by.outer * std::max(by.items, by.groups) * by.inner);
  const int64_t parts = divisible && by.outer < 4 * tasks ? tasks : 1;
  const int64_t shares = by.outer * parts, workers = std::min(tasks, shares);
  run_tasks(workers, [&](int64_t task) {
    for (int64_t i = shares * task / workers; i < shares * (task + 1) / workers; ++i) {
      const int64_t slice = parts == 1 ? i : i / parts, part = i - slice * parts;
      parts == 1 ? f(slice, 0, count) : f(slice, count * part / parts, count * (part + 1) / parts);
    }
  });
}

// Whether the offsets of a run are in order and range.
GNNOPS_INLINE bool is_run(const Grouping& by, int64_t first, int64_t last, Faults& faults) {
  const bool sound = 0 <= first && first <= last && last <= by.items;
  if (!sound) faults.note(first < 0 || first > by.items ? first : last);
  return sound;
}

// The running results of one slice. Positions count elements.
template <class T, Combine kCombine>
struct Totals {
  using A = Wide<T>;
  using Id = std::conditional_t<sizeof(A) == 8, int64_t, int32_t>;
  static constexpr bool kSelects = kCombine == Combine::kMax || kCombine == Combine::kMin;
  using Limits = std::numeric_limits<A>;

  const T* src;
  A* values;
  Id* winners;
  Id none;

  static constexpr A start() {
    if (!kSelects) return kCombine == Combine::kProduct;
    if (Limits::has_infinity)
      return kCombine == Combine::kMax ? -Limits::infinity() : Limits::infinity();
    return 0;
  }

  GNNOPS_INLINE void clear(int64_t begin, int64_t end) const {
    std::fill(values + begin, values + end, start());
    if (kSelects) std::fill(winners + begin, winners + end, none);
  }

  template <int N>
  GNNOPS_INLINE void take(int64_t to, int64_t from, int64_t item) const {
    const auto value = read<N>(src + from), held = read<N>(values + to);
    if constexpr (kSelects) {
      const auto winner = read<N>(winners + to);
      const auto beats = kCombine == Combine::kMax ? value > held : value < held;
      const auto wins = Limits::has_infinity ? beats | ((value != value) & (held == held))
                                             : beats | (winner == none);
      // By masks, since a branch here would often be mispredicted.
      using Bits = Lanes<Id, N>;
      const Bits mask = N == 1 ? -Bits(wins) : Bits(wins);
      const Bits bits = std::bit_cast<Bits>(held), change = std::bit_cast<Bits>(value) ^ bits;
      write(values + to, std::bit_cast<Lanes<A, N>>(bits ^ (change & mask)));
      write(winners + to, winner ^ ((winner ^ Id(item)) & mask));
    } else {
      write(values + to, kCombine == Combine::kProduct ? held * value : held + value);
    }
  }

  GNNOPS_INLINE void take_row(int64_t group, int64_t item, int64_t width) const {
    for_columns<A>(width, [&]<int N>(int64_t k) GNNOPS_ALWAYS {
      take<N>(group * width + k, item * width + k, item);
    });
  }
};

template <class T, Combine kCombine>
struct Reduction {
  using State = Totals<T, kCombine>;
  using A = State::A;
  static constexpr bool kCounts = kCombine == Combine::kMean;

  const Grouping& by;
  State all;
  T* out;
  int64_t* extra;
  bool floors;
  Faults& faults;

  void operator()(int64_t slice, int64_t begin, int64_t end) const {
    const int64_t width = by.inner, first = slice * by.groups * width;
    const State state{all.src + slice * by.items * width, all.values + first,
                      State::kSelects ? all.winners + first : nullptr, all.none};
    const int64_t counters = by.columns.empty() ? 1 : width;
    int64_t* counts = kCounts ? extra + slice * by.groups * counters : nullptr;
    const int64_t* entries = by.entries(slice);
    state.clear(begin * width, end * width);
    if (kCounts) std::fill(counts + begin * counters, counts + end * counters, 0);
    if (by.pointers) {
      runs(state, entries, counts, begin, end);
    } else if (width == 1 || !by.columns.empty()) {
      elements(state, entries, counts);
    } else {
      rows(state, entries, counts, begin, end);
    }
    finish(state, counts, counters, first, begin, end);
  }

  void runs(State state, const int64_t* offsets, int64_t* counts, int64_t begin,
            int64_t end) const {
    const int64_t width = by.inner, step = by.step;
    for (int64_t group = begin; group < end; ++group) {
      const int64_t first = offsets[group * step], last = offsets[(group + 1) * step];
      if (!is_run(by, first, last, faults)) return;
      if (kCounts) counts[group] = last - first;
      if (width > 1) {
        for (int64_t item = first; item < last; ++item) state.take_row(group, item, width);
        continue;
      }
      A value = State::start();  // in registers
      typename State::Id winner = state.none;
      const State one{state.src, &value, &winner, state.none};
      for (int64_t item = first; item < last; ++item) one.template take<1>(0, item, item);
      state.values[group] = value;
      if (State::kSelects) state.winners[group] = winner;
    }
  }

  void elements(State state, const int64_t* entries, int64_t* counts) const {
    const int64_t width = by.inner, step = by.step, items = by.items;
    const uint64_t groups = by.groups;
    const int64_t* columns = by.columns.data();
    const auto take = [&](int64_t group, int64_t width, int64_t item, int64_t k) GNNOPS_ALWAYS {
      if (uint64_t(group) >= groups) [[unlikely]]
        return faults.note(group);
      state.template take<1>(group * width + k, item * width + k, item);
      if (kCounts) ++counts[group * width + k];
    };
    if (width == 1) {
      for (int64_t item = 0; item < items; ++item) take(entries[item * step], 1, item, 0);
      return;
    }
    for (int64_t item = 0; item < items; ++item) {
      for (int64_t k = 0; k < width; ++k) take(entries[item * step + columns[k]], width, item, k);
    }
  }

  // Every thread reads the whole index, and lists the items of its own groups without a branch.
  void rows(State state, const int64_t* entries, int64_t* counts, int64_t begin,
            int64_t end) const {
    const int64_t width = by.inner, step = by.step;
    int64_t own[kBlock];
    for (int64_t block = 0; block < by.items; block += kBlock) {
      int64_t count = 0;
      for (int64_t item = block; item < std::min(block + kBlock, by.items); ++item) {
        const int64_t group = entries[item * step];
        if (uint64_t(group) >= uint64_t(by.groups)) [[unlikely]]
          return faults.note(group);
        own[count] = item;
        count += uint64_t(group - begin) < uint64_t(end - begin);
      }
      for (int64_t i = 0; i < count; ++i) {
        const int64_t later = own[std::min(i + kAhead, count - 1)];
        for (int64_t k = 0; k < std::min<int64_t>(width, 128); k += 64 / sizeof(A)) {
          __builtin_prefetch(state.src + later * width + k);
          __builtin_prefetch(state.values + entries[later * step] * width + k);
          if (State::kSelects)
            __builtin_prefetch(state.winners + entries[later * step] * width + k);
        }
        const int64_t group = entries[own[i] * step];
        state.take_row(group, own[i], width);
        if (kCounts) ++counts[group];
      }
    }
  }

  void finish(State state, int64_t* counts, int64_t counters, int64_t first, int64_t begin,
              int64_t end) const {
    const int64_t width = by.inner, start = begin * width, size = (end - begin) * width;
    if constexpr (kCounts) {
      const int64_t shared = width / counters;
      int64_t i = begin * counters;
      if constexpr (std::is_floating_point_v<A>) {
        for (; shared == 1 && i + 4 <= end * counters; i += 4) {
          const auto count = read<4>(counts + i) - (read<4>(counts + i) == 0);
          const auto narrow = __builtin_convertvector(count, simd::Vector<int32_t, 4>);
          write(counts + i, count);
          write(state.values + i,
                read<4>(state.values + i) / __builtin_convertvector(narrow, Lanes<A, 4>));
        }
      }
      for (; i < end * counters; ++i) {
        const A count = A(counts[i] = std::max<int64_t>(counts[i], 1));
        for_columns<A>(shared, [&]<int N>(int64_t k) GNNOPS_ALWAYS {
          auto sum = read<N>(state.values + i * shared + k);
          if constexpr (std::is_integral_v<A>) {
            if (floors) sum = sum < 0 ? sum - (count - 1) : sum;
          }
          write(state.values + i * shared + k, sum / count);
        });
      }
    }
    if (!State::kSelects && sizeof(T) > 2) return;
    for_columns<A>(size, [&]<int N>(int64_t i) GNNOPS_ALWAYS {
      auto value = read<N>(state.values + start + i);
      if constexpr (State::kSelects) {
        const auto winner = read<N>(state.winners + start + i);
        value = winner == state.none ? decltype(value){} : value;
        if constexpr (N == 1) {
          extra[first + start + i] = winner;
        } else {
          write(extra + first + start + i,
                __builtin_convertvector(winner, simd::Vector<int64_t, N>));
        }
      }
      write(out + first + start + i, value);
    });
  }
};

template <class T, Combine kCombine>
void reduce(Context& context, const Grouping& by, bool floors, Data src, Data out, int64_t* extra) {
  using State = Totals<T, kCombine>;
  using Id = State::Id;
  const int64_t size = by.outer * by.groups * by.inner;
  State all{src, out, Data{extra}, Id(by.items)};
  if (sizeof(T) == 2) all.values = context.scratch<typename State::A>(size);
  if (State::kSelects && sizeof(Id) == 4) all.winners = context.scratch<Id>(size);
  Faults faults;
  const bool divisible = by.pointers || (by.columns.empty() && by.inner >= kWide);
  for_shares(by, by.groups, divisible, Reduction<T, kCombine>{by, all, out, extra, floors, faults});
  faults.raise(by);
}

template <class T>
void spread(const Grouping& by, const T* all_rows, T* all_items) {
  Faults faults;
  const int64_t count = by.pointers ? by.groups : by.items;
  for_shares(by, count, true, [&](int64_t slice, int64_t begin, int64_t end) {
    const int64_t width = by.inner, step = by.step, *entries = by.entries(slice);
    const uint64_t groups = by.groups;
    const T* src = all_rows + slice * by.groups * width;
    T* out = all_items + slice * by.items * width;
    const auto copy = [&](int64_t group, int64_t item) GNNOPS_ALWAYS {
      for_columns<T>(width, [&]<int N>(int64_t k) GNNOPS_ALWAYS {
        simd::store(out + item * width + k, simd::load<Lanes<T, N>>(src + group * width + k));
      });
    };
    if (by.pointers) {
      for (int64_t group = begin; group < end; ++group) {
        const int64_t first = entries[group * step], last = entries[(group + 1) * step];
        if (!is_run(by, first, last, faults)) return;
        if (group == 0) std::fill(out, out + first * width, T{});
        if (group == by.groups - 1) std::fill(out + last * width, out + by.items * width, T{});
        if (width == 1) std::fill(out + first, out + last, T(src[group]));
        for (int64_t item = first; width > 1 && item < last; ++item) copy(group, item);
      }
      if (groups == 0) std::fill(out, out + by.items * width, T{});
    } else if (width == 1) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t group = entries[item * step];
        if (uint64_t(group) >= groups) [[unlikely]]
          return faults.note(group);
        out[item] = src[group];
      }
    } else if (by.columns.empty()) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t group = entries[item * step];
        const uint64_t later = entries[std::min(item + kAhead, end - 1) * step];
        if (uint64_t(group) >= groups) [[unlikely]]
          return faults.note(group);
        for (int64_t k = 0; later < groups && k < std::min<int64_t>(width, 128);
             k += 64 / sizeof(T)) {
          __builtin_prefetch(src + later * width + k);
        }
        copy(group, item);
      }
    } else {
      for (int64_t item = begin; item < end; ++item) {
        for (int64_t k = 0; k < width; ++k) {
          const int64_t group = entries[item * step + by.columns[k]];
          if (uint64_t(group) >= groups) [[unlikely]]
            return faults.note(group);
          out[item * width + k] = src[group * width + k];
        }
      }
    }
  });
  faults.raise(by);
}

}  // namespace

void reduce_groups(Context& context, const Grouping& by, Element element, Combine combine, Data src,
                   Data out, int64_t* extra) {
  const auto run = [&]<class T>() {
    const bool floors = combine == Combine::kFlooredMean;
    switch (combine) {
      case Combine::kSum:
        return reduce<T, Combine::kSum>(context, by, floors, src, out, extra);
      case Combine::kMean:
      case Combine::kFlooredMean:
        return reduce<T, Combine::kMean>(context, by, floors, src, out, extra);
      case Combine::kMax:
        return reduce<T, Combine::kMax>(context, by, floors, src, out, extra);
      case Combine::kMin:
        return reduce<T, Combine::kMin>(context, by, floors, src, out, extra);
      case Combine::kProduct:
        return reduce<T, Combine::kProduct>(context, by, floors, src, out, extra);
    }
  };
  if (element == Element::kInt64) return run.operator()<int64_t>();
  if (element == Element::kInt32) return run.operator()<int32_t>();
  dispatch(Dtype(element), run);
}

void spread_groups(const Grouping& by, int64_t element_bytes, Data src, Data out) {
  if (element_bytes == 2) return spread<uint16_t>(by, src, out);
  element_bytes == 4 ? spread<uint32_t>(by, src, out) : spread<uint64_t>(by, src, out);
}

}  // namespace gnnops
