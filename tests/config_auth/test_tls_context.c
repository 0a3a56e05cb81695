/* Handshakes between our two contexts, in memory, with certificates from the openssl command. */
#include "config/tls_context.h"
#include "reported.h"

#include <openssl/err.h>
#include <stdio.h>
#include <unistd.h>

static const char make_certificates[] =
    "exec 2>openssl.log; set -e\n"
    "new() { n=$1; cn=$2; shift 2; openssl req -x509 -nodes -newkey ec -subj \"/CN=$cn\""
    "  -pkeyopt ec_paramgen_curve:prime256v1 -out $n.crt -keyout $n.key \"$@\"; }\n"
    "leaf() { new \"$@\" -addext basicConstraints=CA:FALSE -CA ca.crt -CAkey ca.key; }\n"
    "new ca ca; new stranger localhost\n"
    "leaf server server -sha384 -addext subjectAltName=DNS:localhost,IP:127.0.0.1,DNS:127.0.0.3\n"
    "leaf old 127.0.0.2; leaf ann ann; leaf bob bob\n"
    "openssl pkey -in server.key -aes128 -passout pass:50% -out locked.key\n"
    "mkdir roots; cp ca.crt roots; openssl rehash roots\n"
    "touch index; printf '[ca]\\ndefault_ca=a\\n[a]\\ndatabase=index\\ndefault_md=sha256' >cnf\n"
    "ca='openssl ca -config cnf -cert ca.crt -keyfile ca.key'\n"
    "$ca -revoke bob.crt; $ca -gencrl -crldays 1 -out ca.crl\n"
    "{ cat server.crt; head -n 3 ca.crt; } >cut.crt";

#define SERVER "ssl = on\nssl_cert = 'server.crt'\nssl_key = 'server.key'\n"

static const char *report;
static SSL *server, *client;

static int set_up(void **state)
{
    struct span output;
    struct files *files = files_new();
    int error = scratch_enter(state) || files_run(files, make_certificates, &output);
    files_free(files);
    return error;
}

static struct tls_contexts *load_from(struct files *files)
{
    struct problems problems = { 0 };
    struct settings_source source = { .file = scratch_path("conf") };
    struct settings *settings = settings_load(&source, NULL, files, &problems);
    problems_free(&problems);
    struct tls_contexts *contexts = tls_contexts_load(files, settings, &problems);
    report = take_problems(&problems);
    settings_free(settings);
    return contexts;
}

static struct tls_contexts *load(const char *settings)
{
    struct files *files = files_new();
    scratch_write("conf", settings);
    struct tls_contexts *contexts = load_from(files);
    files_free(files);
    return contexts;
}

/* The contexts go at once, as after a reload. */
static void prepare(const char *settings, const char *host)
{
    struct tls_contexts *contexts = load(settings);
    assert_string_equal(report, "");
    SSL_free(server);
    SSL_free(client);
    server = tls_new_for_client(contexts);
    client = tls_new_for_backend(contexts, host);
    tls_contexts_free(contexts);
}

static const char *failure_of(const SSL *side)
{
    static char text[256];
    snprintf(text, sizeof text, "%s: %s", ERR_reason_error_string(ERR_peek_error()),
             X509_verify_cert_error_string(SSL_get_verify_result(side)));
    ERR_clear_error();
    return text;
}

/* "" on success, else the error of the side that failed first. */
static const char *shake_hands(void)
{
    BIO *ends[2];
    SSL *sides[] = { client, server };
    assert_true(BIO_new_bio_pair(&ends[0], 0, &ends[1], 0));
    SSL_set_bio(client, ends[0], ends[0]);
    SSL_set_bio(server, ends[1], ends[1]);
    for (int turn = 0; turn < 10; turn++) {
        SSL *side = sides[turn % 2];
        int result = SSL_do_handshake(side);
        if (result != 1 && SSL_get_error(side, result) != SSL_ERROR_WANT_READ)
            return failure_of(side);
    }
    assert_true(SSL_is_init_finished(client) && SSL_is_init_finished(server));
    return "";
}

static const char *connect_to(const char *settings, const char *host)
{
    prepare(settings, host);
    return shake_hands();
}

static void both_sides_agree(void **state)
{
    (void)state;
    uint8_t storage[EVP_MAX_MD_SIZE];
    char name[TLS_NAME_SIZE];
    assert_string_equal(connect_to(SERVER, "db.example"), "");
    assert_true(tls_has_alpn(server));
    assert_string_equal(SSL_get_servername(server, TLSEXT_NAMETYPE_host_name), "db.example");
    assert_int_equal(tls_own_binding(server).size, 48);
    assert_true(span_equal(tls_own_binding(server), tls_peer_binding(client, storage)));
    assert_false(tls_peer_name(server, name));

    assert_string_equal(connect_to(SERVER, "::1"), "");
    assert_null(SSL_get_servername(server, TLSEXT_NAMETYPE_host_name));
    prepare("backend_sslmode = disable", "localhost");
    assert_null(server);
    assert_null(client);
}

static void other_protocols_and_versions_are_refused(void **state)
{
    (void)state;
    prepare(SERVER, "localhost");
    SSL_set_alpn_protos(client, (const uint8_t *)"\2h2", 3);
    assert_holds(shake_hands(), "no application protocol");
    prepare(SERVER "ssl_min_protocol_version = 'TLSv1.3'", "localhost");
    SSL_set_max_proto_version(client, TLS1_2_VERSION);
    assert_holds(shake_hands(), "unsupported protocol");
}

#define TRUSTING(root, mode) "backend_ssl_ca_cert = '" root ".crt'\nbackend_sslmode = '" mode "'\n"

static void backends_are_verified_as_libpq_would(void **state)
{
    (void)state;
    const char *full = SERVER TRUSTING("ca", "verify-full");
    const char *old = SERVER TRUSTING("ca", "verify-full") "ssl_cert='old.crt'\nssl_key='old.key'";
    assert_string_equal(connect_to(full, "localhost"), "");
    assert_string_equal(connect_to(full, "127.0.0.1"), "");
    assert_string_equal(connect_to(full, "127.0.0.3"), "");
    assert_string_equal(connect_to(old, "127.0.0.2"), "");
    assert_holds(connect_to(full, "server"), "hostname mismatch");
    assert_holds(connect_to(full, "127.0.0.2"), "IP address mismatch");
    assert_holds(connect_to(old, "127.0.0.1"), "IP address mismatch");
    assert_string_equal(connect_to(SERVER TRUSTING("ca", "verify-ca"), "other"), "");
    assert_holds(connect_to(SERVER TRUSTING("stranger", "verify-ca"), "localhost"),
                 "verify failed");
    assert_holds(connect_to(SERVER TRUSTING("stranger", "require"), "localhost"), "verify failed");
    assert_string_equal(connect_to(SERVER TRUSTING("stranger", "prefer"), "localhost"), "");
    assert_string_equal(connect_to(SERVER "backend_sslmode = require", "other"), "");
    assert_string_equal(
        connect_to(SERVER "ssl_ca_cert = 'ca.crt'\nbackend_sslmode = 'verify-full'", "localhost"),
        "");
}

static const char *connect_as(const char *settings, const char *user)
{
    char file[32];
    prepare(settings, "localhost");
    snprintf(file, sizeof file, "%s.crt", user);
    assert_int_equal(SSL_use_certificate_file(client, file, SSL_FILETYPE_PEM), 1);
    snprintf(file, sizeof file, "%s.key", user);
    assert_int_equal(SSL_use_PrivateKey_file(client, file, SSL_FILETYPE_PEM), 1);
    return shake_hands();
}

static void client_certificates(void **state)
{
    (void)state;
    const char *checking = SERVER "ssl_ca_cert = 'ca.crt'\nssl_crl_file = 'ca.crl'";
    char name[TLS_NAME_SIZE];
    assert_string_equal(connect_as(checking, "ann"), "");
    assert_true(tls_peer_name(server, name));
    assert_string_equal(name, "ann");
    assert_holds(connect_as(checking, "bob"), "certificate revoked");
    assert_holds(connect_as(checking, "stranger"), "verify failed");
    assert_string_equal(connect_as(SERVER "ssl_ca_cert_dir = 'roots'", "bob"), "");
    assert_true(tls_peer_name(server, name));
    assert_string_equal(connect_as(SERVER, "ann"), "");
    assert_false(tls_peer_name(server, name));
}

static void a_name_with_a_nul_is_no_name(void **state)
{
    (void)state;
    char name[TLS_NAME_SIZE];
    assert_string_equal(connect_as(SERVER "ssl_ca_cert = 'ca.crt'", "ann"), "");
    X509_NAME *subject = X509_get_subject_name(SSL_get0_peer_certificate(server));
    assert_true(
        ASN1_STRING_set(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, 0)), "ann\0x", 5));
    assert_false(tls_peer_name(server, name));
}

static void a_snapshot_runs_no_command(void **state)
{
    (void)state;
    struct buffer snapshot = { 0 };
    struct files *files = files_new();
    scratch_write("conf", SERVER "ssl_key = 'locked.key'\n"
                                 "ssl_passphrase_command = 'touch ran; echo 50%%'");
    tls_contexts_free(load_from(files));
    assert_string_equal(report, "");
    assert_int_equal(unlink("ran"), 0);
    files_serialize(files, &snapshot);
    files_free(files);

    files = files_replay(buffer_span(&snapshot));
    tls_contexts_free(load_from(files));
    assert_string_equal(report, "");
    assert_int_equal(access("ran", F_OK), -1);
    files_free(files);
    buffer_free(&snapshot);
}

static void each_fault_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "ssl = on\nssl_key = 'server.key'", "ssl_cert is not set" },
        { "ssl = on\nssl_cert = 'server.crt'", "ssl_key is not set" },
        { "ssl = on\nssl_ca_cert = 'missing'\nbackend_sslmode = prefer", "No such file" },
        { "ssl = on\nssl_dh_params_file = 'missing'", "No such file" },
        { SERVER "ssl_key = 'none'", "none\": No such file" },
        { SERVER "ssl_key = 'ann.key'", "does not match the certificate" },
        { SERVER "ssl_key = 'ann.crt'", "holds no private key" },
        { SERVER "ssl_cert = 'ann.key'", "holds no certificate" },
        { SERVER "ssl_cert = 'cut.crt'", "cut.crt\": bad end line" },
        { SERVER "ssl_key = 'locked.key'", "ssl_passphrase_command is not set" },
        { SERVER "ssl_key = 'locked.key'\nssl_passphrase_command = 'false'", "command failed" },
        { SERVER "ssl_key = 'locked.key'\nssl_passphrase_command = 'echo x'", "does not open" },
        { SERVER "ssl_ca_cert = 'ca.crt'\nssl_crl_file = 'ca.crt'", "no revocation list" },
        { SERVER "ssl_ca_cert_dir = 'ca.crt'", "Not a directory" },
        { SERVER "ssl_dh_params_file = 'ca.crt'", "no DH parameters" },
        { SERVER "ssl_ciphers = 'none'", "no usable cipher" },
        { SERVER "ssl_ecdh_curve = 'round'", "not a known curve" },
        { "backend_sslmode = 'verify-ca'", "backend_ssl_ca_cert" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_null(load(cases[i][0]));
        assert_holds(report, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_sides_agree),
        cmocka_unit_test(other_protocols_and_versions_are_refused),
        cmocka_unit_test(backends_are_verified_as_libpq_would),
        cmocka_unit_test(client_certificates),
        cmocka_unit_test(a_name_with_a_nul_is_no_name),
        cmocka_unit_test(a_snapshot_runs_no_command),
        cmocka_unit_test(each_fault_is_named),
    };
    return cmocka_run_group_tests(tests, set_up, scratch_leave);
}
