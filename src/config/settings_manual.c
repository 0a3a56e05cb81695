/* settings_manual.c - prints docs/settings.md or conf/drover.conf from the table of settings. */
#include "base/clock.h"
#include "config/settings_value.h"

#include <stdio.h>
#include <stdlib.h>

static const char markdown_head[] =
    "<!-- Written from src/config/settings_table.c by `cmake --build build --target "
    "settings-docs`. -->\n"
    "# Settings\n"
    "\n"
    "droverd reads the file named by `-f`, or else `/etc/drover/drover.conf` if there is one.\n"
    "A variable `DROVER_NAME` in the [environment](containers.md) overrides the file, and\n"
    "`-c name=value` overrides both. `droverd --check -f FILE` reports every problem.\n"
    "\n"
    "```\n"
    "port = 6432                        # the = is optional\n"
    "listen_addresses = '10.0.0.5, ::1' # single quotes, around more than one word\n"
    "client_idle_limit = 5min\n"
    "include 'backends.conf'            # up to 10 files deep\n"
    "```\n"
    "\n"
    "- The last entry of a name wins. Letter case does not matter in names, keywords and units.\n"
    "- Within quotes, `''` stands for one quote, and a backslash stays as it is.\n"
    "- A switch takes `on`, `off`, `true`, `false`, `yes`, `no`, `1` or `0`. A whole number that\n"
    "  starts with `0` is octal.\n"
    "- A time is a number with `us`, `ms`, `s`, `min`, `h` or `d`. The tables give the unit of a\n"
    "  bare number.\n"
    "- A relative path starts at the directory of the main file or, with no file, at the working\n"
    "  directory. An `include` starts at the file that holds it.\n"
    "- `N` is a node's number, from 0 to 127. Where it is in brackets it may be left out, which\n"
    "  sets the value for every node that lacks its own.\n"
    "- A reload applies all settings but those marked \"restart\", which keep their value and say\n"
    "  so in the log. If anything is wrong, it applies nothing. A deleted line means the default.\n"
    "- droverd runs on [children or on workers](operations.md#children-or-workers). Most\n"
    "  settings under those two headings apply only to that kind of process.\n"
    "- A database or a user can have [its own value](routes.md) for some settings.\n"
    "\n"
    "[Coming from pgpool-II](pgpool.md) and [Coming from PgBouncer](pgbouncer.md) list the\n"
    "settings that droverd lacks.\n";

static const char sample_head[] =
    "# droverd's settings, with their defaults. Remove a line's # to change it.\n"
    "# `droverd --check` reports mistakes, and `droverd reload` applies changes.\n"
    "# Relative paths start at this file's directory.\n";

static void print_cell(const char *text)
{
    for (; *text; text++)
        printf("%s%c", strchr("|*", *text) ? "\\" : "", *text);
    printf(" | ");
}

static void print_markdown_row(const struct setting *setting, const char *allowed)
{
    static const char *const suffixes[] = {
        [SCOPE_GLOBAL] = "", [SCOPE_NODE] = "N", [SCOPE_NODE_OR_EVERY] = "[N]"
    };
    if (setting->section)
        printf("\n## %s\n\n| Name | Default | Meaning | Allowed | Applied by |\n"
               "|---|---|---|---|---|\n",
               setting->section);
    printf("| `%s%s` | ", setting->name, suffixes[setting->scope]);
    if (setting->derive_default)
        print_cell(setting->derived_default);
    else
        printf("`%s` | ", *setting->default_value ? setting->default_value : "''");
    print_cell(setting->description);
    if (setting->type == TYPE_TIME)
        allowed = setting->unit == US_PER_MS ? "a time (ms)" : "a time (s)";
    print_cell(allowed);
    printf("%s |\n", setting->needs_restart ? "restart" : "reload");
}

static void print_comment(const char *text)
{
    enum { WIDTH = 78 };
    while (*text) {
        size_t size = strnlen(text, WIDTH);
        while (text[size] != '\0' && text[size] != ' ')
            size--;
        printf("# %.*s\n", (int)size, text);
        text += size + (text[size] == ' ');
    }
}

static void print_sample_entry(const struct setting *setting, const char *allowed)
{
    bool is_text = setting->separator || setting->type == TYPE_STRING || setting->is_secret;
    if (setting->section)
        printf("\n\n# ---- %s ----\n", setting->section);
    struct buffer comment = { 0 };
    buffer_append_text(&comment, setting->description);
    if (setting->choices)
        buffer_printf(&comment, " Takes %s.", allowed);
    if (setting->derive_default)
        buffer_printf(&comment, " Unless it is set: %s.", setting->derived_default);
    if (setting->needs_restart)
        buffer_append_text(&comment, " Needs a restart.");
    printf("\n");
    print_comment(buffer_text(&comment));
    buffer_free(&comment);
    printf("#%s%s = %s%s%s\n", setting->name, setting->scope == SCOPE_NODE ? "0" : "",
           is_text ? "'" : "", setting->default_value, is_text ? "'" : "");
}

int main(int argc, char **argv)
{
    bool markdown = argc == 2 && strcmp(argv[1], "markdown") == 0;
    if (!markdown && (argc != 2 || strcmp(argv[1], "sample") != 0)) {
        fputs("usage: settings_manual markdown|sample\n", stderr);
        return EXIT_FAILURE;
    }
    fputs(markdown ? markdown_head : sample_head, stdout);
    for (size_t i = 0; i < setting_count; i++) {
        struct buffer allowed = { 0 };
        value_describe(&setting_table[i], &allowed);
        (markdown ? print_markdown_row : print_sample_entry)(&setting_table[i],
                                                             buffer_text(&allowed));
        buffer_free(&allowed);
    }
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
