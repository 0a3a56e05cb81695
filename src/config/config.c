#include "config/config.h"

#include "config/hba.h"
#include "config/ident.h"
#include "config/passwd.h"
#include "config/tls_context.h"
#include "config/userlist.h"

#include <assert.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

struct decoder {
    const char *key, *file;
    struct problems *problems;
};

static char *decode_password(const char *name, const char *stored, void *context)
{
    const struct decoder *decoder = context;
    struct secret secret;
    const char *mistake = secret_parse(span_of_text(stored), decoder->key, &secret);
    char *plain = NULL;
    if (mistake) {
        problems_error(decoder->problems, decoder->file, 0, "%s: %s", name, mistake);
        return NULL;
    }
    if (secret.kind == SECRET_PLAIN) {
        plain = strdup(secret.text);
    } else {
        problems_warning(decoder->problems, decoder->file, 0,
                         "%s is ignored: a probe cannot log in with a hash. Give the password, "
                         "plain or with the prefix TEXT or AES",
                         name);
        plain = strdup("");
    }
    secret_free(&secret);
    if (!plain)
        problems_error(decoder->problems, decoder->file, 0, "out of memory");
    return plain;
}

/* A child that keeps the table that it was forked with shares those pages with all the others. */
static void load_passwords(struct config *config, const struct config *to_share, const char *key,
                           struct problems *problems)
{
    const struct settings *settings = config->settings;
    struct span text;
    if (*settings->pool_passwd && files_read(config->files, settings->pool_passwd, &text) == 0 &&
        crypto_hmac_sha256(span_of_text(key), text, config->passwords_digest) && to_share &&
        memcmp(config->passwords_digest, to_share->passwords_digest, SHA256_SIZE) == 0)
        config->passwords = passwd_share(to_share->passwords);
    else if (settings->is_pgbouncer)
        config->passwords = userlist_load(config->files, settings->pool_passwd, problems);
    else
        config->passwords = passwd_load(config->files, settings->pool_passwd,
                                        settings->pool_passwd_is_default, key, problems);
}

static const struct secret *stored_secret(const struct config *config,
                                          const struct route_entry *route)
{
    const struct secret *own = &config->route_secrets[route - config->settings->routes.entries];
    return own->text ? own : passwd_find(config->passwords, route->user);
}

const struct secret *config_forced_secret(const struct config *config,
                                          const struct route_entry *route)
{
    const struct secret *secret = stored_secret(config, route);
    return secret && secret->kind != SECRET_SCRAM ? secret : NULL;
}

static void load_route_secrets(struct config *config, const char *key, struct problems *problems)
{
    const struct routes *routes = &config->settings->routes;
    const char *file = config->source->settings.file;
    config->route_secrets = calloc(routes->entry_count + 1, sizeof *config->route_secrets);
    if (!config->route_secrets)
        problems_error(problems, NULL, 0, "out of memory");
    for (size_t i = 0; config->route_secrets && i < routes->entry_count; i++) {
        const struct route_entry *route = &routes->entries[i];
        struct span text = span_of_text(route->password);
        const char *mistake = NULL;
        if (text.size > 0)
            mistake = config->settings->is_pgbouncer
                          ? secret_parse_bare(text, &config->route_secrets[i])
                          : secret_parse(text, key, &config->route_secrets[i]);
        if (mistake)
            problems_error(problems, file, 0, "[databases] %s: password: %s", route->name, mistake);
        else if (*route->user && config->passwords && stored_secret(config, route) &&
                 !config_forced_secret(config, route))
            problems_warning(problems, file, 0,
                             "[databases] %s: the forced user %s cannot log in with a SCRAM "
                             "verifier; if the server asks for a password, give it as password=",
                             route->name, route->user);
    }
}

static void load_secrets(struct config *config, struct settings *settings,
                         const struct config *to_share, struct problems *problems)
{
    const struct config_source *source = config->source;
    char key[SECRET_KEY_SIZE];
    secret_read_key(config->files, source->key_file, source->key_file_is_default, key, problems);
    struct decoder decoder = { key, source->settings.file, problems };
    if (!settings_decode_passwords(settings, decode_password, &decoder))
        problems_error(problems, NULL, 0, "out of memory");
    load_passwords(config, to_share, key, problems);
    load_route_secrets(config, key, problems);
    explicit_bzero(key, sizeof key);
}

static void warn_of_rules_without_tls(const struct config *config, const char *path,
                                      struct problems *problems)
{
    const struct settings *settings = config->settings;
    const char *tls = settings->is_pgbouncer ? "client_tls_sslmode" : "ssl = on";
    unsigned line = hba_first_line_with(config->hba, HBA_CERT);
    if (line > 0 && !(settings->ssl && (*settings->ssl_ca_cert || *settings->ssl_ca_cert_dir)))
        problems_warning(
            problems, path, line, "the method cert lets nobody in without %s, %s and %s", tls,
            settings_name(settings, "ssl_cert"), settings_name(settings, "ssl_ca_cert"));
    line = hba_first_hostssl_line(config->hba);
    if (line > 0 && !settings->ssl)
        problems_warning(problems, path, line,
                         "hostssl rules never match: clients are offered no TLS without %s and %s",
                         tls, settings_name(settings, "ssl_cert"));
}

static void load_rules(struct config *config, const char *path, struct problems *problems)
{
    bool is_pgbouncer = config->settings->is_pgbouncer;
    config->ident =
        ident_load(config->files, config->settings->auth_ident_file, is_pgbouncer, problems);
    config->hba =
        hba_load(config->files, (struct hba_file){ path, config->ident, is_pgbouncer }, problems);
    if (config->hba)
        warn_of_rules_without_tls(config, path, problems);
}

static void load_hba(struct config *config, struct problems *problems)
{
    static const enum hba_method methods[] = {
        [AUTH_TYPE_NONE] = HBA_REJECT, [AUTH_TYPE_ANY] = HBA_TRUST,
        [AUTH_TYPE_TRUST] = HBA_TRUST, [AUTH_TYPE_PLAIN] = HBA_PASSWORD,
        [AUTH_TYPE_MD5] = HBA_MD5,     [AUTH_TYPE_SCRAM] = HBA_SCRAM,
        [AUTH_TYPE_CERT] = HBA_CERT,   [AUTH_TYPE_HBA] = HBA_REJECT,
    };
    const struct settings *settings = config->settings;
    if (settings->auth_type == AUTH_TYPE_HBA && *settings->auth_hba_file)
        load_rules(config, settings->auth_hba_file, problems);
    else if (settings->is_pgbouncer)
        config->hba = hba_with_one_method(methods[settings->auth_type], problems);
    else if (settings->enable_pool_hba)
        load_rules(config, config->source->hba_file, problems);
}

/* Takes `files`, which may be NULL. What is taken from `to_share` is not warned of again. */
static struct config *build(const struct config_source *source, const struct config *running,
                            const struct config *to_share, struct files *files,
                            struct problems *problems)
{
    struct config *config = files && crypto_init() ? calloc(1, sizeof *config) : NULL;
    if (!config) {
        problems_error(problems, NULL, 0, "out of memory");
        files_free(files);
        return NULL;
    }
    *config = (struct config){ .source = source, .files = files, .references = 1 };
    struct settings *settings =
        settings_load(&source->settings, running ? running->settings : NULL, files, problems);
    if (settings) {
        config->settings = settings;
        load_secrets(config, settings, to_share, problems);
        load_hba(config, problems);
        config->tls = tls_contexts_load(files, settings, problems);
    }
    return config;
}

/* What only a start needs, and only this machine can tell. */
static void check_accounts(const struct config *config, struct problems *problems)
{
    const char *file = config->source->settings.file;
    const char *user = config->settings->run_as_user, *group = config->settings->unix_socket_group;
    if (*user && !getpwnam(user))
        problems_error(problems, file, 0, "%s: there is no user '%s'",
                       settings_name(config->settings, "run_as_user"), user);
    if (group[strspn(group, "0123456789")] != '\0' && !getgrnam(group))
        problems_error(problems, file, 0, "unix_socket_group: there is no group '%s'", group);
}

/* Clients that only prefer TLS would go on in clear text, and nobody would notice. */
static void check_certificate_stays(const struct config *config, const struct config *running,
                                    struct problems *problems)
{
    if (running->settings->ssl && config->settings->ssl_requested && !config->settings->ssl)
        problems_error(problems, config->source->settings.file, 0,
                       "ssl_cert and ssl_key are no longer set: restore them, or set ssl = off to "
                       "stop offering TLS to clients");
}

/* PgBouncer too keeps its users when a reload cannot read them. */
static void inherit_auth_file(struct files *files, const struct config *running,
                              struct problems *problems)
{
    const char *path = running->settings->pool_passwd;
    if (running->settings->is_pgbouncer && *path && access(path, R_OK) != 0 &&
        files_inherit(files, running->files, path))
        problems_warning(problems, path, 0,
                         "auth_file can no longer be read, so its users stay as they were");
}

struct config *config_load(const struct config_source *source, const struct config *running,
                           struct problems *problems)
{
    size_t earlier_errors = problems->errors;
    struct files *files = files_new();
    /* The key may have been root's alone, and run_as_user has dropped root since. */
    if (files && running && source->key_file && access(source->key_file, R_OK) != 0)
        files_inherit(files, running->files, source->key_file);
    if (files && running)
        inherit_auth_file(files, running, problems);
    struct config *config = build(source, running, NULL, files, problems);
    if (config && config->settings && running)
        check_certificate_stays(config, running, problems);
    else if (config && config->settings)
        check_accounts(config, problems);
    if (problems->errors == earlier_errors)
        return config;
    config_unref(config);
    return NULL;
}

struct config *config_with_setting(const struct config *running, const char *name,
                                   const char *value, struct problems *problems)
{
    size_t earlier_errors = problems->errors;
    const char *objection = settings_refuse_change(name);
    if (objection) {
        problems_error(problems, NULL, 0, "%.100s %s", name, objection);
        return NULL;
    }
    struct config *config = build(running->source, running, running,
                                  files_with_change(running->files, name, value), problems);
    if (config && config->settings)
        check_certificate_stays(config, running, problems);
    if (problems->errors == earlier_errors)
        return config;
    config_unref(config);
    return NULL;
}

void config_snapshot(const struct config *config, struct buffer *out)
{
    assert(config->files); /* only the supervisor keeps them */
    files_serialize(config->files, out);
}

struct config *config_rebuild(struct span snapshot, const struct config *running)
{
    struct problems problems = { 0 };
    struct config *config =
        build(running->source, running, running, files_replay(snapshot), &problems);
    if (config) {
        files_free(config->files);
        config->files = NULL;
    }
    /* The supervisor has logged the warnings. */
    if (problems.errors > 0) {
        log_message(LEVEL_ERROR, "this process keeps its old configuration: %s",
                    problems_first_error(&problems));
        config_unref(config);
        config = NULL;
    }
    problems_free(&problems);
    return config;
}

struct config *config_ref(struct config *config)
{
    assert(config->references > 0);
    config->references++;
    return config;
}

void config_unref(struct config *config)
{
    if (!config || --config->references > 0)
        return;
    tls_contexts_free(config->tls);
    passwd_free(config->passwords);
    for (size_t i = 0; config->route_secrets && i < config->settings->routes.entry_count; i++)
        secret_free(&config->route_secrets[i]);
    free(config->route_secrets);
    hba_free(config->hba);
    ident_free(config->ident);
    settings_free((struct settings *)config->settings);
    files_free(config->files);
    free(config);
}
