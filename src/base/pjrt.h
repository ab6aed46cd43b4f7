// The PJRT C API, and the little that the client and the host plugin agree on beyond it.
#pragma once

#include <pjrt_c_api.h>

#include "base/dtype.h"

static inline PJRT_Buffer_Type sy_dtype_to_pjrt(sy_dtype dtype) {
#define SY_DTYPE_PJRT(id, name, pjrt, ...) PJRT_Buffer_Type_##pjrt,
  static const PJRT_Buffer_Type types[] = {SY_DTYPES(SY_DTYPE_PJRT)};
#undef SY_DTYPE_PJRT
  return types[dtype];
}

// SY_DTYPE_COUNT for a type that we do not have.
static inline sy_dtype sy_dtype_from_pjrt(PJRT_Buffer_Type type) {
  int dtype = 0;
  while (dtype < SY_DTYPE_COUNT && sy_dtype_to_pjrt((sy_dtype)dtype) != type) dtype++;
  return (sy_dtype)dtype;
}

// PJRT has no call that asks a plugin to hand its cached memory back to the system. A plugin that can do so puts this
// in the extension chain of its PJRT_Api.
// NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): far from the numbers that PJRT assigns
#define SY_PJRT_EXTENSION_TRIM ((PJRT_Extension_Type)0x53790001)

typedef struct sy_pjrt_trim_extension {
  PJRT_Extension_Base base;
  void (*trim)(PJRT_Client *client);
} sy_pjrt_trim_extension;
