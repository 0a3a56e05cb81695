#include "proxy/options.h"

#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define DEFAULT_FILE "/etc/drover/drover.conf"
#define KEY_FILE ".pgpoolkey"

enum { OPTION_CHECK = 256, OPTION_JSON, OPTION_DEBUG, OPTION_DAEMON, OPTION_VERBOSE };
enum { EXIT_USAGE = 2 };

static const char usage[] =
    "droverd is a connection pooler for PostgreSQL.\n"
    "\n"
    "Usage:\n"
    "  droverd [OPTION]...                 start\n"
    "  droverd [OPTION]... --check         report every problem in the configuration\n"
    "  droverd [OPTION]... stop [-m MODE]  stop, and wait until every process is gone\n"
    "  droverd [OPTION]... reload          read the configuration again\n"
    "  droverd [OPTION]... upgrade         hand over to the binary that is installed now\n"
    "  droverd [OPTION]... status [--json] show pools, children, and who waits for whom\n"
    "  droverd [OPTION]... FILE [COMMAND]  the same with a pgbouncer.ini, in the foreground\n"
    "\n"
    "Options:\n"
    "  -f, --config-file FILE  the settings (default: " DEFAULT_FILE ", if any)\n"
    "  -c, --set NAME=VALUE    override a setting; may be repeated\n"
    "  -a, --hba-file FILE     the access rules (default: pool_hba.conf beside the settings)\n"
    "  -k, --key-file FILE     the key of AES secrets (default: $PGPOOLKEYFILE, or\n"
    "                          .pgpoolkey in the home directory or beside the settings)\n"
    "  -n, --dont-detach       stay in the foreground\n"
    "  -d, --debug             log debug messages too\n"
    "  -m, --mode MODE         for stop: smart waits for clients (default); drain ends\n"
    "                          each between transactions; fast and immediate, at once\n"
    "      --json              for status: print JSON\n"
    "  -u, --user NAME         become that user\n"
    "  -q, --quiet             write no log to standard error\n"
    "  -v, --version           print the version\n"
    "  -h, --help              print this help\n"
    "\n"
    "With a pgbouncer.ini, as in PgBouncer:\n"
    "  -d, --daemon            go into the background\n"
    "  -v, --verbose           log debug messages too; -V prints the version\n"
    "\n"
    "Exit status: 0 on success, 1 on failure, 2 for a mistake on the command line.\n";

/* -F, -D, -C and -x are pgpool-II's, and are found in its users' start scripts. */
static const char short_options[] = "f:c:a:k:ndm:u:qRvVhF:DCx";
static const struct option long_options[] = {
    { "config-file", required_argument, NULL, 'f' },
    { "set", required_argument, NULL, 'c' },
    { "hba-file", required_argument, NULL, 'a' },
    { "key-file", required_argument, NULL, 'k' },
    { "dont-detach", no_argument, NULL, 'n' },
    { "debug", no_argument, NULL, OPTION_DEBUG },
    { "daemon", no_argument, NULL, OPTION_DAEMON },
    { "verbose", no_argument, NULL, OPTION_VERBOSE },
    { "quiet", no_argument, NULL, 'q' },
    { "user", required_argument, NULL, 'u' },
    { "reboot", no_argument, NULL, 'R' },
    { "mode", required_argument, NULL, 'm' },
    { "check", no_argument, NULL, OPTION_CHECK },
    { "json", no_argument, NULL, OPTION_JSON },
    { "version", no_argument, NULL, 'V' },
    { "help", no_argument, NULL, 'h' },
    { "pcp-file", required_argument, NULL, 'F' },
    { "discard-status", no_argument, NULL, 'D' },
    { "clear-oidmaps", no_argument, NULL, 'C' },
    { "debug-assertions", no_argument, NULL, 'x' },
    { 0 },
};

static const struct {
    const char *name;
    enum command command;
} commands[] = {
    { "stop", COMMAND_STOP },
    { "reload", COMMAND_RELOAD },
    { "upgrade", COMMAND_UPGRADE },
    { "status", COMMAND_STATUS },
};

static int point_to_help(void)
{
    (void)fprintf(stderr, "Try '%s --help'.\n", program_invocation_short_name);
    return EXIT_USAGE;
}

static int mistake(const char *what, const char *word)
{
    warnx("%s '%s'", what, word);
    return point_to_help();
}

static int failure(const char *what)
{
    warn("%s", what);
    return EXIT_FAILURE;
}

static int print(const char *text)
{
    return fputs(text, stdout) < 0 || fflush(stdout) != 0 ? failure("cannot write") : EXIT_SUCCESS;
}

/* Under the name of the application that has linked the engine. */
static int print_usage(void)
{
    const char *rest = usage;
    for (const char *name; (name = strstr(rest, "droverd")); rest = name + strlen("droverd"))
        printf("%.*s%s", (int)(name - rest), rest, program_invocation_short_name);
    return print(rest);
}

/* Links are left as they are: a reload must follow one that has been pointed elsewhere. */
static int set_path(const char **field, const char *directory, const char *path)
{
    char *joined = NULL;
    if (path[0] == '/')
        joined = strdup(path);
    else if (asprintf(&joined, "%s/%s", directory, path) < 0)
        joined = NULL;
    if (!joined)
        return failure(path);
    free((char *)*field);
    *field = joined;
    return OPTIONS_GO_ON;
}

static int set_stop_mode(struct options *options, const char *word)
{
    static const struct {
        const char *name;
        enum drover_command command;
    } modes[] = { { "smart", DROVER_COMMAND_STOP_SMART },
                  { "drain", DROVER_COMMAND_STOP_DRAIN },
                  { "fast", DROVER_COMMAND_STOP_FAST },
                  { "immediate", DROVER_COMMAND_STOP_FAST } };
    for (size_t i = 0; *word && i < ARRAY_LENGTH(modes); i++) {
        if (strncasecmp(word, modes[i].name, strlen(word)) == 0) {
            options->stop = modes[i].command;
            return OPTIONS_GO_ON;
        }
    }
    return mistake("the mode is smart, drain, fast or immediate, not", word);
}

static int add_override(struct options *options, const char *text)
{
    struct settings_source *source = &options->source.settings;
    ((const char **)source->overrides)[source->override_count++] = text;
    return OPTIONS_GO_ON;
}

/* Two letters mean one thing to pgpool-II's users, and another to PgBouncer's. */
static int meaning_of(const struct options *options, int option)
{
    bool is_pgbouncer = options->source.settings.is_pgbouncer;
    if (option == 'd')
        return is_pgbouncer ? OPTION_DAEMON : OPTION_DEBUG;
    if (option == 'v')
        return is_pgbouncer ? OPTION_VERBOSE : 'V';
    return option;
}

static int take_option(struct options *options, int option)
{
    struct config_source *source = &options->source;
    const char *here = source->settings.directory;
    if (source->settings.is_pgbouncer && (option == 'f' || option == 'a' || option == 'k'))
        return mistake("a pgbouncer.ini names its own files; unexpected", optarg);
    switch (meaning_of(options, option)) {
    case 'f':
        return set_path(&source->settings.file, here, optarg);
    case 'a':
        return set_path(&source->hba_file, here, optarg);
    case 'k':
        return set_path(&source->key_file, here, optarg);
    case 'c':
        return add_override(options, optarg);
    case OPTION_DEBUG:
        options->debug = true;
        return OPTIONS_GO_ON;
    case OPTION_VERBOSE:
        options->verbosity++;
        return OPTIONS_GO_ON;
    case OPTION_DAEMON:
        options->foreground = false;
        return OPTIONS_GO_ON;
    case 'q':
        source->settings.is_quiet = true;
        return OPTIONS_GO_ON;
    case 'u':
        (void)snprintf(options->user, sizeof options->user, "run_as_user=%s", optarg);
        return add_override(options, options->user);
    case 'R':
        warnx("there is no -R; '%s FILE upgrade' replaces a running daemon, and keeps its clients",
              program_invocation_short_name);
        return EXIT_USAGE;
    case 'n':
        options->foreground = true;
        return OPTIONS_GO_ON;
    case 'm':
        return set_stop_mode(options, optarg);
    case OPTION_CHECK:
        options->command = COMMAND_CHECK;
        return OPTIONS_GO_ON;
    case OPTION_JSON:
        options->json = true;
        return OPTIONS_GO_ON;
    case 'V':
        return print("droverd " DROVER_VERSION "\n");
    case 'h':
        return print_usage();
    case '?':
        return point_to_help();
    default:
        warnx("pgpool-II's option -%c is ignored", option);
        return OPTIONS_GO_ON;
    }
}

static enum command command_named(const char *word)
{
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++)
        if (strcmp(word, commands[i].name) == 0)
            return commands[i].command;
    return COMMAND_RUN;
}

static int take_command(struct options *options, const char *word)
{
    if (options->command != COMMAND_RUN)
        return mistake("one command at a time; unexpected", word);
    options->command = command_named(word);
    return options->command == COMMAND_RUN ? mistake("unknown command", word) : OPTIONS_GO_ON;
}

/* The argument that is a pgbouncer.ini, or NULL. It decides what the options mean. */
static const char *find_ini(int argc, char **argv)
{
    opterr = optind = 0;
    while (getopt_long(argc, argv, short_options, long_options, NULL) != -1)
        continue;
    const char *found = NULL;
    for (int i = optind; i < argc && !found; i++)
        if (command_named(argv[i]) == COMMAND_RUN &&
            (strpbrk(argv[i], "./") || access(argv[i], F_OK) == 0))
            found = argv[i];
    opterr = 1;
    optind = 0;
    return found;
}

/* A file that is there but out of reach must be an error, not a start without it. */
static bool exists(const char *path)
{
    return path && (access(path, F_OK) == 0 || errno != ENOENT);
}

static int find_default_key(struct config_source *source)
{
    const char *named = getenv("PGPOOLKEYFILE"), *home = getenv("HOME");
    source->key_file_is_default = true;
    if (named && *named)
        return set_path(&source->key_file, source->settings.directory, named);
    const struct passwd *account = home && *home == '/' ? NULL : getpwuid(geteuid());
    if (account)
        home = account->pw_dir;
    int status = home ? set_path(&source->key_file, home, KEY_FILE) : OPTIONS_GO_ON;
    if (status != OPTIONS_GO_ON || !source->settings.file || exists(source->key_file))
        return status;
    /* A service has no home. Its key may also come later, with a reload. */
    char *beside = path_beside(source->settings.file, KEY_FILE);
    if (!beside)
        return failure("cannot start");
    if (exists(beside) || !exists(home))
        status = set_path(&source->key_file, "", beside);
    free(beside);
    return status;
}

static int fill_in_defaults(struct options *options)
{
    struct config_source *source = &options->source;
    (void)snprintf(options->verbose, sizeof options->verbose, "verbose=%d", options->verbosity);
    if (options->verbosity > 0 && source->settings.is_pgbouncer)
        add_override(options, options->verbose);
    if (options->debug || (options->verbosity > 0 && !source->settings.is_pgbouncer))
        add_override(options, "log_min_messages=debug");
    int status = source->key_file || source->settings.is_pgbouncer ? OPTIONS_GO_ON
                                                                   : find_default_key(source);
    if (status != OPTIONS_GO_ON || source->hba_file)
        return status;
    if (!source->settings.file)
        return set_path(&source->hba_file, source->settings.directory, "pool_hba.conf");
    source->hba_file = path_beside(source->settings.file, "pool_hba.conf");
    return source->hba_file ? OPTIONS_GO_ON : failure("cannot start");
}

static int take_arguments(struct options *options, int argc, char **argv)
{
    struct settings_source *source = &options->source.settings;
    const char *ini = find_ini(argc, argv);
    options->foreground = source->is_pgbouncer = ini != NULL;
    int status = ini ? set_path(&source->file, source->directory, ini) : OPTIONS_GO_ON, option = 0;
    while (status == OPTIONS_GO_ON &&
           (option = getopt_long(argc, argv, short_options, long_options, NULL)) != -1)
        status = take_option(options, option);
    for (int i = optind; status == OPTIONS_GO_ON && i < argc; i++)
        status = argv[i] == ini ? OPTIONS_GO_ON : take_command(options, argv[i]);
    if (status == OPTIONS_GO_ON && options->json && options->command != COMMAND_STATUS)
        status = mistake("only the command status takes", "--json");
    if (status == OPTIONS_GO_ON && !source->file && exists(DEFAULT_FILE))
        status = set_path(&source->file, "", DEFAULT_FILE);
    return status;
}

int options_parse(struct options *options, const drover_proxy *application, int argc, char **argv)
{
    *options = (struct options){ .stop = DROVER_COMMAND_STOP_SMART, .foreground = true };
    struct settings_source *source = &options->source.settings;
    source->directory = getcwd(NULL, 0);
    if (!source->directory) /* it has been deleted, which must not stop an upgrade */
        source->directory = strdup("/");
    source->overrides =
        calloc(application->setting_count + (size_t)argc + 2, sizeof *source->overrides);
    if (!source->directory || !source->overrides || application->out_of_memory) {
        errno = ENOMEM;
        return failure("cannot start");
    }
    for (; source->call_count < application->setting_count; source->call_count++)
        add_override(options, application->settings[source->call_count]);
    int status = application->file ? set_path(&source->file, source->directory, application->file)
                                   : OPTIONS_GO_ON;
    if (status == OPTIONS_GO_ON && argc > 0)
        status = take_arguments(options, argc, argv);
    return status == OPTIONS_GO_ON ? fill_in_defaults(options) : status;
}

void options_free(struct options *options)
{
    struct config_source *source = &options->source;
    free((char *)source->settings.file);
    free((char *)source->settings.directory);
    free((void *)source->settings.overrides);
    free((char *)source->hba_file);
    free((char *)source->key_file);
}
