/*
 * When in doubt, nobody gets in. One bad line fails the whole file, since skipping a `reject` would
 * let people in, and a rule that cannot be decided refuses the client. A file of PgBouncer's must
 * let in whom it did there, so the lines that PgBouncer skips are skipped, all but the rejecting
 * ones.
 */
#include "config/hba.h"

#include "config/hba_index.h"
#include "config/ident.h"
#include "parse/hba_fields.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { HBA_VIA_SOCKET = 1, HBA_VIA_TCP = 2, HBA_VIA_TLS = 4 };

enum hba_hosts { HBA_ANY_HOST, HBA_NETWORK, HBA_SAME_HOST, HBA_SAME_NET, HBA_NAMED_HOST };

struct hba_ip {
    size_t size; /* 4, 16, or 0 for no address */
    uint8_t bytes[16];
};

struct hba_rule {
    unsigned line;
    unsigned via;
    struct span databases, users; /* words */
    enum hba_hosts hosts;
    struct hba_ip network, mask;
    const char *host_name;
    enum hba_method method;
    const char *map;
    uint8_t *storage; /* of the words, the host name and the map */
};

struct hba {
    struct hba_rule *rules;
    size_t count, capacity;
    struct hba_index index;
};

static const char *const method_names[] = {
    [HBA_REJECT] = "reject", [HBA_TRUST] = "trust",         [HBA_PASSWORD] = "password",
    [HBA_MD5] = "md5",       [HBA_SCRAM] = "scram-sha-256", [HBA_CERT] = "cert",
    [HBA_PEER] = "peer",
};

struct hba_parser {
    struct hba_source *source;
    const struct hba_fields *fields;
    size_t next;
    struct hba_rule *rule;
    const struct ident *ident;
};

static bool take_list(struct hba_parser *parser, const char *what, struct span *words)
{
    if (parser->next == parser->fields->count)
        return HBA_ERROR(parser->source, "the line ends before its %s", what);
    *words = parser->fields->field[parser->next++];
    return true;
}

static bool take_single(struct hba_parser *parser, const char *what, struct hba_word *word)
{
    struct span words;
    if (!take_list(parser, what, &words))
        return false;
    if (!hba_next_word(&words, word) || words.size > 0)
        return HBA_ERROR(parser->source, "a rule takes exactly one %s", what);
    return true;
}

static bool is_keyword(const struct hba_parser *parser, struct hba_word word, const char *keyword)
{
    return parser->source->is_pgbouncer ? hba_word_is(word, keyword)
                                        : strcasecmp(word.text, keyword) == 0;
}

static bool parse_type(struct hba_parser *parser)
{
    static const struct {
        const char *name;
        unsigned via;
    } types[] = {
        { "local", HBA_VIA_SOCKET },
        { "host", HBA_VIA_TCP | HBA_VIA_TLS },
        { "hostssl", HBA_VIA_TLS },
        { "hostnossl", HBA_VIA_TCP },
    };
    struct hba_word word;
    if (!take_single(parser, "connection type", &word))
        return false;
    for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
        if (is_keyword(parser, word, types[i].name)) {
            parser->rule->via = types[i].via;
            return true;
        }
    }
    return HBA_ERROR(parser->source,
                     "connection type \"%s\" is not supported; use local, host, hostssl or "
                     "hostnossl",
                     word.text);
}

static bool parse_names(struct hba_parser *parser, const char *what, struct span *names)
{
    if (!take_list(parser, what, names))
        return false;
    const struct hba_source *source = parser->source;
    struct hba_word word;
    for (struct span rest = *names; hba_next_word(&rest, &word);) {
        bool is_group = hba_word_is_group(word, names == &parser->rule->databases);
        if (is_group && source->is_pgbouncer)
            return HBA_ERROR(source, "\"%s\" is not supported: role membership is not looked up",
                             word.text);
        if (is_group)
            problems_warning(source->problems, source->path, source->line,
                             "\"%s\" never matches: role membership is not looked up", word.text);
        else if (word.text[0] == '/')
            problems_warning(source->problems, source->path, source->line,
                             "\"%s\" is taken as a name, not as a regular expression", word.text);
    }
    return true;
}

static bool parse_ip(struct span text, struct hba_ip *ip)
{
    char copy[INET6_ADDRSTRLEN];
    if (text.size >= sizeof copy)
        return false;
    memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    bool is_v6 = strchr(copy, ':');
    ip->size = is_v6 ? 16 : 4;
    return inet_pton(is_v6 ? AF_INET6 : AF_INET, copy, ip->bytes) == 1;
}

static bool parse_prefix_length(struct hba_parser *parser, const char *text)
{
    struct hba_ip *mask = &parser->rule->mask;
    mask->size = parser->rule->network.size;
    char *end;
    unsigned long bits = strtoul(text, &end, 10);
    if (text[0] < '0' || text[0] > '9' || *end || bits > mask->size * 8)
        return HBA_ERROR(parser->source, "\"/%s\" is not a prefix length from 0 to %zu", text,
                         mask->size * 8);
    for (size_t bit = 0; bit < bits; bit++)
        mask->bytes[bit / 8] |= 0x80 >> bit % 8;
    return true;
}

static bool parse_netmask(struct hba_parser *parser, const char *address)
{
    struct hba_rule *rule = parser->rule;
    struct hba_word word;
    if (!take_single(parser, "netmask", &word))
        return false;
    if (!parse_ip(span_of_text(word.text), &rule->mask) || rule->mask.size != rule->network.size)
        return HBA_ERROR(parser->source,
                         "\"%s\" is not a netmask for %s; for one host write %s/%zu", word.text,
                         address, address, rule->network.size * 8);
    return true;
}

static bool parse_address(struct hba_parser *parser)
{
    struct hba_rule *rule = parser->rule;
    struct hba_word word;
    if (!take_single(parser, "address", &word))
        return false;
    const char *slash = strchrnul(word.text, '/');
    if (hba_word_is(word, "all")) {
        rule->hosts = HBA_ANY_HOST;
    } else if (hba_word_is(word, "samehost")) {
        rule->hosts = HBA_SAME_HOST;
    } else if (hba_word_is(word, "samenet")) {
        rule->hosts = HBA_SAME_NET;
    } else if (parse_ip(span_of(word.text, (size_t)(slash - word.text)), &rule->network)) {
        rule->hosts = HBA_NETWORK;
        return *slash ? parse_prefix_length(parser, slash + 1) : parse_netmask(parser, word.text);
    } else if (strpbrk(word.text, "/:*") || !word.text[strspn(word.text, "0123456789.")]) {
        return HBA_ERROR(parser->source, "\"%s\" is neither an IP address nor a host name",
                         word.text);
    } else {
        rule->hosts = HBA_NAMED_HOST;
        rule->host_name = word.text;
    }
    return true;
}

static bool parse_method(struct hba_parser *parser)
{
    struct hba_rule *rule = parser->rule;
    struct hba_word word;
    if (!take_single(parser, "authentication method", &word))
        return false;
    size_t method = 0;
    while (method < ARRAY_LENGTH(method_names) && !is_keyword(parser, word, method_names[method]))
        method++;
    if (method == ARRAY_LENGTH(method_names))
        return HBA_ERROR(parser->source,
                         "authentication method \"%s\" is not supported; use trust, reject, "
                         "password, md5, scram-sha-256, cert or peer",
                         word.text);
    rule->method = (enum hba_method)method;
    /* To PgBouncer the next two are rules, by which nobody gets in. */
    if (parser->source->is_pgbouncer)
        return true;
    if (method == HBA_PEER && rule->via != HBA_VIA_SOCKET)
        return HBA_ERROR(parser->source, "method \"peer\" works only on \"local\" connections");
    if (method == HBA_CERT && !(rule->via & HBA_VIA_TLS))
        return HBA_ERROR(parser->source, "method \"cert\" needs TLS; use \"hostssl\"");
    return true;
}

static bool parse_map(struct hba_parser *parser)
{
    static const char option[] = "map=";
    struct hba_rule *rule = parser->rule;
    struct span words = parser->fields->field[parser->next];
    struct hba_word word;
    if (parser->next == parser->fields->count || !hba_next_word(&words, &word) || words.size > 0 ||
        strncmp(word.text, option, strlen(option)) != 0)
        return true;
    parser->next++;
    rule->map = word.text + strlen(option);
    if (rule->method != HBA_CERT && rule->method != HBA_PEER && !parser->source->is_pgbouncer)
        return HBA_ERROR(parser->source, "only the methods cert and peer take a map");
    if (!parser->ident || !ident_has_map(parser->ident, rule->map))
        return HBA_ERROR(parser->source, "auth_ident_file has no map \"%s\"", rule->map);
    return true;
}

static bool has_bits_beyond_mask(const struct hba_rule *rule)
{
    for (size_t i = 0; i < rule->network.size; i++)
        if (rule->network.bytes[i] & ~rule->mask.bytes[i])
            return true;
    return false;
}

/* What has never matched in PgBouncer must not begin to let people in. */
static bool check_as_pgbouncer(struct hba_parser *parser)
{
    const struct hba_rule *rule = parser->rule;
    if (!parser->source->is_pgbouncer || rule->method == HBA_REJECT)
        return true;
    if (rule->hosts > HBA_NETWORK)
        return HBA_ERROR(parser->source,
                         "the address must be all, or a network such as 10.0.0.0/8");
    return !has_bits_beyond_mask(rule) ||
           HBA_ERROR(parser->source, "the address has bits that are not in its mask");
}

/* Names the option but not its value, which may be a password. */
static bool refuse_options(struct hba_parser *parser)
{
    if (parser->next == parser->fields->count)
        return true;
    struct span words = parser->fields->field[parser->next];
    struct hba_word word = { "", false };
    hba_next_word(&words, &word);
    return HBA_ERROR(parser->source, "authentication option \"%.*s\" is not supported",
                     (int)strcspn(word.text, "="), word.text);
}

static bool parse_rule(struct hba_parser *parser)
{
    struct hba_rule *rule = parser->rule;
    return parse_type(parser) && parse_names(parser, "database", &rule->databases) &&
           parse_names(parser, "user", &rule->users) &&
           (rule->via == HBA_VIA_SOCKET || parse_address(parser)) && parse_method(parser) &&
           parse_map(parser) && refuse_options(parser) && check_as_pgbouncer(parser);
}

/* The bytes that the mask covers whole. */
static struct span network_prefix(const struct hba_rule *rule)
{
    size_t size = 0;
    while (rule->hosts == HBA_NETWORK && size < rule->mask.size && rule->mask.bytes[size] == 0xFF)
        size++;
    return span_of(rule->network.bytes, size);
}

static bool add_rule(struct hba_source *source, struct hba *hba, const struct hba_rule *rule)
{
    if (hba->count == hba->capacity) {
        size_t capacity = hba->capacity * 2 + 8;
        struct hba_rule *rules = reallocarray(hba->rules, capacity, sizeof *rules);
        if (!rules)
            return HBA_ERROR(source, "out of memory");
        hba->rules = rules;
        hba->capacity = capacity;
    }
    hba->rules[hba->count++] = *rule;
    return true;
}

struct hba_loader {
    struct hba *hba;
    const struct ident *ident;
};

static void load_line(struct hba_source *source, struct span line, void *context)
{
    const struct hba_loader *loader = context;
    struct hba_fields fields;
    if (!hba_split_line(source, line, &fields))
        return;
    struct hba_rule rule = { .line = source->line, .storage = fields.storage };
    struct hba_parser parser = { source, &fields, 0, &rule, loader->ident };
    if (fields.count == 0 || !parse_rule(&parser) || !add_rule(source, loader->hba, &rule))
        free(fields.storage);
}

/* Whether it would keep people out, or have them checked in a way that droverd lacks. */
static bool is_vital(struct span line)
{
    static const char *const methods[] = { "reject", "ldap", "pam" };
    for (size_t start = 0, end = 0; start < line.size && line.data[start] != '#'; start = end + 1) {
        for (end = start; end < line.size && isalnum(line.data[end]);)
            end++;
        for (size_t i = 0; i < ARRAY_LENGTH(methods); i++)
            if (end - start == strlen(methods[i]) &&
                strncasecmp((const char *)line.data + start, methods[i], end - start) == 0)
                return true;
    }
    return false;
}

static struct hba *parse_rules(struct hba_source *source, struct span contents,
                               const struct ident *ident)
{
    struct problems *problems = source->problems;
    size_t earlier_errors = problems->errors;
    struct hba *hba = calloc(1, sizeof *hba);
    if (!hba) {
        problems_error(problems, source->path, 0, "out of memory");
        return NULL;
    }
    hba->index.keeps_replication_apart = source->is_pgbouncer;
    hba_each_line(source, contents, is_vital, load_line, &(struct hba_loader){ hba, ident });
    if (problems->errors == earlier_errors && hba->count == 0)
        problems_add(problems, !source->is_pgbouncer, source->path, 0,
                     "the file has no rule, so nobody could log in");
    /* Only now, since the index points into the rules, which no longer move. */
    for (size_t i = 0; i < hba->count; i++)
        hba_index_add(&hba->index, hba->rules[i].users, hba->rules[i].databases,
                      network_prefix(&hba->rules[i]));
    if (problems->errors == earlier_errors && !hba_index_finish(&hba->index))
        problems_error(problems, source->path, 0, "out of memory");
    if (problems->errors == earlier_errors)
        return hba;
    hba_free(hba);
    return NULL;
}

struct hba *hba_load(struct files *files, struct hba_file file, struct problems *problems)
{
    struct span contents;
    int error = files_read(files, file.path, &contents);
    if (error) {
        problems_error(problems, file.path, 0, "cannot read the rules that %s asks for: %s",
                       file.is_pgbouncer ? "auth_type = hba" : "enable_pool_hba", strerror(-error));
        return NULL;
    }
    struct hba_source source = { files, problems, file.path, .is_pgbouncer = file.is_pgbouncer };
    return files_check_text(contents, file.path, problems)
               ? parse_rules(&source, contents, file.ident)
               : NULL;
}

struct hba *hba_with_one_method(enum hba_method method, struct problems *problems)
{
    char text[128];
    (void)snprintf(text, sizeof text,
                   "local all,replication all %s\nhost all,replication all all %s",
                   method_names[method], method_names[method]);
    struct hba_source source = { NULL, problems, "auth_type", .is_pgbouncer = true };
    return parse_rules(&source, span_of_text(text), NULL);
}

void hba_free(struct hba *hba)
{
    if (!hba)
        return;
    for (size_t i = 0; i < hba->count; i++)
        free(hba->rules[i].storage);
    free(hba->rules);
    buffer_free(&hba->index.entries);
    free(hba);
}

const char *hba_method_name(enum hba_method method)
{
    return method_names[method];
}

unsigned hba_first_line_with(const struct hba *hba, enum hba_method method)
{
    for (size_t i = 0; i < hba->count; i++)
        if (hba->rules[i].method == method)
            return hba->rules[i].line;
    return 0;
}

unsigned hba_first_hostssl_line(const struct hba *hba)
{
    for (size_t i = 0; i < hba->count; i++)
        if (hba->rules[i].via == HBA_VIA_TLS)
            return hba->rules[i].line;
    return 0;
}

static struct hba_ip ip_of(const struct sockaddr *address)
{
    struct hba_ip ip = { 0 };
    if (address && address->sa_family == AF_INET) {
        ip.size = 4;
        memcpy(ip.bytes, &((const struct sockaddr_in *)address)->sin_addr, ip.size);
    } else if (address && address->sa_family == AF_INET6) {
        /* A dual-stack listener shows an IPv4 client as ::ffff:a.b.c.d. */
        const struct in6_addr *v6 = &((const struct sockaddr_in6 *)address)->sin6_addr;
        ip.size = IN6_IS_ADDR_V4MAPPED(v6) ? 4 : 16;
        memcpy(ip.bytes, v6->s6_addr + 16 - ip.size, ip.size);
    }
    return ip;
}

/* Without a mask, the two must be equal. */
static bool in_network(const struct hba_ip *ip, const struct hba_ip *network,
                       const struct hba_ip *mask)
{
    if (ip->size != network->size || (mask && mask->size != ip->size))
        return false;
    for (size_t i = 0; i < ip->size; i++)
        if ((ip->bytes[i] ^ network->bytes[i]) & (mask ? mask->bytes[i] : 0xFF))
            return false;
    return true;
}

static bool is_host_name(const char *pattern, const char *name)
{
    size_t pattern_length = strlen(pattern), length = strlen(name);
    if (pattern[0] == '.' && length > pattern_length)
        name += length - pattern_length;
    return strcasecmp(pattern, name) == 0;
}

enum address_match { ADDRESS_DIFFERS, ADDRESS_FITS, ADDRESS_NEEDS_NAME, ADDRESS_UNKNOWN };

/* Interfaces come and go, so they are listed afresh. */
static enum address_match is_on_interface(const struct hba_ip *ip, bool whole_network)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return ADDRESS_UNKNOWN;
    bool found = false;
    for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
        struct hba_ip own = ip_of(each->ifa_addr), mask = ip_of(each->ifa_netmask);
        bool use_mask = whole_network && mask.size > 0 && mask.bytes[0] != 0;
        found = in_network(ip, &own, use_mask ? &mask : NULL);
    }
    freeifaddrs(interfaces);
    return found ? ADDRESS_FITS : ADDRESS_DIFFERS;
}

static enum address_match is_from(const struct hba_rule *rule, const struct hba_ip *ip,
                                  const char *name)
{
    switch (rule->hosts) {
    case HBA_ANY_HOST:
        return ADDRESS_FITS;
    case HBA_NETWORK:
        return in_network(ip, &rule->network, &rule->mask) ? ADDRESS_FITS : ADDRESS_DIFFERS;
    case HBA_SAME_HOST:
    case HBA_SAME_NET:
        return is_on_interface(ip, rule->hosts == HBA_SAME_NET);
    case HBA_NAMED_HOST:
        if (!name)
            return ADDRESS_NEEDS_NAME;
        return is_host_name(rule->host_name, name) ? ADDRESS_FITS : ADDRESS_DIFFERS;
    }
    return ADDRESS_UNKNOWN;
}

struct hba_decision hba_match(const struct hba *hba, const struct hba_client *client)
{
    struct hba_ip ip = ip_of(client->address);
    unsigned via = client->tls ? HBA_VIA_TLS : HBA_VIA_TCP;
    if (client->address->sa_family == AF_UNIX)
        via = HBA_VIA_SOCKET;

    struct hba_search search = hba_search_begin(
        &hba->index, client->user, client->physical_replication ? NULL : client->database,
        span_of(ip.bytes, ip.size));
    for (size_t i; hba_search_next(&search, &i);) {
        const struct hba_rule *rule = &hba->rules[i];
        if (!(rule->via & via))
            continue;
        enum address_match answer = is_from(rule, &ip, client->host_name);
        if (answer == ADDRESS_FITS)
            return (struct hba_decision){ HBA_MATCH, rule->method, rule->line, rule->map };
        if (answer == ADDRESS_NEEDS_NAME)
            return (struct hba_decision){ HBA_NEED_HOST_NAME, HBA_REJECT, rule->line, NULL };
        if (answer == ADDRESS_UNKNOWN)
            break;
    }
    return (struct hba_decision){ HBA_NO_MATCH, HBA_REJECT, 0, NULL };
}

/* Whoever owns an address can give it any name, so only the name's owner is believed. */
static bool leads_to(const char *name, const struct hba_ip *ip)
{
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *list;
    if (getaddrinfo(name, NULL, &hints, &list) != 0)
        return false;
    bool found = false;
    for (const struct addrinfo *each = list; each && !found; each = each->ai_next) {
        struct hba_ip other = ip_of(each->ai_addr);
        found = in_network(ip, &other, NULL);
    }
    freeaddrinfo(list);
    return found;
}

void hba_look_up_host(const struct sockaddr *address, char name[HBA_HOST_NAME_SIZE])
{
    struct hba_ip ip = ip_of(address);
    struct sockaddr_in v4 = { .sin_family = AF_INET };
    memcpy(&v4.sin_addr, ip.bytes, sizeof v4.sin_addr);
    const struct sockaddr *plain = ip.size == 4 ? (const struct sockaddr *)&v4 : address;
    socklen_t size = ip.size == 4 ? sizeof v4 : sizeof(struct sockaddr_in6);
    if (ip.size == 0 ||
        getnameinfo(plain, size, name, HBA_HOST_NAME_SIZE, NULL, 0, NI_NAMEREQD) != 0 ||
        !leads_to(name, &ip))
        name[0] = '\0';
}
