// The control groups that hold this process, of either version, and the small files in which the kernel describes them.
#pragma once

#include <stdint.h>

// Calls `visit` with the folder of the process's group for a controller, such as "memory", and of each group above it.
// A folder may be visited twice, or not exist. `root` goes before every path that is read; the real one is "".
void sy_cgroups_visit(const char *root, const char *controller, void (*visit)(void *user, const char *folder),
                      void *user);

typedef struct sy_figures {
  char text[8192];
} sy_figures;

void sy_figures_read(const char *folder, const char *name, sy_figures *out); // empty if the file cannot be read
// The number after `label` on the first line that starts with it. A word such as "max", or a negative number, stands
// for no figure.
int64_t sy_figure(const sy_figures *figures, const char *label, int64_t otherwise);
int64_t sy_figure_read(const char *folder, const char *name, int64_t otherwise); // the one that a file starts with
