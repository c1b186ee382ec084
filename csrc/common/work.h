// Work on PyTorch's threads that shows its progress and stops on Ctrl-C.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <thread>

namespace gnnops {

// PyTorch's thread pool: f(task) for each task in [0, tasks). What f throws reaches the caller.
void run_tasks(int64_t tasks, const std::function<void(int64_t)>& f);

// How many tasks are worth starting for `work` elements; at most one a thread.
int64_t tasks_for(int64_t work);

// The elements of work between two looks for Ctrl-C: some tens of milliseconds.
constexpr int64_t kSlice = 1 << 24;

// Calls f(begin, end) on shares of [0, count), each item being `cost` elements of work.
void parallel_ranges(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& f);

// The items [0, count) in ranges of `length`, which threads take as they come free.
class Work {
 public:
  struct Range {
    int64_t begin, end;
  };

  // `what` is the title of the progress bar.
  Work(const char* what, int64_t count, int64_t length = 1);
  ~Work();

  // run_tasks. Throws if Python has asked to stop.
  void run(int64_t tasks, const std::function<void(int64_t)>& f);

  // The next range, unless all are taken or the work has stopped.
  std::optional<Range> take();

  // Whether to go on. Long items should ask every few milliseconds.
  bool going();
  void stop() { going_ = false; }

  // Measures the progress in steps, for items of very unequal cost. `estimate` gives the total, and
  // is called only if the work turns out to be long.
  void count_steps(std::function<double()> estimate) { estimate_ = std::move(estimate); }
  void add_steps(int64_t steps) { steps_ += steps; }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPulse{50};

  const char* what_;
  const int64_t count_, length_;
  std::atomic<int64_t> next_ = 0, steps_ = 0;
  std::atomic<bool> going_ = true;

  // Only the thread that made the work talks to Python.
  const std::thread::id owner_ = std::this_thread::get_id();
  Clock::time_point due_ = Clock::now() + kPulse;
  std::function<double()> estimate_;
  double total_ = 0;
  void* report_ = nullptr;
  bool interrupted_ = false;
};

// Tells Python how far some work is, and returns whether to go on. `report` is Python's own record
// of that work, at first null. A last call with no `what` closes it.
using Watcher = bool (*)(void** report, const char* what, double done, double total);

// Each library has its own copy of this file, and gnnops._C gives each the watcher.
extern "C" __attribute__((visibility("default"))) void gnnops_set_watcher(Watcher watcher);

// Thrown when the watcher said no. Python then raises the exception that was the reason.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "gnnops was interrupted"; }
};

}  // namespace gnnops
