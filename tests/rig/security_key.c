/* A FIDO token in software, as a SecurityKeyProvider of OpenSSH. The key handle is the Ed25519 seed itself.
   libcrypto's functions are those of the helper that loads this. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void *EVP_PKEY_new_raw_private_key(int, void *, const uint8_t *, size_t);
int EVP_PKEY_get_raw_public_key(void *, uint8_t *, size_t *);
void *EVP_MD_CTX_new(void);
int EVP_DigestSignInit(void *, void *, void *, void *, void *);
int EVP_DigestSign(void *, uint8_t *, size_t *, const uint8_t *, size_t);
uint8_t *SHA256(const void *, size_t, uint8_t *);

enum { ED25519 = 1087, SEED = 32 };
struct bytes { uint8_t *data; size_t size; };
struct enrolled { uint8_t flags; struct bytes public_key, handle, signature, certificate, authdata; };
struct signature { uint8_t flags; uint32_t counter; struct bytes r, s; };

static struct bytes zeros(size_t size) { return (struct bytes){calloc(1, size), size}; }

uint32_t sk_api_version(void) { return 0x000a0000; }

int sk_enroll(uint32_t algorithm, const uint8_t *challenge, size_t size, const char *application, uint8_t flags,
              const char *pin, void *options, struct enrolled **out) {
    struct enrolled *key = *out = calloc(1, sizeof *key);
    *key = (struct enrolled){flags, zeros(32), zeros(SEED), zeros(1)};
    void *pair = EVP_PKEY_new_raw_private_key(ED25519, NULL, key->handle.data, SEED);
    return EVP_PKEY_get_raw_public_key(pair, key->public_key.data, &key->public_key.size) - 1;
}

int sk_sign(uint32_t algorithm, const uint8_t *data, size_t size, const char *application, const uint8_t *handle,
            size_t handle_size, uint8_t flags, const char *pin, void *options, struct signature **out) {
    /* The application's hash, the flags, a counter of zero, and the data's hash. */
    uint8_t message[32 + 1 + 4 + 32] = {0};
    SHA256(application, strlen(application), message);
    message[32] = flags;
    SHA256(data, size, message + 37);
    struct signature *made = *out = calloc(1, sizeof *made);
    *made = (struct signature){flags, 0, zeros(64)};
    void *context = EVP_MD_CTX_new();
    EVP_DigestSignInit(context, NULL, NULL, NULL, EVP_PKEY_new_raw_private_key(ED25519, NULL, handle, SEED));
    return EVP_DigestSign(context, made->r.data, &made->r.size, message, sizeof message) - 1;
}

int sk_load_resident_keys(void) { return -2; }
