# The CUDA kernels are a library of their own, so that no fault of theirs can cost the CPU kernels.
option(SHARDFIT_CUDA "Build the CUDA kernels, if there is an nvcc" ON)
option(SHARDFIT_CUDA_ON_HOST "Build the CUDA kernels for the host too, which the tests need" OFF)

find_program(NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(SHARDFIT_CUDA AND NVCC)
  # Not as a language of CMake's, where an nvcc that fails would fail the whole build.
  set(library "${PROJECT_BINARY_DIR}/libshardfit_cuda.so")
  add_custom_target(shardfit_cuda ALL
    COMMAND "${CMAKE_COMMAND}" -E rm -f "${library}"
    COMMAND "${NVCC}" -std=c++17 -O2 --expt-relaxed-constexpr --fmad=false --threads=0
            -gencode=arch=compute_75,code=sm_75
            -gencode=arch=compute_80,code=sm_80
            -gencode=arch=compute_90,code=sm_90
            -gencode=arch=compute_90,code=compute_90
            --shared --cudart=static -Xcompiler=-fPIC,-fvisibility=hidden
            -Xlinker=--exclude-libs,ALL -isystem "${JAXLIB_DIR}/include"
            on_device.cu handlers.cc -o "${library}"
            || "${CMAKE_COMMAND}" -E echo "warning: nvcc failed, so there are no CUDA kernels"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    VERBATIM)
  install(PROGRAMS "${library}" DESTINATION shardfit OPTIONAL)
endif()

if(SHARDFIT_CUDA_ON_HOST)
  add_kernel_library(shardfit_cuda_on_host on_host.cc handlers.cc)
  target_compile_definitions(shardfit_cuda_on_host PRIVATE SHARDFIT_ON_HOST)
endif()
