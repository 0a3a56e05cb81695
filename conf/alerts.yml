# Prometheus alerting rules for droverd. Name this file under rule_files.
groups:
  - name: drover
    rules:
      - alert: DroverPrimaryDown
        expr: drover_node_up == 0 and drover_node_primary == 1
        for: 1m
        annotations:
          summary: The node that clients go to did not answer the last attempt
      - alert: DroverNoPrimary
        expr: drover_cluster_serving == 0
        for: 1m
        annotations:
          summary: A cluster has no node that is fit for its clients
      - alert: DroverClientsQueue
        expr: drover_pool_oldest_wait_seconds > 1 or drover_lobby_oldest_wait_seconds > 1
        for: 1m
        annotations:
          summary: Clients wait more than a second for a backend or a child
      - alert: DroverClientsRefused
        expr: >-
          increase(drover_pool_wait_timeouts_total[5m]) > 0
          or increase(drover_refusals_total[5m]) > 0
        annotations:
          summary: Clients got errors for want of room
      - alert: DroverPoolPinned
        expr: drover_pool_backends{state="pinned"} > ignoring (state, pool_mode) drover_pool_max_backends / 2
        for: 5m
        annotations:
          summary: Pinned clients hold more than half of a pool
      - alert: DroverNearClientLimit
        expr: sum by (job, instance) (drover_pool_clients) > on (job, instance) 0.8 * drover_max_client_conn
        for: 5m
        annotations:
          summary: More than 80% of max_client_conn is in use
      - alert: DroverStillPaused
        expr: drover_paused == 1 or drover_route_paused == 1
        for: 5m
        annotations:
          summary: PAUSE has not been followed by RESUME
      - alert: DroverChildCrashed
        expr: increase(drover_children_crashed_total[1h]) > 0
        annotations:
          summary: A child died, and the log says how
      - alert: DroverLoginsFail
        expr: rate(drover_login_failures_total[5m]) > 1
        for: 5m
        annotations:
          summary: More than one login a second fails
