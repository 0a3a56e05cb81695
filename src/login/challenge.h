/*
 * challenge.h - asks a client for its password, in clear, by md5 or by SCRAM, and checks it.
 * A client that cannot succeed is asked all the same, so that it learns nothing about the user.
 */
#pragma once

#include "login/login.h"

/* The login has its method and, if there is one, its secret. `done` finds any failure noted. */
void challenge_begin(struct client *client, login_step_fn *done);

size_t challenge_input(struct client *client, struct span input);
