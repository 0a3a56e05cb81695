/*
 * tls_pem.h - certificates, keys and trust stores from the PEM files that the settings name.
 * Each function reports its own failure, naming the setting and the file.
 */
#pragma once

#include "config/settings.h"

#include <openssl/ssl.h>

struct tls_loader {
    struct files *files;
    const struct settings *settings;
    struct problems *problems;
};

/* Static text: why OpenSSL's last call failed. Empties its error queue. */
const char *tls_take_error(void);

/* Gives `context` the chain in ssl_cert and the key in ssl_key. */
bool tls_load_identity(const struct tls_loader *loader, SSL_CTX *context);

/* The same with backend_ssl_cert and backend_ssl_key. */
bool tls_load_backend_identity(const struct tls_loader *loader, SSL_CTX *context);

/* Gives `context` the parameters in ssl_dh_params_file, or OpenSSL's own. */
bool tls_load_dh_parameters(const struct tls_loader *loader, SSL_CTX *context);

/* ssl_ca_cert, ssl_ca_cert_dir and ssl_crl_file. NULL on failure. */
X509_STORE *tls_load_trust(const struct tls_loader *loader);

/* backend_ssl_ca_cert or, if that is not set, the system's authorities. NULL on failure. */
X509_STORE *tls_load_backend_trust(const struct tls_loader *loader);
