// Work of uneven cost, shared out to threads as they come free.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

namespace gnnops {

// [0, count) in ranges of `length`, each of which one thread takes.
class Ranges {
 public:
  struct Range {
    int64_t begin, end;
  };

  explicit Ranges(int64_t count, int64_t length = 1) : count_(count), length_(length) {}

  std::optional<Range> take() {
    const int64_t begin = next_.fetch_add(length_);
    if (begin >= count_) return {};
    return Range{begin, std::min(begin + length_, count_)};
  }

 private:
  const int64_t count_, length_;
  std::atomic<int64_t> next_ = 0;
};

}  // namespace gnnops
