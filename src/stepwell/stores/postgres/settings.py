"""The server's settings that the store needs. They are made once for a direct connection.

Behind a pooler they are made in each transaction, and nothing is prepared. That is so in any of its modes,
because a client cannot be sure of the mode. None is a startup parameter, since poolers refuse most of those.
"""

from stepwell.stores.postgres.address import Address
from stepwell.stores.postgres.watch import WatchedConnection

# `off` does not wait for the disk, `local` not for a standby, and `remote_write` not for the standby's disk.
_SYNCHRONOUS = (
    "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END"
)


def configure(connection: WatchedConnection, address: Address) -> None:
    lock_ms = int(address.takeover_seconds * 1000)
    always = {
        "search_path": f"'\"{address.schema}\"'",
        "synchronous_commit": _SYNCHRONOUS,
        "idle_in_transaction_session_timeout": f"'{int(address.idle_seconds * 1000)}'",
        "lock_timeout": f"'{lock_ms}'",
        # Every query has an index that it can use, so the other kinds of plan are turned off.
        **dict.fromkeys(("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit"), "'off'"),
    }
    for_session = always | {
        "default_transaction_isolation": "'read committed'",
        "tcp_user_timeout": f"'{lock_ms}'",
        # Planning would cost more than running, so each query is planned once.
        "plan_cache_mode": "'force_generic_plan'",
    }
    # A pooler makes up the process id that it reports. Behind one, these last only for this statement.
    reported = connection.info.backend_pid
    backend = connection.execute(_select(for_session, f"pg_backend_pid() != {reported}")).fetchall()[0][0]
    if backend != reported:
        # A function's cached plans would outlive the transaction, and we could not discard them as they age.
        connection.local_settings = _select(always | {"plan_cache_mode": "'force_custom_plan'"}, "true")
    else:
        connection.backend = backend
        connection.prepare_threshold, connection.prepared_max = 1, 200


def _select(settings: dict[str, str], is_local: str) -> str:
    calls = [f"set_config('{name}', {value}, {is_local})" for name, value in settings.items()]
    return f"SELECT pg_backend_pid(), {', '.join(calls)}"
