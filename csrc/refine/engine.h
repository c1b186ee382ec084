// The one step under every refinement method: items with equal signatures get equal colours.
//
// A rule(item, sink) describes an item by sink.fixed(value), in order, and by the members of a
// multiset, in any order. Items are grouped by a hash of that, and each is then compared in full
// with the first of its group, so no collision can merge two colours. No signature is stored.
#pragma once

#include <bit>
#include <map>
#include <mutex>
#include <numeric>
#include <span>

#include "common/module.h"
#include "common/types.h"

namespace gnnops {

constexpr int kLongestMember = 8;
constexpr const char* kRefining = "refining colours";

// f(item) for each item in order, on one thread that still answers Ctrl-C.
template <class F>
void in_order(int64_t count, const F& f) {
  Work work(kRefining, count, 1 << 16);
  work.run(1, [&](int64_t) {
    while (const auto range = work.take()) {
      for (int64_t item = range->begin; item < range->end; ++item) f(item);
    }
  });
}

struct Mode {
  bool exact;          // otherwise colours are the hashes, which depend on no other item
  uint64_t hash_mask;  // tests narrow it, to force collisions
};

class Hash {
 public:
  GNNOPS_INLINE void fixed(uint64_t value) { ordered_ = mix(ordered_ + value); }
  GNNOPS_INLINE void member(uint64_t tag, uint64_t colour) { sum_ += mix(mix(tag) + colour); }
  GNNOPS_INLINE void member(std::span<const int64_t> colours) {
    Hash hash;
    for (const int64_t colour : colours) hash.fixed(colour);
    sum_ += hash.ordered_;
  }
  uint64_t value() const { return mix(mix(ordered_) + sum_); }

 private:
  // SplitMix64's finaliser (Steele et al., 2014). Graph hashes depend on it, so it never changes.
  static GNNOPS_INLINE uint64_t mix(uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  uint64_t ordered_ = 0, sum_ = 0;
};

// In the exact mode, tags and the colours of members are below 2^32.
struct Signature {
  std::vector<uint64_t> ordered, pairs;
  std::vector<std::array<uint32_t, kLongestMember>> longer;

  void fixed(uint64_t value) { ordered.push_back(value); }
  void member(uint64_t tag, uint64_t colour) { pairs.push_back(tag << 32 | colour); }
  void member(std::span<const int64_t> colours) {
    std::ranges::copy(colours, longer.emplace_back().begin());
  }

  template <class Rule>
  void describe(const Rule& rule, int64_t item) {
    ordered.clear(), pairs.clear(), longer.clear();
    rule(item, *this);
    if (pairs.size() > 8) std::ranges::sort(pairs);
    // A few are sorted with no branch on their values, which would be mispredicted.
    for (size_t end = pairs.size() > 8 ? 0 : pairs.size(); end > 1; --end) {
      for (size_t i = 1; i < end; ++i) {
        const uint64_t a = pairs[i - 1], b = pairs[i], swap = (a ^ b) & -uint64_t(b < a);
        pairs[i - 1] = a ^ swap, pairs[i] = b ^ swap;
      }
    }
    if (!longer.empty()) std::ranges::sort(longer);
  }

  // As ==, without the calls of memcmp, which take longer than most signatures.
  bool same(const Signature& other) const {
    const auto equal = [](const std::vector<uint64_t>& a, const std::vector<uint64_t>& b) {
      uint64_t differences = a.size() ^ b.size();
      for (size_t i = 0, count = differences ? 0 : a.size(); i < count; ++i) {
        differences |= a[i] ^ b[i];
      }
      return differences == 0;
    };
    return equal(ordered, other.ordered) && equal(pairs, other.pairs) && longer == other.longer;
  }

  auto operator<=>(const Signature&) const = default;
};

// Replaces each hash by its group's number, in order of first appearance, and returns the first
// item of each group.
inline std::vector<uint32_t> group_hashes(std::span<int64_t> colours) {
  // A slot holds a group's number plus one, which is also its place in the two other lists.
  std::vector<uint32_t> firsts, slots;
  std::vector<uint64_t> hashes;
  uint32_t groups = 0;
  constexpr int64_t kRun = 1 << 14;
  const int64_t count = colours.size();
  Work work(kRefining, count, kRun);
  work.run(1, [&](int64_t) {
    while (const auto range = work.take()) {
      const size_t most = groups + range->end - range->begin;
      const bool grows = 3 * most > slots.size();
      if (grows) slots.assign(std::bit_ceil(std::min<size_t>(8 * most, 3 * count)), 0);
      firsts.resize(most + 1), hashes.resize(most + 1);
      uint32_t *table = slots.data(), *first = firsts.data(), found = groups;
      uint64_t *known = hashes.data(), mask = slots.size() - 1;
      const auto slot_of = [=](uint64_t hash) -> uint32_t& {
        known[0] = hash;  // so that an empty slot ends the search too
        for (uint64_t i = hash;; ++i) {
          if (known[table[i & mask]] == hash) return table[i & mask];
        }
      };
      for (uint32_t group = 1; grows && group <= found; ++group) slot_of(known[group]) = group;
      for (int64_t item = range->begin; item < range->end; ++item) {
        __builtin_prefetch(table + (colours[std::min(item + 16, count - 1)] & mask));
        // Whether a hash is new is too random to branch on.
        uint32_t& slot = slot_of(colours[item]);
        const uint32_t fresh = slot == 0;
        known[found + 1] = colours[item], first[found + 1] = item;
        found += fresh;
        colours[item] = (slot |= -fresh & found) - 1;
      }
      groups = found;
    }
  });
  return groups ? std::vector(&firsts[1], &firsts[groups] + 1) : firsts;
}

// Exact colours count from 0. `cost` is about the length of a signature. If that is `one_value`,
// its hash is a bijection, and nothing needs to be compared.
template <class Rule>
Array<int64_t> recolour(int64_t count, int64_t cost, const Mode& mode, const Rule& rule,
                        bool one_value = false) {
  GNNOPS_CHECK(count <= kMaxCount, "there are ", count, " items to colour, but the limit is ",
               kMaxCount);
  Array<int64_t> result(count);
  int64_t* colours = result.mutable_data();
  SharedWork(kRefining, count, 4 * cost + 8).share_out([&] {
    return [&](int64_t item, int64_t end) {
      for (; item < end; ++item) {
        Hash hash;
        rule(item, hash);
        colours[item] = hash.value() & mode.hash_mask;
      }
      return true;
    };
  });
  if (!mode.exact) return result;

  // Group after group, so that a thread describes each group's first item once.
  const std::vector<uint32_t> firsts = group_hashes({colours, size_t(count)});
  if (one_value && !~mode.hash_mask) return result;
  std::vector<uint32_t> next(firsts.size() + 1), order(count);
  in_order(count, [&](int64_t item) { ++next[colours[item] + 1]; });
  std::partial_sum(next.begin(), next.end(), next.begin());
  in_order(count, [&](int64_t item) { order[next[colours[item]]++] = item; });

  std::vector<uint32_t> strays;
  std::mutex mutex;
  SharedWork(kRefining, count, 16 * cost + 8).share_out([&] {
    return [&, own = Signature(), expected = Signature(), known = int64_t{-1}](
               int64_t i, int64_t end) mutable {
      for (; i < end; ++i) {
        const uint32_t item = order[i], first = firsts[colours[item]];
        if (item == first) continue;
        if (known != first) expected.describe(rule, known = first);
        own.describe(rule, item);
        if (own.same(expected)) continue;
        const std::lock_guard lock(mutex);
        strays.push_back(item);
      }
      return true;
    };
  });

  std::ranges::sort(strays);
  std::map<Signature, int64_t> fresh;
  for (const uint32_t item : strays) {
    Signature signature;
    signature.describe(rule, item);
    colours[item] = fresh.try_emplace(signature, firsts.size() + fresh.size()).first->second;
  }
  return result;
}

}  // namespace gnnops
