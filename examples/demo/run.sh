#!/usr/bin/env bash
# Runs an agent and two instances of "orders" until Ctrl-C: run.sh [PATH-TO-ZKSIDE]
set -euo pipefail
zkside=${1:-zkside}
here=$(dirname "${BASH_SOURCE[0]}")
export DEMO_API_PORT=${DEMO_API_PORT:-7181} DEMO_PROXY_PORT=${DEMO_PROXY_PORT:-7180}
export DEMO_FIRST_PORT=${DEMO_FIRST_PORT:-7191} DEMO_SECOND_PORT=${DEMO_SECOND_PORT:-7192}
api=127.0.0.1:$DEMO_API_PORT

stop() {
    local pid
    for pid in $(jobs -pr); do kill "$pid" 2>/dev/null || true; done
    wait
}
trap stop EXIT
trap 'exit 0' INT TERM

for port in "$DEMO_API_PORT" "$DEMO_PROXY_PORT" "$DEMO_FIRST_PORT" "$DEMO_SECOND_PORT"; do
    if (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; then
        echo "Port $port is taken. Free it, or choose others with DEMO_API_PORT," \
            "DEMO_PROXY_PORT, DEMO_FIRST_PORT and DEMO_SECOND_PORT." >&2
        exit 1
    fi
done

python3 "$here/orders.py" "$DEMO_FIRST_PORT" &
first=$!
python3 "$here/orders.py" "$DEMO_SECOND_PORT" &
second=$!
"$zkside" agent --dev --config "$here/zkside.yaml" &
agent=$!

until [[ $(curl -s --noproxy '*' "$api/v1/services") == *'"healthy":2'* ]]; do
    if ! kill -0 "$first" || ! kill -0 "$second" || ! kill -0 "$agent"; then
        echo "The demo did not start; the reason is above."
        exit 1
    fi 2>/dev/null
    sleep 0.1
done

cat <<TEXT

zkside is running, with two instances of "orders". Try these in another terminal:

  http_proxy=http://127.0.0.1:$DEMO_PROXY_PORT curl http://orders/
  curl $api/v1/services
  curl $api/v1/services/orders
  curl $api/v1/pick/orders

Repeat the first, and the instances take turns. End one with "kill $first": no call fails, and it
leaves the list. Ctrl-C ends the demo.

TEXT
wait "$agent"
