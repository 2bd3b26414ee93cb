# A simulator, a policy server and one flight. RUNS is a folder of yours that holds a trained run named cities:
#   RUNS=$PWD/runs/demo-... docker compose --file docker/compose.yaml up --exit-code-from flight
# All three share the simulator's network, so they talk over loopback: no port is published, and no key is needed.
name: gela-nav

services:
  simulator:
    build: {context: .., dockerfile: docker/Dockerfile, target: light}
    init: true
    command: [sim, --scene, "201", --port, "41451", --mode, Multirotor, --clock-speed, "20"]
    healthcheck:
      test: [CMD, gela, doctor, --only, simulator, --simulator, "airsim://127.0.0.1:41451"]
      interval: 5s
      timeout: 60s
      retries: 24

  policy:
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
    init: true
    network_mode: service:simulator
    volumes: ["${RUNS:?Set RUNS to a folder that holds a run named cities}:/runs:ro"]
    command: [serve, /runs/cities, --bind, "tcp://127.0.0.1:5555"]
    healthcheck:
      test: [CMD, gela, doctor, --only, policy, --policy, "tcp://127.0.0.1:5555"]
      interval: 5s
      timeout: 60s
      retries: 24

  flight:
    build: {context: .., dockerfile: docker/Dockerfile, target: light}
    init: true
    network_mode: service:simulator
    depends_on:
      simulator: {condition: service_healthy}
      policy: {condition: service_healthy}
    volumes: ["${RUNS}:/runs"]  # user 1000 must be able to write there
    command: [fly, "tcp://127.0.0.1:5555", --split, short_val_unseen, --episode, short_val_unseen-201-0_0]
