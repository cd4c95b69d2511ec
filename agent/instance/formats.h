/* What the readers and the writer of node data share. A format that adds to Curator's JSON is a
 * value of InstanceFormat, a row in parse.c and a file format_<name>.c. */
#pragma once

#include <zkside/base/json.h>
#include <zkside/instance.h>

/* Names that Spring Cloud Zookeeper gives to things in a node's data. */
#define SPRING_PAYLOAD_CLASS "org.springframework.cloud.zookeeper.discovery.ZookeeperInstance"
#define SPRING_STATUS_UP "UP"

/* `node` is the node's JSON, and `fields` is what all formats have in common. A format's URI is
 * NULL if the plain one will do; the caller frees it. */
char *curator_uri(const cJSON *node, const InstanceFields *fields);
bool curator_has_custom_payload(const cJSON *node);
bool dubbo_wrote(const cJSON *node);
char *dubbo_uri(const cJSON *node, const InstanceFields *fields);

/* The URI that Curator builds from the node's "uriSpec", with these values for {address} and
 * {port}. NULL if Java would throw on the template. The caller frees it. */
char *curator_build_uri(const cJSON *node, const char *address, int64_t port, GError **error);
