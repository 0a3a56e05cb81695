#include "config/secret.h"

#include "wire/base64.h"
#include "wire/md5.h"

#include <ctype.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <sys/stat.h>

void secret_read_key(struct files *files, const char *path, bool optional,
                     char key[SECRET_KEY_SIZE], struct problems *problems)
{
    key[0] = '\0';
    if (!path)
        return;
    struct span contents;
    int error = files_read(files, path, &contents);
    /* A default file lies in a home directory, which a service's user may be unable to enter. */
    if (optional && (error == -ENOENT || error == -EACCES || error == -ENOTDIR))
        return;
    if (error) {
        problems_error(problems, path, 0, "cannot read the key file: %s", strerror(-error));
        return;
    }
    /* As for pg_enc, a carriage return belongs to the key. */
    size_t length = strcspn((const char *)contents.data, "\n");
    if (length >= SECRET_KEY_SIZE)
        length = SECRET_KEY_SIZE - 1;
    memcpy(key, contents.data, length);
    key[length] = '\0';

    struct stat status;
    if (length == 0 && !optional)
        problems_error(problems, path, 1, "the key file's first line is empty");
    else if (stat(path, &status) == 0 && (status.st_mode & (S_IRWXG | S_IRWXO)))
        problems_warning(problems, path, 0, "the key file is open to others; chmod it to 0600");
}

static bool has_prefix(struct span text, const char *prefix)
{
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

static const char *keep(struct secret *secret, enum secret_kind kind, struct span text)
{
    if (text.size == 0)
        return "the password is empty";
    secret->kind = kind;
    secret->text = strndup((const char *)text.data, text.size);
    return secret->text ? NULL : "out of memory";
}

/* pg_enc's scheme: AES-256-CBC, with key and IV from one unsalted round of SHA-1. */
static bool decrypt(struct span sealed, const char *key_text, uint8_t *out, size_t *size)
{
    uint8_t key[EVP_MAX_KEY_LENGTH], iv[EVP_MAX_IV_LENGTH];
    int head = 0, tail = 0;
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    bool ok = context &&
              EVP_BytesToKey(EVP_aes_256_cbc(), EVP_sha1(), NULL, (const uint8_t *)key_text,
                             (int)strlen(key_text), 1, key, iv) &&
              EVP_DecryptInit_ex(context, EVP_aes_256_cbc(), NULL, key, iv) &&
              EVP_DecryptUpdate(context, out, &head, sealed.data, (int)sealed.size) &&
              EVP_DecryptFinal_ex(context, out + head, &tail);
    EVP_CIPHER_CTX_free(context);
    ERR_clear_error();
    explicit_bzero(key, sizeof key);
    explicit_bzero(iv, sizeof iv);
    *size = (size_t)head + (size_t)tail;
    return ok;
}

static bool ends_unseen(struct span text)
{
    return text.size > 0 && isspace(text.data[text.size - 1]);
}

static const char *why_undecryptable(struct span key)
{
    if (ends_unseen(key) || has_prefix(key, "\xEF\xBB\xBF"))
        return "the AES secret cannot be decrypted: the key has a blank, a carriage return or a "
               "byte order mark at one end, which belongs to it, as for pg_enc";
    return "the AES secret cannot be decrypted with the key in the key file";
}

static const char *parse_encrypted(struct span text, const char *key, struct secret *secret)
{
    enum { AES_BLOCK = 16 };
    uint8_t sealed[SECRET_MAX_LENGTH], plain[SECRET_MAX_LENGTH + AES_BLOCK];
    size_t size;
    if (ends_unseen(text))
        return "a blank follows the AES secret; remove it";
    if (!base64_decode(text, sealed, sizeof sealed, &size) || size == 0 || size % AES_BLOCK != 0)
        return "what follows AES is not pg_enc's output; write TEXT before a password that "
               "begins with AES";
    if (!*key)
        return "an AES secret needs its key: name the key file with -k";
    const char *error = why_undecryptable(span_of_text(key));
    if (decrypt(span_of(sealed, size), key, plain, &size) && !memchr(plain, '\0', size))
        error = keep(secret, SECRET_PLAIN, span_of(plain, size));
    explicit_bzero(plain, sizeof plain);
    return error;
}

static const char *parse_md5_or_plain(struct span text, struct secret *secret)
{
    uint8_t hash[MD5_TEXT_SIZE - 1];
    if (text.size != sizeof hash)
        return keep(secret, SECRET_PLAIN, text);
    for (size_t i = 0; i < sizeof hash; i++)
        hash[i] = (uint8_t)tolower(text.data[i]);
    struct span folded = span_of(hash, sizeof hash);
    const char *error =
        md5_is_hash(folded) ? keep(secret, SECRET_MD5, folded) : keep(secret, SECRET_PLAIN, text);
    explicit_bzero(hash, sizeof hash);
    return error;
}

/* Without a `key`, not even an empty one, there are no prefixes. */
static const char *parse(struct span text, const char *key, struct secret *secret)
{
    if (text.size > SECRET_MAX_LENGTH)
        return "the secret is longer than 4096 bytes";
    if (text.size > 0 && memchr(text.data, '\0', text.size))
        return "the secret holds a NUL byte";
    if (key && has_prefix(text, "TEXT"))
        return keep(secret, SECRET_PLAIN, span_after(text, strlen("TEXT")));
    if (key && has_prefix(text, "AES"))
        return parse_encrypted(span_after(text, strlen("AES")), key, secret);
    if (has_prefix(text, "md5"))
        return parse_md5_or_plain(text, secret);
    if (!has_prefix(text, SCRAM_MECHANISM "$"))
        return keep(secret, SECRET_PLAIN, text);
    if (!scram_parse_verifier(text, &secret->verifier))
        return "the SCRAM verifier is malformed; copy it whole from pg_authid.rolpassword";
    return keep(secret, SECRET_SCRAM, text);
}

const char *secret_parse(struct span text, const char *key, struct secret *secret)
{
    *secret = (struct secret){ 0 };
    const char *error = parse(text, key, secret);
    if (error)
        secret_free(secret);
    return error;
}

const char *secret_parse_bare(struct span text, struct secret *secret)
{
    return secret_parse(text, NULL, secret);
}

bool secret_is_padded_hash(struct span text)
{
    size_t size = text.size;
    while (ends_unseen(text))
        text.size--;
    return text.size < size && md5_is_hash(text);
}

void secret_free(struct secret *secret)
{
    if (secret->text)
        explicit_bzero(secret->text, strlen(secret->text));
    free(secret->text);
    explicit_bzero(secret, sizeof *secret);
}
