# A ZooKeeper, a web server as the service "orders", and its agent.
#   ./dev image && docker load -i dist/zkside-*-oci.tar
#   docker compose -f examples/docker/compose.yaml up -d
#   docker compose -f examples/docker/compose.yaml exec zkside zkside pick orders
services:
  zookeeper:
    image: zookeeper:3.9

  orders:
    image: nginx:stable

  zkside:
    image: localhost/zkside:0.1.0
    pull_policy: never
    # The application finds the agent at 127.0.0.1:7181, and the detected address is its own.
    network_mode: service:orders
    environment:
      ZKSIDE_ZOOKEEPER_CONNECT: zookeeper:2181
      ZKSIDE_SERVICES: "[{name: orders, port: 80, checks: [{http: /}]}]"
      # Compose stops this container before the one whose network it shares, so the application
      # goes on serving for the hold.
      ZKSIDE_ON_STOP: drain
    stop_grace_period: 50s
    restart: unless-stopped
    read_only: true
    volumes: ["state:/var/lib/zkside", "socket:/run/zkside"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  state:
  socket:
