// Checked kernel launches on the op's stream.
#pragma once

#include <cuda_runtime.h>

#include "common/context.h"
#include "common/types.h"

namespace gnnops {

constexpr int kWarp = 32;
constexpr int kBlockThreads = 256;
constexpr unsigned kAllLanes = 0xffffffffu;

// Unless it is told that one block on a multiprocessor will do, ptxas spills to fit in one more.
#define GNNOPS_KERNEL __global__ void __launch_bounds__(kBlockThreads, 1)

void check_cuda(cudaError_t status);

inline cudaStream_t stream_of(const Context& context) {
  return static_cast<cudaStream_t>(context.stream);
}

// Launches through the runtime's function, not <<<>>>, so that a host compiler can build it too.
template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), dim3 grid, dim3 block,
            const Arguments&... arguments) {
  if (grid.x == 0 || grid.y == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.stream = stream_of(context);
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace gnnops
