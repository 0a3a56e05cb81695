"""The users of a soak, each of whom logs in another way, and what both servers need for that.

alice is trusted. bob has SCRAM and TLS on both legs, and auth_query finds his verifier. carol has
SCRAM on both legs and at times TLS on the first, and her password is in pool_passwd.
"""

from harness import Identity, Postgres, Settings, pg_version

from . import rows

DATABASE = "soak"
USERS = ("alice", "bob", "carol")
PASSWORDS = {"bob": "builder", "carol": "singer"}
TLS_SHARE = {"bob": 1.0, "carol": 0.3}

_RULES = (
    "hostssl all bob 127.0.0.1/32 scram-sha-256",
    "host all bob 127.0.0.1/32 reject",
    "host all carol 127.0.0.1/32 scram-sha-256",
    "host all all 127.0.0.1/32 trust",
)
DROVERD_FILES = {"pool_hba.conf": "\n".join(_RULES), "pool_passwd": f"carol:{PASSWORDS['carol']}"}


def login_settings(identity: Identity) -> Settings:
    return {
        "ssl": True,
        "ssl_cert": identity.cert,
        "ssl_key": identity.key,
        "backend_sslmode": "allow",
        "auth_user": "postgres",
        "admin_users": "postgres",
    }


def soak_postgres(identity: Identity) -> Postgres:
    settings = {"log_min_error_statement": "panic", "log_min_messages": "fatal"}
    # Or a killed child's backend would sleep on, in a statement that nobody can cancel any more.
    if pg_version() >= 14:
        settings["client_connection_check_interval"] = "2s"
    postgres = Postgres(settings, hba=_RULES, tls=identity)
    users = (f"CREATE USER {user} PASSWORD '{PASSWORDS.get(user, '')}'" for user in USERS)
    postgres.sql(f"CREATE DATABASE {DATABASE}", *users)
    postgres.sql(*rows.SCHEMA, database=DATABASE)
    return postgres
