#include "config/tls_pem.h"

#include <assert.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>

struct pem_file {
    const char *setting, *path;
    const char *needed_since; /* where the path may be missing */
};

const char *tls_take_error(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "OpenSSL gives no reason";
}

static bool fail(const struct tls_loader *loader, struct pem_file file, const char *reason)
{
    problems_error(loader->problems, NULL, 0, "%s \"%s\": %s",
                   settings_name(loader->settings, file.setting), file.path, reason);
    ERR_clear_error();
    return false;
}

static bool fail_in_openssl(const struct tls_loader *loader, struct pem_file file)
{
    return fail(loader, file, tls_take_error());
}

static BIO *open_pem(const struct tls_loader *loader, struct pem_file file)
{
    struct span contents;
    if (!*file.path) {
        problems_error(loader->problems, NULL, 0, "%s, but %s is not set", file.needed_since,
                       settings_name(loader->settings, file.setting));
        return NULL;
    }
    int error = files_read(loader->files, file.path, &contents);
    BIO *bio = error ? NULL : BIO_new_mem_buf(contents.data, (int)contents.size);
    if (!bio)
        fail(loader, file, strerror(error ? -error : ENOMEM));
    return bio;
}

struct passphrase_request {
    const struct tls_loader *loader;
    const char *outcome; /* what to report if the key cannot be read */
};

/* Runs ssl_passphrase_command, in which %p stands for a prompt and %% for a percent sign. */
static int run_passphrase_command(const struct tls_loader *loader, struct span *output)
{
    struct buffer command = { 0 };
    for (const char *c = loader->settings->ssl_passphrase_command; *c; c++) {
        if (c[0] == '%' && (c[1] == 'p' || c[1] == '%'))
            buffer_append_text(&command, *++c == 'p' ? "Enter PEM pass phrase:" : "%");
        else
            buffer_append_byte(&command, (uint8_t)*c);
    }
    const char *text = buffer_text(&command);
    int error = command.failed ? -ENOMEM : files_run(loader->files, text, output);
    buffer_free(&command);
    return error;
}

/* Always given to OpenSSL, whose own callback would prompt on the terminal. */
static int supply_passphrase(char *out, int capacity, int writing, void *argument)
{
    (void)writing;
    struct passphrase_request *request = argument;
    struct span output;
    if (!*request->loader->settings->ssl_passphrase_command) {
        request->outcome = "the key is encrypted, but ssl_passphrase_command is not set";
        return -1;
    }
    int error = run_passphrase_command(request->loader, &output);
    if (error) {
        static_assert(MAX_COMMAND_SECONDS == 30, "the message names the limit");
        request->outcome = error == -ETIMEDOUT
                               ? "ssl_passphrase_command did not finish within 30 s"
                               : "the key is encrypted, and ssl_passphrase_command failed";
        return -1;
    }
    request->outcome = "the passphrase from ssl_passphrase_command does not open the key";
    size_t length = strcspn((const char *)output.data, "\r\n");
    if (length > (size_t)capacity)
        return -1;
    memcpy(out, output.data, length);
    return (int)length;
}

static bool load_key(const struct tls_loader *loader, struct pem_file file, SSL_CTX *context)
{
    BIO *bio = open_pem(loader, file);
    if (!bio)
        return false;
    struct passphrase_request request = { loader, "the file holds no private key in PEM form" };
    EVP_PKEY *key = PEM_read_bio_PrivateKey(bio, NULL, supply_passphrase, &request);
    X509 *certificate = SSL_CTX_get0_certificate(context);
    bool ok = true;
    if (!key)
        ok = fail(loader, file, request.outcome);
    else if (certificate && !X509_check_private_key(certificate, key))
        ok = fail(loader, file, "the key does not match the certificate");
    else if (!SSL_CTX_use_PrivateKey(context, key))
        ok = fail_in_openssl(loader, file);
    EVP_PKEY_free(key);
    BIO_free(bio);
    return ok;
}

/* Reading stops at the end of the text and at damage alike; only the error tells them apart. */
static bool check_end(const struct tls_loader *loader, struct pem_file file, size_t count,
                      const char *if_empty)
{
    unsigned long error = ERR_peek_last_error();
    if (ERR_GET_LIB(error) != ERR_LIB_PEM || ERR_GET_REASON(error) != PEM_R_NO_START_LINE)
        return fail_in_openssl(loader, file);
    ERR_clear_error();
    return count > 0 || fail(loader, file, if_empty);
}

typedef bool certificate_user(void *target, X509 *certificate, size_t index);

static bool load_certificates(const struct tls_loader *loader, struct pem_file file,
                              certificate_user *use, void *target)
{
    BIO *bio = open_pem(loader, file);
    if (!bio)
        return false;
    bool ok = true;
    size_t count = 0;
    X509 *certificate;
    while (ok && (certificate = PEM_read_bio_X509_AUX(bio, NULL, NULL, ""))) {
        ok = use(target, certificate, count++) || fail_in_openssl(loader, file);
        X509_free(certificate);
    }
    BIO_free(bio);
    return ok && check_end(loader, file, count, "the file holds no certificate in PEM form");
}

static bool add_to_chain(void *context, X509 *certificate, size_t index)
{
    return index == 0 ? SSL_CTX_use_certificate(context, certificate)
                      : SSL_CTX_add1_chain_cert(context, certificate);
}

static bool load_identity(const struct tls_loader *loader, struct pem_file chain,
                          struct pem_file key, SSL_CTX *context)
{
    bool have_chain = load_certificates(loader, chain, add_to_chain, context);
    return load_key(loader, key, context) && have_chain;
}

bool tls_load_identity(const struct tls_loader *loader, SSL_CTX *context)
{
    const struct settings *settings = loader->settings;
    const char *since = settings->is_pgbouncer ? "clients are offered TLS" : "ssl is on";
    return load_identity(loader, (struct pem_file){ "ssl_cert", settings->ssl_cert, since },
                         (struct pem_file){ "ssl_key", settings->ssl_key, since }, context);
}

bool tls_load_backend_identity(const struct tls_loader *loader, SSL_CTX *context)
{
    const struct settings *settings = loader->settings;
    const char *since = "a certificate is to be shown to servers";
    return load_identity(
        loader, (struct pem_file){ "backend_ssl_cert", settings->backend_ssl_cert, since },
        (struct pem_file){ "backend_ssl_key", settings->backend_ssl_key, since }, context);
}

bool tls_load_dh_parameters(const struct tls_loader *loader, SSL_CTX *context)
{
    struct pem_file file = { .setting = "ssl_dh_params_file",
                             .path = loader->settings->ssl_dh_params_file };
    if (!*file.path)
        return SSL_CTX_set_dh_auto(context, 1);
    BIO *bio = open_pem(loader, file);
    if (!bio)
        return false;
    EVP_PKEY *parameters = PEM_read_bio_Parameters(bio, NULL);
    BIO_free(bio);
    if (!parameters || !EVP_PKEY_is_a(parameters, "DH"))
        fail(loader, file, "the file holds no DH parameters in PEM form");
    else if (!SSL_CTX_set0_tmp_dh_pkey(context, parameters))
        fail_in_openssl(loader, file);
    else
        return true;
    EVP_PKEY_free(parameters);
    return false;
}

static bool add_to_store(void *store, X509 *certificate, size_t index)
{
    (void)index;
    return X509_STORE_add_cert(store, certificate);
}

static bool load_revocations(const struct tls_loader *loader, X509_STORE *store)
{
    struct pem_file file = { .setting = "ssl_crl_file", .path = loader->settings->ssl_crl_file };
    BIO *bio = open_pem(loader, file);
    if (!bio)
        return false;
    bool ok = X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
    size_t count = 0;
    X509_CRL *list;
    for (; ok && (list = PEM_read_bio_X509_CRL(bio, NULL, NULL, "")); count++) {
        ok = X509_STORE_add_crl(store, list) || fail_in_openssl(loader, file);
        X509_CRL_free(list);
    }
    BIO_free(bio);
    return ok && check_end(loader, file, count, "the file holds no revocation list in PEM form");
}

/* OpenSSL finds a hashed directory's certificates by name, during a handshake. */
static bool load_directory(const struct tls_loader *loader, X509_STORE *store)
{
    struct pem_file file = { .setting = "ssl_ca_cert_dir",
                             .path = loader->settings->ssl_ca_cert_dir };
    struct span contents;
    int error = files_read(loader->files, file.path, &contents);
    if (error != -EISDIR)
        return fail(loader, file, strerror(error ? -error : ENOTDIR));
    return X509_STORE_load_path(store, file.path) || fail_in_openssl(loader, file);
}

static X509_STORE *store_from(const struct tls_loader *loader, struct pem_file file)
{
    X509_STORE *store = X509_STORE_new();
    if (!store)
        fail_in_openssl(loader, file);
    else if (!*file.path || load_certificates(loader, file, add_to_store, store))
        return store;
    X509_STORE_free(store);
    return NULL;
}

X509_STORE *tls_load_trust(const struct tls_loader *loader)
{
    const struct settings *settings = loader->settings;
    X509_STORE *store = store_from(
        loader, (struct pem_file){ .setting = "ssl_ca_cert", .path = settings->ssl_ca_cert });
    if (!store)
        return NULL;
    bool have_directory = !*settings->ssl_ca_cert_dir || load_directory(loader, store);
    if ((!*settings->ssl_crl_file || load_revocations(loader, store)) && have_directory)
        return store;
    X509_STORE_free(store);
    return NULL;
}

X509_STORE *tls_load_backend_trust(const struct tls_loader *loader)
{
    const char *path = loader->settings->backend_ssl_ca_cert;
    return store_from(loader,
                      (struct pem_file){ .setting = "backend_ssl_ca_cert",
                                         .path = *path ? path : X509_get_default_cert_file() });
}
