/* A stream against a TLS 1.3 server that sends messages of its own after the handshake. */
#include "io/stream.h"

#include <openssl/ssl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include <cmocka.h>

static struct loop loop;
static struct stream stream;
static SSL *peer;
static size_t received;

static size_t count_input(struct stream *from, struct span input)
{
    (void)from;
    received += input.size;
    return input.size;
}

static void must_not_end(struct stream *from, const char *error)
{
    (void)from;
    fail_msg("the stream ended: %s", error ? error : "cleanly");
}

static void turn(void)
{
    for (int i = 0; i < 4; i++)
        event_base_loop(loop.base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
}

/* Makes a ticket too large for one record. */
static int pad_ticket(SSL *tls, void *argument)
{
    (void)argument;
    static const char padding[1000];
    return SSL_SESSION_set1_ticket_appdata(SSL_get_session(tls), padding, sizeof padding);
}

static SSL *new_peer(int fd)
{
    EVP_PKEY *key = EVP_EC_gen("prime256v1");
    X509 *certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
    X509_set_pubkey(certificate, key);
    X509_sign(certificate, key, EVP_sha256());
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    assert_true(SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1));
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_max_send_fragment(context, 512);
    SSL_CTX_set_session_ticket_cb(context, pad_ticket, NULL, NULL);
    SSL *tls = SSL_new(context);
    SSL_set_fd(tls, fd);
    SSL_set_accept_state(tls);
    SSL_CTX_free(context);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return tls;
}

static int connect_both(void **state)
{
    (void)state;
    static const struct stream_handler handler = { .input = count_input, .ended = must_not_end };
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    assert_true(loop_init(&loop, event_base_new()));
    stream_init(&stream, &loop, &handler);
    assert_true(stream_open(&stream, ends[0]));
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL *tls = SSL_new(context);
    SSL_CTX_free(context);
    SSL_set_connect_state(tls);
    stream_start_tls(&stream, tls, span_of(NULL, 0));
    peer = new_peer(ends[1]);
    SSL_do_handshake(peer);
    turn();
    assert_int_equal(SSL_do_handshake(peer), 1);
    received = 0;
    return 0;
}

static int close_both(void **state)
{
    (void)state;
    stream_close(&stream);
    close(SSL_get_fd(peer));
    SSL_free(peer);
    loop_destroy(&loop);
    event_base_free(loop.base);
    return 0;
}

static void send_byte(void)
{
    buffer_append_byte(stream_output(&stream), 'x');
    turn();
}

static size_t drain_peer(void)
{
    size_t total = 0;
    char bytes[64];
    for (size_t size; SSL_read_ex(peer, bytes, sizeof bytes, &size);)
        total += size;
    return total;
}

static void a_read_waits_for_room_to_answer_a_key_update(void **state)
{
    (void)state;
    /* Each small record takes the same room in a Unix socket. */
    size_t sent = 0;
    for (; !stream.blocked; sent++)
        send_byte();
    size_t capacity = drain_peer();
    turn();
    assert_int_equal(capacity + drain_peer(), sent);
    for (size_t i = 0; i < capacity; i++)
        send_byte();
    assert_false(stream.blocked);

    assert_true(SSL_key_update(peer, SSL_KEY_UPDATE_REQUESTED) && SSL_do_handshake(peer) == 1);
    turn();
    send_byte();
    assert_int_equal(SSL_write(peer, "abc", 3), 3);
    turn();
    assert_int_equal(received, 0);
    assert_false(stream.reading);

    size_t arrived = drain_peer();
    turn();
    assert_int_equal(arrived + drain_peer(), capacity + 1);
    assert_int_equal(received, 3);
}

static void a_write_waits_for_the_rest_of_a_ticket(void **state)
{
    (void)state;
    enum { PART = 700 }; /* a whole record, and a part of the next */
    BIO *held = BIO_new(BIO_s_mem());
    SSL_set0_wbio(peer, held);
    assert_true(SSL_new_session_ticket(peer) && SSL_write(peer, "abc", 3) == 3);
    char *bytes;
    long size = BIO_get_mem_data(held, &bytes);
    assert_true(size > 1000);

    assert_int_equal(write(SSL_get_fd(peer), bytes, PART), PART);
    turn();
    send_byte();
    assert_int_equal(drain_peer(), 0);
    assert_false(stream.blocked); /* on a socket that has room, that would spin */

    assert_int_equal(write(SSL_get_fd(peer), bytes + PART, (size_t)size - PART), size - PART);
    turn();
    assert_int_equal(received, 3);
    assert_int_equal(drain_peer(), 1);
}

static void input_goes_on_after_the_output_has_ended(void **state)
{
    (void)state;
    stream_finish(&stream);
    turn();
    assert_int_equal(SSL_write(peer, "abc", 3), 3);
    stream_flush(&stream);
    turn();
    assert_int_equal(received, 3);
}

#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, connect_both, close_both)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONNECTED(a_read_waits_for_room_to_answer_a_key_update),
        CONNECTED(a_write_waits_for_the_rest_of_a_ticket),
        CONNECTED(input_goes_on_after_the_output_has_ended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
