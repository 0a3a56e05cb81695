#include "proxy/command_line.h"

#include "admin/status_print.h"
#include "proxy/container_init.h"
#include "proxy/daemon.h"
#include "proxy/options.h"

#include <drover/server.h>

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <unistd.h>

static void print_problems(const struct problems *problems, bool with_warnings)
{
    size_t unlisted = problems->errors + problems->warnings - problems->count;
    for (size_t i = 0; i < problems->count; i++) {
        const struct problem *problem = &problems->items[i];
        if (problem->is_error || with_warnings)
            (void)fprintf(stderr, "%s: %s\n", problem->is_error ? "error" : "warning",
                          problem->text);
    }
    if (unlisted > 0)
        (void)fprintf(stderr, "%zu more problems are not listed\n", unlisted);
}

static int check(const struct options *options)
{
    struct problems problems = { 0 };
    config_unref(config_load(&options->source, NULL, &problems));
    print_problems(&problems, true);
    const char *file = options->source.settings.file;
    size_t errors = problems.errors, warnings = problems.warnings;
    printf("%s is %s", file ? file : "the configuration", errors ? "not valid" : "valid");
    if (errors)
        printf(", with %zu error%s", errors, errors == 1 ? "" : "s");
    if (warnings)
        printf("%s %zu warning%s", errors ? " and" : ", with", warnings, warnings == 1 ? "" : "s");
    printf("\n");
    problems_free(&problems);
    return errors ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* PgBouncer's -d demands these, and its users' scripts go by the refusal. */
static void check_detaching(const struct settings *settings, struct problems *problems)
{
    if (!*settings->pid_file_name)
        problems_error(problems, NULL, 0, "going into the background needs a pidfile");
    if (!*settings->log.file && !(settings->log.destinations & LOG_TO_SYSLOG))
        problems_error(problems, NULL, 0, "going into the background needs a logfile, or syslog");
}

/* With that user's rights, so that a reload can open it again, and no link leads root astray. */
static void open_log(const struct settings *settings)
{
    const struct passwd *user = geteuid() == 0 ? getpwnam(settings->run_as_user) : NULL;
    if (user) {
        setfsgid(user->pw_gid);
        setfsuid(user->pw_uid);
    }
    log_configure(&settings->log);
    setfsuid(geteuid());
    setfsgid(getegid());
}

static int run(const struct options *options, struct hooks *hooks)
{
    struct problems problems = { 0 };
    struct config *config = config_load(&options->source, NULL, &problems);
    if (config && config->settings->is_pgbouncer && !options->foreground)
        check_detaching(config->settings, &problems);
    if (!config || problems.errors > 0) {
        config_unref(config);
        print_problems(&problems, true);
        drover_decline_upgrade(problems_first_error(&problems));
        problems_free(&problems);
        return EXIT_FAILURE;
    }
    const struct log_options *log = &config->settings->log;
    open_log(config->settings);
    problems_log(&problems);
    problems_free(&problems);
    /* A container would end with the process that has detached its daemon. */
    bool is_init = getpid() == 1, detaches = !options->foreground && !is_init;
    if (is_init && !container_init_fork(config->settings->pid_file_name)) {
        log_message(LEVEL_FATAL, "could not fork: %s", strerror(errno));
        config_unref(config);
        return EXIT_FAILURE;
    }
    if (detaches && log->destinations == LOG_TO_STDERR && !config->settings->is_pgbouncer &&
        isatty(STDERR_FILENO))
        log_message(LEVEL_WARNING, "the log is lost once droverd detaches: redirect stderr to a "
                                   "file, set log_destination = syslog, or use -n");
    return daemon_run(config, hooks, detaches);
}

static enum drover_command command_of(const struct options *options)
{
    if (options->command == COMMAND_STOP)
        return options->stop;
    return options->command == COMMAND_RELOAD ? DROVER_COMMAND_RELOAD : DROVER_COMMAND_UPGRADE;
}

static bool is_named_after_port(const char *pid_file, int port)
{
    char name[32];
    (void)snprintf(name, sizeof name, "/droverd.%d.pid", port);
    return strstr(pid_file, name) != NULL;
}

static bool send_command(const struct options *options, const struct settings *settings)
{
    const char *pid_file = settings->pid_file_name;
    if (options->command == COMMAND_STATUS)
        return status_print(settings, options->json);
    if (*pid_file == '\0') {
        warnx("%s is empty, so the daemon cannot be found; set it, or send the daemon a signal",
              settings_name(settings, "pid_file_name"));
        return false;
    }
    char message[2048];
    int error = drover_control(pid_file, command_of(options), message, sizeof message);
    (void)fprintf(error ? stderr : stdout, "%s: %s\n", program_invocation_short_name, message);
    if (error == -ESRCH && options->command == COMMAND_RELOAD &&
        is_named_after_port(pid_file, settings->port))
        warnx("if you have changed port or unix_socket_directories since the start, give the old "
              "value with -c");
    return error == 0;
}

/*
 * Only the pid file is needed, so a daemon can be stopped while its settings are broken. A file
 * that cannot be read is another matter: the default pid file might be some other daemon's.
 */
static int control(const struct options *options)
{
    const struct settings_source *source = &options->source.settings;
    struct problems problems = { 0 };
    struct files *files = files_new();
    struct settings *settings = files ? settings_load(source, NULL, files, &problems) : NULL;
    bool is_sure = settings && !settings->pid_file_is_a_guess;
    bool done = is_sure && send_command(options, settings);
    if (!done)
        print_problems(&problems, false);
    if (!is_sure)
        warnx("cannot tell which daemon is meant; correct the settings, or give -c "
              "pid_file_name=FILE");
    settings_free(settings);
    files_free(files);
    problems_free(&problems);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Else a client's socket could become descriptor 2, and be sent the log. */
static bool open_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

int command_line_run(drover_proxy *application, int argc, char **argv)
{
    if (!open_standard_descriptors())
        return EXIT_FAILURE;
    struct options options;
    int status = options_parse(&options, application, argc, argv);
    if (status == OPTIONS_GO_ON && options.command == COMMAND_RUN)
        status = run(&options, &application->hooks);
    else if (status == OPTIONS_GO_ON)
        status = options.command == COMMAND_CHECK ? check(&options) : control(&options);
    options_free(&options);
    return status;
}
