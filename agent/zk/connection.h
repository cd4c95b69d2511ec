/* What the operations need of a connection. */
#pragma once

#include "agent/zk/client/calls.h"

Calls *zk_calls(Zk *zk);
