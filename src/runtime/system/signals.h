// Defers SIGTERM, SIGHUP and SIGINT while a file is incomplete, so that they do not end the process before it is
// finished or removed. A signal that the program handles or ignores is left alone. Every call is thread-safe.
#pragma once

#include <stdbool.h>

void sy_signals_defer(void);
bool sy_signals_pending(void); // one has come, so long work should give up
void sy_signals_resume(void);  // once for each sy_signals_defer; the last lets a pending signal end the process
