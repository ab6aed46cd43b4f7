// What the runtime's tests share. These end the test program when they fail.
#pragma once

#include "base/pjrt.h"
#include "check.h"
#include "ir/samples.h"
#include "runtime/client/wait.h"

sy_error *try_client(const char *plugin, sy_client **out); // with SYSTOLIC_PLUGIN set to this
sy_client *open_client(const char *plugin);
// Makes the stand-in plugin a copy of the host plugin, and returns its table for the test to change.
PJRT_Api *reset_stand_in(void);
const PJRT_Api *plugin_api(const char *path);
const PJRT_Api *host_api(void);

sy_program *compile(sy_device *device, sy_node *result);                // returns that value, and destroys its module
sy_program *compile_add(sy_device *device, int64_t count, bool donate); // (a, b) -> a + b, which may take over a
sy_buffer *upload(sy_device *device, const sy_type *type, const void *elements);
sy_buffer *upload_filled(sy_device *device, int64_t count, float value);
sy_error *download(const sy_buffer *buffer, void *elements);
bool is_filled(const sy_buffer *buffer, float value);
const char *property(const sy_device *device, const char *name); // "" when absent

void make_scratch_folder(char path[SY_PATH_BYTES]);
void remove_folder(const char *path);
void write_text(const char *path, const char *text);
int count_entries(const char *folder, char first[SY_PATH_BYTES]); // of a disk cache; `first` may be NULL
