#include "runtime/discovery/tpu_rank.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/variable.h"
#include "runtime/discovery/rendezvous.h"
#include "runtime/system/files.h"

enum { ENTRY_BYTES = 288, FIRST_PORT = 8476, TIMEOUT_MS = 10 * 60 * 1000 };

#define BARRIER_OFF "--xla_tpu_use_enhanced_launch_barrier=false"

static int count_entries(const char *list) {
  int count = list != NULL;
  for (; list && *list; list++) count += *list == ',';
  return count;
}

// Copies one entry of a list with commas, if the list is that long.
static bool take_entry(const char *list, long index, char entry[ENTRY_BYTES]) {
  if (!list || index < 0 || index >= count_entries(list)) return false;
  for (; index > 0; index--) list += strcspn(list, ",") + 1;
  (void)snprintf(entry, ENTRY_BYTES, "%.*s", (int)strcspn(list, ","), list);
  return true;
}

static sy_error *set(const char *name, const char *value) { return setenv(name, value, 1) ? sy_out_of_memory() : NULL; }

// Turns off libtpu's launch barrier, which would report a fault because our ranks launch different programs. Importing
// JAX turns the barrier on, so our flag goes last, where it wins.
static sy_error *turn_off_barrier(void) {
  const char *flags = sy_variable("LIBTPU_INIT_ARGS"), *off = flags ? strstr(flags, BARRIER_OFF) : NULL;
  char *all = NULL;
  if (off && strcmp(off, BARRIER_OFF) == 0) return NULL;
  if (asprintf(&all, "%s%s" BARRIER_OFF, flags ? flags : "", flags ? " " : "") < 0) return sy_out_of_memory();
  sy_error *error = set("LIBTPU_INIT_ARGS", all);
  free(all);
  return error;
}

// Under Kubernetes only the name in the slice's list leads to this host.
static sy_error *name_this_host(char name[ENTRY_BYTES]) {
  const char *worker = sy_variable("TPU_WORKER_ID");
  if (worker && take_entry(sy_variable("TPU_WORKER_HOSTNAMES"), strtol(worker, NULL, 10), name)) {
    char *port = strchr(name, ':');
    if (port) *port = 0;
    return NULL;
  }
  return gethostname(name, ENTRY_BYTES) ? sy_file_error("find", "this host's name") : NULL;
}

static size_t address_key(int rank, char key[ENTRY_BYTES]) {
  return (size_t)snprintf(key, ENTRY_BYTES, "tpu_address/%d", rank);
}

static sy_error *exchange_addresses(const sy_rank *self, FILE *list) {
  char name[ENTRY_BYTES], key[ENTRY_BYTES], own[ENTRY_BYTES + 16];
  SY_TRY(name_this_host(name));
  int length = snprintf(own, sizeof own, "%s:%ld", name, (long)FIRST_PORT + self->local_rank);
  SY_TRY(sy_rendezvous_put(key, address_key(self->rank, key), own, (size_t)length));
  for (int rank = 0; rank < self->size; rank++) {
    char *address = NULL;
    SY_TRY(sy_rendezvous_get(key, address_key(rank, key), TIMEOUT_MS, &address, &(size_t){0}));
    (void)fprintf(list, "%s%s", rank ? "," : "", address);
    free(address);
  }
  return NULL;
}

// Gives TorchTPU's list of addresses a value if it has none.
static sy_error *find_addresses(const sy_rank *self) {
  if (sy_variable("TORCH_TPU_SLICEBUILDER_ADDRESSES")) return NULL;
  char *text = NULL;
  size_t length = 0;
  FILE *list = open_memstream(&text, &length);
  if (!list) return sy_out_of_memory();
  sy_error *error = self->hosts > 1 ? exchange_addresses(self, list) : NULL;
  for (int rank = 0; self->hosts == 1 && rank < self->size; rank++) {
    (void)fprintf(list, "%slocalhost:%d", rank ? "," : "", FIRST_PORT + rank);
  }
  if (fclose(list) != 0 && !error) error = sy_out_of_memory();
  if (!error) error = set("TORCH_TPU_SLICEBUILDER_ADDRESSES", text);
  free(text);
  return error;
}

// One visible chip was picked for this rank by whoever started it, and a list is shared by the host's ranks.
static sy_error *choose_chip(const sy_rank *self, char chip[ENTRY_BYTES]) {
  const char *visible = sy_variable("TPU_VISIBLE_CHIPS");
  if (!visible) visible = sy_variable("TPU_VISIBLE_DEVICES");
  (void)snprintf(chip, ENTRY_BYTES, "%d", self->local_rank);
  int count = count_entries(visible), ranks = self->size / self->hosts;
  if (count == 0) return NULL;
  if ((count == 1 || count >= ranks) && take_entry(visible, count == 1 ? 0 : self->local_rank, chip)) return NULL;
  return sy_errorf(SY_FAILED_PRECONDITION,
                   "TPU_VISIBLE_CHIPS or TPU_VISIBLE_DEVICES lists %d chips for this host's %d ranks: list one for "
                   "each, or start fewer ranks",
                   count, ranks);
}

// A job on a part of a host takes the first chips, but nothing tells how those are wired before they are opened, and
// libtpu may wait for ever if they form no mesh. So the first rank says beforehand what to do in that case.
static void warn_of_partial_host(const sy_tpu_host *host, const sy_rank *self, const char *topology) {
  int ranks = self->size / self->hosts;
  if (self->local_rank || ranks >= host->ranks || sy_variable("TPU_VISIBLE_CHIPS") ||
      sy_variable("TPU_VISIBLE_DEVICES"))
    return;
  (void)fprintf(
      stderr,
      "systolic: opening the first %d of this host's %d TPU devices as the mesh %s. If that fails or hangs, they "
      "are wired otherwise: list neighbours in TPU_VISIBLE_CHIPS, or use all %d\n",
      ranks, host->ranks, topology, host->ranks);
}

sy_error *sy_claim_tpu_for_rank(const sy_tpu_host *host) {
  sy_rank self;
  if (!sy_rank_read(&self)) return NULL;
  char topology[SY_TOPOLOGY_BYTES], address[ENTRY_BYTES], chip[ENTRY_BYTES];
  // Launchers other than torchrun need not say how many ranks a host has. Those that list the addresses may have many.
  bool unknown = !sy_variable("LOCAL_WORLD_SIZE") && sy_variable("TORCH_TPU_SLICEBUILDER_ADDRESSES");
  if (unknown) self.hosts = (int)sy_ceil_div(self.size, host->ranks);
  SY_TRY(sy_tpu_topology(host, self.size, self.hosts, topology));
  SY_TRY(find_addresses(&self));
  const char *addresses = sy_variable("TORCH_TPU_SLICEBUILDER_ADDRESSES");
  if (count_entries(addresses) != self.size || !take_entry(addresses, self.rank, address) || !strchr(address, ':')) {
    return sy_errorf(SY_FAILED_PRECONDITION,
                     "TORCH_TPU_SLICEBUILDER_ADDRESSES must have a host:port for each of the %d ranks, or be unset",
                     self.size);
  }
  SY_TRY(choose_chip(&self, chip));
  warn_of_partial_host(host, &self, topology);
  const char *alone = count_entries(topology) == 4 ? "1,1,1,1" : "1,1,1";
  const char *settings[][2] = {
      {"CLOUD_TPU_TASK_ID", sy_variable("RANK")},
      {"TPU_VISIBLE_DEVICES", chip},
      {"TPU_VISIBLE_CHIPS", chip},
      {"TPU_PROCESS_BOUNDS", topology},
      {"TPU_HOST_BOUNDS", topology},
      {"TPU_CHIPS_PER_PROCESS_BOUNDS", alone},
      {"TPU_CHIPS_PER_HOST_BOUNDS", alone},
      {"TPU_PROCESS_ADDRESSES", addresses},
      {"TPU_PROCESS_PORT", strrchr(address, ':') + 1},
      {"ALLOW_MULTIPLE_LIBTPU_LOAD", "1"},
  };
  for (int i = 0; i < SY_COUNT(settings); i++) SY_TRY(set(settings[i][0], settings[i][1]));
  return turn_off_barrier();
}
