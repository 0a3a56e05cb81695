#include "proxy/signals.h"

#include "admin/pause.h"
#include "proxy/daemon_state.h"

#include <signal.h>
#include <unistd.h>

/* What SIGTERM and SIGINT do depends on the moment, so each is passed on as one of these. */
#define WAIT_FOR_CLIENTS (SIGRTMIN + 1)
#define WAIT_FOR_SERVERS (SIGRTMIN + 2)

static void on_pgbouncer_signal(drover_server *server, int number)
{
    daemon_of(server)->files_are_due |= number == SIGHUP;
    if (number == SIGHUP)
        kill(getpid(), SETTING_CHANGE_SIGNAL);
    else if (number == SIGUSR1)
        pause_by_signal(daemon_of(server)->shared);
    else if (number == SIGUSR2)
        resume_by_signal(daemon_of(server)->shared);
    else if (drover_server_drain_reason(server) == DROVER_DRAIN_STOP)
        kill(getpid(), SIGQUIT);
    else
        kill(getpid(), number == SIGTERM ? WAIT_FOR_CLIENTS : WAIT_FOR_SERVERS);
}

void signals_choose(drover_server *server, const struct settings *settings)
{
    static const int hooked[] = { SIGHUP, SIGTERM, SIGINT, SIGUSR1, SIGUSR2 };
    if (!settings->is_pgbouncer) {
        drover_server_set_signal(server, SIGTERM, DROVER_SIGNAL_STOP_DRAIN);
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(hooked); i++)
        drover_server_set_signal(server, hooked[i], DROVER_SIGNAL_HOOK);
    drover_server_set_signal(server, WAIT_FOR_CLIENTS, DROVER_SIGNAL_STOP_SMART);
    drover_server_set_signal(server, WAIT_FOR_SERVERS, DROVER_SIGNAL_STOP_DRAIN);
    drover_server_set_signal(server, SETTING_CHANGE_SIGNAL, DROVER_SIGNAL_RELOAD);
    drover_server_on_signal(server, on_pgbouncer_signal);
}

void signals_note_reload(drover_server *server, bool reads_files)
{
    daemon_of(server)->files_are_due &= !reads_files;
    if (daemon_of(server)->files_are_due)
        kill(getpid(), SETTING_CHANGE_SIGNAL);
}
