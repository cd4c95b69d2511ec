/* GET /v1/local. Printing 2,000 services takes tens of milliseconds, so it is done in slices. */
#pragma once

#include "api/http/server/request.h"

void local_listing_serve(Request *request, Agent *agent);
