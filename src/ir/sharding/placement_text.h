// A placement in a module's text: its label and devices on the module, and XLA's mhlo.sharding on main's values.
#pragma once

#include "ir/print/writer.h"
#include "ir/read/scan.h"
#include "ir/sharding/placement.h"

// The module's attribute dictionary after a space, if it has one. Since the devices are in it, programs for different
// devices differ in text, and so in the caches.
void sy_write_placement(sy_writer *w, const sy_placement *placement);
void sy_write_sharding(sy_writer *w, const sy_sharding *sharding, int cores); // the string, without quotes

sy_error *sy_read_sharding(sy_span text, sy_sharding *out); // the string of an mhlo.sharding, into a zeroed one
