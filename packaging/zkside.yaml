# The settings of the zkside agent; "man zkside.yaml" has them all. Values in comments are the
# defaults, unless marked as examples. Check a change with "zkside validate". Apply it with
# "systemctl reload zkside", or "restart" for ZooKeeper, the address and the listeners.

zookeeper:
  # Required. What your Spring applications have as spring.cloud.zookeeper.connect-string, such as
  # zk1:2181,zk2:2181,zk3:2181. Once it is set: systemctl enable --now zkside
  connect:
  #root: /services
  #session_timeout: 15s
  # Example: a file with user:password, which only the user zkside should be able to read.
  #digest_file: zk.digest
  # Example: TLS, with a client certificate if the servers want one.
  #tls: true
  #ca_file: ca.pem
  #cert_file: host.pem
  #key_file: host.key
  # Example: SASL, with a file of user:password (DIGEST-MD5) or else with Kerberos.
  #sasl_file: zk.sasl
  #kerberos: {principal: zkside/host1@EXAMPLE.COM, keytab: zkside.keytab}

# Each *.yaml file in this folder declares services of this host, like this:
#
#   name: orders
#   port: 8080
#   checks:
#     - http: /health
services_dir: services.d

# Example: what this host advertises. By default, the address from which it reaches ZooKeeper.
#address: 192.0.2.7

# Example: published as the metadata "zone". With prefer_zone, picks stay in it while they can.
#zone: eu-1a
#prefer_zone: false

# What "systemctl stop" does with this host's nodes: remove, drain (remove, then go on answering
# for the hold) or keep. A restart or an upgrade always keeps them.
#on_stop: remove
# How long callers may remember a withdrawn instance. Spring caches its lists for 35s.
#hold: 40s

api:
  # One address or a list. zkside.socket holds this one too, so if you drop it here, drop it there
  # ("systemctl edit zkside.socket"). An address off loopback needs a token.
  #listen: 127.0.0.1:7181
  # Example: allows changes over TCP. The socket allows them to members of the group zkside.
  #token_file: api.token

proxy:
  # Lets any program call a service: http_proxy=http://127.0.0.1:7180 curl http://orders/
  # Without this line the proxy is off.
  listen: 127.0.0.1:7180
  #retries: 2
  #access_log: false
  # Example: hosts that are not services, which the proxy calls as they are. It refuses all others.
  #pass_through: [.example.com, 10.0.0.0/8]
  # Example: a local port for a service that does not speak HTTP.
  #forward: [{listen: 127.0.0.1:6379, service: redis}]

monitor:
  # Example: metrics, health and Prometheus discovery, for other hosts.
  #listen: 0.0.0.0:7182

dns:
  # Example: answers for NAME.service.zk. See also zkside-dns.socket.
  #listen: 127.0.0.1:7153

log:
  #level: info
  #format: text
