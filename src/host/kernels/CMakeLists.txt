file(GLOB sources CONFIGURE_DEPENDS *.c attention/*.c conv/*.c gemm/*.c norm/*.c vector/*.c)
add_library(sy_kernels STATIC ${sources} ukernels/pack.c ukernels/table.c)
target_link_libraries(sy_kernels PUBLIC sy_base m)
# Every fused multiply-add is written out, so that the compiler's choices never change a result.
target_compile_options(sy_kernels PRIVATE -ffp-contract=off -fno-math-errno)
if(SYSTOLIC_SANITIZE)
  target_compile_definitions(sy_kernels PUBLIC SY_SANITIZED)
  target_compile_options(sy_kernels PRIVATE -O1 -g1)
else()
  set_source_files_properties(vector/arithmetic.c vector/convert.c gemm/plain.c PROPERTIES COMPILE_OPTIONS
                                                                                           -ftree-vectorize)
endif()

# Adds files that are compiled with the flags of their own instruction set.
function(add_for_isa flags)
  target_sources(sy_kernels PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${flags}")
endfunction()

add_for_isa("" vector/loops/portable.c ukernels/portable_f32.c ukernels/portable_int8.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_for_isa("${avx2}" vector/loops/avx2.c ukernels/avx2_f32.c ukernels/avx2_int16.c ukernels/avx2_int8.c
              ukernels/avx2_vnni_int16.c ukernels/avx2_vnni_int8.c)
  add_for_isa("${avx512}" vector/loops/avx512.c ukernels/avx512_f32.c ukernels/avx512_int8.c)
  add_for_isa("${avx512};-mavx512vnni" ukernels/avx512_vnni_int16.c ukernels/avx512_vnni_int8.c
              ukernels/amx_bf16.c ukernels/amx_int8.c)
  add_for_isa("${avx512};-mavx512bf16" ukernels/avx512_bf16.c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # GCC would load all of a step's factors first, and spill the tile's accumulators.
  set(neon $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
  add_for_isa("${neon}" vector/loops/neon.c ukernels/neon_f32.c ukernels/neon_int8.c)
  add_for_isa("${neon};-march=armv8.2-a+dotprod" ukernels/neon_dot_int8.c)
  add_for_isa("${neon};-march=armv8.2-a+dotprod+i8mm" ukernels/neon_i8mm_int8.c)
  add_for_isa("${neon};-march=armv8.2-a+bf16" ukernels/neon_bf16.c)
endif()

if(EXISTS ${PROJECT_SOURCE_DIR}/bench/c/kernels.c)
  add_executable(kernel_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/c/kernels.c
                 ${PROJECT_SOURCE_DIR}/bench/c/ceiling.c)
  target_link_libraries(kernel_bench PRIVATE sy_kernels)
endif()
