"""The tables, in a schema of their own, and how any number of processes may set them up at once."""

from typing import Any

from procrastinate.schema import SchemaManager
from psycopg import Connection

from stepwell.errors import StoreError
from stepwell.stores.postgres.address import Address
from stepwell.stores.postgres.connection import PostgresConnection
from stepwell.stores.sql import memory_owners
from stepwell.stores.sql.format import FORMAT_VERSION, OLDEST_RELEASE, OUTDATED, require_readable

# These are SQLite's tables, designed for the same reasons, plus `threads.job` and `postings`. What users,
# models and tools wrote is always `bytea`, because `jsonb` and `text` reject NUL.
_TABLES = """
CREATE DOMAIN blob AS bytea;
CREATE TABLE meta (name text PRIMARY KEY, value text NOT NULL);

CREATE TABLE threads (
    key bigserial PRIMARY KEY, id text COLLATE "C" NOT NULL UNIQUE, nonce text COLLATE "C" NOT NULL UNIQUE,
    owner text, created_at float8 NOT NULL, updated_at float8 NOT NULL,
    holder text, epoch bigint NOT NULL DEFAULT 0,
    status text NOT NULL DEFAULT 'idle', agent text, wake_at float8, standing bytea NOT NULL DEFAULT '{}',
    needs text, parent text COLLATE "C", root text COLLATE "C", job bigint, job_for text);
CREATE INDEX threads_held ON threads (holder) WHERE holder IS NOT NULL;
CREATE INDEX threads_due ON threads (wake_at) WHERE wake_at IS NOT NULL AND holder IS NULL AND job IS NULL;
CREATE INDEX threads_by_owner ON threads (owner, key) WHERE owner IS NOT NULL;
CREATE INDEX threads_by_status ON threads (status, key);
CREATE INDEX threads_by_parent ON threads (parent, key) WHERE parent IS NOT NULL;
CREATE INDEX threads_unfinished ON threads (root) WHERE root IS NOT NULL AND status IN ('running', 'waiting');

CREATE TABLE journal (
    thread bigint NOT NULL, seq bigint NOT NULL, epoch bigint NOT NULL, version integer NOT NULL,
    checksum bigint NOT NULL, body bytea NOT NULL, PRIMARY KEY (thread, seq));

CREATE TABLE snapshots (thread bigint PRIMARY KEY, release text NOT NULL, body bytea NOT NULL);

CREATE TABLE mail (key bigserial PRIMARY KEY, thread bigint NOT NULL, body bytea NOT NULL);
CREATE INDEX mail_by_thread ON mail (thread, key);

CREATE TABLE runs (
    key bigserial PRIMARY KEY, id text COLLATE "C" NOT NULL UNIQUE, thread bigint NOT NULL,
    status text NOT NULL, reason text, agent text, created_at float8 NOT NULL,
    parent_run_id text, parent_thread_id text, dispatch_id text, session_id text, transport_request_id text,
    joined text, accepted_seq bigint NOT NULL, ended_seq bigint NOT NULL, fingerprint text);
CREATE INDEX runs_by_thread ON runs (thread, key);
CREATE INDEX runs_by_status ON runs (status, key);
CREATE INDEX runs_queued ON runs (thread) WHERE status = 'queued';
CREATE INDEX runs_by_parent_run ON runs (parent_run_id) WHERE parent_run_id IS NOT NULL;
CREATE INDEX runs_by_parent_thread ON runs (parent_thread_id) WHERE parent_thread_id IS NOT NULL;
CREATE INDEX runs_by_dispatch ON runs (dispatch_id) WHERE dispatch_id IS NOT NULL;
CREATE INDEX runs_by_session ON runs (session_id) WHERE session_id IS NOT NULL;
CREATE INDEX runs_by_transport ON runs (transport_request_id) WHERE transport_request_id IS NOT NULL;

CREATE TABLE pending (
    key bigserial PRIMARY KEY, id text COLLATE "C" NOT NULL UNIQUE, thread bigint NOT NULL,
    root text COLLATE "C" NOT NULL, expires_at float8, item bytea NOT NULL, closed bytea);
CREATE INDEX pending_by_thread ON pending (thread);
CREATE INDEX pending_open ON pending (key) WHERE closed IS NULL;
CREATE INDEX pending_open_by_root ON pending (root, key) WHERE closed IS NULL;

CREATE TABLE spools (
    thread bigint NOT NULL, ref text COLLATE "C" NOT NULL, sweep_at float8, PRIMARY KEY (thread, ref));
CREATE INDEX spools_loose ON spools (sweep_at) WHERE sweep_at IS NOT NULL;

CREATE TABLE chunks (
    thread bigint NOT NULL, ref text COLLATE "C" NOT NULL, number bigint NOT NULL, body bytea NOT NULL,
    PRIMARY KEY (thread, ref, number));

CREATE TABLE spaces (
    key serial PRIMARY KEY, kind text NOT NULL, name text COLLATE "C" NOT NULL, salt bytea NOT NULL,
    added bigint NOT NULL DEFAULT 0, removed bigint NOT NULL DEFAULT 0, UNIQUE (kind, name));

CREATE TABLE pages (
    key bigint PRIMARY KEY, space integer NOT NULL,
    turn bigint NOT NULL, part bigint NOT NULL, piece bigint NOT NULL,
    terms bytea NOT NULL, body bytea NOT NULL, UNIQUE (space, turn, part, piece));

CREATE TABLE memories (
    key bigint PRIMARY KEY, space integer NOT NULL, name text COLLATE "C" NOT NULL,
    pinned boolean NOT NULL, expires_at float8, copy_of bigint,
    terms bytea NOT NULL, body bytea NOT NULL, UNIQUE (space, name));
CREATE INDEX memories_pinned ON memories (space, name) WHERE pinned;
CREATE INDEX memories_expiring ON memories (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX memories_copied ON memories (copy_of) WHERE copy_of IS NOT NULL;

CREATE TABLE vectors (
    serial bigserial PRIMARY KEY, space integer NOT NULL, model text NOT NULL,
    key bigint NOT NULL, body bytea NOT NULL, UNIQUE (key, model));
CREATE INDEX vectors_by_space ON vectors (space, model, serial);

CREATE TABLE postings (term bigint NOT NULL, key bigint NOT NULL, PRIMARY KEY (term, key));

-- procrastinate looks for other jobs with a job's lock, and has no index for that.
CREATE INDEX procrastinate_jobs_by_lock ON procrastinate_jobs (lock);

-- Hints carry a model's text, and any role may listen to a channel whose name it knows.
INSERT INTO meta VALUES ('channel', 'stepwell_' || replace(gen_random_uuid()::text, '-', ''));
"""
_TABLES_SINCE_2 = """
ALTER TABLE threads ADD COLUMN counted bigint;
ALTER TABLE threads ADD COLUMN salt text NOT NULL DEFAULT '';
ALTER TABLE threads ADD COLUMN is_capped boolean NOT NULL DEFAULT FALSE;
CREATE INDEX threads_uncounted ON threads (id) WHERE counted IS NULL;
CREATE INDEX threads_open ON threads (owner, status)
    WHERE owner IS NOT NULL AND status IN ('running', 'waiting');
CREATE INDEX threads_ready ON threads ((coalesce(owner, '') COLLATE "C"), job) WHERE job IS NOT NULL;
CREATE INDEX threads_idle ON threads (updated_at, key)
    WHERE parent IS NULL AND status NOT IN ('running', 'waiting');
CREATE INDEX threads_by_activity ON threads (updated_at, key) WHERE parent IS NULL;
ALTER TABLE threads ADD COLUMN stale_seq bigint DEFAULT 0;
CREATE INDEX threads_unindexed ON threads (key) WHERE stale_seq IS NOT NULL AND parent IS NULL;
CREATE TABLE said_new (
    key bigserial PRIMARY KEY, thread bigint NOT NULL, seq bigint NOT NULL, number integer NOT NULL,
    terms bytea NOT NULL) WITH (toast_tuple_target = 8160); -- Hashes cannot be compressed.
CREATE TABLE said (
    key bigint PRIMARY KEY, thread bigint NOT NULL, seq bigint NOT NULL, number integer NOT NULL,
    terms bytea NOT NULL) WITH (toast_tuple_target = 8160);
CREATE INDEX said_by_thread ON said (thread, seq);
CREATE TABLE said_blocks (key bigint PRIMARY KEY, terms bytea NOT NULL) WITH (toast_tuple_target = 8160);
CREATE TABLE usage (
    at float8 NOT NULL, nonce text COLLATE "C" NOT NULL, seq bigint NOT NULL, model text NOT NULL,
    owner text, agent text NOT NULL, input_tokens bigint NOT NULL, output_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL, cache_write_tokens bigint NOT NULL, reasoning_tokens bigint NOT NULL,
    cost float8, PRIMARY KEY (at, nonce, seq, model));
CREATE INDEX usage_by_owner ON usage (owner, at) WHERE owner IS NOT NULL;
CREATE TABLE budgets (owner text PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE spends (
    owner text PRIMARY KEY, since float8 NOT NULL, compared_at float8 NOT NULL, tokens float8 NOT NULL,
    cost float8 NOT NULL, most_tokens float8 NOT NULL, most_cost float8 NOT NULL);
CREATE TABLE reservations (
    id text PRIMARY KEY, owner text NOT NULL, thread text COLLATE "C" NOT NULL, holder text NOT NULL,
    session text NOT NULL, tokens float8 NOT NULL, cost float8 NOT NULL,
    lost_tokens float8 NOT NULL, lost_cost float8 NOT NULL);
CREATE INDEX reservations_by_owner ON reservations (owner);
CREATE TABLE caps (
    owner text PRIMARY KEY, concurrency bigint, backlog bigint, threads_per_minute bigint);
CREATE TABLE schedules (
    owner text NOT NULL, name text COLLATE "C" NOT NULL, agent text NOT NULL, due_at float8,
    behind text COLLATE "C", body bytea NOT NULL, thread text COLLATE "C", PRIMARY KEY (owner, name));
CREATE INDEX schedules_by_thread ON schedules (thread) WHERE thread IS NOT NULL;
CREATE INDEX schedules_due ON schedules (due_at) WHERE due_at IS NOT NULL;
ALTER TABLE pending ADD COLUMN closed_at float8 NOT NULL DEFAULT 0;
CREATE INDEX pending_closed ON pending (closed_at, key) WHERE closed IS NOT NULL;
ALTER TABLE procrastinate_workers ADD COLUMN host text;
ALTER TABLE memories ADD COLUMN owner text;
CREATE INDEX memories_by_owner ON memories (owner) WHERE owner IS NOT NULL;
CREATE TABLE grants (
    key bigserial PRIMARY KEY, id text COLLATE "C" NOT NULL UNIQUE, root text COLLATE "C", owner text,
    expires_at float8, body bytea NOT NULL);
CREATE INDEX grants_by_root ON grants (root) WHERE root IS NOT NULL;
CREATE INDEX grants_by_owner ON grants (owner) WHERE owner IS NOT NULL;
CREATE INDEX grants_expiring ON grants (expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE contents (key bigserial PRIMARY KEY, name bytea NOT NULL UNIQUE, body bytea NOT NULL);
ALTER TABLE contents ALTER body SET STORAGE EXTERNAL; -- It is compressed already.

CREATE TABLE links (source bigint NOT NULL, target bigint NOT NULL, PRIMARY KEY (source, target));
CREATE INDEX links_by_target ON links (target);

CREATE TABLE holds (
    holder text COLLATE "C" NOT NULL, content bigint NOT NULL, lapses_at float8,
    PRIMARY KEY (holder, content));
CREATE INDEX holds_by_content ON holds (content);
CREATE INDEX holds_lapsing ON holds (lapses_at) WHERE lapses_at IS NOT NULL;
"""
HOLDER_BITS = 48
"""A holder's id is its format, shifted left by this, plus a random number. Format 1 counted ids up from 1."""
_UPGRADES = {
    # A process checks the format only when it opens the store. An older process that has it open may finish
    # the threads that it holds, but must take no more, because it would ignore the fields that it does not
    # know.
    1: f"""
LOCK TABLE threads; -- Taking a weaker lock first could deadlock with an older process.
CREATE FUNCTION refuse_holder() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '{OUTDATED}'; END $$;
CREATE TRIGGER outdated_holders BEFORE UPDATE OF holder ON threads FOR EACH ROW
    WHEN (NEW.holder::bigint < {2 << HOLDER_BITS} AND NEW.holder IS DISTINCT FROM OLD.holder)
    EXECUTE FUNCTION refuse_holder();
-- A job that it fetched and could not claim would be kept from the other workers for two heartbeats.
CREATE TRIGGER outdated_workers BEFORE UPDATE OF worker_id ON procrastinate_jobs FOR EACH ROW
    WHEN (NEW.worker_id < {2 << HOLDER_BITS}) EXECUTE FUNCTION refuse_holder();
{_TABLES_SINCE_2}"""
}
"""For each old format, the statements that upgrade it to the next."""
_OLDEST_SERVER = 140_000
# These query the catalogue directly, because `to_regnamespace` may miss a schema that was created while we
# waited for the lock.
_SCHEMA = "SELECT oid FROM pg_namespace WHERE nspname = %s"
_RELATIONS = f"SELECT relname FROM pg_class WHERE relnamespace = ({_SCHEMA}) AND relkind = 'r'"


def inspect(connection: Connection[Any], address: Address) -> dict[str, str]:
    """Return the `meta` table, or an empty dict if there is no store. Raise if the tables are not ours."""
    info = connection.info
    if info.server_version < _OLDEST_SERVER or info.parameter_status("server_encoding") != "UTF8":
        raise StoreError(f"{address.name} needs Postgres 14 or later, and a database encoded in UTF8.")
    if not (tables := {name for (name,) in connection.execute(_RELATIONS, [address.schema])}):
        return {}
    is_ours = tables.issuperset(("meta", "threads", "journal", "postings"))
    # It also has a row for each scope of memory that has been cleared, and those may be many.
    facts = "('format', 'oldest_release', 'channel')"
    query = f'SELECT name, value FROM "{address.schema}".meta WHERE name IN {facts}'
    meta = dict(connection.execute(query).fetchall()) if is_ours else {}
    if not meta.keys() >= {"format", "oldest_release", "channel"}:
        raise StoreError(
            f"{address.name} has tables that are not a Stepwell store's, and was left as it is. Give the "
            "store a schema of its own, with `?schema=NAME` in its URL."
        )
    require_readable(address.name, int(meta["format"]), meta["oldest_release"])
    return meta


def bring_up_to_date(db: PostgresConnection, address: Address) -> dict[str, str]:
    """Create or upgrade the tables, unless another process has done so, and return the `meta` table.

    Call this inside a transaction.
    """
    connection = db.raw
    connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"stepwell {address.schema}"])
    if not (meta := inspect(connection, address)):
        _create(connection, address)
    elif (version := int(meta["format"])) < FORMAT_VERSION:
        for older in range(version, FORMAT_VERSION):
            connection.execute(_UPGRADES[older], prepare=False)
        memory_owners.fill_in_all(db)
    else:
        return meta
    connection.execute(
        "INSERT INTO meta VALUES ('format', %s), ('oldest_release', %s) "
        "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        [str(FORMAT_VERSION), OLDEST_RELEASE],
    )
    return inspect(connection, address)


def _create(connection: Connection[Any], address: Address) -> None:
    # IF NOT EXISTS would need the right to create a schema, even if an administrator has created this one.
    if not connection.execute(_SCHEMA, [address.schema]).fetchone():
        connection.execute(f'CREATE SCHEMA "{address.schema}"', prepare=False)
    connection.execute(f'SET LOCAL search_path = "{address.schema}"', prepare=False)
    connection.execute(SchemaManager.get_schema(), prepare=False)
    connection.execute(_TABLES + _TABLES_SINCE_2, prepare=False)
