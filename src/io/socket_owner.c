#include "io/socket_owner.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

enum { IDENT_PORT = 113 };

static int netlink = -1;

void socket_owner_prepare(void)
{
    if (netlink < 0)
        netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
}

uid_t socket_owner_of_peer(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.uid : UNKNOWN_USER;
}

static void copy_host(__be32 to[4], const struct address *address)
{
    if (address->any.sa_family == AF_INET6)
        memcpy(to, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
    else
        to[0] = address->v4.sin_addr.s_addr;
}

/* Finds the socket that would get a packet from `peer` to that port of `own`: see sock_diag(7). */
static bool find_socket(const struct address *own, unsigned port, const struct address *peer,
                        struct inet_diag_msg *found)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        { .nlmsg_len = sizeof request,
          .nlmsg_type = SOCK_DIAG_BY_FAMILY,
          .nlmsg_flags = NLM_F_REQUEST },
        { .sdiag_family = (uint8_t)own->any.sa_family,
          .sdiag_protocol = IPPROTO_TCP,
          .id = { .idiag_sport = htons((uint16_t)port),
                  .idiag_dport = htons((uint16_t)address_port(peer)),
                  .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } },
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply = { 0 };
    copy_host(request.body.id.idiag_src, own);
    copy_host(request.body.id.idiag_dst, peer);

    socket_owner_prepare();
    bool answered = send(netlink, &request, sizeof request, 0) == sizeof request &&
                    recv(netlink, &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply;
    *found = reply.body;
    return answered && reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
}

uid_t socket_owner_of_connection(const struct address *from, const struct address *to)
{
    /* A socket that its owner has closed has no inode, and would pass for root's. */
    struct inet_diag_msg found;
    bool is_open = find_socket(from, address_port(from), to, &found) &&
                   found.idiag_state != TCP_LISTEN && found.idiag_inode != 0;
    return is_open ? found.idiag_uid : UNKNOWN_USER;
}

bool socket_owner_may_be_told(int fd)
{
    struct address own = address_of_socket(fd, false), peer = address_of_socket(fd, true);
    struct inet_diag_msg found;
    /* A kernel that cannot find this very connection would not find an ident server either. */
    return !find_socket(&own, address_port(&own), &peer, &found) ||
           find_socket(&own, IDENT_PORT, &peer, &found);
}
