/* Hosts, ports and listening sockets. Nothing here looks a name up; see resolver.h. */
#pragma once

#include <glib.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} Address;

/* Reads a numeric IPv4 or IPv6 address, the latter with or without brackets. */
bool address_parse(const char *host, uint16_t port, Address *address);
socklen_t address_length(const Address *address);
uint16_t address_port(const Address *address);
void address_set_port(Address *address, uint16_t port);
bool address_is_loopback(const Address *address);
/* 0.0.0.0 or ::. */
bool address_is_wildcard(const Address *address);
/* The numeric host, without brackets. The caller frees it. */
char *address_host(const Address *address);
/* As net_join() of its host and port. */
char *address_endpoint(const Address *address);

/* Splits "host:port" or "[v6]:port". Without a port it takes `default_port`, or fails if that is
 * 0. `*host` has no brackets and is the caller's to free. */
bool net_split(const char *text, uint16_t default_port, char **host, uint16_t *port);
/* "host:port", bracketing IPv6. The caller frees it. */
char *net_join(const char *host, uint16_t port);
/* "localhost", a name under it, or a loopback address. */
bool net_is_loopback_host(const char *host);
/* Whether a browser's Origin header names such a host. */
bool net_is_loopback_origin(const char *origin);

/* A range of addresses, such as 10.0.0.0/8. */
typedef struct {
    Address address;
    unsigned bits;
} Subnet;

/* An address with no prefix length is a subnet of one. */
bool subnet_parse(const char *text, Subnet *subnet);
bool subnet_contains(const Subnet *subnet, const Address *address);

/* Sends small writes at once, and has the kernel notice a peer that has vanished. The connections
 * of a listening socket inherit both. */
void net_tune_connection(int fd);

/* A non-blocking listening socket (SOCK_STREAM or SOCK_DGRAM) on a numeric "host:port" or
 * "localhost:port", or -1. A socket that systemd passed for that address is used in place of a
 * new one. */
int net_listen(const char *endpoint, int type, GError **error);
/* Likewise for a Unix socket, made with mode 0660 in place of one that nobody listens on.
 * `*created` says whether the file is ours to remove. */
int net_listen_unix(const char *path, bool *created, GError **error);

/* Whether net_listen() or net_listen_unix() could use this inherited socket. */
bool net_socket_is(int fd, const char *endpoint, int type);
bool net_socket_is_unix(int fd, const char *path);
/* Where a socket listens, for a message. The caller frees it. */
char *net_socket_describe(int fd);

/* Asks systemd, if there is one, to hold a listening socket and pass it to the next process.
 * Callers then wait through a restart, and are not refused. */
void net_keep_across_restarts(int fd);
/* If this inherited socket is one of those, closes it for good and returns true. */
bool net_drop_if_kept(int fd);
