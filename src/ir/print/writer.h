// Text that grows, and the spelling of types and attributes.
#pragma once

#include "ir/core/ir.h"

// A zeroed one is empty and ready. Its owner frees `text`. Once memory has run out, further writes are dropped.
typedef struct sy_writer {
  char *text;
  size_t length, capacity;
  bool failed;
} sy_writer;

void sy_write_bytes(sy_writer *w, const char *bytes, size_t count);
static inline void sy_write(sy_writer *w, const char *text) { sy_write_bytes(w, text, strlen(text)); }
static inline void sy_write_comma(sy_writer *w, int index) { sy_write_bytes(w, ", ", index ? 2 : 0); }
void sy_write_int(sy_writer *w, int64_t value);
void sy_write_type(sy_writer *w, const sy_type *type);
// The node's attribute dictionary after a space, if it has one. `callee` numbers a composite's decomposition.
void sy_write_attrs(sy_writer *w, const sy_node *node, int callee);

#define SY_CALLEE_PREFIX "decomposition_"
