#include "io/socket_facts.h"

#include <openssl/ssl.h>
#include <stdio.h>

struct socket_facts socket_facts_of(const struct stream *stream)
{
    struct socket_facts facts = { .own = address_of_socket(stream->fd, false),
                                  .peer = address_of_socket(stream->fd, true),
                                  .fd = stream->fd };
    struct ucred peer;
    if (facts.own.any.sa_family == AF_UNIX &&
        getsockopt(stream->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0)
        facts.peer_pid = peer.pid;
    if (stream->tls)
        (void)snprintf(facts.tls, sizeof facts.tls, "%s/%s", SSL_get_version(stream->tls),
                       SSL_get_cipher_name(stream->tls));
    return facts;
}
