#include "runtime/target/user_options.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/map.h"
#include "base/util.h"

// An option takes at most FRAMING_BYTES in XLA's compile options, beyond its name and value.
enum { FRAMING_BYTES = 16 };

sy_error *sy_attention_mode_parse(const char *word, sy_attention_mode *out) {
  static const char *const words[] = {"auto", "plain", "interpret"};
  for (int i = 0; i < SY_COUNT(words); i++) {
    if (strcasecmp(word, words[i]) != 0) continue;
    *out = (sy_attention_mode)i;
    return NULL;
  }
  return sy_errorf(SY_INVALID, "expected auto, plain or interpret");
}

static sy_error *parse_effort(const char *word, int *out) {
  enum { EFFORT_O0 = 9, EFFORT_STEP = 10 };
  if (word[0] != 'O' || word[1] < '0' || word[1] > '3' || word[2])
    return sy_errorf(SY_INVALID, "expected O0, O1, O2 or O3");
  *out = EFFORT_O0 + EFFORT_STEP * (word[1] - '0');
  return NULL;
}

static sy_error *add(sy_user_options *to, sy_option option) {
  if (strcmp(option.name, "xla_optimization_level") == 0) return parse_effort(option.value, &to->optimization_level);
  if (strcmp(option.name, "xla_memory_fitting_level") == 0)
    return parse_effort(option.value, &to->memory_fitting_level);
  if (strcmp(option.name, "systolic_attention") == 0) {
    to->sets_attention = true;
    return sy_attention_mode_parse(option.value, &to->attention);
  }
  to->flags[to->nflags++] = option;
  return NULL;
}

// `text` holds each name and each value with its NUL. The options keep a copy of it after their flags.
static sy_error *create(int count, const char *text, size_t bytes, sy_user_options **out) {
  sy_user_options *options = *out = calloc(1, sizeof *options + (size_t)count * sizeof(sy_option) + bytes);
  if (!options) return sy_out_of_memory();
  const char *name = memcpy(options->flags + count, text, bytes);
  for (int i = 0; i < count; i++) {
    const char *value = name + strlen(name) + 1;
    SY_TRY(sy_error_context(add(options, (sy_option){name, value}), "the compiler option %s=%s", name, value));
    name = value + strlen(value) + 1;
  }
  return NULL;
}

sy_error *sy_user_options_intern(int count, const sy_option *options, const sy_user_options **out) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static sy_map known;
  char text[SY_USER_OPTION_BYTES], *end = text;
  size_t taken = 0;
  for (int i = 0; i < count; i++) {
    taken += strlen(options[i].name) + strlen(options[i].value) + FRAMING_BYTES;
    if (taken > sizeof text)
      return sy_errorf(SY_INVALID, "the compiler options are longer than %zu bytes", sizeof text);
    end = stpcpy(stpcpy(end, options[i].name) + 1, options[i].value) + 1;
  }
  const size_t bytes = (size_t)(end - text);
  *out = NULL;
  if (!bytes) return NULL;
  pthread_mutex_lock(&lock);
  sy_user_options *found = sy_map_find(&known, text, bytes);
  sy_error *error = NULL;
  if (!found) {
    error = create(count, text, bytes, &found);
    if (!error) error = sy_map_put(&known, text, bytes, found);
    if (error) free(found);
  }
  pthread_mutex_unlock(&lock);
  if (!error) *out = found;
  return error;
}
