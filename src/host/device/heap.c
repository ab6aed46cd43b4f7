#include "host/device/heap.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

enum { LINE = 64, SMALL = 128 << 10, PAGE = 2 << 20, LONGEST_SEARCH = 32 };

static const int64_t modest_zone = INT64_C(16) << 20, large_zone = INT64_C(1) << 34;
// Free pages are kept up to the larger of this and a quarter of what is in use, and within an eighth of the limit.
static const int64_t cache_floor = INT64_C(512) << 20;
// Rather than grow past the peak use by more than this and a sixteenth, the heap gives free pages back.
static const int64_t growth_slack = INT64_C(32) << 20;

// A page is PROMISED from when it is handed out until it is seen to be resident. The system still counts it as free.
typedef enum page_state { ABSENT, PROMISED, PRESENT } page_state;

typedef struct sy_zone {
  struct sy_zone *next;
  sy_bins *bins;
  sy_heap_extent *first;
  char *base;
  int64_t mapped;
  int64_t touched; // no page from this one on has ever been resident
  uint8_t pages[]; // each is a page_state
} zone;

static int bin_of(int64_t bytes) { return 63 - __builtin_clzll((uint64_t)bytes); }

static void enlist(sy_heap_extent *extent) {
  sy_bins *bins = extent->zone->bins;
  int bin = bin_of(extent->bytes);
  extent->free = true;
  extent->previous = NULL;
  extent->next = bins->lists[bin];
  if (extent->next) extent->next->previous = extent;
  bins->lists[bin] = extent;
  bins->filled |= UINT64_C(1) << bin;
}

static void delist(sy_heap_extent *extent) {
  sy_bins *bins = extent->zone->bins;
  int bin = bin_of(extent->bytes);
  extent->free = false;
  *(extent->previous ? &extent->previous->next : &bins->lists[bin]) = extent->next;
  if (extent->next) extent->next->previous = extent->previous;
  if (!bins->lists[bin]) bins->filled &= ~(UINT64_C(1) << bin);
}

static sy_heap_extent *new_record(sy_heap *heap) {
  sy_heap_extent *record = heap->spare;
  if (!record) return malloc(sizeof *record);
  heap->spare = record->next;
  return record;
}

// Aligned to a page. It fails unless the reserve could be mapped too.
static char *map_pages(int64_t bytes) {
  char *mapping = mmap(NULL, (size_t)(bytes + SY_MEMORY_RESERVE), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return NULL;
  size_t skipped = -(uintptr_t)mapping & (PAGE - 1);
  char *base = mapping + skipped;
  if (skipped) munmap(mapping, skipped);
  munmap(base + bytes, SY_MEMORY_RESERVE - skipped);
  madvise(base, (size_t)bytes, MADV_HUGEPAGE);
  madvise(base, (size_t)bytes, MADV_DONTFORK); // a child cannot use it, and the parent would copy each page it wrote
  return base;
}

static sy_heap_extent *add_zone(sy_heap *heap, sy_bins *bins, int64_t bytes) {
  bytes = sy_round_up(bytes, PAGE);
  char *base = map_pages(bytes);
  if (!base) return NULL;
  zone *added = calloc(1, sizeof *added + (size_t)(bytes / PAGE));
  sy_heap_extent *whole = added ? new_record(heap) : NULL;
  if (!whole) {
    free(added);
    munmap(base, (size_t)bytes);
    return NULL;
  }
  *added = (zone){heap->zones, bins, whole, base, bytes, 0};
  heap->zones = added;
  *whole = (sy_heap_extent){.data = base, .bytes = bytes, .zone = added};
  enlist(whole);
  return whole;
}

static void destroy_zone(zone *z) {
  char *start = z->base; // of the present run of mapped extents
  for (sy_heap_extent *e = z->first, *after; e; e = after) {
    after = e->after;
    char *end = e->data + e->bytes;
    if (e->unmapped) start = end;
    if (end > start && (!after || after->unmapped)) munmap(start, (size_t)(end - start));
    free(e);
  }
  free(z);
}

static const int64_t modest_cache = 64 << 20; // of free pages, where addresses are scarce

static void note_address_limit(sy_heap *heap) {
  int64_t limit = sy_address_limit();
  heap->addresses = limit < INT64_MAX ? limit : 0;
}

// One large zone lets all free memory join. Where addresses are limited the rest of the process needs them too, so a
// zone holds only a few arrays of the size at hand.
static sy_heap_extent *grow(sy_heap *heap, sy_bins *bins, int64_t bytes) {
  note_address_limit(heap);
  sy_heap_extent *extent =
      bytes >= SMALL && !heap->addresses ? add_zone(heap, bins, sy_max64(bytes, large_zone)) : NULL;
  if (!extent) extent = add_zone(heap, bins, bytes < SMALL ? modest_zone : sy_round_up(modest_zone, bytes));
  return extent ? extent : add_zone(heap, bins, bytes);
}

// Leaves the first `bytes` to an extent that is in no bin, and gives the rest, or NULL without memory.
static sy_heap_extent *split(sy_heap *heap, sy_heap_extent *extent, int64_t bytes) {
  sy_heap_extent *rest = new_record(heap);
  if (!rest) return NULL;
  *rest = *extent;
  rest->data += bytes;
  rest->bytes -= bytes;
  rest->before = extent;
  if (rest->after) rest->after->before = rest;
  extent->after = rest;
  extent->bytes = bytes;
  return rest;
}

// Takes the first `bytes` of a free extent out of the bins.
static bool take(sy_heap *heap, sy_heap_extent *extent, int64_t bytes) {
  delist(extent);
  if (extent->bytes == bytes) return true;
  sy_heap_extent *rest = split(heap, extent, bytes);
  enlist(rest ? rest : extent);
  return rest != NULL;
}

static sy_heap_extent *best_fit(const sy_bins *bins, int64_t bytes) {
  for (uint64_t left = bins->filled >> bin_of(bytes) << bin_of(bytes); left; left &= left - 1) {
    sy_heap_extent *best = NULL;
    int looked = 0;
    for (sy_heap_extent *e = bins->lists[__builtin_ctzll(left)]; e && looked < LONGEST_SEARCH; e = e->next, looked++) {
      if (e->bytes == bytes) return e;
      if (e->bytes > bytes && (!best || e->bytes < best->bytes)) best = e;
    }
    if (best) return best;
  }
  return NULL;
}

// Gives free pages back to the system. It starts at the end of the extent, which would be handed out last.
static void release_pages(sy_heap *heap, const sy_heap_extent *extent, int64_t target) {
  zone *z = extent->zone;
  int64_t first = sy_ceil_div(extent->data - z->base, PAGE);
  int64_t end = sy_min64((extent->data + extent->bytes - z->base) / PAGE, z->touched);
  int64_t page = end, before = heap->resident;
  for (; page > first && heap->resident > target; page--) {
    if (z->pages[page - 1] != ABSENT) heap->resident -= PAGE;
    z->pages[page - 1] = ABSENT;
  }
  if (heap->resident < before) madvise(z->base + page * PAGE, (size_t)((end - page) * PAGE), MADV_DONTNEED);
}

static void release_down_to(sy_heap *heap, int64_t target, uint64_t completed) {
  for (int bin = SY_HEAP_BINS - 1; bin >= bin_of(PAGE) && heap->resident > target; bin--) {
    const sy_heap_extent *lists[] = {heap->large.lists[bin], heap->small.lists[bin]};
    for (int i = 0; i < SY_COUNT(lists); i++) {
      for (const sy_heap_extent *e = lists[i]; e; e = e->next) {
        if (e->fence <= completed) release_pages(heap, e, target);
      }
    }
  }
}

// Unmaps the whole pages of a free extent. None of them may be resident.
static void unmap_pages(sy_heap *heap, sy_heap_extent *extent) {
  int64_t head = (int64_t)(-(uintptr_t)extent->data & (PAGE - 1)), bytes = (extent->bytes - head) / PAGE * PAGE;
  if (bytes <= 0) return;
  if (head) {
    if (!take(heap, extent, head)) return;
    enlist(extent);
    extent = extent->after;
  }
  if (!take(heap, extent, bytes)) return;
  extent->unmapped = munmap(extent->data, (size_t)bytes) == 0;
  if (extent->unmapped) extent->zone->mapped -= bytes;
  if (!extent->unmapped) enlist(extent);
}

// Gives back all free pages, and their addresses too.
static void unmap_free(sy_heap *heap, uint64_t completed) {
  release_down_to(heap, 0, completed);
  for (zone **link = &heap->zones; *link;) {
    zone *z = *link;
    for (sy_heap_extent *e = z->first; e; e = e->after) {
      if (e->free && e->fence <= completed) unmap_pages(heap, e);
    }
    if (z->mapped) {
      link = &z->next;
    } else {
      *link = z->next;
      destroy_zone(z);
    }
  }
}

static void make_resident(sy_heap *heap, const sy_heap_extent *extent, uint64_t completed) {
  zone *z = extent->zone;
  int64_t before = heap->resident, end = sy_ceil_div(extent->data + extent->bytes - z->base, PAGE);
  for (int64_t page = (extent->data - z->base) / PAGE; page < end; page++) {
    if (z->pages[page] != ABSENT) continue;
    heap->resident += PAGE;
    z->pages[page] = PROMISED;
  }
  if (heap->resident == before) return;
  z->touched = sy_max64(z->touched, end);
  release_down_to(heap, heap->peak_in_use + heap->peak_in_use / 16 + growth_slack, completed);
  heap->peak_resident = sy_max64(heap->peak_resident, heap->resident);
}

// The bytes of promised pages that no work has written to yet.
static int64_t unwritten(const sy_heap *heap) {
  enum { LEAST_SYSTEM_PAGE = 4096 };
  int64_t bytes = 0, each = sysconf(_SC_PAGESIZE);
  for (zone *z = heap->zones; z; z = z->next) {
    for (int64_t page = 0; page < z->touched; page++) {
      unsigned char in_memory[PAGE / LEAST_SYSTEM_PAGE];
      if (z->pages[page] != PROMISED || mincore(z->base + page * PAGE, PAGE, in_memory) != 0) continue;
      int64_t before = bytes;
      for (int64_t i = 0; i < PAGE / each; i++) bytes += in_memory[i] & 1 ? 0 : each;
      if (bytes == before) z->pages[page] = PRESENT;
    }
  }
  return bytes;
}

// Others take memory between two surveys, so the scarcer it is, the sooner the next one comes.
static void renew_allowance(sy_heap *heap, int64_t growth) {
  enum { LEAST_STEP = 8 << 20, LARGEST_STEP = 128 << 20, STEPS = 64, BYTES_PER_TABLE_BYTE = 512 };
  int64_t promised = unwritten(heap);
  sy_memory_survey survey = heap->survey();
  int64_t room = survey.available - promised - SY_MEMORY_RESERVE - growth / BYTES_PER_TABLE_BYTE;
  int64_t step = sy_min64(sy_max64((room - growth) / STEPS, LEAST_STEP), LARGEST_STEP);
  heap->limit = survey.total;
  heap->allowance = sy_min64(room, growth + step);
  note_address_limit(heap);
}

// The system never refuses a page: it kills a process instead. So the heap asks before it grows.
static bool may_take(sy_heap *heap, const sy_heap_extent *extent, int64_t bytes) {
  const zone *z = extent->zone;
  int64_t growth = 0, end = sy_ceil_div(extent->data + bytes - z->base, PAGE);
  for (int64_t page = (extent->data - z->base) / PAGE; page < end; page++)
    growth += z->pages[page] == ABSENT ? PAGE : 0;
  if (!heap->survey || !growth) return true;
  if (growth > heap->allowance) renew_allowance(heap, growth);
  bool fits = growth <= heap->allowance && bytes <= heap->limit - heap->in_use;
  heap->allowance = fits ? heap->allowance - growth : 0;
  return fits;
}

// Free pages that are of no use to this array are given back before it is refused.
static sy_heap_extent *find_room(sy_heap *heap, int64_t bytes, uint64_t completed) {
  sy_bins *bins = bytes < SMALL ? &heap->small : &heap->large;
  sy_heap_extent *extent = best_fit(bins, bytes);
  if (!extent) extent = grow(heap, bins, bytes);
  if (!extent) {
    unmap_free(heap, completed);
    extent = grow(heap, bins, bytes);
  }
  if (!extent || may_take(heap, extent, bytes)) return extent;
  release_down_to(heap, 0, completed);
  return may_take(heap, extent, bytes) ? extent : NULL;
}

sy_heap_extent *sy_heap_allocate(sy_heap *heap, int64_t bytes, uint64_t completed) {
  if (bytes > heap->limit - heap->in_use && heap->survey) renew_allowance(heap, 0); // the limit may have been raised
  if (bytes > heap->limit - heap->in_use) return NULL;
  bytes = sy_round_up(sy_max64(bytes, 1), LINE);
  sy_heap_extent *extent = find_room(heap, bytes, completed);
  if (!extent || !take(heap, extent, bytes)) return NULL;
  heap->in_use += bytes;
  heap->peak_in_use = sy_max64(heap->peak_in_use, heap->in_use);
  make_resident(heap, extent, completed);
  return extent;
}

static void absorb_next(sy_heap *heap, sy_heap_extent *extent) {
  sy_heap_extent *gone = extent->after;
  extent->bytes += gone->bytes;
  if (gone->fence > extent->fence) extent->fence = gone->fence;
  extent->after = gone->after;
  if (extent->after) extent->after->before = extent;
  gone->next = heap->spare;
  heap->spare = gone;
}

void sy_heap_free(sy_heap *heap, sy_heap_extent *extent, uint64_t completed) {
  if (extent->holds) {
    extent->holds--;
    return;
  }
  bool large = extent->bytes >= SMALL;
  heap->in_use -= extent->bytes;
  if (extent->after && extent->after->free) {
    delist(extent->after);
    absorb_next(heap, extent);
  }
  if (extent->before && extent->before->free) {
    extent = extent->before;
    delist(extent);
    absorb_next(heap, extent);
  }
  enlist(extent);
  if (large) sy_heap_settle(heap, completed);
}

void sy_heap_settle(sy_heap *heap, uint64_t completed) {
  int64_t cached = sy_min64(sy_max64(cache_floor, heap->in_use / 4), heap->limit / 8);
  if (heap->addresses) { // libraries and stacks take most of those, and a sanitizer or a driver may take nearly all
    cached = sy_min64(cached, heap->addresses / 32);
    if (cached > modest_cache && !sy_can_map(8 * (heap->resident - heap->in_use))) cached = modest_cache;
  }
  int64_t target = heap->in_use + cached;
  if (heap->addresses && heap->resident > target) unmap_free(heap, completed);
  release_down_to(heap, target, completed);
}

void sy_heap_trim(sy_heap *heap, uint64_t completed) {
  note_address_limit(heap);
  if (heap->addresses) unmap_free(heap, completed);
  release_down_to(heap, 0, completed);
}

int64_t sy_heap_limit(const sy_heap *heap) { return sy_min64(heap->limit, sy_address_limit()); }

void sy_heap_destroy(sy_heap *heap) {
  while (heap->zones) {
    zone *z = heap->zones;
    heap->zones = z->next;
    destroy_zone(z);
  }
  while (heap->spare) {
    sy_heap_extent *record = heap->spare;
    heap->spare = record->next;
    free(record);
  }
}
