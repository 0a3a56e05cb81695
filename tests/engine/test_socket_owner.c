/* In a network of its own, where this program may listen on the ident port. */
#include "io/socket_owner.h"

#include <net/if.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmocka.h>

struct connection {
    int listener, client, server;
};

static int listen_on(uint16_t port)
{
    struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(fd, 1), 0);
    return fd;
}

static struct connection connect_locally(void)
{
    struct connection connection = { listen_on(0), socket(AF_INET, SOCK_STREAM, 0), -1 };
    struct address to = address_of_socket(connection.listener, false);
    assert_int_equal(connect(connection.client, &to.any, sizeof to.v4), 0);
    connection.server = accept(connection.listener, NULL, NULL);
    return connection;
}

/* Else anybody could send a login and a statement, hang up, and be taken for root. */
static void a_client_that_has_closed_its_socket_is_nobody(void **unused)
{
    (void)unused;
    struct connection connection = connect_locally();
    struct address from = address_of_socket(connection.server, true),
                   to = address_of_socket(connection.server, false);
    assert_int_equal(socket_owner_of_connection(&from, &to), geteuid());
    close(connection.client);
    assert_int_equal(socket_owner_of_connection(&from, &to), UNKNOWN_USER);
    /* Nor does a listener on the client's port speak for it. */
    assert_int_equal(socket_owner_of_connection(&to, &to), UNKNOWN_USER);
}

static void only_an_ident_server_can_tell_who_we_are(void **unused)
{
    (void)unused;
    struct connection connection = connect_locally();
    assert_false(socket_owner_may_be_told(connection.client));
    int ident = listen_on(113);
    assert_true(socket_owner_may_be_told(connection.client));
    close(ident);
    assert_false(socket_owner_may_be_told(connection.client));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_client_that_has_closed_its_socket_is_nobody),
        cmocka_unit_test(only_an_ident_server_can_tell_who_we_are),
    };
    struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
    if (unshare(geteuid() == 0 ? CLONE_NEWNET : CLONE_NEWUSER | CLONE_NEWNET) != 0 ||
        ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &loopback) != 0)
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
