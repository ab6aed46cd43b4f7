// Launches a program on several devices of one client.
#pragma once

#include "runtime/client/runtime.h"

// The program's module must have been placed on devices of its client. The arguments and results are whole arrays on
// the program's own device, those of each replica in turn. They are split, copied and joined as the placement demands.
sy_error *sy_program_launch_replicas(sy_program *program, sy_buffer *const *arguments, sy_buffer **results);
