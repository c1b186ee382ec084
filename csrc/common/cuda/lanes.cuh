// The channels that one CUDA thread holds.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>

#include "common/context.h"
#include "common/pack.h"

namespace gnnops {

GNNOPS_INLINE void fetch(const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#else
  (void)+*static_cast<const volatile char*>(address);  // so that a simulator checks the address
#endif
}

// kCount neighbouring channels of a row of `width`, moved in accesses of up to 16 bytes.
template <class T, int kCount>
class Lanes {
  template <class S>
  using Word =
      std::conditional_t<kCount == 1, S, std::conditional_t<kCount * sizeof(S) == 8, uint2, uint4>>;
  template <class S>
  static constexpr int kWords = kCount * sizeof(S) / sizeof(Word<S>);

  template <class S>
  static GNNOPS_INLINE auto widen(S x) {
    if constexpr (std::is_same_v<S, Half>) {
      return __half2float(__ushort_as_half(x.bits));
    } else if constexpr (std::is_same_v<S, BFloat16>) {
      return __bfloat162float(__ushort_as_bfloat16(x.bits));
    } else {
      return x;
    }
  }

  template <class E, class S>
  static GNNOPS_INLINE void narrow(E x, S& to) {
    if constexpr (std::is_same_v<S, Half>) {
      to.bits = __half_as_ushort(__float2half_rn(x));
    } else if constexpr (std::is_same_v<S, BFloat16>) {
      to.bits = __bfloat16_as_ushort(__float2bfloat16_rn(x));
    } else {
      to = x;
    }
  }

  // nvcc may split a plain store of a vector into one for each of its members.
  template <class W>
  static GNNOPS_INLINE void put(W* to, const W& word) {
#ifdef __CUDA_ARCH__
    if constexpr (kCount > 1) return __stwb(to, word);
#endif
    *to = word;
  }

 public:
  using Scalar = Acc<T>;
  using Id = int32_t;
  using Values = Pack<Scalar, kCount>;
  using Ids = Pack<Id, kCount>;

  static constexpr int kChannels = kCount;

  int64_t width, channel;

  static GNNOPS_INLINE int64_t tiles(int64_t width) { return width / kCount; }

  GNNOPS_INLINE Lanes(int64_t width, int64_t tile) : width(width), channel(tile * kCount) {}

  // Row `row` of a [rows, width] table of T, Scalar or int32.
  template <class S>
  GNNOPS_INLINE auto load(const S* table, int64_t row) const {
    const auto* from = reinterpret_cast<const Word<S>*>(table + row * width + channel);
    Word<S> words[kWords<S>];
    GNNOPS_UNROLL
    for (int i = 0; i < kWords<S>; ++i) words[i] = from[i];
    S raw[kCount];
    memcpy(raw, words, sizeof raw);
    Pack<decltype(widen(raw[0])), kCount> pack;
    GNNOPS_UNROLL
    for (int i = 0; i < kCount; ++i) pack.at[i] = widen(raw[i]);
    return pack;
  }

  template <class S, class P>
  GNNOPS_INLINE void store(S* table, int64_t row, const P& pack) const {
    S raw[kCount];
    GNNOPS_UNROLL
    for (int i = 0; i < kCount; ++i) narrow(pack.at[i], raw[i]);
    Word<S> words[kWords<S>];
    memcpy(words, raw, sizeof raw);
    auto* to = reinterpret_cast<Word<S>*>(table + row * width + channel);
    GNNOPS_UNROLL
    for (int i = 0; i < kWords<S>; ++i) put(to + i, words[i]);
  }

  // Starts to bring the channels into the cache, and takes no register while they come.
  template <class S>
  GNNOPS_INLINE void prefetch(const S* table, int64_t row) const {
    fetch(table + row * width + channel);
  }
};

// Calls f.operator()<L>() with 16-byte lanes if every row starts on such a boundary.
template <class T, class F>
void with_lanes(const Context& context, int64_t width, const F& f) {
  constexpr int kWide = 16 / sizeof(T);
  context.aligned&& width % kWide == 0 ? f.template operator()<Lanes<T, kWide>>()
                                       : f.template operator()<Lanes<T, 1>>();
}

}  // namespace gnnops
