-- A released script never changes; add another.

CREATE INDEX ON sidewatch.changes ((left(body ->> 'sha256', 300)));
CREATE INDEX ON sidewatch.findings ((left(body ->> 'after_sha256', 300)))
    WHERE body ? 'fingerprint';

-- Pairs a content finding that a host met in a store with each earlier finding that reported it.
--
-- Hosts that share content.key_file give one match one id. Others are paired by the version of the
-- file, or by a version that it was edited from while a sidewatch checked each edit. `same_line`
-- is false for those, where the earlier finding may be about another match of the same kind.
-- What a host saw being written repeats nothing, and neither does a match that came back there.
CREATE VIEW sidewatch.repeats AS
SELECT later.id, later.host, earlier.id AS earlier_id,
    earlier.body -> 'after_sha256' = later.body -> 'after_sha256'
        AND earlier.body -> 'line' = later.body -> 'line' AS same_line
FROM sidewatch.findings later, LATERAL (
    WITH RECURSIVE versions (sha256) AS (
        SELECT left(later.body ->> 'after_sha256', 300)
        UNION
        SELECT left(edit.body ->> 'before_sha256', 300) FROM versions JOIN sidewatch.changes edit
        ON left(edit.body ->> 'sha256', 300) = versions.sha256 AND edit.store = later.store)
    SELECT array_agg(sha256) AS hashes FROM versions
) history, sidewatch.findings earlier
WHERE later.body ? 'fingerprint' AND NOT later.body ? 'change_id' AND earlier.body ? 'fingerprint'
    AND (earlier.id = later.id OR left(earlier.body ->> 'after_sha256', 300) = ANY (hashes))
    AND (earlier.time, earlier.host) < (later.time, later.host)
    AND coalesce(earlier.store_id, earlier.store) = coalesce(later.store_id, later.store)
    AND (earlier.rule, earlier.body -> 'kind', earlier.body -> 'severity', earlier.body -> 'held',
        earlier.body -> 'reason') IS NOT DISTINCT FROM (later.rule, later.body -> 'kind',
        later.body -> 'severity', later.body -> 'held', later.body -> 'reason')
    -- Under one host's name, only a pod that was made anew finds a match a second time.
    AND (earlier.host <> later.host OR earlier.time < (
        SELECT max(first_seen) FROM sidewatch.hosts
        WHERE host = later.host AND first_seen <= later.time))
    AND NOT EXISTS (
        SELECT FROM sidewatch.findings own
        WHERE own.store = later.store AND own.host = later.host AND own.time < later.time
            AND own.body -> 'fingerprint' = later.body -> 'fingerprint');

-- Each acknowledgement, also under the ids that other hosts gave to the same match.
CREATE VIEW sidewatch.acks_in_force AS
SELECT id, body FROM sidewatch.acks
UNION ALL
SELECT other.id, acks.body || jsonb_build_object('id', other.id)
FROM (
    SELECT id, earlier_id FROM sidewatch.repeats WHERE earlier_id IN (SELECT id FROM sidewatch.acks)
    UNION
    SELECT earlier_id, id FROM sidewatch.repeats
    WHERE same_line AND id IN (SELECT id FROM sidewatch.acks)
) other (id, acknowledged) JOIN sidewatch.acks ON acks.id = other.acknowledged
WHERE NOT EXISTS (SELECT FROM sidewatch.acks own WHERE own.id = other.id)
    -- Or a writer could hide any finding, by adding a false repeat under its id.
    AND (SELECT count(*) FROM sidewatch.findings WHERE id = other.id) = 1;

-- Those of a host's findings that need no alert from it: someone has acknowledged them, or another
-- host has reported them. It is all that a writer can learn.
CREATE FUNCTION sidewatch.needing_no_alert(sender text, ids text[]) RETURNS SETOF text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT id FROM sidewatch.repeats WHERE host = left(sender, 300) AND id = ANY (ids)
    UNION SELECT id FROM sidewatch.acks WHERE id = ANY (ids)
    UNION SELECT earlier_id FROM sidewatch.repeats JOIN sidewatch.acks USING (id)
    WHERE same_line AND earlier_id = ANY (ids)
$$;
