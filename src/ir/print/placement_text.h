// Writes a placement into a module's text: its label and counts on the module, and XLA's mhlo.sharding on main's
// values.
#pragma once

#include "ir/core/placement.h"
#include "ir/print/writer.h"

// The module's attribute dictionary after a space, if it has one. The ids of the devices are left to the compile
// options, so that the ranks of a group compile the same text whatever each of them calls the devices.
void sy_write_placement(sy_writer *w, const sy_placement *placement);
void sy_write_sharding(sy_writer *w, const sy_sharding *sharding, int cores); // the string, without quotes
