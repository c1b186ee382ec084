// Errors for bad input, and limits on size.
#pragma once

#include <cstdint>
#include <new>
#include <sstream>
#include <stdexcept>
#include <string>

namespace gnnops {

// Python sees std::invalid_argument as ValueError and std::out_of_range as IndexError.
template <class Error = std::invalid_argument, class... Words>
[[noreturn, gnu::cold]] void fail(const Words&... words) {
  std::ostringstream message;
  (message << ... << words);
  throw Error(message.str());
}

// Python sees this as MemoryError.
struct TooLarge : std::bad_alloc {
  std::string message;
  explicit TooLarge(std::string text) : message(std::move(text)) {}
  const char* what() const noexcept override { return message.c_str(); }
};

// The message is built only on failure.
#define GNNOPS_CHECK(condition, ...) \
  if (!(condition)) ::gnnops::fail(__VA_ARGS__)

// The most nodes or edges that a plan's int32 entries can count.
constexpr int64_t kMaxCount = INT32_MAX - 1;

// "1.5 GiB"
std::string describe_bytes(double bytes);

// The lowest memory limit of this process's control groups, version 1 or 2, under the file system
// at `root`.
int64_t cgroup_memory(const std::string& root);

// Physical memory, or what a control group or a resource limit allows if that is less.
int64_t host_memory();

// Finding the limit takes system calls, so smaller requests are left to fail when they are made.
constexpr int64_t kUnchecked = 16 << 20;

// Throws a MemoryError that names `what` if the host cannot hold `bytes`.
void require_host_memory(double bytes, const char* what);

}  // namespace gnnops
