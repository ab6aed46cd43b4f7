// SYSTOLIC_CHIP: each device has only as much memory as one of that chip's, and rounds products as it would.
#pragma once

#include "host/pjrt/spmd.h"

// What an array of this type counts for on the device: its bytes, padded if a chip is rehearsed.
int64_t sy_rehearsed_bytes(const PJRT_Device *device, const sy_type *type);

// These fail if the chip would have no room. They need the stream's lock, and come before any allocation, so that the
// answer does not depend on the machine. A launch needs its scratch, and its results less what is donated.
sy_error *sy_rehearse_buffer(const PJRT_Buffer *buffer);
sy_error *sy_rehearse_launch(PJRT_Device *device, const sy_plan *plan, PJRT_Buffer *const *arguments);
sy_error *sy_rehearse_spmd(const sy_spmd *spmd, const sy_plan *plan);

// sy_plan_create, but in a rehearsal the f32 operands of products at DEFAULT precision are first rounded to bf16.
sy_error *sy_rehearse_plan(const PJRT_Client *client, sy_module *module, sy_plan **out);
