/* What streams assume of libevent, sockets and io_uring, over socket pairs. */
#include "io/ring.h"
#include "io/stream.h"

#include <openssl/ssl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

struct end {
    struct stream stream;
    int peer;
    bool is_paused, has_ended;
    const char *error;
    size_t received;
};

static struct loop loop;
static bool libevent_has_memory = true;

static size_t on_input(struct stream *stream, struct span input)
{
    struct end *end = container_of(stream, struct end, stream);
    size_t taken = end->is_paused ? 0 : input.size;
    end->received += taken;
    return taken;
}

static void on_ended(struct stream *stream, const char *error)
{
    struct end *end = container_of(stream, struct end, stream);
    end->has_ended = true;
    end->error = error;
    stream_close(stream);
}

static void open_end(struct end *end, bool to_server)
{
    static const struct stream_handler handlers[] = {
        { .input = on_input, .ended = on_ended },
        { .input = on_input, .ended = on_ended, .is_heard_out = true },
    };
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    *end = (struct end){ .peer = ends[1] };
    stream_init(&end->stream, &loop, &handlers[to_server]);
    assert_true(stream_open(&end->stream, ends[0]));
}

static void run_loop(void)
{
    for (int i = 0; i < 16; i++)
        assert_true(event_base_loop(loop.base, EVLOOP_NONBLOCK) >= 0);
}

static size_t fill(int fd)
{
    static const uint8_t block[4096];
    size_t total = 0;
    for (ssize_t size; (size = write(fd, block, sizeof block)) > 0;)
        total += (size_t)size;
    return total;
}

static void a_server_is_heard_out_after_a_write_has_failed(void **state)
{
    (void)state;
    struct end end;
    open_end(&end, true);
    end.is_paused = true;
    size_t sent = fill(end.peer);
    run_loop();
    sent += fill(end.peer);
    close(end.peer);
    buffer_append_text(stream_output(&end.stream), "too late");
    run_loop();
    assert_false(end.has_ended);
    end.is_paused = false;
    stream_resume(&end.stream);
    run_loop();
    assert_true(end.has_ended);
    assert_int_equal(end.received, sent);
}

static void *scarce_realloc(void *block, size_t size)
{
    return libevent_has_memory ? realloc(block, size) : NULL;
}

static void a_socket_that_cannot_be_watched_ends(void **state)
{
    (void)state;
    struct end end;
    libevent_has_memory = false;
    open_end(&end, false);
    libevent_has_memory = true;
    run_loop();
    assert_true(end.has_ended);
    assert_non_null(end.error);
    close(end.peer);
}

/* With a copy of the descriptor left open, close() alone would leave it in the epoll set. */
static void a_socket_that_was_passed_on_wakes_nobody_here(void **state)
{
    (void)state;
    struct end gone, next;
    open_end(&gone, false);
    int fd = gone.stream.fd, copy = dup(fd);
    stream_close(&gone.stream);
    open_end(&next, false);
    assert_int_equal(next.stream.fd, fd);
    assert_int_equal(write(gone.peer, "x", 1), 1);
    assert_int_equal(event_base_loopexit(loop.base, &(struct timeval){ .tv_usec = 20000 }), 0);
    assert_int_equal(event_base_loop(loop.base, EVLOOP_ONCE), 0);
    assert_true(event_base_got_exit(loop.base));
    stream_close(&next.stream);
    close(next.peer);
    close(gone.peer);
    close(copy);
}

/* SIGPIPE would end this program. Where io_uring is forbidden, the plain writes are tested. */
static void one_turn_meets_a_full_socket_and_a_closed_one(void **state)
{
    (void)state;
    struct end full, closed, sound;
    char heard[4096];
    loop.ring = ring_new();
    open_end(&full, false);
    open_end(&closed, false);
    open_end(&sound, false);
    size_t ahead = fill(full.stream.fd);
    close(closed.peer);
    buffer_append_text(stream_output(&full.stream), "one");
    buffer_append_text(stream_output(&closed.stream), "two");
    buffer_append_text(stream_output(&sound.stream), "three");
    loop_end_turn(&loop);
    assert_true(closed.has_ended);
    assert_int_equal(read(sound.peer, heard, sizeof heard), 5);
    for (ssize_t size; (size = read(full.peer, heard, sizeof heard)) > 0;)
        ahead -= (size_t)size;
    assert_int_equal(ahead, 0);
    run_loop();
    assert_int_equal(read(full.peer, heard, sizeof heard), 3);
    assert_memory_equal(heard, "one", 3);
    stream_close(&full.stream);
    stream_close(&sound.stream);
    close(full.peer);
    close(sound.peer);
}

enum { FLOOD_READS = 3 };
static struct end flood, bystander;
static unsigned reads_ahead_of_bystander;

static size_t on_flood(struct stream *stream, struct span input)
{
    if (!bystander.received && reads_ahead_of_bystander++ == 0)
        assert_int_equal(write(bystander.peer, "x", 1), 1);
    return on_input(stream, input);
}

static void tls_that_has_read_ahead_lets_others_have_their_turn(void **state)
{
    (void)state;
    static const struct stream_handler handler = { .input = on_flood, .ended = on_ended };
    static const uint8_t data[FLOOD_READS * LOOP_SCRATCH_SIZE];
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    assert_true(SSL_CTX_set_max_proto_version(context, TLS1_2_VERSION));
    assert_true(SSL_CTX_set_cipher_list(context, "AECDH-AES128-SHA:@SECLEVEL=0"));
    /* With the usual buffer, it takes records of just the right sizes to stay ahead. */
    SSL_CTX_set_default_read_buffer_len(context, 2 * sizeof data);
    SSL *server = SSL_new(context), *flooder = SSL_new(context);
    open_end(&flood, false);
    open_end(&bystander, false);
    flood.stream.handler = &handler;
    SSL_set_accept_state(server);
    stream_start_tls(&flood.stream, server, span_of(NULL, 0));
    assert_true(SSL_set_fd(flooder, flood.peer));
    while (SSL_connect(flooder) != 1 && !flood.has_ended)
        run_loop();
    assert_int_equal(
        setsockopt(flood.peer, SOL_SOCKET, SO_SNDBUF, &(int){ sizeof data }, sizeof(int)), 0);
    assert_int_equal(SSL_write(flooder, data, sizeof data), sizeof data);
    run_loop();
    assert_int_equal(flood.received, sizeof data);
    assert_in_range(reads_ahead_of_bystander, 1, FLOOD_READS - 1);
    stream_close(&flood.stream);
    stream_close(&bystander.stream);
    close(flood.peer);
    close(bystander.peer);
    SSL_free(flooder);
    SSL_CTX_free(context);
}

static int set_up(void **state)
{
    (void)state;
    return loop_init(&loop, event_base_new()) ? 0 : -1;
}

static int tear_down(void **state)
{
    (void)state;
    loop_destroy(&loop);
    event_base_free(loop.base);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_server_is_heard_out_after_a_write_has_failed, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_socket_that_cannot_be_watched_ends, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_socket_that_was_passed_on_wakes_nobody_here, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(one_turn_meets_a_full_socket_and_a_closed_one, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(tls_that_has_read_ahead_lets_others_have_their_turn, set_up,
                                        tear_down),
    };
    event_set_mem_functions(malloc, scarce_realloc, free);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
