#include "runtime/discovery/tpu_host.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/variable.h"
#include "runtime/system/files.h"

enum { GOOGLE_PCI_VENDOR = 0x1ae0, AXES = SY_MESH_AXES, LONGEST_AXIS = 1024 };

static long read_pci_id(const char *function, const char *name) {
  char path[SY_PATH_BYTES], line[16];
  FILE *file = sy_format_path(path, "%s/%s", function, name) ? fopen(path, "re") : NULL;
  if (!file) return -1;
  long id = fgets(line, sizeof line, file) ? strtol(line, NULL, 16) : -1;
  (void)fclose(file);
  return id;
}

static const sy_chip *chip_at(const char *function) {
  long id = read_pci_id(function, "vendor") == GOOGLE_PCI_VENDOR ? read_pci_id(function, "device") : -1;
  for (int i = 0; i < SY_CHIP_COUNT; i++) {
    if (sy_chips[i].pci_id == id) return &sy_chips[i];
  }
  return NULL;
}

static bool read_link(const char *folder, const char *name, char target[SY_PATH_BYTES]) {
  char path[SY_PATH_BYTES];
  ssize_t length = sy_format_path(path, "%s/%s", folder, name) ? readlink(path, target, SY_PATH_BYTES - 1) : -1;
  target[sy_max64(length, 0)] = 0;
  return length > 0;
}

static bool has_vfio_node(const sy_search *search, const char *function) {
  char group[SY_PATH_BYTES], node[SY_PATH_BYTES];
  const char *number = read_link(function, "iommu_group", group) ? strrchr(group, '/') : NULL;
  return number && sy_format_path(node, "%s/dev/vfio%s", sy_search_root(search), number) && access(node, F_OK) == 0;
}

// A container sees every chip of its host, but has VFIO nodes only for its own. Older chips have none at all.
sy_tpu_host sy_tpu_host_find(const sy_search *search) {
  char folder[SY_PATH_BYTES], function[SY_PATH_BYTES];
  sy_tpu_host host = {0};
  DIR *entries = sy_format_path(folder, "%s/sys/bus/pci/devices", sy_search_root(search)) ? opendir(folder) : NULL;
  if (!entries) return host;
  int with_node = 0;
  for (const struct dirent *entry; (entry = readdir(entries));) {
    const sy_chip *chip = sy_format_path(function, "%s/%s", folder, entry->d_name) ? chip_at(function) : NULL;
    if (!chip) continue;
    host.chip = chip;
    host.ranks++;
    with_node += has_vfio_node(search, function);
  }
  closedir(entries);
  if (with_node) host.ranks = with_node;
  return host;
}

// Reads "x,y,z" or "x,y,z,cores". Those that are left out are 1.
static bool read_bounds(const char *text, int64_t bounds[AXES + 1]) {
  bounds[AXES] = 1;
  for (int i = 0; text && i <= AXES; i++) {
    char *end = NULL;
    bounds[i] = strtol(text, &end, 10);
    if (bounds[i] < 1 || bounds[i] > LONGEST_AXIS) return false;
    if (*end != ',') return !*end && i >= AXES - 1;
    text = end + 1;
  }
  return false;
}

static bool mesh_of_variables(const sy_chip *chip, int ranks, int64_t mesh[AXES + 1]) {
  int64_t hosts[AXES + 1];
  if (!read_bounds(sy_variable("TPU_HOST_BOUNDS"), hosts)) return false;
  if (!read_bounds(sy_variable("TPU_CHIPS_PER_HOST_BOUNDS"), mesh)) return false;
  for (int i = 0; i < AXES; i++) mesh[i] *= hosts[i];
  return sy_product(AXES, mesh) * chip->ranks == ranks;
}

sy_error *sy_tpu_topology(const sy_tpu_host *host, int ranks, int hosts, char out[SY_TOPOLOGY_BYTES]) {
  const sy_chip *chip = host->chip;
  if (ranks < 1 || ranks % hosts || ranks / hosts > host->ranks) {
    return sy_errorf(SY_INVALID, "%d ranks do not fit %d host%s with room for %d on TPU %s", ranks, hosts,
                     hosts == 1 ? "" : "s", host->ranks, chip->name);
  }
  int64_t mesh[AXES + 1];
  const char *named = sy_variable("TORCH_TPU_TOPOLOGY");
  if (named) {
    if (!read_bounds(named, mesh) || sy_product(AXES + 1, mesh) != ranks) {
      return sy_errorf(SY_INVALID, "TORCH_TPU_TOPOLOGY=%s is not a mesh of %d ranks, like 2,4,1 for 8", named, ranks);
    }
  } else if (!mesh_of_variables(chip, ranks, mesh) && !sy_chip_mesh(chip, ranks, mesh)) {
    return sy_errorf(SY_INVALID,
                     "no slice of TPU %s with %d ranks is known: use all %d of each host, or give its mesh in "
                     "TORCH_TPU_TOPOLOGY",
                     chip->name, ranks, host->ranks);
  }
  int length = snprintf(out, SY_TOPOLOGY_BYTES, "%d,%d,%d", (int)mesh[0], (int)mesh[1], (int)mesh[2]);
  int cores = ranks / (int)sy_product(AXES, mesh);
  if (chip->ranks > 1 || cores > 1) (void)snprintf(out + length, SY_TOPOLOGY_BYTES - (size_t)length, ",%d", cores);
  return NULL;
}

static bool is_chip_node(const char *path) {
  static const char *const prefixes[] = {"/dev/accel", "/dev/vfio/"};
  for (int i = 0; i < SY_COUNT(prefixes); i++) {
    size_t length = strlen(prefixes[i]);
    if (strncmp(path, prefixes[i], length) == 0 && path[length] >= '0' && path[length] <= '9') return true;
  }
  return false;
}

static bool holds_a_chip(const char *processes, const char *process) {
  char folder[SY_PATH_BYTES], target[SY_PATH_BYTES];
  DIR *files = sy_format_path(folder, "%s/%s/fd", processes, process) ? opendir(folder) : NULL;
  if (!files) return false;
  bool holds = false;
  for (const struct dirent *file = readdir(files); file && !holds; file = readdir(files)) {
    holds = read_link(folder, file->d_name, target) && is_chip_node(target);
  }
  closedir(files);
  return holds;
}

// Lists the other processes that have a chip open, as far as this user may see them.
static void list_holders(const sy_search *search, char *list, size_t room) {
  char folder[SY_PATH_BYTES];
  DIR *processes = sy_format_path(folder, "%s/proc", sy_search_root(search)) ? opendir(folder) : NULL;
  if (!processes) return;
  size_t used = 0;
  for (const struct dirent *process = readdir(processes); process && used < room; process = readdir(processes)) {
    long id = strtol(process->d_name, NULL, 10);
    if (id <= 0 || id == getpid() || !holds_a_chip(folder, process->d_name)) continue;
    used += (size_t)snprintf(list + used, room - used, "%s%ld", used ? ", " : "", id);
  }
  closedir(processes);
}

sy_error *sy_tpu_advise(const sy_search *search, sy_error *error) {
  if (!error) return NULL;
  char holders[160] = "";
  list_holders(search, holders, sizeof holders);
  sy_error *advised =
      sy_errorf(sy_error_code(error),
                "%s\nA chip serves one process at a time%s%s. End that process, choose free chips with "
                "TPU_VISIBLE_CHIPS, or set SYSTOLIC_PLUGIN=host to use the CPU. In a container, pass it those devices",
                sy_error_message(error),
                *holders ? ", and /dev/vfio or /dev/accel is open in process "
                         : "; `sudo lsof /dev/vfio/* /dev/accel*` shows whether another has it",
                holders);
  sy_error_release(error);
  return advised;
}
