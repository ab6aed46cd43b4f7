// Scans the tokens, types and literals of MLIR's text.
//
// A failure sticks to the reading and moves the scanner to the end, where nothing matches. So callers carry on without
// checking, and their loops end.
#pragma once

#include "base/map.h"
#include "ir/import/source.h"

// What the scanners of one text share. A zeroed one is ready.
typedef struct sy_reading {
  sy_error *error;
  sy_arena arena;
  sy_map types; // by their text
} sy_reading;

typedef struct sy_scanner {
  const char *start, *at, *end;
  sy_reading *reading;
} sy_scanner;

static inline bool sy_scan_ok(const sy_scanner *s) { return !s->reading->error; }
void sy_scan_fail(sy_scanner *s, sy_error *error); // adds the line number; NULL is no failure
#define SY_SCAN_FAIL(s, ...) sy_scan_fail((s), sy_errorf(SY_INVALID, __VA_ARGS__))
void *sy_scan_zalloc(sy_scanner *s, size_t bytes); // NULL on failure
// Makes room for one more item in a list of `count`, which only this function may have allocated. NULL on failure.
void *sy_scan_grow(sy_scanner *s, void *items, int count, size_t size);

// All of these first pass white space and comments.
char sy_peek(sy_scanner *s); // 0 at the end
bool sy_accept(sy_scanner *s, const char *token);
void sy_expect(sy_scanner *s, const char *tokens); // `tokens` may hold several, separated by spaces
// Drives a list with commas whose opening bracket was read: for (int i = 0; sy_more(s, i, "]"); i++).
bool sy_more(sy_scanner *s, int index, const char *close);
sy_span sy_scan_word(sy_scanner *s);   // letters, digits and _$.
sy_span sy_scan_string(sy_scanner *s); // what is between the quotes, escapes as they are
sy_span sy_scan_key(sy_scanner *s);    // either of those
int64_t sy_scan_int(sy_scanner *s);
const sy_source_type *sy_scan_type(sy_scanner *s);
void sy_skip_group(sy_scanner *s); // from an opening bracket to the one that closes it
void sy_skip_value(sy_scanner *s); // up to a comma or a closing bracket
void sy_skip_location(sy_scanner *s);

// In scan_dense.c.
void sy_scan_number(sy_scanner *s, sy_source_attr *out); // and its type, if it has one
void sy_scan_dense(sy_scanner *s, sy_source_attr *out);  // dense<...> : type

// In scan_attrs.c. Adds the entries of a dictionary to an op's.
void sy_scan_attrs(sy_scanner *s, sy_source_entries *attrs);
