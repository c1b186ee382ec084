// What a kernel may ask of its host, with no torch type in sight.
#pragma once

#include <cstdint>

namespace gnnops {

// The surroundings of one op call.
class Context {
 public:
  void* stream = nullptr;
  bool aligned = true;  // every input starts on a 16-byte boundary

  // Uninitialised device memory that lasts until the op returns.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count * static_cast<int64_t>(sizeof(T))));
  }

 protected:
  ~Context() = default;
  virtual void* allocate(int64_t bytes) = 0;
};

// Each kernel library defines these for its device.
namespace backend {
const char* dispatch_key();
void* current_stream(int device);
void copy_to_host(const Context& context, void* host, const void* device, int64_t bytes);
}  // namespace backend

}  // namespace gnnops
