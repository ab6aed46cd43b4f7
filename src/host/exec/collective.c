#include "host/exec/collective.h"

static int64_t piece_bytes(const sy_exchange_step *e, int64_t member) {
  return sy_max64(0, sy_min64(e->piece, e->total - member * e->piece));
}

void sy_run_exchange(const sy_machine *machine, const void *params, char *const *operands) {
  (void)machine;
  const sy_exchange_step *e = params;
  sy_peers *peers = (sy_peers *)operands[2];
  int64_t place = 0;
  while (e->rows.v[place] != peers->device) place++;
  int64_t own = place % e->rows.columns;
  const int64_t *members = e->rows.v + place - own;
  sy_parcel parcels[2 * SY_MAX_REPLICAS];
  int count = 0;
  for (int64_t p = 0; p < e->rows.columns; p++) {
    if (members[p] < 0) {
      memset(operands[0] + p * e->piece, 0, (size_t)e->piece);
      continue;
    }
    int64_t sent = piece_bytes(e, e->scatters ? p : own), taken = piece_bytes(e, e->scatters ? own : p);
    char *from = operands[1] + (e->scatters && sent ? p * e->piece : 0);
    char *to = operands[0] + (e->scatters || taken ? p * e->piece : 0);
    if (e->scatters) memset(to + taken, 0, (size_t)(e->piece - taken));
    if (p == own) memcpy(to, from, (size_t)taken);
    if (p != own && taken) parcels[count++] = (sy_parcel){(int)members[p], false, to, taken};
    if (p != own && sent) parcels[count++] = (sy_parcel){(int)members[p], true, from, sent};
  }
  peers->exchange(peers, count, parcels);
}

void sy_run_permute(const sy_machine *machine, const void *params, char *const *operands) {
  (void)machine;
  const sy_exchange_step *e = params;
  sy_peers *peers = (sy_peers *)operands[2];
  sy_parcel parcels[SY_MAX_REPLICAS];
  int count = 0;
  bool is_target = false;
  for (const int64_t *pair = e->rows.v; pair < e->rows.v + 2 * e->rows.rows; pair += 2) {
    bool sends = pair[0] == peers->device, takes = pair[1] == peers->device;
    if (sends && takes) memcpy(operands[0], operands[1], (size_t)e->total);
    if (sends != takes) parcels[count++] = (sy_parcel){(int)pair[sends], sends, operands[sends], e->total};
    is_target |= takes;
  }
  if (!is_target) memset(operands[0], 0, (size_t)e->total);
  peers->exchange(peers, count, parcels);
}

void sy_run_device_lookup(const sy_machine *machine, const void *params, char *const *operands) {
  (void)machine;
  *(uint32_t *)operands[0] = ((const uint32_t *)params)[((const sy_peers *)operands[1])->device];
}
