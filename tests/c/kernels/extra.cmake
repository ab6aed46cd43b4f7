if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set_source_files_properties(kernels/avx_vnni_as_evex.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
endif()
