# What `./dev run` starts the agent with. It names no ZooKeeper, since --dev brings its own.
api:
  listen: 127.0.0.1:${DEMO_API_PORT:-7181}
proxy:
  listen: 127.0.0.1:${DEMO_PROXY_PORT:-7180}

services:
  - name: orders
    port: ${DEMO_FIRST_PORT:-7191}
    metadata: {version: "1.0"}
    checks:
      - http: /health
        interval: 1s

  - name: orders
    port: ${DEMO_SECOND_PORT:-7192}
    metadata: {version: "1.1"}
    checks:
      - http: /health
        interval: 1s
