#include "config/tls_context.h"

#include "config/tls_pem.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

static const uint8_t alpn[] = { 10, 'p', 'o', 's', 't', 'g', 'r', 'e', 's', 'q', 'l' };

struct tls_contexts {
    SSL_CTX *for_clients, *for_backends; /* NULL where TLS is off */
    bool check_backend_name;
};

/* Our certificate's hash hangs on the context, which lives as long as any of its connections. */
struct binding {
    size_t size;
    uint8_t hash[EVP_MAX_MD_SIZE];
};
static int binding_index = -1;

static void free_binding(void *context, void *binding, CRYPTO_EX_DATA *data, int index, long number,
                         void *pointer)
{
    (void)context, (void)data, (void)index, (void)number, (void)pointer;
    free(binding);
}

/* RFC 5929: the signature's own hash, but SHA-256 in place of MD5 and SHA-1. */
static size_t hash_certificate(X509 *certificate, uint8_t hash[EVP_MAX_MD_SIZE])
{
    int algorithm = NID_undef;
    unsigned size = 0;
    if (!certificate || !X509_get_signature_info(certificate, &algorithm, NULL, NULL, NULL))
        return 0;
    if (algorithm == NID_md5 || algorithm == NID_sha1)
        algorithm = NID_sha256;
    const EVP_MD *digest = algorithm == NID_undef ? NULL : EVP_get_digestbynid(algorithm);
    return digest && X509_digest(certificate, digest, hash, &size) ? size : 0;
}

static bool attach_binding(SSL_CTX *context)
{
    if (binding_index < 0)
        binding_index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_binding);
    struct binding *binding = malloc(sizeof *binding);
    if (!binding || binding_index < 0 || !SSL_CTX_set_ex_data(context, binding_index, binding)) {
        free(binding);
        return false;
    }
    binding->size = hash_certificate(SSL_CTX_get0_certificate(context), binding->hash);
    return true;
}

static int select_protocol(SSL *ssl, const uint8_t **chosen, uint8_t *chosen_size,
                           const uint8_t *offered, unsigned offered_size, void *argument)
{
    (void)ssl, (void)argument;
    if (offered_size > 0 &&
        SSL_select_next_proto((uint8_t **)chosen, chosen_size, alpn, sizeof alpn, offered,
                              offered_size) == OPENSSL_NPN_NEGOTIATED)
        return SSL_TLSEXT_ERR_OK;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static void report(const struct tls_loader *loader, const char *what)
{
    problems_error(loader->problems, NULL, 0, "%s: %s", what, tls_take_error());
}

/* `side` is how the names of PgBouncer's settings begin. */
static void limit_ciphers(const struct tls_loader *loader, SSL_CTX *context,
                          const struct tls_limits *limits, const char *side)
{
    if (limits->ciphers && *limits->ciphers && !SSL_CTX_set_cipher_list(context, limits->ciphers))
        problems_error(loader->problems, NULL, 0, "%s_tls_ciphers \"%s\" names no usable cipher",
                       side, limits->ciphers);
    if (limits->tls13_ciphers && *limits->tls13_ciphers &&
        !SSL_CTX_set_ciphersuites(context, limits->tls13_ciphers))
        problems_error(loader->problems, NULL, 0, "%s_tls13_ciphers \"%s\" names no usable cipher",
                       side, limits->tls13_ciphers);
    ERR_clear_error();
}

static SSL_CTX *new_context(const struct tls_loader *loader, const SSL_METHOD *method,
                            struct tls_limits limits)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context ||
        !SSL_CTX_set_min_proto_version(context,
                                       limits.without_1_2 ? TLS1_3_VERSION : TLS1_2_VERSION) ||
        (limits.without_1_3 && !SSL_CTX_set_max_proto_version(context, TLS1_2_VERSION))) {
        report(loader, "cannot set up TLS");
        SSL_CTX_free(context);
        return NULL;
    }
    /* PostgreSQL's messages carry their length, so a missing close_notify hides no truncation. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
                                     SSL_OP_NO_COMPRESSION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE |
                                  SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    return context;
}

static void choose_algorithms(const struct tls_loader *loader, SSL_CTX *context)
{
    const struct settings *settings = loader->settings;
    if (*settings->ssl_ciphers && !SSL_CTX_set_cipher_list(context, settings->ssl_ciphers))
        problems_error(loader->problems, NULL, 0, "%s \"%s\" names no usable cipher",
                       settings_name(settings, "ssl_ciphers"), settings->ssl_ciphers);
    if (*settings->ssl_ecdh_curve && !SSL_CTX_set1_groups_list(context, settings->ssl_ecdh_curve))
        problems_error(loader->problems, NULL, 0, "%s \"%s\" is not a known curve",
                       settings_name(settings, "ssl_ecdh_curve"), settings->ssl_ecdh_curve);
    ERR_clear_error();
    if (settings->ssl_prefer_server_ciphers)
        SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE);
    tls_load_dh_parameters(loader, context);
}

/* Drivers that hold several certificates pick theirs by these names. */
static bool name_authorities(SSL_CTX *context, X509_STORE *trust)
{
    enum { MAX_NAMED = 64 }; /* a longer list can pass what clients accept in a handshake */
    STACK_OF(X509) *roots = X509_STORE_get1_all_certs(trust);
    int count = sk_X509_num(roots);
    bool ok = roots;
    for (int i = 0; ok && count <= MAX_NAMED && i < count; i++)
        ok = SSL_CTX_add_client_CA(context, sk_X509_value(roots, i));
    sk_X509_pop_free(roots, X509_free);
    return ok;
}

static SSL_CTX *load_for_clients(const struct tls_loader *loader, X509_STORE *trust)
{
    const struct settings *settings = loader->settings;
    struct tls_limits limits = settings->client_tls;
    limits.without_1_2 |= settings->ssl_min_protocol_version == TLS_VERSION_1_3;
    SSL_CTX *context = new_context(loader, TLS_server_method(), limits);
    if (!context)
        return NULL;
    limit_ciphers(loader, context, &limits, "client");
    /* libpq reads 8 kB at a time, and its non-blocking calls overlook the rest of a record. */
    SSL_CTX_set_max_send_fragment(context, 8192);
    SSL_CTX_set_alpn_select_cb(context, select_protocol, NULL);
    choose_algorithms(loader, context);
    if (settings->ssl && tls_load_identity(loader, context) && !attach_binding(context))
        report(loader, "cannot set up channel binding");
    if (trust) {
        SSL_CTX_set1_cert_store(context, trust);
        bool is_demanded = settings->client_tls_sslmode >= SSLMODE_VERIFY_CA;
        SSL_CTX_set_verify(
            context, SSL_VERIFY_PEER | (is_demanded ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0), NULL);
        if (!name_authorities(context, trust))
            report(loader, "cannot list the authorities in ssl_ca_cert");
    } else {
        /* With nothing to build a chain from, each handshake would try in vain. */
        SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    }
    return context;
}

static bool common_name(const X509 *certificate, char name[TLS_NAME_SIZE])
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (index < 0)
        return false;
    uint8_t *text = NULL;
    int length =
        ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
    bool usable = length > 0 && length < TLS_NAME_SIZE && !memchr(text, '\0', (size_t)length);
    if (usable) {
        memcpy(name, text, (size_t)length);
        name[length] = '\0';
    }
    OPENSSL_free(text);
    return usable;
}

static bool lists_an_address(const X509 *certificate)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    bool found = false;
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++)
        found |= sk_GENERAL_NAME_value(names, i)->type == GEN_IPADD;
    GENERAL_NAMES_free(names);
    return found;
}

/*
 * libpq, unlike OpenSSL, also finds an IP address among the DNS names, and in the common name if no
 * address is listed.
 */
static int accept_address_as_name(int ok, X509_STORE_CTX *check)
{
    if (ok || X509_STORE_CTX_get_error(check) != X509_V_ERR_IP_ADDRESS_MISMATCH)
        return ok;
    X509 *certificate = X509_STORE_CTX_get0_cert(check);
    unsigned subject = lists_an_address(certificate) ? X509_CHECK_FLAG_NEVER_CHECK_SUBJECT
                                                     : X509_CHECK_FLAG_ALWAYS_CHECK_SUBJECT;
    char *address = X509_VERIFY_PARAM_get1_ip_asc(X509_STORE_CTX_get0_param(check));
    ok = address && X509_check_host(certificate, address, 0, subject | X509_CHECK_FLAG_NO_WILDCARDS,
                                    NULL) == 1;
    OPENSSL_free(address);
    if (ok)
        X509_STORE_CTX_set_error(check, X509_V_OK);
    return ok;
}

static SSL_CTX *load_for_backends(const struct tls_loader *loader, X509_STORE *trust)
{
    const struct settings *settings = loader->settings;
    SSL_CTX *context = new_context(loader, TLS_client_method(), settings->server_tls);
    if (!context)
        return NULL;
    limit_ciphers(loader, context, &settings->server_tls, "server");
    if (*settings->backend_ssl_cert || *settings->backend_ssl_key)
        tls_load_backend_identity(loader, context);
    if (SSL_CTX_set_alpn_protos(context, alpn, sizeof alpn) != 0)
        report(loader, "cannot set up ALPN");
    if (trust) {
        SSL_CTX_set1_cert_store(context, trust);
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, accept_address_as_name);
    }
    return context;
}

/*
 * As in libpq, `require` checks the chain when there are roots to check it against. PgBouncer's
 * does not, and PgBouncer never judges servers by the roots that are for clients.
 */
static void load_contexts(const struct tls_loader *loader, struct tls_contexts *contexts)
{
    const struct settings *settings = loader->settings;
    bool have_roots = *settings->ssl_ca_cert || *settings->ssl_ca_cert_dir;
    bool check_backends =
        settings->backend_sslmode >= (settings->is_pgbouncer ? SSLMODE_VERIFY_CA : SSLMODE_REQUIRE);
    bool own_roots = check_backends && (*settings->backend_ssl_ca_cert || settings->is_pgbouncer);
    bool shared_roots = check_backends && !own_roots && have_roots;
    if (settings->backend_sslmode >= SSLMODE_VERIFY_CA && !own_roots && !shared_roots)
        problems_error(loader->problems, NULL, 0,
                       "backend_sslmode asks to verify certificates, but neither "
                       "backend_ssl_ca_cert nor ssl_ca_cert is set");
    if (settings->backend_sslmode == SSLMODE_DISABLE && *settings->backend_ssl_cert)
        problems_warning(loader->problems, NULL, 0, "%s is unused while %s = disable",
                         settings_name(settings, "backend_ssl_cert"),
                         settings_name(settings, "backend_sslmode"));
    if (settings->ssl_requested && *settings->ssl_crl_file && !have_roots)
        problems_warning(loader->problems, NULL, 0, "ssl_crl_file is unused without ssl_ca_cert");

    X509_STORE *trust =
        have_roots && (settings->ssl_requested || shared_roots) ? tls_load_trust(loader) : NULL;
    X509_STORE *own_trust = own_roots ? tls_load_backend_trust(loader) : NULL;
    /* Without a certificate it is built only to find the mistakes in the other settings. */
    SSL_CTX *for_clients = settings->ssl_requested ? load_for_clients(loader, trust) : NULL;
    if (settings->ssl)
        contexts->for_clients = for_clients;
    else
        SSL_CTX_free(for_clients);
    if (settings->backend_sslmode != SSLMODE_DISABLE)
        contexts->for_backends = load_for_backends(loader, shared_roots ? trust : own_trust);
    contexts->check_backend_name = settings->backend_sslmode == SSLMODE_VERIFY_FULL;
    X509_STORE_free(trust);
    X509_STORE_free(own_trust);
}

struct tls_contexts *tls_contexts_load(struct files *files, const struct settings *settings,
                                       struct problems *problems)
{
    size_t earlier_errors = problems->errors;
    struct tls_contexts *contexts = calloc(1, sizeof *contexts);
    if (!contexts) {
        problems_error(problems, NULL, 0, "out of memory");
        return NULL;
    }
    ERR_clear_error();
    load_contexts(&(struct tls_loader){ files, settings, problems }, contexts);
    ERR_clear_error();
    if (problems->errors == earlier_errors)
        return contexts;
    tls_contexts_free(contexts);
    return NULL;
}

void tls_contexts_free(struct tls_contexts *contexts)
{
    if (!contexts)
        return;
    SSL_CTX_free(contexts->for_clients);
    SSL_CTX_free(contexts->for_backends);
    free(contexts);
}

SSL *tls_new_for_client(const struct tls_contexts *contexts)
{
    SSL *ssl = contexts->for_clients ? SSL_new(contexts->for_clients) : NULL;
    if (ssl)
        SSL_set_accept_state(ssl);
    return ssl;
}

static bool expect_host(SSL *ssl, const char *host, bool check)
{
    struct in6_addr address;
    X509_VERIFY_PARAM *checks = SSL_get0_param(ssl);
    if (inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1)
        return !check || X509_VERIFY_PARAM_set1_ip_asc(checks, host);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set_tlsext_host_name(ssl, host) &&
           (!check || X509_VERIFY_PARAM_set1_host(checks, host, 0));
}

SSL *tls_new_for_backend(const struct tls_contexts *contexts, const char *host)
{
    SSL *ssl = contexts->for_backends ? SSL_new(contexts->for_backends) : NULL;
    if (!ssl || !expect_host(ssl, host, contexts->check_backend_name)) {
        SSL_free(ssl);
        return NULL;
    }
    SSL_set_connect_state(ssl);
    return ssl;
}

bool tls_has_alpn(const SSL *ssl)
{
    const uint8_t *protocol;
    unsigned size;
    SSL_get0_alpn_selected(ssl, &protocol, &size);
    return size > 0;
}

struct span tls_own_binding(const SSL *ssl)
{
    const struct binding *binding = SSL_CTX_get_ex_data(SSL_get_SSL_CTX(ssl), binding_index);
    return span_of(binding->hash, binding->size);
}

struct span tls_peer_binding(const SSL *ssl, uint8_t storage[EVP_MAX_MD_SIZE])
{
    return span_of(storage, hash_certificate(SSL_get0_peer_certificate(ssl), storage));
}

bool tls_peer_name(const SSL *ssl, char name[TLS_NAME_SIZE])
{
    const X509 *certificate = SSL_get0_peer_certificate(ssl);
    name[0] = '\0';
    return certificate && SSL_get_verify_result(ssl) == X509_V_OK && common_name(certificate, name);
}

bool tls_peer_has_name(const SSL *ssl, const char *name)
{
    X509 *certificate = SSL_get0_peer_certificate(ssl);
    /* To OpenSSL, a name that starts with a dot is any name in that domain. */
    return certificate && SSL_get_verify_result(ssl) == X509_V_OK && name[0] && name[0] != '.' &&
           X509_check_host(certificate, name, 0,
                           X509_CHECK_FLAG_ALWAYS_CHECK_SUBJECT |
                               X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS,
                           NULL) == 1;
}
