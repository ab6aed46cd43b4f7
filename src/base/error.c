#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct sy_error {
  sy_code code;
  const char *message; // follows the struct in the same allocation
};

static sy_error out_of_memory = {SY_EXHAUSTED, "out of host memory"};

sy_error *sy_out_of_memory(void) { return &out_of_memory; }

__attribute__((format(printf, 2, 0))) static sy_error *create(sy_code code, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  sy_error *error = length < 0 ? NULL : malloc(sizeof *error + (size_t)length + 1);
  if (!error) return &out_of_memory;
  char *message = (char *)(error + 1);
  (void)vsnprintf(message, (size_t)length + 1, format, arguments);
  *error = (sy_error){code, message};
  return error;
}

sy_error *sy_errorf(sy_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  sy_error *error = create(code, format, arguments);
  va_end(arguments);
  return error;
}

sy_error *sy_error_clone(const sy_error *error) { return sy_errorf(error->code, "%s", error->message); }

sy_error *sy_error_context(sy_error *error, const char *format, ...) {
  if (!error) return NULL;
  va_list arguments;
  va_start(arguments, format);
  sy_error *context = create(error->code, format, arguments);
  va_end(arguments);
  sy_error *joined = sy_errorf(error->code, "%s: %s", context->message, error->message);
  sy_error_release(context);
  sy_error_release(error);
  return joined;
}

void sy_error_release(sy_error *error) {
  if (error != &out_of_memory) free(error);
}

sy_code sy_error_code(const sy_error *error) { return error->code; }

const char *sy_error_message(const sy_error *error) { return error->message; }
