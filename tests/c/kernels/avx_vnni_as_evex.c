// A processor with AVX-512 VNNI may lack AVX-VNNI, but it has the same 256-bit instruction in another encoding. This
// compiles the 8-bit micro-kernel of AVX-VNNI with that encoding, so that the tests run it there too.
#if defined(__x86_64__)
#define ENCODING "%{evex%} "
#define sy_avx2_vnni_int8 avx_vnni_as_evex
#include "host/kernels/ukernels/avx2_vnni_int8.c" // NOLINT(bugprone-suspicious-include)
#endif
