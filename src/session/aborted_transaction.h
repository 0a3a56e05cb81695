/*
 * aborted_transaction.h - lets internal queries run ahead of a Query such as "ROLLBACK; EXECUTE s",
 * although the transaction is aborted and would refuse them. The Query's first statement is run
 * beforehand, and afterwards the transaction is aborted again. The Query is then sent as it is: a
 * rollback that runs twice does no more than one, and any other statement is refused both times.
 */
#pragma once

#include "backend/backend.h"

/* No reply is pending. False if there is no need, or no way; otherwise restore it afterwards. */
bool aborted_transaction_lift(struct backend *backend, struct span query);
void aborted_transaction_restore(struct backend *backend);
