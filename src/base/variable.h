// Reading environment variables.
#pragma once

#include <stdlib.h>

// Returns NULL if the variable is unset or empty.
static inline const char *sy_variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}
