// The numbers, strings and sections that MLIR's bytecode is made of.
#include "ir/read/decode.h"

#include <inttypes.h>

void sy_decode_fail(sy_decoder *d, sy_error *error) {
  if (d->error) {
    sy_error_release(error);
  } else {
    d->error = error;
  }
}

void *sy_decode_array(sy_decoder *d, int *count, size_t item_bytes) {
  void *items = d->error ? NULL : sy_arena_zalloc(d->arena, (size_t)*count * item_bytes);
  if (items) return items;
  sy_decode_fail(d, sy_out_of_memory());
  *count = 0;
  return NULL;
}

sy_cursor sy_take_bytes(sy_cursor *in, uint64_t size) {
  sy_decoder *d = in->decoder;
  if (!d->error && size > (uint64_t)(in->end - in->at)) {
    SY_MALFORMED(d, "what starts at byte %td is cut short", in->at - d->start);
  }
  sy_cursor taken = {d, in->at, d->error ? in->at : in->at + size};
  in->at = d->error ? in->end : taken.end;
  return taken;
}

uint8_t sy_take_byte(sy_cursor *in) {
  sy_cursor byte = sy_take_bytes(in, 1);
  return byte.at < byte.end ? *byte.at : 0;
}

// The low zero bits of the first byte count the bytes that follow it.
uint64_t sy_take_number(sy_cursor *in) {
  uint8_t first = sy_take_byte(in);
  if (first & 1) return first >> 1;
  int more = first ? __builtin_ctz(first) : 8;
  sy_cursor rest = sy_take_bytes(in, (uint64_t)more);
  uint64_t high = 0;
  while (rest.end > rest.at) high = high << 8 | *--rest.end;
  return first ? high << (7 - more) | (uint64_t)first >> (more + 1) : high;
}

int64_t sy_take_signed(sy_cursor *in) {
  uint64_t zigzag = sy_take_number(in);
  return (int64_t)(zigzag >> 1 ^ -(zigzag & 1));
}

uint64_t sy_take_flagged(sy_cursor *in, bool *flag) {
  uint64_t number = sy_take_number(in);
  *flag = number & 1;
  return number >> 1;
}

int sy_take_count(sy_cursor *in) {
  uint64_t count = sy_take_number(in);
  sy_cursor ahead = *in;
  sy_cursor least = sy_take_bytes(&ahead, count);
  return (int)(least.end - least.at);
}

sy_cursor sy_take_aligned(sy_cursor *in, uint64_t size, uint64_t alignment) {
  if (!alignment || alignment & (alignment - 1)) SY_MALFORMED(in->decoder, "an alignment is not a power of two");
  sy_take_bytes(in, -(uint64_t)(in->at - in->decoder->start) & (alignment - 1));
  return sy_take_bytes(in, size);
}

sy_cursor sy_take_section(sy_cursor *in, int *id) {
  enum { ALIGNED = 0x80 };
  uint8_t head = sy_take_byte(in);
  *id = head & ~ALIGNED;
  uint64_t size = sy_take_number(in);
  return sy_take_aligned(in, size, head & ALIGNED ? sy_take_number(in) : 1);
}

bool sy_decode_has(sy_decoder *d, uint64_t index, int count, const char *what) {
  if (d->error) return false;
  if (index < (uint64_t)count) return true;
  SY_MALFORMED(d, "there is no %s %" PRIu64, what, index);
  return false;
}

sy_span sy_decode_string(sy_decoder *d, uint64_t index) {
  return sy_decode_has(d, index, d->nstrings, "string") ? d->strings[index] : SY_SPAN("");
}
