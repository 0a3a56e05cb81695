/* Groups in the children of a real server, when it stops. */
#include "fixture.h"

#include <drover/server.h>

#include <sys/wait.h>

enum { QUERIES = 3, CONNECTIONS = 2 };

static bool in_thread;

/* Tells the client how many queries were cancelled. */
static void *run_sleepers(void *client)
{
    char cancelled = 0;
    if (drover_pq_pool_new(&pool, "", CONNECTIONS) < 0 || drover_pq_group_new(&group, pool) < 0)
        abort();
    for (int i = 0; i < QUERIES; i++)
        drover_pq_group_add(group, "SELECT pg_sleep(100)", 0, NULL);
    drover_pq_group_run(group, DROVER_POOL_FOREVER, NULL, NULL);
    for (int i = 0; i < QUERIES; i++)
        cancelled += drover_pq_group_status(group, i) == -ECANCELED;
    send(*(int *)client, &cancelled, 1, 0);
    drover_pq_group_free(group);
    drover_pq_pool_free(pool);
    return NULL;
}

static void serve(drover_server *server, drover_client *client)
{
    (void)server;
    int fd = drover_client_fd(client);
    pthread_t thread;
    if (!in_thread)
        run_sleepers(&fd);
    else if (pthread_create(&thread, NULL, run_sleepers, &fd) == 0)
        pthread_join(thread, NULL);
    close(fd);
}

static int run_server(int listener)
{
    drover_config *config = drover_config_new();
    drover_server *server = drover_server_new(NULL);
    drover_config_adopt(config, listener);
    drover_config_set(config, DROVER_NUM_INIT_CHILDREN, 1);
    drover_server_on_connection(server, serve);
    alarm(2 * LONG_MS / 1000); /* if the test fails, the server ends by itself */
    return drover_server_run(server, config);
}

START_TEST(a_fast_stop_ends_a_group_and_cancels_its_queries)
{
    char unused[100];
    int listener = silent_server(unused), client = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    ok(getsockname(listener, (struct sockaddr *)&address, &size));
    in_thread = _i;
    pid_t supervisor = fork();
    if (supervisor == 0)
        _exit(run_server(listener) != 0);
    ok(connect(client, (struct sockaddr *)&address, size));
    await(backends(SLEEPING) == CONNECTIONS);

    ok(kill(supervisor, SIGINT));
    char cancelled;
    int status;
    ck_assert_int_eq(recv(client, &cancelled, 1, 0), 1);
    ck_assert_int_eq(cancelled, QUERIES);
    ck_assert_int_eq(waitpid(supervisor, &status, 0), supervisor);
    ck_assert_int_eq(status, 0);
    await(backends("true") == 0);
    ck_assert_int_eq(drover_stop_fd(), -ESRCH);
}

void add_server_tests(TCase *tcase)
{
    tcase_add_loop_test(tcase, a_fast_stop_ends_a_group_and_cancels_its_queries, 0, 2);
}
