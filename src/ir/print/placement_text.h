// Writes a placement into a module's text: its label and devices on the module, and XLA's mhlo.sharding on main's
// values.
#pragma once

#include "ir/core/placement.h"
#include "ir/print/writer.h"

// The module's attribute dictionary after a space, if it has one. Since the devices are in it, programs for different
// devices differ in text, and so in the caches.
void sy_write_placement(sy_writer *w, const sy_placement *placement);
void sy_write_sharding(sy_writer *w, const sy_sharding *sharding, int cores); // the string, without quotes
