# The CUDA kernels, built by the host compiler against the shim, under AddressSanitizer.
set(sanitizers -fsanitize=address,alignment -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -O1 -g1 -fno-sanitize-address-use-after-scope)
add_link_options(${sanitizers})
add_compile_definitions(GNNOPS_CUDA)
include_directories(include)
link_libraries(torch_stable)

set(sort "${PROJECT_SOURCE_DIR}/csrc/graph/cuda.cu")
list(REMOVE_ITEM cuda_sources "${PROJECT_SOURCE_DIR}/csrc/common/cuda.cu" "${sort}")
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_library(simt_kernels OBJECT simt.cpp ${kernel_sources} ${cuda_sources})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${sort}")
file(READ "${sort}" original)

# A library in which the sort has `line` replaced, to show what the shim catches.
function(add_simt_library name line replacement)
  string(FIND "${original}" "${line}" found)
  if(found EQUAL -1)
    message(FATAL_ERROR "${sort} no longer has the line: ${line}")
  endif()
  string(REPLACE "${line}" "${replacement}" text "${original}")
  file(CONFIGURE OUTPUT "${name}_sort.cpp" CONTENT "${text}" @ONLY)
  add_kernel_library(${name} "${CMAKE_CURRENT_BINARY_DIR}/${name}_sort.cpp")
  target_link_libraries(${name} PRIVATE simt_kernels)
endfunction()

add_simt_library(simt "" "")
add_simt_library(simt_overrun "if (i <= rows)" "if (i <= rows + 1)")
add_simt_library(simt_race "__syncthreads();  // every digit's cursor is set" "")
add_custom_target(test_libraries DEPENDS simt simt_overrun simt_race)
