file(GLOB sources CONFIGURE_DEPENDS *.c attention/*.c conv/*.c gemm/*.c norm/*.c vector/*.c)
add_library(sy_kernels STATIC ${sources} vector/loops/portable.c)
target_link_libraries(sy_kernels PUBLIC sy_base m)
# Every fused multiply-add is written out, so that the compiler's choices never change a result.
target_compile_options(sy_kernels PRIVATE -ffp-contract=off -fno-math-errno)
if(SYSTOLIC_SANITIZE)
  target_compile_definitions(sy_kernels PRIVATE SY_SANITIZED)
  target_compile_options(sy_kernels PRIVATE -O1 -g1)
else()
  set_source_files_properties(vector/arithmetic.c vector/convert.c gemm/plain.c PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(avx512_bf16 ${avx512} -mavx512bf16)
  set(avx2_int16 ${avx2})
  set(avx2_vnni_int16 ${avx2})
  set(avx512_int16 ${avx512} -mavx512vnni)
  foreach(file vector/loops/avx2 vector/loops/avx512 ukernels/avx2_int16 ukernels/avx2_vnni_int16 ukernels/avx512_int16
               ukernels/avx512_bf16)
    get_filename_component(isa ${file} NAME)
    target_sources(sy_kernels PRIVATE ${file}.c)
    set_source_files_properties(${file}.c PROPERTIES COMPILE_OPTIONS "${${isa}}")
  endforeach()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  target_sources(sy_kernels PRIVATE vector/loops/neon.c ukernels/neon_bfdot.c)
  set_source_files_properties(ukernels/neon_bfdot.c PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+bf16)
  # GCC would load all of a step's factors first, and spill the tile's sums.
  set_property(SOURCE vector/loops/neon.c ukernels/neon_bfdot.c APPEND PROPERTY COMPILE_OPTIONS
               $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()

if(EXISTS ${PROJECT_SOURCE_DIR}/bench/kernels.c)
  add_executable(kernel_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/kernels.c
                 ${PROJECT_SOURCE_DIR}/bench/ceiling.c)
  target_link_libraries(kernel_bench PRIVATE sy_kernels)
endif()
