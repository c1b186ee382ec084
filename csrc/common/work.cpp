#include "common/work.h"

#include <time.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "common/types.h"

namespace gnnops {
namespace {

std::atomic<Watcher> watcher = nullptr;

int64_t nanoseconds(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
}

// Threads wait for each other at the end of every loop. When another program holds one of their
// cores, that wait is a whole time slice, far longer than a short loop. Such loops then keep to one
// thread for a while, and for longer each time that it happens again.
class Crowding {
 public:
  bool avoid(int64_t work) const {
    return work < 2 * stall_ && nanoseconds(CLOCK_MONOTONIC) < until_;  // an element is about 1 ns
  }

  void record(int64_t start, int64_t end, int64_t computing) {
    const int64_t stall = end - start - computing;
    if (stall < 1'000'000 || stall < 2 * computing) return;
    factor_ = start - until_ < 16 * stall ? std::min(4 * factor_, 256) : 1;
    stall_ = std::min<int64_t>(stall, 10'000'000);
    until_ = end + factor_ * stall_;
  }

 private:
  int64_t until_ = 0, stall_ = 0;
  int factor_ = 1;
};

thread_local Crowding crowding;

}  // namespace

void gnnops_set_watcher(Watcher given) { watcher = given; }

void run_tasks(int64_t tasks, const std::function<void(int64_t)>& f) {
  if (tasks == 1) return f(0);
  if (tasks < 1) return;
  const int64_t start = nanoseconds(CLOCK_MONOTONIC);
  int64_t computing = 0;
  std::exception_ptr error;  // the stable ABI would lose its type
  std::once_flag first;
  torch::stable::parallel_for(0, tasks, 1, [&](int64_t begin, int64_t end) {
    const int64_t before = begin == 0 ? nanoseconds(CLOCK_THREAD_CPUTIME_ID) : 0;
    try {
      for (int64_t task = begin; task < end; ++task) f(task);
    } catch (...) {
      std::call_once(first, [&] { error = std::current_exception(); });
    }
    if (begin == 0) computing = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - before;
  });
  if (error) std::rethrow_exception(error);
  crowding.record(start, nanoseconds(CLOCK_MONOTONIC), computing);
}

int64_t tasks_for(int64_t work) {
  constexpr int64_t kGrain = 24576;  // about the time that waking a thread takes
  if (work < 2 * kGrain || crowding.avoid(work)) return 1;
  return std::min<int64_t>(work / kGrain, torch::stable::get_num_threads());
}

void parallel_ranges(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& f) {
  const int64_t tasks = std::min(count, tasks_for(count * cost));
  if (tasks < 1) return;
  if (count * cost <= kSlice * tasks) {
    if (tasks == 1) return f(0, count);
    return run_tasks(tasks, [&](int64_t i) { f(count * i / tasks, count * (i + 1) / tasks); });
  }
  Work work("computing", count, ceil_div(count, tasks * ceil_div(count * cost, kSlice * tasks)));
  work.run(tasks, [&](int64_t) {
    while (const auto range = work.take()) f(range->begin, range->end);
  });
}

Work::Work(const char* what, int64_t count, int64_t length)
    : what_(what), count_(count), length_(std::max<int64_t>(length, 1)) {}

Work::~Work() {
  if (report_) watcher.load()(&report_, nullptr, 0, 0);
}

void Work::run(int64_t tasks, const std::function<void(int64_t)>& f) {
  std::mutex mutex;
  std::condition_variable finished;
  std::atomic<int64_t> running = 0;
  run_tasks(tasks, [&](int64_t task) {
    std::exception_ptr error;
    ++running;
    try {
      f(task);
    } catch (...) {
      error = std::current_exception();
      stop();
    }
    std::unique_lock lock(mutex);
    if (--running == 0) finished.notify_one();
    // The owner goes on listening while another thread is in a long item. Short work never sleeps.
    if (std::this_thread::get_id() == owner_) {
      lock.unlock();
      while (running > 0 && !report_ && watcher && going()) std::this_thread::yield();
      while (running > 0 && going()) {
        lock.lock();
        finished.wait_for(lock, kPulse, [&] { return running == 0; });
        lock.unlock();
      }
    }
    if (error) std::rethrow_exception(error);
  });
  if (interrupted_) throw Interrupted();
}

std::optional<Work::Range> Work::take() {
  const int64_t begin = going() ? next_.fetch_add(length_) : count_;
  if (begin >= count_) return {};
  return Range{begin, std::min(begin + length_, count_)};
}

bool Work::going() {
  if (!going_ || std::this_thread::get_id() != owner_ || !watcher || Clock::now() < due_) {
    return going_;
  }
  if (total_ == 0) total_ = estimate_ ? std::max(estimate_(), 1.0) : count_;
  if (!watcher.load()(&report_, what_, std::min<double>(estimate_ ? steps_ : next_, total_),
                      total_)) {
    interrupted_ = true;
    stop();
  }
  due_ = Clock::now() + kPulse;
  return going_;
}

}  // namespace gnnops
