// Options that the user gives the compiler, as names with values in text. Most are XLA's flags, which options.h passes
// on. `systolic_attention` is our own.
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum { SY_USER_OPTION_BYTES = 8192 }; // the most that a set of options may take in XLA's compile options

typedef struct sy_option {
  const char *name, *value;
} sy_option;

typedef enum sy_attention_mode {
  SY_ATTENTION_AUTO,      // the target's kernel, if it has one
  SY_ATTENTION_PLAIN,     // never a TPU's or a GPU's kernel
  SY_ATTENTION_INTERPRET, // the TPU's kernel in Pallas's interpret mode, on any target
} sy_attention_mode;

// Equal lists of options share one of these, which is never freed. So its address can stand for it in a key. NULL is
// the empty list.
typedef struct sy_user_options {
  bool sets_attention;
  sy_attention_mode attention;
  int optimization_level, memory_fitting_level; // as XLA's EffortLevel, or 0 if they are not given
  int nflags;
  sy_option flags[];
} sy_user_options;

sy_error *sy_user_options_intern(int count, const sy_option *options, const sy_user_options **out); // thread-safe

sy_error *sy_attention_mode_parse(const char *word, sy_attention_mode *out);
