// What both readers need to fill in the tree.
#include "ir/import/source.h"

#include "ir/core/narrow.h"
#include "ir/core/shape.h"

static sy_source_type other(sy_span name) { return (sy_source_type){.name = name}; }

sy_source_type sy_source_tensor(sy_span element, int64_t rank, const int64_t *dims) {
  sy_source_type type = {.kind = SY_SOURCE_TENSOR};
  int dtype = 0;
  while (dtype < SY_DTYPE_COUNT && !sy_span_is(element, sy_dtypes[dtype].name)) dtype++;
  if (dtype == SY_DTYPE_COUNT && !(type.narrow = sy_narrow_find(element.text, element.length))) return other(element);
  if (rank < 0 || rank > SY_MAX_RANK) return other(SY_SPAN("a tensor of too many dimensions"));
  type.tensor.dtype = type.narrow ? type.narrow->holder : (sy_dtype)dtype;
  type.tensor.rank = (int)rank;
  for (int i = 0; i < rank; i++) {
    if (dims[i] < 0) return other(SY_SPAN("a tensor with no static size"));
    type.tensor.dims[i] = dims[i];
  }
  sy_error *error = sy_type_check(&type.tensor);
  if (!error) return type;
  sy_error_release(error);
  return other(SY_SPAN("a tensor that is too large"));
}

sy_error *sy_source_dense(sy_arena *arena, const sy_source_type *type, const void *raw, size_t bytes,
                          sy_source_attr *out) {
  if (type->kind != SY_SOURCE_TENSOR) {
    *out = (sy_source_attr){.text = type->name};
    return NULL;
  }
  sy_dtype dtype = type->tensor.dtype;
  size_t count = (size_t)sy_type_count(&type->tensor), held = (size_t)sy_dtype_bytes(dtype);
  size_t width = type->narrow ? 1 : held;
  bool packed = dtype == SY_BOOL && bytes == (count + 7) / 8;
  *out = (sy_source_attr){.kind = SY_ATTR_DENSE, .type = type, .data = raw, .splat = !packed && bytes != count * width};
  SY_NEED(!out->splat || bytes == width, "%zu bytes do not make up the constant", bytes);
  if (!type->narrow && dtype != SY_BOOL) return NULL;

  if (out->splat) count = 1;
  char *elements = sy_arena_zalloc(arena, count * held);
  if (!elements) return sy_out_of_memory();
  const unsigned char *from = raw;
  for (size_t i = 0; i < count; i++) {
    unsigned bits = packed ? from[i / 8] >> i % 8 & 1 : from[i];
    sy_store_double(dtype, type->narrow ? sy_narrow_value(type->narrow, bits) : bits, elements + i * held);
  }
  out->data = elements;
  return NULL;
}

const sy_source_attr *sy_source_find(sy_source_entries entries, const char *name) {
  for (int i = 0; i < entries.count; i++) {
    if (sy_span_is(entries.at[i].name, name)) return entries.at[i].value;
  }
  return NULL;
}
