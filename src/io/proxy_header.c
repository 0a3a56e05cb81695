#include "io/proxy_header.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/param.h>

static const char v1_signature[] = "PROXY ";
static const char v2_signature[] = "\r\n\r\n\0\r\nQUIT\n";

enum { V1_MAX_SIZE = 107, V2_FIXED_SIZE = 16 };
enum { V2_LOCAL = 0x20, V2_PROXY = 0x21 };
enum { V2_UNSPEC = 0x00, V2_TCP4 = 0x11, V2_TCP6 = 0x21, V2_UNIX_STREAM = 0x31 };

static bool begins_as(struct span input, const char *signature, size_t size)
{
    return input.size > 0 && memcmp(input.data, signature, MIN(input.size, size)) == 0;
}

static bool begins_as_v1(struct span input)
{
    return begins_as(input, v1_signature, sizeof v1_signature - 1);
}

bool proxy_header_begins(struct span input)
{
    return begins_as_v1(input) || begins_as(input, v2_signature, sizeof v2_signature - 1);
}

/* `host` and `port` are in network order. */
static struct address address_of(int family, const void *host, const void *port)
{
    struct address address = { .any.sa_family = (sa_family_t)family };
    if (family == AF_INET) {
        memcpy(&address.v4.sin_addr, host, sizeof address.v4.sin_addr);
        memcpy(&address.v4.sin_port, port, sizeof address.v4.sin_port);
    } else {
        address.v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6 };
        memcpy(&address.v6.sin6_addr, host, sizeof address.v6.sin6_addr);
        memcpy(&address.v6.sin6_port, port, sizeof address.v6.sin6_port);
    }
    return address_from(&address.any);
}

static bool parse_endpoint(int family, const char *host, const char *port, struct address *out)
{
    struct in6_addr bytes;
    size_t digits = strspn(port, "0123456789");
    unsigned long number = strtoul(port, NULL, 10);
    if (inet_pton(family, host, &bytes) != 1 || digits == 0 || port[digits] ||
        (digits > 1 && port[0] == '0') || number > UINT16_MAX)
        return false;
    *out = address_of(family, &bytes, &(uint16_t){ htons((uint16_t)number) });
    return true;
}

/* "PROXY TCP4 source destination source-port destination-port", with single spaces. */
static bool parse_v1_line(char *line, struct address *source)
{
    enum { PROTOCOL = 1, SOURCE, DESTINATION, SOURCE_PORT, DESTINATION_PORT, FIELDS };
    const char *fields[FIELDS];
    for (size_t i = 0; i < FIELDS; i++)
        fields[i] = line ? strsep(&line, " ") : "";
    if (strcmp(fields[PROTOCOL], "UNKNOWN") == 0)
        return true;
    bool is_v4 = strcmp(fields[PROTOCOL], "TCP4") == 0;
    int family = is_v4 ? AF_INET : AF_INET6;
    struct address destination;
    return !line && (is_v4 || strcmp(fields[PROTOCOL], "TCP6") == 0) &&
           parse_endpoint(family, fields[SOURCE], fields[SOURCE_PORT], source) &&
           parse_endpoint(family, fields[DESTINATION], fields[DESTINATION_PORT], &destination);
}

static enum framing parse_v1(struct span input, struct proxy_header *out)
{
    const uint8_t *newline = memchr(input.data, '\n', MIN(input.size, V1_MAX_SIZE));
    if (!newline)
        return input.size < V1_MAX_SIZE ? FRAMING_SHORT : FRAMING_INVALID;
    out->size = (size_t)(newline - input.data) + 1;
    if (newline[-1] != '\r' || memchr(input.data, '\0', out->size))
        return FRAMING_INVALID;
    char line[V1_MAX_SIZE] = { 0 };
    memcpy(line, input.data, out->size - 2);
    return parse_v1_line(line, &out->source) ? FRAMING_OK : FRAMING_INVALID;
}

/* The optional values that may follow the addresses are skipped. */
static enum framing parse_v2(struct span input, struct proxy_header *out)
{
    if (input.size < V2_FIXED_SIZE)
        return FRAMING_SHORT;
    uint8_t command = input.data[12], protocol = input.data[13];
    size_t body_size = (size_t)input.data[14] << 8 | input.data[15];
    if (command != V2_LOCAL && command != V2_PROXY)
        return FRAMING_INVALID;
    if (command == V2_LOCAL || protocol == V2_UNIX_STREAM)
        protocol = V2_UNSPEC;
    size_t host_size = protocol == V2_TCP4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    bool has_source = protocol == V2_TCP4 || protocol == V2_TCP6;
    if (has_source ? body_size < 2 * (host_size + sizeof(in_port_t)) : protocol != V2_UNSPEC)
        return FRAMING_INVALID;
    out->size = V2_FIXED_SIZE + body_size;
    if (input.size < out->size)
        return FRAMING_SHORT;
    const uint8_t *body = input.data + V2_FIXED_SIZE;
    if (has_source)
        out->source =
            address_of(protocol == V2_TCP4 ? AF_INET : AF_INET6, body, body + 2 * host_size);
    return FRAMING_OK;
}

enum framing proxy_header_parse(struct span input, struct proxy_header *out)
{
    *out = (struct proxy_header){ 0 };
    if (!proxy_header_begins(input))
        return input.size ? FRAMING_INVALID : FRAMING_SHORT;
    return begins_as_v1(input) ? parse_v1(input, out) : parse_v2(input, out);
}

/* A client on the loopback of a proxy elsewhere is on that machine, and not on this one. */
struct address proxy_header_client(const struct proxy_header *header, const struct address *proxy)
{
    bool is_at_proxy = header->source.any.sa_family == AF_UNSPEC ||
                       (address_is_local(&header->source) && !address_is_local(proxy));
    struct address client = is_at_proxy ? *proxy : header->source;
    client.is_proxied = true;
    return client;
}
