// The text that a device's plugin is sent for a module.
#pragma once

#include "ir/core/ir.h"
#include "runtime/client/client.h"

bool sy_device_is_host(const sy_device *device); // it belongs to the host plugin

// As sy_print. The host plugin gets the module as it is. Every other plugin is taken to be XLA's, and gets one that
// XLA's algebraic simplifier cannot round differently.
sy_error *sy_print_for(const sy_device *device, const sy_module *module, char **out, size_t *length);
