// The host plugin, as the PJRT C API. Its clients are Systolic's runtime and JAX, and every call is thread-safe.
//
// A client has the devices of one process, each with one memory. Buffers are row-major; uploads may have any strides,
// and downloads any order of dimensions. A program is StableHLO with static shapes, as generic text or as bytecode.
// Only an executable that was compiled from bytecode can be serialized. api.c lists the calls that are not offered.
//
// In a process that was forked after the client was created, every buffer reads as deleted, and launches and transfers
// fail.
#pragma once

#include "base/pjrt.h"

const PJRT_Api *sy_host_api(void);
