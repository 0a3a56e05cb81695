# Each line uses only those above it.
target_sources(drover_objects PRIVATE
  config.c server.c listeners.c pidfile.c systemd.c command_line.c
  scoreboard.c hub.c process.c gate.c client.c loop.c
  blocking.c evented.c refusal.c lobby.c
  policy.c children.c watchdog.c control.c reload.c upgrade.c
  supervisor.c run.c)
