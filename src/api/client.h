// What is behind the public handles that several files use. A systolic_error is an sy_error.
#pragma once

#include <systolic/systolic.h>

#include "aten/aten.h"

struct systolic_client {
  sy_client *runtime;
  sy_context *context; // of its first chip
};
