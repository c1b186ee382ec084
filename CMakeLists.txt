# Builds the module gnnops._C and one kernel library for each back end. In a folder of csrc/:
#   binding.cpp      checks tensors; compiled once, linked into every kernel library
#   cpu_binding.cpp  the same, for ops that have no CUDA kernel
#   kernels*.cpp     compiled for every back end, as CUDA too
#   cpu.cpp          compiled for each CPU instruction set
#   cuda.cu          compiled for the GPU
#   module.cpp       part of gnnops._C: host-side combinatorics on NumPy arrays
cmake_minimum_required(VERSION 3.25)
project(gnnops LANGUAGES CXX)

set(GNNOPS_BACKENDS all CACHE STRING
    "Kernel libraries: baseline, avx2, avx512 and cuda; all; or native, those that load here")
option(GNNOPS_OWN_CARDS "If this machine has cards, compile for no others" OFF)
if(NOT GNNOPS_BACKENDS)  # the Makefile has pip install the Python files alone
  return()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unknown-pragmas;-Wno-psabi>")
include_directories(csrc)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

function(ask_python variable code)
  execute_process(COMMAND "${Python_EXECUTABLE}" -W ignore -c "${code}" OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

ask_python(pybind11_DIR "import pybind11; print(pybind11.get_cmake_dir())")
ask_python(torch_dir "import importlib.util as u, os; print(os.path.dirname(u.find_spec('torch').origin))")
ask_python(torch_version "import importlib.metadata as m; print(m.version('torch'))")
if(torch_version VERSION_LESS 2.11)
  message(FATAL_ERROR "gnnops needs torch 2.11 or later, not ${torch_version}")
endif()
find_package(pybind11 CONFIG REQUIRED)

# With a target version set, torch's headers refuse everything outside the stable ABI.
add_library(torch_stable INTERFACE)
target_include_directories(torch_stable SYSTEM INTERFACE "${torch_dir}/include")
target_compile_definitions(torch_stable INTERFACE TORCH_TARGET_VERSION=0x020b000000000000)
target_link_libraries(torch_stable INTERFACE
                      "${torch_dir}/lib/libtorch_cpu${CMAKE_SHARED_LIBRARY_SUFFIX}")

set(backends ${GNNOPS_BACKENDS})
if(all IN_LIST backends)
  list(APPEND backends baseline cuda)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND backends avx2 avx512)
  endif()
endif()
if(native IN_LIST backends)
  ask_python(native [[
import torch
level = {'AVX2': 'avx2', 'AVX512': 'avx512'}.get(torch.backends.cpu.get_cpu_capability(), 'baseline')
print(level, *['cuda'][:torch.cuda.device_count()], sep=';')]])
  list(APPEND backends ${native})
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS csrc/*/binding.cpp)
file(GLOB cpu_binding_sources CONFIGURE_DEPENDS csrc/*/cpu_binding.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/*/kernels*.cpp)
file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/*/cpu.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/*/cuda.cu)

add_library(host OBJECT csrc/common/memory.cpp csrc/common/work.cpp)
target_link_libraries(host PUBLIC torch_stable)
add_library(bindings OBJECT EXCLUDE_FROM_ALL ${binding_sources})
target_link_libraries(bindings PUBLIC torch_stable)
target_precompile_headers(bindings PRIVATE csrc/common/binding.h)
add_library(cpu_bindings OBJECT EXCLUDE_FROM_ALL ${cpu_binding_sources})
target_link_libraries(cpu_bindings PUBLIC torch_stable)
target_precompile_headers(cpu_bindings REUSE_FROM bindings)

function(add_kernel_library name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE bindings host)
  set_target_properties(${name} PROPERTIES PREFIX "")
endfunction()

set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
foreach(level baseline avx2 avx512)
  if(level IN_LIST backends)
    add_kernel_library(${level} ${kernel_sources} ${cpu_sources})
    target_link_libraries(${level} PRIVATE cpu_bindings)
    target_compile_options(${level} PRIVATE ${flags_${level}} -ffp-contract=fast -fno-math-errno)
    install(TARGETS ${level} DESTINATION gnnops/lib)
  endif()
endforeach()

if(cuda IN_LIST backends)
  include(cmake/cuda.cmake)
endif()

file(GLOB module_sources CONFIGURE_DEPENDS csrc/*/module.cpp)
pybind11_add_module(_C NO_EXTRAS ${module_sources})
target_precompile_headers(_C PRIVATE csrc/common/module.h)
target_link_libraries(_C PRIVATE host ${CMAKE_DL_LIBS})
set_property(SOURCE csrc/common/module.cpp PROPERTY COMPILE_DEFINITIONS
  GNNOPS_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  GNNOPS_TORCH_VERSION="${torch_version}"
  GNNOPS_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}"
  GNNOPS_CUDA_ARCHITECTURES="${cuda_architectures}")
install(TARGETS _C DESTINATION gnnops)

# Test-only libraries, which are built on request and never installed.
if(EXISTS "${PROJECT_SOURCE_DIR}/tests/simt/CMakeLists.txt")
  add_subdirectory(tests/simt EXCLUDE_FROM_ALL)
  add_subdirectory(tests/pretend EXCLUDE_FROM_ALL)
endif()
