#include "host/pjrt/packed.h"

#include <stdlib.h>

// When memory is scarce, nothing is packed for this many launches. Asking the system is too slow to do on each.
enum { PAUSE = 256 };

// One packed form of a weight, which is identified by the weight's offset in its buffer and by the packed layout.
typedef struct sy_packed_weight {
  struct sy_packed_weight *next; // of the same buffer
  int64_t offset;
  uint64_t layout;
  uint64_t last_use;                      // by the client's count of launches
  sy_heap_extent *extent;                 // NULL unless the packed form is kept
  struct sy_packed_weight *older, *newer; // among those that are kept
} sy_packed_weight;

static void unlink_weight(sy_packed_weights *all, const sy_packed_weight *w) {
  *(w->older ? &w->older->newer : &all->oldest) = w->newer;
  *(w->newer ? &w->newer->older : &all->newest) = w->older;
}

static void link_as_newest(sy_packed_weights *all, sy_packed_weight *w) {
  w->older = all->newest;
  w->newer = NULL;
  *(w->older ? &w->older->newer : &all->oldest) = w;
  all->newest = w;
}

static void release(PJRT_Client *client, sy_packed_weight *w) {
  if (!w->extent) return;
  unlink_weight(&client->packed, w);
  client->packed.bytes -= w->extent->bytes;
  sy_heap_free(&client->stream.heap, w->extent, sy_stream_completed(&client->stream));
  w->extent = NULL;
}

// Gives the weight memory if the budget and the system have room for it.
static void allocate(PJRT_Client *client, sy_packed_weight *w, int64_t bytes) {
  enum { SCARCE_SHARE = 8 }; // memory is scarce once no more than this part of it is free
  sy_packed_weights *all = &client->packed;
  sy_heap *heap = &client->stream.heap;
  const int64_t room = client->settings.packed_memory - bytes;
  while (room >= 0 && all->bytes > room && all->oldest->last_use < w->last_use) release(client, all->oldest);
  if (all->bytes > room || client->launches < all->paused_until) return;
  const int64_t limit = sy_heap_limit(heap);
  const bool scarce = sy_min64(limit - heap->in_use, sy_system_memory_available()) - bytes < limit / SCARCE_SHARE;
  w->extent = scarce ? NULL : sy_heap_allocate(heap, bytes, sy_stream_completed(&client->stream));
  if (!w->extent) {
    all->paused_until = client->launches + PAUSE;
    return;
  }
  all->bytes += w->extent->bytes;
  link_as_newest(all, w);
}

// Returns the buffer's record of this packing. The first call only creates that record, and returns NULL.
static sy_packed_weight *find(PJRT_Buffer *buffer, const sy_packing *packing, uint64_t now) {
  for (sy_packed_weight *w = buffer->packed; w; w = w->next) {
    if (w->offset == packing->offset && w->layout == packing->product->packed_layout) return w;
  }
  sy_packed_weight *seen = malloc(sizeof *seen);
  if (!seen) return NULL;
  *seen = (sy_packed_weight){buffer->packed, packing->offset, packing->product->packed_layout, .last_use = now};
  buffer->packed = seen;
  return NULL;
}

void sy_find_packed_weights(PJRT_Client *client, const sy_plan *plan, PJRT_Buffer *const *arguments, uint64_t job,
                            char **packed, char **to_make) {
  const uint64_t now = ++client->launches;
  for (int i = 0; i < plan->npackings; i++) {
    const sy_packing *packing = &plan->packings[i];
    sy_packed_weight *w = find(arguments[packing->param], packing, now);
    packed[i] = to_make[i] = NULL;
    if (!w) continue;
    const bool kept = w->extent;
    if (!kept && w->last_use < now) allocate(client, w, (int64_t)packing->product->packed_bytes);
    w->last_use = now;
    if (!w->extent) continue;
    unlink_weight(&client->packed, w);
    link_as_newest(&client->packed, w);
    w->extent->fence = job;
    packed[i] = w->extent->data;
    if (!kept) to_make[i] = packed[i];
  }
}

void sy_forget_packed_weights(PJRT_Buffer *buffer) {
  for (sy_packed_weight *w; (w = buffer->packed); free(w)) {
    buffer->packed = w->next;
    release(buffer->device->client, w);
  }
}

void sy_release_packed_weights(PJRT_Client *client) {
  while (client->packed.oldest) release(client, client->packed.oldest);
}

sy_heap_extent *sy_client_allocate(PJRT_Client *client, int64_t bytes) {
  sy_stream *stream = &client->stream;
  sy_heap_extent *extent = sy_heap_allocate(&stream->heap, bytes, sy_stream_completed(stream));
  if (extent || !client->packed.oldest) return extent;
  sy_release_packed_weights(client);
  client->packed.paused_until = client->launches + PAUSE;
  return sy_heap_allocate(&stream->heap, bytes, sy_stream_completed(stream));
}
