-- A released script never changes; add another. Each must leave `add` able to take what the release
-- before it sends. A record is a JSON body, so a new field needs no script at all.

CREATE SCHEMA IF NOT EXISTS sidewatch;

CREATE TABLE sidewatch.settings (
    version integer NOT NULL,
    keep_days double precision NOT NULL DEFAULT 30,
    trimmed timestamptz NOT NULL DEFAULT now()
);
INSERT INTO sidewatch.settings (version) VALUES (0);

-- One row for each journal. `received` is always by the server's clock, and retention goes by it.
CREATE TABLE sidewatch.hosts (
    host text NOT NULL,
    journal bigint NOT NULL,
    first_seen double precision NOT NULL,
    received timestamptz NOT NULL DEFAULT now(),
    body jsonb NOT NULL,
    PRIMARY KEY (host, journal)
);

-- Seconds since the epoch, within what a date can show.
CREATE FUNCTION sidewatch.seconds(value jsonb) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN least(greatest(value::double precision, 0), 2.5e11);

-- An index entry has room for this much of a name.
CREATE FUNCTION sidewatch.name(body jsonb, field text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN left(body ->> field, 300);

CREATE TABLE sidewatch.runs (
    host text NOT NULL,
    received timestamptz NOT NULL DEFAULT now(),
    time double precision GENERATED ALWAYS AS (sidewatch.seconds(body -> 'ended')) STORED,
    id text COLLATE "C" GENERATED ALWAYS AS (sidewatch.name(body, 'run_id')) STORED,
    trace_id text COLLATE "C" GENERATED ALWAYS AS (sidewatch.name(body, 'trace_id')) STORED,
    session_id text COLLATE "C" GENERATED ALWAYS AS (sidewatch.name(body, 'session_id')) STORED,
    task_id text COLLATE "C" GENERATED ALWAYS AS (sidewatch.name(body, 'task_id')) STORED,
    work_id text COLLATE "C" GENERATED ALWAYS AS (sidewatch.name(body, 'work_id')) STORED,
    status text GENERATED ALWAYS AS (sidewatch.name(body, 'status')) STORED,
    body jsonb NOT NULL,
    CONSTRAINT runs_key PRIMARY KEY (trace_id, id, host)
);
CREATE INDEX ON sidewatch.runs (id);
CREATE INDEX ON sidewatch.runs (task_id) WHERE task_id IS NOT NULL;
CREATE INDEX ON sidewatch.runs (work_id) WHERE work_id IS NOT NULL;
CREATE INDEX ON sidewatch.runs (time) WHERE status IN ('failure', 'abandoned');
CREATE INDEX ON sidewatch.runs USING gin ((body -> 'store_ids')) WHERE body ? 'store_ids';

DO $$
DECLARE kind text;
BEGIN
    FOREACH kind IN ARRAY ARRAY['findings', 'changes', 'mounts'] LOOP
        EXECUTE format($table$
            CREATE TABLE sidewatch.%1$I (
                host text NOT NULL,
                received timestamptz NOT NULL DEFAULT now(),
                time double precision GENERATED ALWAYS AS (sidewatch.seconds(body -> %2$L)) STORED,
                id text COLLATE "C" GENERATED ALWAYS AS (sidewatch.name(body, 'id')) STORED,
                trace_id text COLLATE "C" GENERATED ALWAYS AS (sidewatch.name(body, 'trace_id')) STORED,
                session_id text COLLATE "C" GENERATED ALWAYS AS (sidewatch.name(body, 'session_id')) STORED,
                store text COLLATE "C" GENERATED ALWAYS AS (sidewatch.name(body, 'store')) STORED,
                store_id text COLLATE "C" GENERATED ALWAYS AS (sidewatch.name(body, 'store_id')) STORED,
                rule text GENERATED ALWAYS AS (sidewatch.name(body, 'rule')) STORED,
                body jsonb NOT NULL,
                CONSTRAINT %3$I PRIMARY KEY (id, host)
            );
            CREATE INDEX ON sidewatch.%1$I (store, time);
            CREATE INDEX ON sidewatch.%1$I (store_id, time) WHERE store_id IS NOT NULL;
            CREATE INDEX ON sidewatch.%1$I (rule, time) WHERE rule IS NOT NULL;
            CREATE INDEX ON sidewatch.%1$I (trace_id) WHERE trace_id IS NOT NULL;
            CREATE INDEX ON sidewatch.%1$I USING gin ((body -> 'candidates') jsonb_path_ops)
                WHERE trace_id IS NULL AND body ? 'candidates';
        $table$, kind, CASE kind WHEN 'mounts' THEN 'started' ELSE 'time' END, kind || '_key');
    END LOOP;
    FOREACH kind IN ARRAY ARRAY['runs', 'findings', 'changes', 'mounts'] LOOP
        EXECUTE format($indexes$
            CREATE INDEX ON sidewatch.%1$I (time);
            CREATE INDEX ON sidewatch.%1$I (received);
            CREATE INDEX ON sidewatch.%1$I (host, time);
            CREATE INDEX ON sidewatch.%1$I (session_id) WHERE session_id IS NOT NULL;
        $indexes$, kind);
    END LOOP;
END $$;

-- The spans of one trace from one batch, as an OTLP request.
CREATE TABLE sidewatch.spans (
    trace_id bytea NOT NULL,
    digest bytea GENERATED ALWAYS AS (sha256(payload)) STORED,
    position bigint GENERATED ALWAYS AS IDENTITY,
    host text NOT NULL,
    received timestamptz NOT NULL DEFAULT now(),
    payload bytea NOT NULL,
    PRIMARY KEY (trace_id, digest)
);
CREATE INDEX ON sidewatch.spans (received);

-- A copy of a file, under the hash that it had before its secrets were masked.
CREATE TABLE sidewatch.copies (
    sha256 bytea NOT NULL,
    digest bytea GENERATED ALWAYS AS (sha256(data)) STORED,
    store text NOT NULL,
    received timestamptz NOT NULL DEFAULT now(),
    data bytea NOT NULL,
    PRIMARY KEY (sha256, digest)
);
CREATE INDEX ON sidewatch.copies (received);

CREATE TABLE sidewatch.growth (
    store text NOT NULL,
    hour integer NOT NULL,
    files bigint NOT NULL,
    bytes bigint NOT NULL,
    received timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (store, hour)
);
CREATE INDEX ON sidewatch.growth (received);

CREATE TABLE sidewatch.acks (
    id text PRIMARY KEY,
    received timestamptz NOT NULL DEFAULT now(),
    body jsonb NOT NULL
);

-- What a record said before a later version came, so that no writer can take anything back.
CREATE TABLE sidewatch.earlier_versions (
    kind text NOT NULL,
    id text NOT NULL,
    host text NOT NULL,
    received timestamptz NOT NULL DEFAULT now(),
    body jsonb NOT NULL
);
CREATE INDEX ON sidewatch.earlier_versions (id);
CREATE INDEX ON sidewatch.earlier_versions (received);

-- The arguments name the fields that keep their first value.
CREATE FUNCTION sidewatch.keep_earlier_version() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.body := NEW.body || coalesce(
        (SELECT jsonb_object_agg(key, value) FROM jsonb_each(OLD.body) WHERE key = ANY (TG_ARGV)),
        '{}');
    IF 'reason' = ANY (TG_ARGV) AND NOT OLD.body ? 'reason' THEN
        NEW.body := NEW.body - 'reason';  -- Or a bypass could be passed off as a canary.
    END IF;
    IF NEW.body = OLD.body THEN
        RETURN NULL;
    END IF;
    INSERT INTO sidewatch.earlier_versions (kind, id, host, body)
    VALUES (TG_TABLE_NAME, OLD.id, OLD.host, OLD.body);
    RETURN NEW;
END $$;

CREATE TRIGGER later BEFORE UPDATE ON sidewatch.runs FOR EACH ROW
EXECUTE FUNCTION sidewatch.keep_earlier_version('session_id', 'task_id');
CREATE TRIGGER later BEFORE UPDATE ON sidewatch.findings FOR EACH ROW
EXECUTE FUNCTION sidewatch.keep_earlier_version(
    'time', 'rule', 'severity', 'store', 'store_id', 'path', 'operation', 'reason',
    'before_sha256', 'after_sha256');
CREATE TRIGGER later BEFORE UPDATE ON sidewatch.changes FOR EACH ROW
EXECUTE FUNCTION sidewatch.keep_earlier_version(
    'time', 'verdict', 'store', 'store_id', 'path', 'operation', 'before_sha256', 'sha256');
CREATE TRIGGER later BEFORE UPDATE ON sidewatch.mounts FOR EACH ROW
EXECUTE FUNCTION sidewatch.keep_earlier_version('started', 'store', 'store_id', 'session_id');

-- A few of the rows that are past their time. It does nothing while another call is at it.
CREATE FUNCTION sidewatch.trim() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT integer := 2000;
    cutoff timestamptz;
    kind text;
    removed integer;
    more boolean := false;
BEGIN
    SELECT now() - keep_days * interval '1 day' INTO cutoff FROM sidewatch.settings
    WHERE trimmed < now() - interval '10 seconds' FOR UPDATE SKIP LOCKED;
    IF cutoff IS NULL THEN
        RETURN;
    END IF;
    FOREACH kind IN ARRAY ARRAY[
        'runs', 'findings', 'changes', 'mounts', 'spans', 'copies', 'growth', 'earlier_versions',
        'hosts'
    ] LOOP
        EXECUTE format(
            'DELETE FROM sidewatch.%1$I WHERE ctid = ANY (ARRAY(SELECT ctid FROM sidewatch.%1$I'
            ' WHERE received < $1 ORDER BY received LIMIT $2 FOR UPDATE SKIP LOCKED))', kind)
        -- A copy's time is renewed once a day at most, and it must outlast what names it.
        USING cutoff - CASE kind WHEN 'copies' THEN interval '1 day' ELSE '0' END, most;
        GET DIAGNOSTICS removed = ROW_COUNT;
        more := more OR removed = most;
    END LOOP;
    DELETE FROM sidewatch.acks WHERE received < cutoff AND NOT body ? 'for_good';
    IF NOT more THEN
        UPDATE sidewatch.settings SET trimmed = now();
    END IF;
END $$;

-- All that a writer may do. It ignores the parts of a parcel that it does not know, and returns the
-- positions that came with that journal's last parcel.
CREATE FUNCTION sidewatch.add(parcel jsonb) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    sender CONSTANT text := sidewatch.name(parcel, 'host');
    its_journal CONSTANT bigint := parcel -> 'journal';
    kind text;
    positions jsonb;
BEGIN
    SELECT body -> 'positions' INTO positions FROM sidewatch.hosts
    WHERE host = sender AND journal = its_journal FOR UPDATE;

    FOREACH kind IN ARRAY ARRAY['findings', 'changes', 'mounts', 'runs'] LOOP
        CONTINUE WHEN NOT parcel ? kind;
        EXECUTE format(
            'INSERT INTO sidewatch.%1$I AS kept (host, body)'
            ' SELECT coalesce(sidewatch.name(body, ''host''), $1), body'
            ' FROM jsonb_array_elements($2) body ON CONFLICT ON CONSTRAINT %2$I'
            ' DO UPDATE SET body = excluded.body, received = now()'
            ' WHERE kept.body <> excluded.body', kind, kind || '_key')
        USING sender, parcel -> kind;
    END LOOP;

    -- What looked like an abandoned run has found its root since.
    WITH gone AS (
        DELETE FROM sidewatch.runs USING jsonb_each(parcel -> 'runs_of') trace
        WHERE trace_id = trace.key AND status = 'abandoned' AND NOT trace.value ? id
            AND host IN (SELECT coalesce(sidewatch.name(run, 'host'), sender)
                FROM jsonb_array_elements(parcel -> 'runs') run)
        RETURNING id, host, body)
    INSERT INTO sidewatch.earlier_versions (kind, id, host, body) SELECT 'runs', * FROM gone;

    INSERT INTO sidewatch.spans (trace_id, host, payload)
    SELECT decode(piece ->> 'trace_id', 'hex'), sender, decode(piece ->> 'payload', 'base64')
    FROM jsonb_array_elements(parcel -> 'spans') piece ON CONFLICT DO NOTHING;

    INSERT INTO sidewatch.copies AS kept (sha256, store, data)
    SELECT decode(copy ->> 'sha256', 'hex'), copy ->> 'store', decode(copy ->> 'data', 'base64')
    FROM jsonb_array_elements(parcel -> 'copies') copy ORDER BY 1
    ON CONFLICT ON CONSTRAINT copies_pkey DO UPDATE SET received = now()
    WHERE kept.received < now() - interval '12 hours';

    -- The hour's largest, since a download or a teardown passes through every smaller size.
    INSERT INTO sidewatch.growth AS kept (store, hour, files, bytes)
    SELECT coalesce(sidewatch.name(mount, 'store_id'), sidewatch.name(mount, 'store')),
        floor(sidewatch.seconds(mount -> 'updated') / 3600),
        max((mount -> 'files')::bigint), coalesce(max((mount -> 'bytes')::bigint), 0)
    FROM jsonb_array_elements(parcel -> 'mounts') mount
    WHERE mount ? 'files' AND NOT mount ? 'is_canary' GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT ON CONSTRAINT growth_pkey DO UPDATE
    SET files = greatest(kept.files, excluded.files), bytes = greatest(kept.bytes, excluded.bytes);

    IF parcel ? 'state' THEN
        INSERT INTO sidewatch.hosts AS kept (host, journal, first_seen, body)
        VALUES (sender, its_journal,
            least(extract(epoch FROM now()), (parcel -> 'state' ->> 'since')::float8),
            parcel -> 'state')
        ON CONFLICT ON CONSTRAINT hosts_pkey DO UPDATE SET body = excluded.body, received = now(),
            first_seen = least(kept.first_seen, excluded.first_seen);
        PERFORM sidewatch.trim();
    END IF;
    RETURN coalesce(positions, '{}');
END $$;

-- For the reader, and not for the writer, whose credentials an agent may be able to see.
CREATE FUNCTION sidewatch.acknowledge(acks jsonb) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO sidewatch.acks (id, body)
    SELECT ack ->> 'id', ack FROM jsonb_array_elements(acks) ack
    ON CONFLICT (id) DO UPDATE SET body = excluded.body, received = now();
$$;
