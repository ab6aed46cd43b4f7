// Packed forms of weights, which are kept with their buffers so that a product need not pack them on every launch.
//
// A buffer never changes, so a packed form is valid until the buffer is deleted or donated. It is made when a second
// launch would pack the same array in the same way, which tells weights from activations. Results have the same bits
// with and without it.
//
// All packed forms together stay within the client's budget. Once that is spent, a new form takes the place only of
// forms that have not been used since its own weight last was. So a model that is larger than the budget keeps a fixed
// part of its weights packed, and a model that has gone idle makes way. All are given up before an allocation is
// refused, and when the client trims its memory.
//
// Every function here needs the stream's lock.
#pragma once

#include "host/pjrt/objects.h"

// Sets packed[i] to the memory for plan->packings[i], or to NULL if there is to be none. to_make[i] is the same memory
// if job number `job` must fill it before it runs the plan, and otherwise NULL.
void sy_find_packed_weights(PJRT_Client *client, const sy_plan *plan, PJRT_Buffer *const *arguments, uint64_t job,
                            char **packed, char **to_make);

void sy_forget_packed_weights(PJRT_Buffer *buffer);
void sy_release_packed_weights(PJRT_Client *client); // those of all buffers

// Allocates from the client's heap, at the cost of the packed weights if there is no room beside them.
sy_heap_extent *sy_client_allocate(PJRT_Client *client, int64_t bytes);
