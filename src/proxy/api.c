/* api.c - the functions of <drover/proxy.h> that take the proxy. The rest are in src/hooks. */
#include "proxy/command_line.h"

#include <drover/server.h>

#include <stdio.h>

drover_proxy *drover_proxy_new(void *data)
{
    drover_proxy *proxy = malloc(sizeof *proxy);
    if (proxy)
        *proxy = (drover_proxy){ .data = data, .hooks.proxy = proxy };
    return proxy;
}

void drover_proxy_free(drover_proxy *proxy)
{
    if (!proxy)
        return;
    for (size_t i = 0; i < proxy->setting_count; i++)
        free(proxy->settings[i]);
    free((void *)proxy->settings);
    free(proxy->file);
    free(proxy);
}

void *drover_proxy_data(const drover_proxy *proxy)
{
    return proxy->data;
}

void drover_proxy_set(drover_proxy *proxy, const char *name, const char *value)
{
    char **settings =
        (char **)reallocarray((void *)proxy->settings, proxy->setting_count + 1, sizeof *settings);
    if (settings)
        proxy->settings = settings;
    if (settings && asprintf(&settings[proxy->setting_count], "%s=%s", name, value) >= 0)
        proxy->setting_count++;
    else
        proxy->out_of_memory = true;
}

void drover_proxy_set_file(drover_proxy *proxy, const char *path)
{
    free(proxy->file);
    proxy->file = strdup(path);
    proxy->out_of_memory |= !proxy->file;
}

int drover_proxy_run(drover_proxy *proxy)
{
    return command_line_run(proxy, 0, NULL);
}

int drover_proxy_main(drover_proxy *proxy, int argc, char **argv)
{
    proxy->out_of_memory |= drover_enable_titles() != 0;
    return command_line_run(proxy, argc, argv);
}

void drover_proxy_log(const drover_proxy *proxy, const char *format, ...)
{
    (void)proxy;
    char text[PIPE_BUF];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    log_message(LEVEL_LOG, "%s", text);
}

void drover_proxy_on_child_start(drover_proxy *proxy, drover_child_start_hook *hook)
{
    proxy->hooks.child_start = hook;
}

void drover_proxy_on_child_exit(drover_proxy *proxy, drover_child_exit_hook *hook)
{
    proxy->hooks.child_exit = hook;
}

void drover_proxy_on_login(drover_proxy *proxy, drover_session_hook *hook)
{
    proxy->hooks.login = hook;
}

void drover_proxy_on_client_end(drover_proxy *proxy, drover_session_hook *hook)
{
    proxy->hooks.client_end = hook;
}

void drover_proxy_on_statement(drover_proxy *proxy, drover_statement_hook *hook)
{
    proxy->hooks.statement = hook;
}

void drover_proxy_on_statement_end(drover_proxy *proxy, drover_statement_end_hook *hook)
{
    proxy->hooks.statement_end = hook;
}

void drover_proxy_on_transaction_end(drover_proxy *proxy, drover_transaction_end_hook *hook)
{
    proxy->hooks.transaction_end = hook;
}
