#include "runtime/client/observer.h"

const sy_observer *_Atomic sy_installed_observer;
