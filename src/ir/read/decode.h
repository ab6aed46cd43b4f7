// What the parts of the bytecode reader share.
//
// The first failure sticks to the decoder. From then on every number reads as 0 and every list as empty, so callers
// carry on without checking, and their loops end.
#pragma once

#include "ir/import/source.h"

typedef enum sy_dialect { SY_FOREIGN, SY_BUILTIN, SY_VHLO, SY_SDY, SY_STABLEHLO, SY_DIALECTS } sy_dialect;

typedef struct sy_decoder sy_decoder;

// The bytes that are still to be read of a section, or of a part of one.
typedef struct sy_cursor {
  sy_decoder *decoder;
  const uint8_t *at, *end;
} sy_cursor;

// An attribute or a type. It is decoded when it is first used, so locations are never decoded.
typedef struct sy_encoded {
  const uint8_t *at;
  const void *decoded;
  int size;
  uint8_t dialect;
  bool is_text;   // the dialect has no encoding for it
  uint8_t height; // of the tree that it was decoded to
} sy_encoded;

typedef struct sy_op_name {
  sy_span name;           // with its dialect
  const char *properties; // see sy_op_properties
} sy_op_name;

struct sy_decoder {
  sy_arena *arena;
  sy_error *error;
  const uint8_t *start; // of the program, from which sections are aligned
  int nstrings, nops, nattrs, ntypes, nproperties, nresources;
  sy_span *strings;
  sy_op_name *ops;
  sy_encoded *attrs, *types;
  sy_cursor *properties, *resources;
  int depth, height; // of the attribute or type being decoded: how many are above it, and the most below it so far
};

void sy_decode_fail(sy_decoder *d, sy_error *error); // takes the error; NULL is no failure
#define SY_MALFORMED(d, ...) sy_decode_fail((d), sy_errorf(SY_INVALID, "malformed bytecode: " __VA_ARGS__))

// Zeroed memory for *count items. If there is none, or the decoder has failed, *count becomes 0.
void *sy_decode_array(sy_decoder *d, int *count, size_t item_bytes);

uint8_t sy_take_byte(sy_cursor *in);
uint64_t sy_take_number(sy_cursor *in);
int64_t sy_take_signed(sy_cursor *in);
uint64_t sy_take_flagged(sy_cursor *in, bool *flag); // the flag is the lowest bit
int sy_take_count(sy_cursor *in);                    // of items that follow, each of a byte or more
sy_cursor sy_take_bytes(sy_cursor *in, uint64_t size);
sy_cursor sy_take_aligned(sy_cursor *in, uint64_t size, uint64_t alignment); // after its padding
sy_cursor sy_take_section(sy_cursor *in, int *id);
bool sy_decode_has(sy_decoder *d, uint64_t index, int count, const char *what); // fails if the index is out of range
sy_span sy_decode_string(sy_decoder *d, uint64_t index);

// In decode_attrs.c. After a failure these give one of the kind OTHER.
const sy_source_attr *sy_decode_attr(sy_decoder *d, uint64_t index);
const sy_source_type *sy_decode_type(sy_decoder *d, uint64_t index);

// In decode_ops.c.
const sy_source_op *sy_decode_ops(sy_cursor section);

// In properties.c. The names of an op's inherent attributes, in the order in which they are stored, with a space after
// each; a ? comes before the name of an optional one. NULL for an op that has none, or that we do not know.
const char *sy_op_properties(sy_span name);
