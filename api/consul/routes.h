/* The routes of Consul's API, and what their handlers share. The context of every handler is the
 * ConsulApi. As Consul does, every route accepts query parameters that it does not know. */
#pragma once

#include "answers.h"
#include "local_instances.h"

#include <zkside/consul.h>
#include <zkside/http/chunked.h>
#include <zkside/http/pending.h>
#include <zkside/http/reply.h>
#include <zkside/problem.h>
#include <zkside/rest.h>

#define ROUTE(method, path, access, handler) { method, "/v1/" path, access, "*", handler }
#define READ(path, handler) ROUTE("GET", path, ACCESS_READ, handler)
#define WRITE(path, handler) ROUTE("PUT", path, ACCESS_TRUSTED, handler)

struct ConsulApi {
    Agent *agent;
    /* NULL while the API is off. */
    Answers *answers;
    LocalInstances *local_instances;
};

extern const Route consul_routes_catalog[];
extern const Route consul_routes_agent[];
