// libtpu opens all of a host's chips unless its variables say otherwise before it is loaded.
#pragma once

#include "runtime/discovery/tpu_host.h"

// In one of several ranks, sets those variables from torchrun's and TorchTPU's, so that this process has one chip and
// is linked to the others. Anywhere else it does nothing.
sy_error *sy_claim_tpu_for_rank(const sy_tpu_host *host);
