# The CUDA kernel library. It needs nvcc, but neither a GPU nor a CUDA build of torch.

set(CMAKE_CUDA_ARCHITECTURES "")
find_program(nvcc NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc HINTS ENV CUDA_PATH PATH_SUFFIXES bin
             NO_CMAKE_SYSTEM_PATH)
if(nvcc)
  include(cmake/cuda_architectures.cmake)
endif()
if(CMAKE_CUDA_ARCHITECTURES)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT (CMAKE_CUDA_ARCHITECTURES AND CMAKE_CUDA_COMPILER))
  if(CMAKE_CUDA_ARCHITECTURES)
    message(WARNING "${nvcc} cannot compile a trial file. CUDAHOSTCXX may name a C++ compiler that "
                    "it supports. gnnops is built for the CPU only.")
  elseif(nvcc)
    message(WARNING "gnnops is built for the CPU only.")
  elseif(NOT GNNOPS_BACKENDS STREQUAL all)
    message(WARNING "nvcc is not on PATH, so gnnops is built for the CPU only.")
  endif()
  return()
endif()

# As torch.cuda.get_arch_list() spells them.
list(JOIN CMAKE_CUDA_ARCHITECTURES " " cuda_architectures)
string(REGEX REPLACE "([0-9af]+)-real" "sm_\\1" cuda_architectures "${cuda_architectures}")
string(REGEX REPLACE "([0-9af]+)-virtual" "compute_\\1" cuda_architectures "${cuda_architectures}")

enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

# A source file has one language, so nvcc reaches each shared one through an include.
set(wrappers "")
foreach(source IN LISTS kernel_sources)
  file(RELATIVE_PATH name "${PROJECT_SOURCE_DIR}/csrc" "${source}")
  file(CONFIGURE OUTPUT "cuda/${name}.cu" CONTENT "#include \"${name}\"\n")
  list(APPEND wrappers "${PROJECT_BINARY_DIR}/cuda/${name}.cu")
endforeach()

add_kernel_library(cuda ${wrappers} ${cuda_sources})
target_compile_definitions(cuda PRIVATE GNNOPS_CUDA)
target_compile_options(cuda PRIVATE -Xfatbin=-compress-all)
target_link_libraries(cuda PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS cuda DESTINATION gnnops/lib)
