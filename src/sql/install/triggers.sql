-- The triggers of our own tables.

CREATE TRIGGER restore BEFORE INSERT ON pulsar._outbox EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._claims EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._tails EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._cursors EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._redeliveries EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._schedules EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._scheduled EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._schedule_schemas EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._cursor_bitmaps EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._schemas EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._entries EXECUTE FUNCTION pulsar._on_restore();

CREATE TRIGGER age BEFORE INSERT ON pulsar._outbox
    FOR EACH ROW EXECUTE FUNCTION pulsar._age_restored_row();
CREATE TRIGGER age BEFORE INSERT ON pulsar._claims
    FOR EACH ROW EXECUTE FUNCTION pulsar._age_restored_row();

CREATE TRIGGER change AFTER INSERT OR UPDATE OR DELETE ON pulsar._default_server
    EXECUTE FUNCTION pulsar._on_configuration_change();
CREATE TRIGGER change AFTER INSERT OR UPDATE OR DELETE ON pulsar._policies
    EXECUTE FUNCTION pulsar._on_configuration_change();

CREATE TRIGGER change AFTER INSERT OR UPDATE ON pulsar._migrations
    EXECUTE FUNCTION pulsar._on_configuration_change();
CREATE TRIGGER change AFTER INSERT OR UPDATE OR DELETE ON pulsar._pauses
    EXECUTE FUNCTION pulsar._on_configuration_change();
CREATE TRIGGER change AFTER INSERT OR UPDATE OR DELETE ON pulsar._grants
    EXECUTE FUNCTION pulsar._on_configuration_change();

-- They must fire whatever session_replication_role is.
ALTER TABLE pulsar._outbox ENABLE ALWAYS TRIGGER restore, ENABLE ALWAYS TRIGGER age;
ALTER TABLE pulsar._claims ENABLE ALWAYS TRIGGER restore, ENABLE ALWAYS TRIGGER age;
ALTER TABLE pulsar._tails ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._cursors ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._redeliveries ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._schedules ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._scheduled ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._schedule_schemas ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._cursor_bitmaps ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._schemas ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._entries ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._default_server ENABLE ALWAYS TRIGGER change;
ALTER TABLE pulsar._policies ENABLE ALWAYS TRIGGER change;
ALTER TABLE pulsar._migrations ENABLE ALWAYS TRIGGER change;
ALTER TABLE pulsar._pauses ENABLE ALWAYS TRIGGER change;
ALTER TABLE pulsar._grants ENABLE ALWAYS TRIGGER change;

CREATE TRIGGER restore BEFORE INSERT ON pulsar._sequence_ids EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._sequence_ids ENABLE ALWAYS TRIGGER restore;

-- A restored pipe must not run before its target has its rows and indexes.
CREATE TRIGGER restore BEFORE INSERT ON pulsar._pipes EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._pipes ENABLE ALWAYS TRIGGER restore;

CREATE TRIGGER change AFTER INSERT OR UPDATE OR DELETE ON pulsar._publication_streams
    EXECUTE FUNCTION pulsar._on_configuration_change();
ALTER TABLE pulsar._publication_streams ENABLE ALWAYS TRIGGER change;

CREATE TRIGGER restore BEFORE INSERT ON pulsar._pipe_history EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._pipe_history ENABLE ALWAYS TRIGGER restore;
CREATE TRIGGER restore BEFORE INSERT ON pulsar._applied_changes EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._applied_changes ENABLE ALWAYS TRIGGER restore;
CREATE TRIGGER restore BEFORE INSERT ON pulsar._deleted_versions EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._deleted_versions ENABLE ALWAYS TRIGGER restore;
CREATE TRIGGER restore BEFORE INSERT ON pulsar._publication_streams
    FOR EACH ROW EXECUTE FUNCTION pulsar._restore_stream();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._streamed_tables
    FOR EACH ROW EXECUTE FUNCTION pulsar._restore_streamed_table();
ALTER TABLE pulsar._publication_streams ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._streamed_tables ENABLE ALWAYS TRIGGER restore;

CREATE TRIGGER restore BEFORE INSERT ON pulsar._outbox_staging EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER age BEFORE INSERT ON pulsar._outbox_staging
    FOR EACH ROW EXECUTE FUNCTION pulsar._age_restored_row();
ALTER TABLE pulsar._outbox_staging ENABLE ALWAYS TRIGGER restore, ENABLE ALWAYS TRIGGER age;
