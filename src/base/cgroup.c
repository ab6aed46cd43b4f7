#include "base/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
  char path[PATH_MAX];
  return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

void sy_figures_read(const char *folder, const char *name, sy_figures *out) {
  FILE *file = open_in(folder, name);
  out->text[file ? fread(out->text, 1, sizeof out->text - 1, file) : 0] = 0;
  if (file) (void)fclose(file);
}

int64_t sy_figure(const sy_figures *figures, const char *label, int64_t otherwise) {
  const char *line = figures->text;
  while (strncmp(line, label, strlen(label)) != 0) {
    line = strchr(line, '\n');
    if (!line++) return otherwise;
  }
  char *end;
  int64_t number = strtoll(line + strlen(label), &end, 10);
  return end > line + strlen(label) && number >= 0 ? number : otherwise;
}

int64_t sy_figure_read(const char *folder, const char *name, int64_t otherwise) {
  sy_figures figures;
  sy_figures_read(folder, name, &figures);
  return sy_figure(&figures, "", otherwise);
}

typedef struct search {
  const char *root, *controller;
  void (*visit)(void *user, const char *folder);
  void *user;
  char groups[2][PATH_MAX]; // by version, with no slash at the end
} search;

enum { VERSION_1, VERSION_2 };

// Whether a list with commas has the word.
static bool lists(const char *list, const char *word) {
  size_t length = strlen(word);
  for (const char *at = list; (at = strstr(at, word)); at += length) {
    if ((at == list || at[-1] == ',') && (at[length] == ',' || !at[length])) return true;
  }
  return false;
}

// Each line is number:controllers:path, and that of version 2 names no controller.
static void read_groups(search *s) {
  FILE *file = open_in(s->root, "proc/self/cgroup");
  if (!file) return;
  for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
    char *rest = line;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
    if (!path || (*controllers && !lists(controllers, s->controller)) || strcmp(path, "/") == 0) continue;
    (void)snprintf(s->groups[*controllers ? VERSION_1 : VERSION_2], PATH_MAX, "%s", path);
  }
  (void)fclose(file);
}

static void climb(const search *s, const char *mount, const char *group) {
  char folder[PATH_MAX];
  if (snprintf(folder, sizeof folder, "%s%s%s/", s->root, mount, group) >= PATH_MAX) return;
  for (char *slash; (slash = strrchr(folder + strlen(s->root) + strlen(mount), '/'));) {
    *slash = 0;
    s->visit(s->user, folder);
  }
}

// The kernel writes a space in a path as \040.
static void unescape(char *path) {
  const char *from = path;
  for (; *from; path++) {
    bool escaped = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;
    *path = (char)(escaped ? (from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0') : from[0]);
    from += escaped ? 4 : 1;
  }
  *path = 0;
}

// A line of mountinfo has the group at the top of a mount as its fourth field and the mount's folder as its fifth, and
// ends with " - type source options". A container often mounts its own group as the top.
static void climb_mount(const search *s, char *line, const char *const usual[2]) {
  char *tail = strstr(line, " - cgroup"), *fields[5], *ending[5];
  if (!tail) return;
  *tail++ = 0;
  for (int i = 0; i < 5; i++) {
    fields[i] = strsep(&line, " ");
    ending[i] = strsep(&tail, " \n");
  }
  if (!fields[4] || !ending[3]) return;
  int version = strcmp(ending[1], "cgroup2") == 0 ? VERSION_2 : VERSION_1;
  if (version == VERSION_1 && !lists(ending[3], s->controller)) return;
  char *top = fields[3], *mount = fields[4];
  unescape(top);
  unescape(mount);
  size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
  const char *group = s->groups[version];
  if (length == 0 && strcmp(mount, usual[version]) == 0) return;
  if (strncmp(group, top, length) == 0 && (group[length] == '/' || !group[length])) climb(s, mount, group + length);
}

// The usual folders are tried whatever the list of mounts says, since a sandbox may give an incomplete list.
void sy_cgroups_visit(const char *root, const char *controller, void (*visit)(void *user, const char *folder),
                      void *user) {
  search s = {.root = root, .controller = controller, .visit = visit, .user = user};
  read_groups(&s);
  char own[64];
  (void)snprintf(own, sizeof own, "/sys/fs/cgroup/%s", controller);
  const char *const usual[] = {[VERSION_1] = own, [VERSION_2] = "/sys/fs/cgroup"};
  for (int version = VERSION_1; version <= VERSION_2; version++) climb(&s, usual[version], s.groups[version]);
  FILE *mounts = open_in(root, "proc/self/mountinfo");
  if (!mounts) return;
  for (char line[2 * PATH_MAX]; fgets(line, sizeof line, mounts);) climb_mount(&s, line, usual);
  (void)fclose(mounts);
}
