// Element types, and the dispatch from a run-time dtype to a template.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define GNNOPS_INLINE __host__ __device__ __forceinline__
#define GNNOPS_UNROLL _Pragma("unroll")
#else
#define GNNOPS_INLINE inline __attribute__((always_inline))
#define GNNOPS_UNROLL _Pragma("GCC unroll 16")
#endif

// For lambdas. GCC deletes a call that only prefetches, unless it is inlined first.
#define GNNOPS_ALWAYS __attribute__((always_inline))

namespace gnnops {

// Storage only: lanes widen these on load and round them on store.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

enum class Dtype { kFloat64, kFloat32, kFloat16, kBFloat16 };

enum class Reduce { kSum, kMean, kMax, kMin };

// The type in which arithmetic on T is done.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls f.operator()<T>() for the element type that `dtype` names.
template <class F>
void dispatch(Dtype dtype, const F& f) {
  switch (dtype) {
    case Dtype::kFloat64:
      return f.template operator()<double>();
    case Dtype::kFloat32:
      return f.template operator()<float>();
    case Dtype::kFloat16:
      return f.template operator()<Half>();
    case Dtype::kBFloat16:
      return f.template operator()<BFloat16>();
  }
}

// Calls f.operator()<T, flag>().
template <class F>
void dispatch(Dtype dtype, bool flag, const F& f) {
  dispatch(dtype, [&]<class T>() {
    flag ? f.template operator()<T, true>() : f.template operator()<T, false>();
  });
}

// A tensor's data before dispatch. It converts to the pointer type that it is assigned to.
struct Data {
  void* address = nullptr;

  template <class T>
  operator T*() const {
    return static_cast<T*>(address);
  }
  bool given() const { return address != nullptr; }
};

// A strided vector of int32 or int64 indices, as the caller gave it.
struct Indices {
  const void* address = nullptr;
  int64_t size = 0;
  int64_t stride = 1;
  bool wide = false;

  GNNOPS_INLINE int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(address)[i * stride]
                : static_cast<const int32_t*>(address)[i * stride];
  }
};

GNNOPS_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// On the GPU, exact division branches, and later loads wait behind a branch even when it is not
// taken. This one is within two roundings.
template <class S>
GNNOPS_INLINE S quick_divide(S a, S b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<S, float>) return __fdividef(a, b);
#endif
  return a / b;
}

template <class T>
GNNOPS_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

// The last i in [0, count) with offsets[i] <= value: the segment that holds `value`.
template <class Offsets>
GNNOPS_INLINE int64_t segment_of(const Offsets& offsets, int64_t count, int64_t value) {
  int64_t low = 0;
  while (count > 1) {
    const int64_t half = count / 2;
    low += offsets[low + half] <= value ? half : 0;
    count -= half;
  }
  return low;
}

}  // namespace gnnops
