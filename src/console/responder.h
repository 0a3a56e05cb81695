/* responder.h - gives meaning to the statements that droverd answers itself. */
#pragma once

#include "console/local.h"

/* Its context is a struct admin. */
extern const struct responder admin_responder;
