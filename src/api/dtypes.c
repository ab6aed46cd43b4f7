// The element types of the public API, which are numbered as in an engine file.
#include "api/client.h"
#include "engine/engine.h"

const char *systolic_dtype_name(systolic_dtype dtype) {
  sy_dtype ours = SY_F32;
  return sy_engine_dtype_from(dtype, &ours) ? sy_engine_dtype_name(ours) : NULL;
}

size_t systolic_dtype_bytes(systolic_dtype dtype) {
  sy_dtype ours = SY_F32;
  return sy_engine_dtype_from(dtype, &ours) ? (size_t)sy_dtype_bytes(ours) : 0;
}

systolic_error *systolic_convert(systolic_dtype from, const void *source, systolic_dtype to, void *target,
                                 size_t count) {
  sy_dtype in = SY_F32, out = SY_F32;
  if (!sy_engine_dtype_from(from, &in) || !sy_engine_dtype_from(to, &out) || sy_is_complex(in) || sy_is_complex(out))
    return (systolic_error *)sy_errorf(SY_INVALID, "dtypes %d and %d are not both real", (int)from, (int)to);
  for (size_t i = 0; i < count; i++) {
    const char *element = (const char *)source + i * (size_t)sy_dtype_bytes(in);
    char *place = (char *)target + i * (size_t)sy_dtype_bytes(out);
    if (sy_is_float(in) || sy_is_float(out)) {
      sy_store_double(out, sy_load_double(in, element), place);
    } else {
      sy_store_int(out, sy_load_int(in, element), place);
    }
  }
  return NULL;
}
