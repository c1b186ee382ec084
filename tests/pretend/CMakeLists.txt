# It needs PyTorch's inner headers, which the kernels may not use.
add_library(pretend_card MODULE card.cpp)
target_include_directories(pretend_card SYSTEM PRIVATE "${torch_dir}/include")
target_link_directories(pretend_card PRIVATE "${torch_dir}/lib")
target_link_libraries(pretend_card PRIVATE c10 torch_cpu)
target_compile_options(pretend_card PRIVATE -O0)
set_target_properties(pretend_card PROPERTIES PREFIX "")
add_dependencies(test_libraries pretend_card)
