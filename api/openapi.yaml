openapi: 3.1.0
info:
  title: zkside
  version: "1"
  summary: Service discovery for Spring Cloud Zookeeper registries, on localhost
  description: |
    Operations with no `security` of their own are open on loopback and on the Unix socket. On any
    other listener they need either token. Those that name `writeToken` need that token or the Unix
    socket.

    `{name}` and `{path}` may hold slashes. 64-bit numbers are decimal strings. An unknown query
    parameter is a 400. Every GET also answers HEAD.
servers:
  - url: http://127.0.0.1:7181
security: [{}, {readToken: []}, {writeToken: []}]
tags:
  - {name: look-up, description: Everyone's services}
  - {name: local, description: This host's services}
  - {name: rules, description: "The fleet's traffic rules"}
  - {name: coordination, description: "Locks, elections, configuration, ids and queues"}
  - {name: agent, description: The agent itself}

paths:
  /v1/services:
    get:
      operationId: listServices
      tags: [look-up]
      summary: Every service, with its counts
      parameters:
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/pollWait"
      responses:
        "200":
          description: Sorted by name
          headers: &versioned
            ETag: {$ref: "#/components/headers/ETag"}
            Zkside-Stale: {$ref: "#/components/headers/Stale"}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Services"}
        "304": {$ref: "#/components/responses/Unchanged"}
        default: &problem {$ref: "#/components/responses/Problem"}

  /v1/services/{name}:
    get:
      operationId: listInstances
      tags: [look-up]
      summary: The instances that get traffic; none for an unknown name
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/meta"
        - $ref: "#/components/parameters/zone"
        - $ref: "#/components/parameters/exclude"
        - $ref: "#/components/parameters/failed"
        - $ref: "#/components/parameters/all"
        - name: order
          in: query
          description: "`rotate` moves the first place on with each call"
          schema: {enum: [rotate, id], default: rotate}
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/pollWait"
      responses:
        "200":
          description: The list
          headers: *versioned
          content:
            application/json:
              schema: {$ref: "#/components/schemas/List"}
        "304": {$ref: "#/components/responses/Unchanged"}
        default: *problem

  /v1/pick/{name}:
    get:
      operationId: pick
      tags: [look-up]
      summary: One instance, by weighted round robin; 503 `no_instance` if there is none
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/meta"
        - $ref: "#/components/parameters/zone"
        - $ref: "#/components/parameters/exclude"
        - $ref: "#/components/parameters/failed"
        - name: key
          in: query
          description: The same key gives the same instance on every host. Ignores zones
          schema: {type: string, minLength: 1}
        - name: format
          in: query
          description: "`text` is `host:port`; it and `uri` end with a newline"
          schema: {enum: [json, text, uri], default: json}
      responses:
        "200":
          description: The instance
          headers:
            Zkside-Stale: {$ref: "#/components/headers/Stale"}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Instance"}
            text/plain: &text
              schema: {type: string}
        default: *problem

  /v1/events:
    get:
      operationId: followServices
      tags: [look-up]
      summary: The current lists, then their changes
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/meta"
        - $ref: "#/components/parameters/zone"
        - $ref: "#/components/parameters/exclude"
        - $ref: "#/components/parameters/all"
        - name: heartbeat
          in: query
          description: Send a `heartbeat` event after this much silence; from 1s to 15s
          schema: {$ref: "#/components/schemas/Duration"}
      responses:
        "200":
          description: >-
            A `service` event holding a List per service, one `synced`, then more `service`.
            A `problem` event holds a Problem. With `Accept: text/event-stream`, what would be a
            429 or a 503 is a stream of one `problem` event.
          content:
            text/event-stream: *text
        default: *problem

  /v1/explain/{name}:
    get:
      operationId: explain
      tags: [look-up]
      summary: Why a service is or is not listed
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "200":
          description: Each step, and the first that fails
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Explanation"}
        default: *problem

  /v1/doctor:
    get:
      operationId: doctor
      tags: [look-up]
      summary: Reads the whole registry as a Java caller would
      responses:
        "200":
          description: What is wrong with it
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Diagnosis"}
        default: *problem

  /v1/sd/prometheus:
    get:
      operationId: prometheusTargets
      tags: [look-up]
      summary: Instances in Prometheus's HTTP discovery format; also on the monitor listener
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/meta"
        - name: local
          in: query
          description: This host's services, registered or not, in place of the registry's
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: One group per instance
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [targets, labels]
                  properties:
                    targets: &strings {type: array, items: {type: string}}
                    labels: {$ref: "#/components/schemas/Strings"}
        default: *problem

  /v1/local:
    get:
      operationId: listLocal
      tags: [local]
      summary: This host's services
      parameters:
        - name: service
          in: query
          description: Only the services with this key or name
          schema: {type: string}
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/pollWait"
      responses:
        "200":
          description: Sorted by key
          content:
            application/json:
              schema:
                type: object
                required: [index, services, unused_drains, host_drain]
                properties:
                  index: {type: string}
                  services: {type: array, items: {$ref: "#/components/schemas/LocalService"}}
                  unused_drains: {type: array, items: {$ref: "#/components/schemas/Drain"}}
                  host_drain: &maybeDrain
                    oneOf: [{type: "null"}, {$ref: "#/components/schemas/Drain"}]
        default: *problem

  /v1/local/{key}:
    parameters:
      - $ref: "#/components/parameters/key"
    get:
      operationId: showLocal
      tags: [local]
      summary: One of this host's services; with `wait`, once it is registered
      parameters:
        - $ref: "#/components/parameters/wait"
      responses:
        "200": {$ref: "#/components/responses/Local"}
        default: *problem
    put:
      operationId: register
      tags: [local]
      summary: Registers a service, and feeds its `ttl` checks
      security: &trusted [{writeToken: []}]
      parameters:
        - $ref: "#/components/parameters/wait"
        - name: attach
          in: query
          description: Ties the registration to this connection, and answers with its events
          schema: {type: boolean, default: false}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Registration"}
      responses:
        "200":
          description: It is registered. With `attach`, `state` events and at last `removed`
          content:
            application/json:
              schema: {$ref: "#/components/schemas/LocalService"}
            text/event-stream: *text
        "202": {$ref: "#/components/responses/LocalPending"}
        default: *problem
    delete:
      operationId: deregister
      tags: [local]
      summary: Deregisters a service
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/wait"
      responses: &change
        "200": {$ref: "#/components/responses/Local"}
        "202": {$ref: "#/components/responses/LocalPending"}
        default: *problem
    patch:
      operationId: patchLocal
      tags: [local]
      summary: Changes a service's metadata in place; null removes a key
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/wait"
      requestBody:
        required: true
        content:
          application/merge-patch+json:
            schema:
              type: object
              required: [metadata]
              additionalProperties: false
              properties:
                metadata:
                  type: [object, "null"]
                  additionalProperties: {type: [string, number, boolean, "null"]}
      responses: *change

  /v1/local/{key}/heartbeat:
    put:
      operationId: heartbeat
      tags: [local]
      summary: Feeds a `ttl` check; 404 `unknown_service` means register again
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/key"
        - name: status
          in: query
          description: "`fail` withdraws at once, also if it cannot be saved and the answer is 507"
          schema: {enum: [pass, fail], default: pass}
        - {name: note, in: query, schema: {type: string, maxLength: 512}}
      responses:
        "200": {$ref: "#/components/responses/Local"}
        default: *problem

  /v1/local/{key}/drain:
    parameters:
      - $ref: "#/components/parameters/key"
    put:
      operationId: drain
      tags: [local]
      summary: Takes a service out of the registry until it is undrained
      description: 409 `conflict` if the drain stands but something else registers the endpoint.
      security: *trusted
      parameters:
        - &drainReason {name: reason, in: query, schema: {type: string, maxLength: 512}}
        - $ref: "#/components/parameters/wait"
        - &minHealthy
          name: min_healthy
          in: query
          description: 409 `too_few_instances`, with nothing drained, if fewer would be left
          schema: {type: integer, minimum: 0}
        - &guardTimeout
          name: timeout
          in: query
          description: With `min_healthy`, how long to wait for there to be enough
          schema: {$ref: "#/components/schemas/Duration"}
        - name: with
          in: query
          description: With `min_healthy`, further keys that are drained together or not at all
          schema: {type: array, items: {type: string}}
      responses: *change
    delete:
      operationId: undrain
      tags: [local]
      summary: Puts it back, after a fresh passing check
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/wait"
      responses: *change

  /v1/drain:
    put:
      operationId: drainHost
      tags: [local]
      summary: Keeps every service of this host out, later ones included
      description: 409 `conflict` if something else registers the endpoint of one that is not shared.
      security: *trusted
      parameters:
        - *drainReason
        - $ref: "#/components/parameters/wait"
        - *minHealthy
        - *guardTimeout
      responses: &hostChange
        "200":
          description: Every service is withdrawn; after `DELETE`, each that is not kept out is back
          content: &hostDrain
            application/json:
              schema:
                type: object
                required: [host_drain, withdrawn, drains]
                properties:
                  host_drain: *maybeDrain
                  withdrawn: {type: boolean, description: ZooKeeper has no node of this host}
                  drains: {type: array, items: {$ref: "#/components/schemas/Drain"}}
        "202":
          description: The change is on disk, and ZooKeeper does not show it yet
          content: *hostDrain
        default: *problem
    delete:
      operationId: undrainHost
      tags: [local]
      summary: Lifts the host's drain; those of single keys remain, and are listed
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/wait"
      responses: *hostChange

  /v1/rules:
    get:
      operationId: listRules
      tags: [rules]
      summary: The services that have traffic rules, or rules that cannot be read
      responses:
        "200":
          description: Sorted by name
          headers:
            Zkside-Stale: {$ref: "#/components/headers/Stale"}
          content:
            application/json:
              schema:
                type: object
                required: [stale, problem, services]
                properties:
                  stale: {type: boolean}
                  problem: {type: [string, "null"], description: Why no rules can be read}
                  services: {type: array, items: {$ref: "#/components/schemas/Rules"}}
        default: *problem

  /v1/rules/{name}:
    parameters:
      - $ref: "#/components/parameters/name"
    get:
      operationId: showRules
      tags: [rules]
      summary: A service's traffic rules, which may be none
      responses: &rulesAnswers
        "200":
          description: The rules in force
          headers: *versioned
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Rules"}
        default: *problem
    put:
      operationId: replaceRules
      tags: [rules]
      summary: Replaces them all; 409 if that would leave the service with no instance
      security: *trusted
      parameters: &rulesConditions
        - name: If-Match
          in: header
          description: The ETag of the rules that are replaced, or `*`. Needed if there are any
          schema: {type: string}
        - name: force
          in: query
          description: Also if it leaves no instance, or replaces rules that cannot be read
          schema: {type: boolean}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Rules"}
      responses: *rulesAnswers
    delete:
      operationId: deleteRules
      tags: [rules]
      summary: Removes them all
      security: *trusted
      parameters: *rulesConditions
      responses: *rulesAnswers

  /v1/locks/{path}:
    get:
      operationId: showLock
      tags: [coordination]
      summary: Who has a lock, and who waits
      description: A caller that may not write gets only what an anonymous ZooKeeper client could read.
      parameters:
        - $ref: "#/components/parameters/path"
      responses:
        "200":
          description: The first 1,000 contenders, in the order of their arrival
          content:
            application/json:
              schema:
                type: object
                required: [owners, waiting, count]
                properties:
                  owners: &contenders
                    type: array
                    items:
                      type: object
                      required: [host, mode, age_ms, fence, node]
                      properties:
                        host: {type: [string, "null"], description: The node's data}
                        mode: {enum: [exclusive, read, write]}
                        age_ms: {type: integer, description: Since it asked}
                        fence: {type: string}
                        node: {type: string}
                  waiting: *contenders
                  count: {type: integer, description: Of all contenders}
        default: *problem
    post:
      operationId: lock
      tags: [coordination]
      summary: Takes a lock; 409 `busy` when `wait` runs out
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/path"
        - {name: mode, in: query, schema: {enum: [exclusive, read, write], default: exclusive}}
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/ttl"
        - $ref: "#/components/parameters/reenter"
      responses: &lease
        "200": {$ref: "#/components/responses/Lease"}
        default: *problem

  /v1/elections/{path}:
    parameters:
      - $ref: "#/components/parameters/path"
    get:
      operationId: showElection
      tags: [coordination]
      summary: The leader and the candidates
      description: A caller that may not write gets only what an anonymous ZooKeeper client could read.
      parameters:
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/pollWait"
      responses:
        "200":
          description: The candidates in order, the leader first
          content:
            application/json:
              schema:
                type: object
                required: [leader, candidates, index, stale]
                properties:
                  leader: &maybeText {type: [string, "null"]}
                  candidates: *strings
                  index: {type: string}
                  stale: {type: boolean}
        "304": {$ref: "#/components/responses/Unchanged"}
        default: *problem
    post:
      operationId: stand
      tags: [coordination]
      summary: Stands for election, and answers once it leads
      security: *trusted
      parameters:
        - {name: id, in: query, schema: {type: string, maxLength: 255}}
        - {name: recipe, in: query, schema: {enum: [latch, selector], default: latch}}
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/ttl"
        - $ref: "#/components/parameters/reenter"
      responses: *lease

  /v1/leases/{lease}:
    parameters:
      - $ref: "#/components/parameters/lease"
    put:
      operationId: renew
      tags: [coordination]
      summary: Renews a lease; 410 `lease_lost` is final
      security: *trusted
      responses: *lease
    delete:
      operationId: release
      tags: [coordination]
      summary: Releases a lease
      security: *trusted
      parameters:
        - name: after
          in: query
          description: Keeps it for this long first
          schema: {$ref: "#/components/schemas/Duration"}
      responses:
        "202": {description: "Its node stays for `after`, or until ZooKeeper is back"}
        "204": {description: Its node is gone}
        default: *problem

  /v1/leases/{lease}/ack:
    post:
      operationId: acknowledge
      tags: [coordination]
      summary: Deletes the claimed item and ends the lease
      description: 410 `lease_lost` if the claim is gone, or the item is not the one that was read.
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/lease"
      responses:
        "204": {description: The item is gone}
        default: *problem

  /v1/ids/{path}:
    post:
      operationId: takeIds
      tags: [coordination]
      summary: Unique, rising ids from a shared counter
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/path"
        - {name: count, in: query, schema: {type: integer, minimum: 1, maximum: 1000000, default: 1}}
      responses:
        "200":
          description: "`count` ids, from `first` on"
          content:
            application/json:
              schema:
                type: object
                required: [first, count]
                properties:
                  first: {$ref: "#/components/schemas/Int64"}
                  count: {type: integer}
        default: *problem

  /v1/queues/{path}:
    post:
      operationId: addItem
      tags: [coordination]
      summary: Adds the body to a queue; 504 `outcome_unknown` if ZooKeeper's reply was lost
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/path"
      requestBody: &raw
        content:
          application/octet-stream: {}
      responses:
        "201":
          description: The item's name
          content:
            application/json:
              schema:
                type: object
                required: [item]
                properties:
                  item: {type: string}
        default: *problem

  /v1/claims/{path}:
    post:
      operationId: claim
      tags: [coordination]
      summary: Claims the oldest item under a lease
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/path"
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/ttl"
      responses:
        "200": {$ref: "#/components/responses/Lease"}
        "204": {description: There is no item}
        default: *problem

  /v1/config:
    get:
      operationId: listApplications
      tags: [coordination]
      summary: The applications in the configuration tree, and their profiles
      security: *trusted
      responses:
        "200":
          description: Sorted by name. The shared `application` is one of them
          content:
            application/json:
              schema:
                type: object
                required: [applications]
                properties:
                  applications:
                    type: array
                    items:
                      type: object
                      required: [name, profiles]
                      properties:
                        name: {type: string}
                        profiles: *strings
        default: *problem

  /v1/config/{app}:
    get:
      operationId: showConfig
      tags: [coordination]
      summary: The properties that a Spring application of this name would see
      security: *trusted
      parameters:
        - {name: app, in: path, required: true, description: May be nested, schema: {type: string}}
        - name: profile
          in: query
          description: Separated by commas; a later one wins
          schema: {type: string, default: default}
        - name: order
          in: query
          description: How the contexts rank. The header `Zkside-Warning` names keys that depend on it
          schema: {enum: [profile-first, application-first, bootstrap], default: profile-first}
        - {name: format, in: query, schema: {enum: [json, properties, env], default: json}}
        - name: prefix
          in: query
          description: For the names of `format=env`
          schema: {type: string, default: CONFIG_}
        - name: key
          in: query
          description: Only this property, with the context that it comes from; 404 if there is none
          schema: {type: string}
        - name: origins
          in: query
          description: Adds `contexts` and `origins`
          schema: {type: boolean, default: false}
        - name: resolve
          in: query
          description: Replaces placeholders; 409 `conflict` if one has no value or is circular
          schema: {type: boolean, default: false}
        - name: env
          in: query
          description: NAME=VALUE, a variable of the caller's environment that placeholders may use
          schema: *strings
        - $ref: "#/components/parameters/index"
        - $ref: "#/components/parameters/pollWait"
      responses:
        "200":
          description: The merged `properties`; or for a `key`, that with its `value` and `context`
          headers: *versioned
          content:
            application/json:
              schema:
                type: object
                required: [index, stale]
                properties:
                  index: {type: string}
                  stale: {type: boolean}
                  properties: {$ref: "#/components/schemas/Strings"}
                  contexts: *strings
                  origins: {$ref: "#/components/schemas/Strings"}
                  key: {type: string}
                  value: {type: string}
                  context: {type: string}
            text/plain: *text
        "304": {$ref: "#/components/responses/Unchanged"}
        default: *problem

  /v1/config-values/{path}:
    parameters:
      - name: path
        in: path
        required: true
        description: Below the configuration root
        schema: {type: string}
    get:
      operationId: getValue
      tags: [coordination]
      summary: One raw value, with its version as the ETag
      security: *trusted
      responses:
        "200":
          description: The node's data
          content:
            application/octet-stream: {}
        "304": {$ref: "#/components/responses/Unchanged"}
        default: *problem
    put:
      operationId: putValue
      tags: [coordination]
      summary: Writes a value; 412 `version_mismatch` on a lost race
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/ifMatch"
        - name: If-None-Match
          in: header
          description: Creates only
          schema: {const: "*"}
      requestBody: *raw
      responses:
        "200":
          description: Its new version
          content: &newVersion
            application/json:
              schema:
                type: object
                required: [version]
                properties:
                  version: {type: integer}
        "201":
          description: It was created
          content: *newVersion
        default: *problem
    delete:
      operationId: deleteValue
      tags: [coordination]
      summary: Deletes a value, and the parents that this leaves empty
      security: *trusted
      parameters:
        - $ref: "#/components/parameters/ifMatch"
      responses:
        "204": {description: It is gone}
        default: *problem

  /v1/status:
    get:
      operationId: status
      tags: [agent]
      summary: Connection and catalog facts
      responses:
        "200":
          description: The facts
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Status"}
        default: *problem

  /v1/status/{name}:
    get:
      operationId: serviceStatus
      tags: [agent]
      summary: A service's rules in words, why instances get no traffic, and what each has got
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "200":
          description: The service as this host's callers meet it
          content:
            application/json:
              schema:
                type: object
                required: [known, rules, rules_problem, conditions, proxied]
                properties:
                  known: {type: boolean}
                  rules: {type: array, items: {type: string}}
                  rules_problem: {type: [string, "null"]}
                  conditions:
                    type: array
                    items:
                      type: object
                      required: [id, condition, detail]
                      properties:
                        id: {type: string}
                        condition:
                          enum: [disabled, out_of_service, weight_0, retained, avoided, other_zone,
                                 canary, no_share]
                        detail: {type: string}
                  proxied:
                    type: array
                    items:
                      type: object
                      required: [id, tries, errors]
                      properties:
                        id: {type: string}
                        tries: {type: integer}
                        errors: {type: integer}
        default: *problem

  /v1/traffic:
    get:
      operationId: traffic
      tags: [agent]
      summary: What this host has called through the proxy in the last five minutes
      responses:
        "200":
          description: The services that have had requests
          content:
            application/json:
              schema:
                type: object
                required: [index, proxy, period_seconds, kept_periods, recent_seconds, services]
                properties:
                  index: {type: string}
                  proxy: {type: boolean}
                  period_seconds: {type: integer}
                  kept_periods: {type: integer}
                  recent_seconds: {type: integer}
                  services:
                    type: array
                    items:
                      type: object
                      required: [name, recent, periods]
                      properties:
                        name: {type: [string, "null"]}
                        recent:
                          type: object
                          required: [requests, errors, mean_us, p99_within_us]
                          properties:
                            requests: {type: integer}
                            errors: {type: integer}
                            mean_us: {type: [integer, "null"]}
                            p99_within_us: {type: [integer, "null"]}
                        periods:
                          description: Oldest first; each is requests, errors and mean_us
                          type: array
                          items: {type: array, items: {type: [integer, "null"]}}
        "304": {description: No period has ended since the index in If-None-Match}
        default: *problem

  /v1/reload:
    post:
      operationId: reload
      tags: [agent]
      summary: Applies the files; 422 `invalid_config` changes nothing
      security: *trusted
      responses:
        "200":
          description: The changed keys that were not applied
          content:
            application/json:
              schema:
                type: object
                required: [needs_restart]
                properties:
                  needs_restart: *strings
        default: *problem

  /healthz:
    get:
      operationId: liveness
      tags: [agent]
      summary: Whether the agent runs; also on the monitor listener
      responses: &plain
        "200":
          description: Plain text
          content:
            text/plain: *text
        default: *problem

  /readyz:
    get:
      operationId: readiness
      tags: [agent]
      summary: Whether it can answer look-ups, stale ones included; also on the monitor listener
      responses: *plain

  /metrics:
    get:
      operationId: metrics
      tags: [agent]
      summary: Metrics in Prometheus's text format; also on the monitor listener
      responses: *plain

  /v1/openapi.yaml:
    get:
      operationId: describe
      tags: [agent]
      summary: This description
      responses:
        "200":
          description: OpenAPI 3.1
          content:
            application/yaml: {}
        "304": {$ref: "#/components/responses/Unchanged"}
        default: *problem

  /:
    get:
      operationId: page
      tags: [agent]
      summary: The status page
      responses:
        "200":
          description: The page
          content:
            text/html: {}
        "304": {$ref: "#/components/responses/Unchanged"}
        default: *problem

  /ui/{file}:
    get:
      operationId: pageFile
      tags: [agent]
      summary: A part of the status page
      parameters:
        - {name: file, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The file
          content:
            text/css: {}
            text/javascript: {}
            image/svg+xml: {}
        "304": {$ref: "#/components/responses/Unchanged"}
        default: *problem

components:
  securitySchemes:
    readToken: {type: http, scheme: bearer, description: The content of `api.read_token_file`}
    writeToken:
      type: http
      scheme: bearer
      description: The content of `api.token_file`. Callers on the Unix socket need none

  headers:
    ETag:
      description: The index, quoted, for `If-None-Match`
      schema: {type: string}
    Stale:
      description: Seconds since ZooKeeper confirmed the answer; absent while it is fresh
      schema: {type: integer}

  parameters:
    name: {name: name, in: path, required: true, description: A service, schema: {type: string}}
    key: {name: key, in: path, required: true, description: A local service, schema: {type: string}}
    lease: {name: lease, in: path, required: true, schema: {type: string}}
    path:
      name: path
      in: path
      required: true
      description: The ZooKeeper path that Java code names, without its first slash
      schema: {type: string}
    service:
      name: service
      in: query
      description: Only these services
      schema: *strings
    meta:
      name: meta
      in: query
      description: "`meta.KEY=VALUE`: only instances with this metadata"
      style: form
      explode: true
      schema:
        type: object
        propertyNames: {pattern: "^meta\\..+"}
        additionalProperties: {type: string}
    zone:
      name: zone
      in: query
      description: The zone to prefer, by name, or `local` or `any`
      schema: {type: string, minLength: 1}
    exclude:
      name: exclude
      in: query
      description: Ids or `host:port` to leave out
      schema: *strings
    failed:
      name: failed
      in: query
      description: As `exclude`; each is also probed, and avoided until it answers
      schema: *strings
    all:
      name: all
      in: query
      description: Also the instances that get no traffic
      schema: {type: boolean, default: false}
    index:
      name: index
      in: query
      description: Waits until the answer's index is another
      schema: {type: string}
    pollWait:
      name: wait
      in: query
      description: How long to wait with `index`; at most 10m
      schema: {$ref: "#/components/schemas/Duration", default: 30s}
    wait:
      name: wait
      in: query
      description: How long to wait; at most 10m
      schema: {$ref: "#/components/schemas/Duration", default: "0"}
    ttl:
      name: ttl
      in: query
      description: A lease that is not renewed for this long is freed; 100ms to 1h
      schema: {$ref: "#/components/schemas/Duration", default: 15s}
    reenter:
      name: lease
      in: query
      description: Re-enters a lease that the caller holds
      schema: {type: string}
    ifMatch:
      name: If-Match
      in: header
      description: The version that the value must have, quoted
      schema: {type: string}

  responses:
    Problem:
      description: An RFC 9457 problem
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Unchanged:
      description: "`If-None-Match` holds the present ETag"
    Local:
      description: The service; ZooKeeper shows any change that was asked for
      content: &local
        application/json:
          schema:
            oneOf:
              - $ref: "#/components/schemas/LocalService"
              - $ref: "#/components/schemas/RemovedService"
    LocalPending:
      description: The change is on disk and will be carried out; ZooKeeper does not show it yet
      content: *local
    Lease:
      description: Nobody else gets it until `waited_ms` + `valid_for_ms` after the request was sent
      headers:
        Zkside-Warning:
          description: The path has a node that may not wait for this lock
          schema: {type: string}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Lease"}

  schemas:
    Duration: {type: string, examples: [250ms, 30s, 1h30m, "0"]}
    Int64: {type: string, pattern: "^-?[0-9]+$"}
    Strings: {type: object, additionalProperties: {type: string}}
    EpochMs: {type: integer, description: Milliseconds since 1970}

    Problem:
      type: object
      required: [type, title, status, code, detail]
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        code:
          enum:
            - invalid_request
            - unknown_parameter
            - unauthenticated
            - forbidden
            - read_only
            - not_authorised
            - not_found
            - unknown_service
            - method_not_allowed
            - request_timeout
            - conflict
            - busy
            - too_few_instances
            - lease_lost
            - version_mismatch
            - too_large
            - invalid_config
            - limit_reached
            - failed
            - not_ready
            - no_instance
            - unavailable
            - outcome_unknown
            - storage_failed
            - head_too_large
            - bad_gateway
            - gateway_timeout
            - loop_detected
        detail: {type: string, description: The cause and the fix}
        reason:
          description: With `no_instance`
          enum: [unknown_name, none_healthy, disabled, filtered, all_excluded]

    Instance:
      type: object
      required: [id, name, host, port, secure, uri, healthy, metadata]
      properties:
        id: {type: string}
        name: {type: string}
        host: {type: string}
        port: &port {type: integer, minimum: 1, maximum: 65535}
        secure: {type: boolean}
        uri: {type: string}
        healthy: {type: boolean}
        metadata: {$ref: "#/components/schemas/Strings"}

    List:
      type: object
      required: [name, index, stale, instances]
      properties:
        name: {type: string}
        index: {type: string, description: Opaque; follows the content}
        stale: {type: boolean}
        instances: {type: array, items: {$ref: "#/components/schemas/Instance"}}

    Services:
      type: object
      required: [index, stale, services]
      properties:
        index: {type: string}
        stale: {type: boolean}
        services:
          type: array
          items:
            type: object
            required: [name, instances, healthy]
            properties:
              name: {type: string}
              instances: {type: [integer, "null"], description: Null unless it is watched}
              healthy: {type: [integer, "null"]}

    Registration:
      type: object
      required: [name, port]
      properties:
        name: {type: string}
        port: *port
        address: {type: string, description: The host's if left out}
        key: {type: string, description: Must be the one in the path}
        secure: {type: boolean, default: false}
        metadata: {type: object, additionalProperties: {type: [string, number, boolean]}}
        shared: {type: boolean, default: false, description: Other hosts register this endpoint too}
        deregister_after: {$ref: "#/components/schemas/Duration"}
        checks:
          description: Left out, a TCP check on the port. Each names one of `http`, `tcp`, `grpc`, `ttl`
          type: array
          items:
            type: object
            properties:
              http: {type: string, description: A path or a URL}
              tcp: {type: [integer, string], description: "A port or `host:port`"}
              grpc: {type: string, description: The name to ask about}
              ttl: {$ref: "#/components/schemas/Duration"}
              interval: {$ref: "#/components/schemas/Duration", default: 3s}
              timeout: {$ref: "#/components/schemas/Duration", default: 3s}
              rise: {type: integer, default: 2}
              fall: {type: integer, default: 3}
              host: {type: string}
              port: *port
              tls: {type: boolean}
              ca_file: {type: string}
              server_name: {type: string}
              headers: {$ref: "#/components/schemas/Strings"}
              status: {type: [integer, string, array], default: 2xx}
              body_contains: {type: string}

    LocalService:
      type: object
      required: [key, name, id, host, port, secure, metadata, source, origin, registered, withdrawn,
                 state, reason, drain, checks, history]
      properties:
        key: {type: string}
        name: {type: string}
        id: *maybeText
        host: *maybeText
        port: *port
        secure: {type: boolean}
        metadata: {$ref: "#/components/schemas/Strings"}
        shared: {type: boolean}
        patched_metadata:
          $ref: "#/components/schemas/Strings"
          description: For an attached service that was patched, what to send when attaching again
        dropped:
          type: array
          items: {type: string}
          description: What the last registration left out of the one before, if anything
        still_listed: {type: boolean, description: It is drained but something else lists it}
        source: {enum: [file, api, attached]}
        origin: *maybeText
        registered: {type: boolean, description: ZooKeeper has our node and look-ups show it}
        withdrawn: {type: boolean, description: ZooKeeper has confirmed that it has no node of ours}
        state: {$ref: "#/components/schemas/State"}
        reason: *maybeText
        drain:
          oneOf: [{type: "null"}, {$ref: "#/components/schemas/Drain"}]
        checks: {type: array, items: {$ref: "#/components/schemas/Check"}}
        history: {$ref: "#/components/schemas/History"}

    RemovedService:
      type: object
      required: [key, state, registered, withdrawn]
      properties:
        key: {type: string}
        state: {const: removed}
        registered: {const: false}
        withdrawn: {type: boolean}

    State:
      enum: [read_only, stopping, drained, disabled,
             no_address, disabled, starting, failing, flapping,
             disconnected, standby, conflict, name_clash, refused, detached, registering,
             registered]

    History:
      type: array
      items:
        type: object
        required: [at, state, reason]
        properties:
          at: {$ref: "#/components/schemas/EpochMs"}
          state: {$ref: "#/components/schemas/State"}
          reason: *maybeText

    Rules:
      type: object
      properties:
        version: {const: 1}
        disabled: {type: array, maxItems: 256, items: {$ref: "#/components/schemas/DisableRule"}}
        split:
          type: [object, "null"]
          required: [metadata, percent]
          properties:
            metadata: {type: object, additionalProperties: {type: string}}
            percent: {type: number, minimum: 0, maximum: 100, description: At most two decimals}
            by: {type: string}
            since: {type: integer, description: Milliseconds since the epoch}
        name: {type: string, readOnly: true}
        index: {type: string, readOnly: true, description: "The ETag, without its quotes"}
        stale: {type: boolean, readOnly: true}
        problem:
          type: [string, "null"]
          readOnly: true
          description: Why the stored rules cannot be read; these are then the last that could
        known:
          type: boolean
          readOnly: true
          description: The service has rules, or this agent has seen it in the registry
        settling:
          type: boolean
          readOnly: true
          description: This agent has yet to change the status of a Spring instance
        still_up:
          type: array
          readOnly: true
          items: {type: string}
          description: The endpoints of disabled instances whose nodes still say that they are up

    DisableRule:
      type: object
      description: It has either `metadata`, or one or both of `id` and `endpoint`
      properties:
        id: {type: string}
        endpoint: {type: string, description: "`host:port`"}
        metadata: {type: object, additionalProperties: {type: string}}
        reason: {type: string}
        by: {type: string}
        since: {type: integer, description: Milliseconds since the epoch}
        until: {type: [integer, "null"], description: Milliseconds since the epoch}

    Drain:
      type: object
      required: [key, name, reason, since]
      properties:
        key: {type: string}
        name: {type: string}
        reason: *maybeText
        since: {$ref: "#/components/schemas/EpochMs"}

    Check:
      type: object
      required: [kind, implicit, up, outcome, summary, age_ms, streak, rise, fall, passes, failures]
      properties:
        kind: {enum: [http, tcp, grpc, command, ttl]}
        implicit: {type: boolean}
        up: {type: boolean}
        outcome: {type: string}
        summary: *maybeText
        age_ms: {type: [integer, "null"]}
        streak: {type: integer}
        rise: {type: integer}
        fall: {type: integer}
        passes: {type: integer}
        failures: {type: integer}
        target: {type: [string, "null"], description: On the socket or with the write token only}
        output: {type: [string, "null"], description: Likewise}

    Step:
      type: object
      required: [step, status, detail, fix]
      properties:
        step: {type: string}
        status: {enum: [ok, warning, failed, skipped]}
        detail: {type: string}
        fix: *maybeText
        output: *maybeText
        key: {type: string, description: "In `problem`, the local service that it belongs to"}

    Explanation:
      type: object
      required: [name, listed, problem, local, local_omitted, lookup]
      properties:
        name: {type: string}
        listed: {type: boolean}
        problem:
          oneOf: [{type: "null"}, {$ref: "#/components/schemas/Step"}]
        local:
          type: array
          items:
            type: object
            required: [key, state, steps, history]
            properties:
              key: {type: string}
              state: {$ref: "#/components/schemas/State"}
              steps: &steps {type: array, items: {$ref: "#/components/schemas/Step"}}
              history: {$ref: "#/components/schemas/History"}
        local_omitted: {type: integer}
        lookup: *steps

    Diagnosis:
      type: object
      required: [root, services, nodes, findings, notes, omitted]
      properties:
        root: {type: string}
        services: {type: integer}
        nodes: {type: integer}
        findings: &findings
          type: array
          items:
            type: object
            required: [kind, service, path, detail, fix]
            properties:
              kind: {type: string}
              service: *maybeText
              path: {type: string}
              detail: {type: string}
              fix: {type: string}
        notes: *findings
        omitted: {type: integer}

    Lease:
      type: object
      required: [lease, fence, valid_for_ms, waited_ms]
      properties:
        lease: {type: string}
        fence: {$ref: "#/components/schemas/Int64"}
        valid_for_ms: {type: integer}
        waited_ms: {type: integer}
        item: {type: string, description: Of a claim}
        data: {type: string, description: "The item, if it is text"}
        data_base64: {type: string, description: "The item, if it is not"}

    Status:
      type: object
      required: [version, uptime_seconds, ready, stale, stale_seconds, read_only, address,
                 address_reason, zone, hold_ms, zookeeper, catalog, local, proxy, api]
      properties:
        version: {type: string}
        uptime_seconds: {type: integer}
        ready: {type: boolean}
        stale: {type: boolean}
        stale_seconds: {type: integer}
        read_only: {type: boolean}
        address: *maybeText
        address_reason: *maybeText
        zone: *maybeText
        hold_ms: {type: integer}
        proxy:
          type: object
          required: [listen, pass_through, forward]
          properties:
            listen: {type: array, items: {type: string}, description: Empty while it is off}
            pass_through: {type: array, items: {type: string}}
            forward:
              type: array
              items:
                type: object
                required: [listen, service]
                properties:
                  listen: {type: string}
                  service: {type: string}
        zookeeper: {$ref: "#/components/schemas/ZooKeeper"}
        catalog:
          type: object
          required: [watch, services, instances, healthy, held, avoided, unreadable,
                     snapshot_problem, unreadable_nodes]
          properties:
            watch: {enum: [all, on-demand]}
            services: {type: integer}
            instances: {type: integer}
            healthy: {type: integer}
            held: {type: integer}
            avoided: {type: integer}
            unreadable: {type: integer}
            snapshot_problem: *maybeText
            unreadable_nodes:
              type: array
              maxItems: 100
              items:
                type: object
                required: [name, id, reason]
                properties:
                  name: {type: string}
                  id: {type: string}
                  reason: {type: string}
        local:
          type: object
          required: [services, registered, repairs, unreadable_files, connection]
          properties:
            services: {type: integer}
            registered: {type: integer}
            repairs: {type: integer}
            unreadable_files:
              description: Why each stored registration or drain that could not be read is so.
              type: array
              items: {type: string}
            connection:
              oneOf: [{type: "null"}, {$ref: "#/components/schemas/Connection"}]
        api:
          type: object
          required: [connections, waiting]
          properties:
            connections: {type: integer}
            waiting: {type: integer}

    Connection:
      type: object
      required: [connected, since_seconds, server, problem, session_timeout_ms, sessions]
      properties:
        connected: {type: boolean}
        since_seconds: {type: integer, description: Since `connected` last changed}
        server: *maybeText
        problem: *maybeText
        session_timeout_ms: {type: integer}
        sessions: {type: integer}

    ZooKeeper:
      type: object
      description: The ensemble, with the fields of the watching connection
      required: [connect, root, fault, connections, connected, since_seconds, server, problem,
                 session_timeout_ms, sessions]
      properties:
        connected: {type: boolean}
        since_seconds: {type: integer}
        server: *maybeText
        problem: *maybeText
        session_timeout_ms: {type: integer}
        sessions: {type: integer}
        connect: {type: string}
        root: {type: string}
        fault:
          type: [string, "null"]
          description: What is wrong with ZooKeeper although the agent is connected
        connections:
          type: object
          description: Each open session, by its purpose
          additionalProperties: {$ref: "#/components/schemas/Connection"}
