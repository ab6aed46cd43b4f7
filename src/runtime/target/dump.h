// Writes programs to the folder that SYSTOLIC_DUMP names, as <pid>-<serial>-<label>.mlir.
#pragma once

#include "runtime/target/options.h"

bool sy_is_dumping(void);

// Does nothing unless the variable is set. Options that are not NULL go beside the text, in a file that ends in
// .options.pb.
sy_error *sy_dump_program(const char *label, const char *text, size_t length, const sy_proto *options);
