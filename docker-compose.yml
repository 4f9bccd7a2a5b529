# The demo kit by default. For your own parts: JIGLESS_WORKSPACE=/path/to/workspace docker compose up
name: jigless

x-image: &image
  build:
    context: .
    dockerfile: services/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-workspace: &workspace
  type: bind
  source: ${JIGLESS_WORKSPACE:-./jigless/kit/demo}
  target: /workspace
  read_only: true

x-service: &service
  <<: *image
  restart: unless-stopped
  networks: [inner]
  volumes: [*workspace, "inner-token:/state/jigless/inner", "cache:/cache"]
  healthcheck:
    test: [CMD, python, -m, jigless_services.probe, "7450"]
    interval: 10s
    timeout: 8s
    start_period: 120s

x-job: &job
  <<: *image
  # The host's user, so that what a job writes belongs to them.
  user: ${JIGLESS_USER:-1000:1000}
  working_dir: /workspace
  environment:
    HOME: /workspace/.cache
    XDG_CACHE_HOME: /workspace/.cache
    NUMBA_CACHE_DIR: /workspace/.cache/numba
    USER: jigless
  volumes:
    # Never the demo kit, whose model training would replace.
    - {type: bind, source: "${JIGLESS_WORKSPACE:-./workspace}", target: /workspace}

services:
  gateway:
    <<: *service
    # Metrics listen on the inner network's alias alone.
    command: >-
      service gateway /workspace --host 0.0.0.0 --metrics-host gateway-inner --records /records/records.sqlite
      --peer pose=pose:7450 --peer overlay=overlay:7450
    networks:
      inner:
        aliases: [gateway-inner]
      outer: {}
    ports: ["7450:7450", "7455:7455"]
    volumes:
      - *workspace
      - gateway-credentials:/state/jigless/gateway
      - inner-token:/state/jigless/inner
      - records:/records
    depends_on:
      pose: {condition: service_healthy}
      overlay: {condition: service_healthy}

  detection:
    <<: *service
    command: service detection /workspace --host 0.0.0.0 --metrics-host 0.0.0.0

  pose:
    <<: *service
    command: service pose /workspace --host 0.0.0.0 --metrics-host 0.0.0.0 --peer detection=detection:7450

  overlay:
    <<: *service
    command: service overlay /workspace --host 0.0.0.0 --metrics-host 0.0.0.0

  prometheus:
    image: prom/prometheus:v2.53.5
    user: nobody
    restart: unless-stopped
    networks: [inner, monitoring]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./services/prometheus.yml:/etc/prometheus/prometheus.yml:ro", "metrics:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 10s

  datagen:
    <<: *job
    profiles: [datagen]
    command: generate /workspace

  training:
    <<: *job
    profiles: [training]
    command: train /workspace
    shm_size: 4gb

networks:
  inner:
    internal: true
  outer: {}
  monitoring: {}

volumes:
  gateway-credentials: {}
  inner-token: {}
  cache: {}
  records: {}
  metrics: {}
