/* The log: layout, escapes, and the counting of repeats. */
#include "settings_scratch.h"

#include "base/log_line.h"
#include "base/log_repeats.h"
#include "base/span.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* As text after `prefix`, or as JSON without one. */
static const char *lay_out(const char *prefix, const char *user, const char *message)
{
    static struct log_line line;
    struct log_record record = { LEVEL_ERROR, { .user = user }, "child", message, 7, 0 };
    if (prefix)
        log_line_text(&line, &record, prefix);
    else
        log_line_json(&line, &record);
    assert_true(line.size < sizeof line.text);
    line.text[line.size] = '\0';
    return line.text;
}

static void the_prefix_is_filled_in(void **state)
{
    (void)state;
    assert_string_equal(lay_out("%P %a %u@%d %l%% %z[%5u|%-5u] %", "ann", "hi"),
                        "child child ann@[none] 7% [  ann|ann  ] ERROR:  hi");
    assert_int_equal(strtol(lay_out("%p ", NULL, ""), NULL, 10), getpid());
    assert_int_equal(strcspn(lay_out("%t|", NULL, ""), "|"), strlen("2000-01-02 03:04:05"));
    assert_int_equal(strcspn(lay_out("%m|", NULL, ""), "|"), strlen("2000-01-02 03:04:05.678"));
}

static void no_text_can_start_a_line(void **state)
{
    (void)state;
    const char *name = "a\n\r\x1b\"\\\u00e9\xc2\x85\u2028\xff\xc0\x8a\xe2";
    assert_string_equal(
        lay_out("%u ", name, "\n"),
        "a\\n\\u000d\\u001b\"\\\u00e9\\u0085\\u2028\\xff\\xc0\\x8a\\xe2 ERROR:  \\n");
    assert_holds(lay_out(NULL, name, "\""),
                 "\"user\":\"a\\n\\u000d\\u001b\\\"\\\\\u00e9\\u0085\\u2028\\\\xff\\\\xc0\\\\x8a"
                 "\\\\xe2\",\"message\":\"\\\"\"}");
}

static void a_long_line_is_cut_and_still_closed(void **state)
{
    (void)state;
    static char flood[2 * PIPE_BUF];
    memset(flood, '\x01', sizeof flood - 1);
    const char *line = lay_out(NULL, flood, flood);
    assert_string_equal(line + strlen(line) - 11, "\\u0001...\"}");
    assert_holds(lay_out("%u%u%u%u%u%u%u%u%u%u%u%u", flood, flood), "ERROR:  \\u0001");
}

static unsigned reported;

static void count_report(enum log_level level, const char *text, unsigned unwritten)
{
    assert_int_equal(level, LEVEL_ERROR);
    assert_string_equal(text, "same");
    reported += unwritten;
}

static void repeats_are_counted_and_other_lines_pass(void **state)
{
    (void)state;
    static struct repeat_table table;
    int64_t now = 65534; /* a slot's seconds wrap within the interval */
    for (int i = 0; i < 20; i++)
        assert_int_equal(repeats_admit(&table, now, LEVEL_ERROR, "same", count_report),
                         i < REPEAT_BURST);
    for (int i = 0; i < 10 * REPEAT_SLOTS; i++) {
        char text[32];
        snprintf(text, sizeof text, "other %d", i);
        assert_true(repeats_admit(&table, now, LEVEL_ERROR, text, count_report));
    }
    repeats_expire(&table, now - 1, REPEAT_INTERVAL_S, count_report);
    repeats_expire(&table, now + REPEAT_INTERVAL_S - 1, REPEAT_INTERVAL_S, count_report);
    assert_int_equal(reported, 0);
    assert_true(repeats_admit(&table, now + REPEAT_INTERVAL_S, LEVEL_ERROR, "same", count_report));
    assert_int_equal(reported, 20 - REPEAT_BURST);
}

enum { WRITERS = 40, LINES_EACH = 200 };

static void write_from_many_processes(void)
{
    for (int i = 0; i < WRITERS; i++) {
        if (fork() != 0)
            continue;
        for (int j = 0; j < LINES_EACH; j++) {
            log_message(LEVEL_ERROR, "same");
            log_message(LEVEL_LOG, "never limited");
        }
        _exit(0);
    }
    while (wait(NULL) > 0)
        continue;
    log_flush_repeats();
}

static void every_line_of_many_processes_is_written_or_counted(void **state)
{
    (void)state;
    void *shared =
        mmap(NULL, LOG_SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    FILE *log = fopen("log", "a+");
    int own_stderr = dup(STDERR_FILENO);
    log_share(shared);
    log_configure(&(struct log_options){ .destinations = LOG_TO_STDERR,
                                         .min_level = LEVEL_ERROR,
                                         .line_prefix = "",
                                         .syslog_ident = "" });
    dup2(fileno(log), STDERR_FILENO);
    write_from_many_processes();
    dup2(own_stderr, STDERR_FILENO);

    static const char summary[] = "ERROR:  message repeated ";
    long written = 0, counted = 0, unlimited = 0;
    char line[128];
    rewind(log);
    while (fgets(line, sizeof line, log)) {
        written += strcmp(line, "ERROR:  same\n") == 0;
        unlimited += strcmp(line, "LOG:  never limited\n") == 0;
        if (strncmp(line, summary, strlen(summary)) == 0)
            counted += strtol(line + strlen(summary), NULL, 10);
    }
    fclose(log);
    assert_int_equal(unlimited, WRITERS * LINES_EACH);
    assert_int_equal(written + counted, WRITERS * LINES_EACH);
    assert_in_range(written, REPEAT_BURST, WRITERS * REPEAT_BURST - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_prefix_is_filled_in),
        cmocka_unit_test(no_text_can_start_a_line),
        cmocka_unit_test(a_long_line_is_cut_and_still_closed),
        cmocka_unit_test(repeats_are_counted_and_other_lines_pass),
        cmocka_unit_test(every_line_of_many_processes_is_written_or_counted),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
