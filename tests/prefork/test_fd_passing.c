/* test_fd_passing.c - messages that carry a descriptor, over real sockets. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <sys/un.h>

#include "base/fd_passing.h"

static char header[4], body[8];

static struct fd_message buffers(void)
{
    return (struct fd_message){
        .header = header, .header_size = sizeof header, .body = body, .body_size = sizeof body
    };
}

static void an_addressed_message_brings_its_descriptor_and_its_sender(void **state)
{
    (void)state;
    int from = socket(AF_UNIX, SOCK_DGRAM, 0), to = socket(AF_UNIX, SOCK_DGRAM, 0), ends[2];
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    socklen_t size = sizeof address;
    assert_int_equal(setsockopt(to, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)), 0);
    assert_int_equal(bind(to, (struct sockaddr *)&address, sizeof address.sun_family), 0);
    assert_int_equal(getsockname(to, (struct sockaddr *)&address, &size), 0);
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(
        fd_message_send(from, &address, size, span_of_text("head"), span_of_text("body"), ends[1]),
        0);

    struct fd_message message = buffers();
    assert_int_equal(fd_message_receive(to, &message), 0);
    assert_memory_equal(header, "head", 4);
    assert_true(span_is(span_of(body, message.body_size), "body"));
    assert_int_equal(message.sender, getuid());
    assert_int_equal(fcntl(message.fd, F_GETFD), FD_CLOEXEC);
    assert_int_equal(write(message.fd, "x", 1), 1);
    assert_int_equal(read(ends[0], body, sizeof body), 1);
}

static void a_message_of_the_wrong_size_is_dropped_with_its_descriptor(void **state)
{
    (void)state;
    int pair[2], ends[2];
    struct span none = span_of(NULL, 0);
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair), 0);
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    assert_int_equal(fd_message_send(pair[0], NULL, 0, span_of_text("he"), none, ends[1]), 0);
    assert_int_equal(
        fd_message_send(pair[0], NULL, 0, span_of_text("head"), span_of_text("nine more"), ends[1]),
        0);
    assert_int_equal(fd_message_send(pair[0], NULL, 0, span_of_text("head"), none, -1), 0);
    close(ends[1]);

    struct fd_message message = buffers();
    assert_int_equal(fd_message_receive(pair[1], &message), -EBADMSG);
    assert_int_equal(fd_message_receive(pair[1], &message), -EBADMSG);
    assert_int_equal(read(ends[0], body, 1), 0); /* no writing end is left */
    assert_int_equal(fd_message_receive(pair[1], &message), 0);
    assert_int_equal(message.fd, -1);
    assert_int_equal(message.sender, (uid_t)-1);
    assert_int_equal(message.body_size, 0);
    assert_int_equal(fd_message_receive(pair[1], &message), -EAGAIN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_addressed_message_brings_its_descriptor_and_its_sender),
        cmocka_unit_test(a_message_of_the_wrong_size_is_dropped_with_its_descriptor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
