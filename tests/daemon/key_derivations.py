"""Counts droverd's SCRAM key derivations, through a preloaded library that wraps PBKDF2."""

import os
from typing import NamedTuple

from harness import TempDir, run

_SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <unistd.h>

int PKCS5_PBKDF2_HMAC(const char *password, int password_size, const unsigned char *salt,
                      int salt_size, int iterations, const EVP_MD *digest, int size,
                      unsigned char *out)
{
    __typeof__(PKCS5_PBKDF2_HMAC) *real = dlsym(RTLD_NEXT, "PKCS5_PBKDF2_HMAC");
    int fd = open(CALLS, O_WRONLY | O_APPEND | O_CLOEXEC);
    dprintf(fd, "%d %d\n", iterations, gettid() == getpid());
    close(fd);
    return real(password, password_size, salt, salt_size, iterations, digest, size, out);
}
"""


class Derivation(NamedTuple):
    iterations: int
    on_main_thread: bool


class KeyDerivations(TempDir):
    """For a droverd that is started with `env`."""

    def __init__(self):
        super().__init__("pbkdf2")
        source, library, self._calls = (self.path / name for name in ("wrap.c", "wrap.so", "calls"))
        source.write_text(_SOURCE)
        self._calls.touch()
        run(["cc", "-shared", "-fPIC", f'-DCALLS="{self._calls}"', "-o", library, source])
        sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        self.env = {"LD_PRELOAD": str(library), "ASAN_OPTIONS": sanitizer}

    def so_far(self):
        lines = (line.split() for line in self._calls.read_text().splitlines())
        return [Derivation(int(iterations), main == "1") for iterations, main in lines]
