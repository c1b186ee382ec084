// The shim's scheduler, and a back end that runs the CUDA kernels on CPU tensors.
#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <stdexcept>
#include <utility>
#include <vector>

#include "common/cuda/launch.cuh"

dim3 threadIdx, blockIdx, blockDim, gridDim;

// Tests read this through ctypes.
__attribute__((visibility("default"))) int64_t simt_launches = 0;

namespace simt {
namespace {

using Place = void* [5];  // where a stack goes on, as __builtin_setjmp records it

// A fiber runs fresh threads one after another, and stays with a thread while that one waits.
struct Fiber {
  ucontext_t start;
  Place place{};
  std::vector<char> stack = std::vector<char>(1 << 16);
  int thread = -1;
  unsigned mask = 0;  // of the warp operation that it waits at
  uint64_t value = 0;
  std::array<uint64_t, 32> received;
};

Place scheduler;
const void* scheduler_stack;
size_t scheduler_stack_size;
std::deque<Fiber> fibers;
std::vector<Fiber*> idle, at_barrier, in_exchange;
std::deque<Fiber*> ready;
Fiber* current;
const std::function<void()>* body;
int threads, started, finished;
bool reversed;  // alternates, so that neither order of threads is safe to rely on

void enter(int thread) {
  threadIdx =
      dim3(thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y);
}

// swapcontext would make a system call at each switch, which takes longer than the kernels do. ASan
// would wipe the stack's redzones before a jump that it saw.
[[gnu::noinline, gnu::no_sanitize_address]] void jump(Place to) { __builtin_longjmp(to, 1); }

[[gnu::noinline, gnu::no_sanitize_address]] void switch_stacks(Place from, Place to,
                                                               const ucontext_t* start = nullptr) {
  if (__builtin_setjmp(from)) return;
  to[0] ? jump(to) : void(setcontext(start));
}

void yield() {
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, scheduler_stack, scheduler_stack_size);
  switch_stacks(current->place, scheduler);
  __sanitizer_finish_switch_fiber(fake_stack, &scheduler_stack, &scheduler_stack_size);
  enter(current->thread);
}

void resume(Fiber* fiber) {
  current = fiber;
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, fiber->stack.data(), fiber->stack.size());
  switch_stacks(scheduler, fiber->place, &fiber->start);
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void work() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_stack_size);
  for (;;) {
    while (started < threads) {
      current->thread = reversed ? threads - 1 - started : started;
      ++started;
      enter(current->thread);
      (*body)();
      ++finished;
    }
    idle.push_back(current);
    yield();
  }
}

[[gnu::noinline]] void prepare(Fiber& fiber) {
  getcontext(&fiber.start);
  fiber.start.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
  makecontext(&fiber.start, work, 0);
}

Fiber* idle_fiber() {
  if (idle.empty()) prepare(*idle.emplace_back(&fibers.emplace_back()));
  Fiber* fiber = idle.back();
  idle.pop_back();
  return fiber;
}

[[noreturn]] void die(const char* cause) {
  std::fprintf(stderr, "SIMT shim: %s\n", cause);
  std::abort();
}

// A warp that can go on goes before those not yet started: warps drift as far apart as they may.
void run_block() {
  started = finished = 0;
  reversed = !reversed;
  in_exchange.assign((threads + 31) / 32 * 32, nullptr);
  while (finished < threads) {
    if (!ready.empty()) {
      Fiber* fiber = ready.front();
      ready.pop_front();
      resume(fiber);
    } else if (started < threads) {
      resume(idle_fiber());
    } else if (int(at_barrier.size()) + finished == threads) {
      ready.assign(at_barrier.begin(), at_barrier.end());
      at_barrier.clear();
    } else {
      die("deadlock: a warp operation waits for a lane that never comes");
    }
  }
}

}  // namespace

int lane() { return current->thread % 32; }

const std::array<uint64_t, 32>& exchange(unsigned mask, uint64_t value) {
  if (!(mask >> lane() & 1)) die("a lane is not in its own mask");
  Fiber** warp = &in_exchange[current->thread - lane()];
  current->mask = mask;
  current->value = value;
  warp[lane()] = current;

  std::array<uint64_t, 32> values;
  values.fill(~uint64_t{0});  // reading a lane outside the mask gives NaN
  bool complete = true;
  for (int i = 0; i < 32 && complete; ++i) {
    if (!(mask >> i & 1)) continue;
    complete = warp[i] && warp[i]->mask == mask;
    if (complete) values[i] = warp[i]->value;
  }
  for (int i = 0; i < 32 && complete; ++i) {
    const int member = reversed ? i : 31 - i;
    if (!(mask >> member & 1)) continue;
    warp[member]->received = values;
    ready.push_front(std::exchange(warp[member], nullptr));
  }
  yield();
  return current->received;
}

cudaError_t run(dim3 grid, dim3 block, const std::function<void()>& thread) {
  threads = block.x * block.y * block.z;
  if (threads < 1 || threads > 1024 || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
    return cudaErrorInvalidConfiguration;
  }
  ++simt_launches;
  gridDim = grid;
  blockDim = block;
  body = &thread;
  for (unsigned z = 0; z < grid.z; ++z) {
    for (unsigned y = 0; y < grid.y; ++y) {
      for (unsigned x = 0; x < grid.x; ++x) {
        blockIdx = dim3(x, y, z);
        run_block();
      }
    }
  }
  return cudaSuccess;
}

}  // namespace simt

void __syncthreads() {
  simt::at_barrier.push_back(simt::current);
  simt::yield();
}

namespace gnnops {

void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error("SIMT shim: invalid launch configuration");
}

const char* backend::dispatch_key() { return "CPU"; }

void* backend::current_stream(int) { return nullptr; }

void backend::copy_to_host(const Context&, void* host, const void* device, int64_t bytes) {
  std::memcpy(host, device, bytes);
}

}  // namespace gnnops
