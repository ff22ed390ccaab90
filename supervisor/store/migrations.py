"""The database's format. Its version is the number of migrations applied; a released one is never edited."""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE traces (
            id TEXT PRIMARY KEY, project_id TEXT NOT NULL, agent_id TEXT NOT NULL, agent TEXT NOT NULL,
            source TEXT NOT NULL, session_key TEXT, prompt TEXT NOT NULL, started_at DOUBLE PRECISION NOT NULL,
            ms DOUBLE PRECISION, outcome TEXT NOT NULL, reason TEXT
        )""",
        "CREATE INDEX traces_by_time ON traces (started_at)",
        "CREATE INDEX traces_by_project ON traces (project_id, started_at)",
        """CREATE TABLE trace_events (
            trace_id TEXT NOT NULL REFERENCES traces (id) ON DELETE CASCADE, position INTEGER NOT NULL,
            at_ms DOUBLE PRECISION NOT NULL, event TEXT NOT NULL, PRIMARY KEY (trace_id, position)
        )""",
        """CREATE TABLE breakers (
            plugin TEXT NOT NULL, project_id TEXT NOT NULL, revision TEXT NOT NULL, failures INTEGER NOT NULL,
            open_until DOUBLE PRECISION NOT NULL, PRIMARY KEY (plugin, project_id)
        )""",
        """CREATE TABLE call_tallies (
            occupant TEXT NOT NULL, target TEXT NOT NULL, project_id TEXT NOT NULL, calls INTEGER NOT NULL,
            failures INTEGER NOT NULL, latencies_ms TEXT NOT NULL, PRIMARY KEY (occupant, target, project_id)
        )""",
        """CREATE TABLE last_failures (
            plugin TEXT NOT NULL, target TEXT NOT NULL, project_id TEXT NOT NULL, at DOUBLE PRECISION NOT NULL,
            reason TEXT NOT NULL, detail TEXT NOT NULL, traceback TEXT NOT NULL,
            PRIMARY KEY (plugin, target, project_id)
        )""",
        """CREATE TABLE plugin_descriptions (
            plugin TEXT PRIMARY KEY, revision TEXT NOT NULL, description TEXT, error TEXT
        )""",
        "CREATE TABLE tool_owners (tool TEXT PRIMARY KEY, plugin TEXT NOT NULL)",
        "CREATE TABLE harness_pins (plugin TEXT PRIMARY KEY, sha256 TEXT NOT NULL)",
        """CREATE TABLE memory_indexes (
            plugin TEXT NOT NULL, agent_id TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (plugin, agent_id)
        )""",
        """CREATE TABLE ledger (
            id TEXT NOT NULL, at BIGINT NOT NULL, project_id TEXT NOT NULL, agent_id TEXT, connection TEXT NOT NULL,
            model TEXT NOT NULL, purpose TEXT NOT NULL, run_id TEXT NOT NULL, source TEXT NOT NULL, session_key TEXT,
            input_tokens BIGINT NOT NULL, cached_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL,
            estimated INTEGER NOT NULL, priced INTEGER NOT NULL, list_cost BIGINT NOT NULL,
            billable_cost BIGINT NOT NULL, PRIMARY KEY (at, id)
        )""",
        "CREATE INDEX ledger_by_project ON ledger (project_id, at)",
        "CREATE INDEX ledger_by_run ON ledger (run_id)",
        "CREATE TABLE ledger_names (kind TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (kind, id))",
        "CREATE TABLE customer_messages (project_id TEXT NOT NULL, at BIGINT NOT NULL, run_id TEXT NOT NULL)",
        "CREATE INDEX customer_messages_by_project ON customer_messages (project_id, at)",
        "CREATE INDEX customer_messages_by_run ON customer_messages (run_id)",
        """CREATE TABLE cap_totals (
            project_id TEXT NOT NULL, cap TEXT NOT NULL, starts BIGINT NOT NULL, ends BIGINT NOT NULL,
            amount BIGINT NOT NULL, alerted BIGINT, PRIMARY KEY (project_id, cap, ends, starts)
        )""",
        """CREATE TABLE cap_resets (
            project_id TEXT NOT NULL, cap TEXT NOT NULL, at BIGINT NOT NULL, PRIMARY KEY (project_id, cap)
        )""",
        """CREATE TABLE holds (
            project_id TEXT NOT NULL, id TEXT NOT NULL, amount BIGINT NOT NULL, expires BIGINT NOT NULL,
            PRIMARY KEY (project_id, id)
        )""",
        """CREATE TABLE sessions (
            id TEXT PRIMARY KEY, project_id TEXT NOT NULL, agent_id TEXT NOT NULL, session_key TEXT NOT NULL,
            leaf INTEGER, state TEXT NOT NULL, updated_at DOUBLE PRECISION NOT NULL, UNIQUE (agent_id, session_key)
        )""",
        """CREATE TABLE session_entries (
            session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE, id INTEGER NOT NULL, parent INTEGER,
            at DOUBLE PRECISION NOT NULL, kind TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (session_id, id)
        )""",
    ),
    (
        "ALTER TABLE sessions ADD COLUMN revision BIGINT NOT NULL DEFAULT 1",
        "ALTER TABLE sessions ADD COLUMN entries INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE sessions ADD COLUMN title TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE sessions ADD COLUMN folder TEXT",
        "ALTER TABLE sessions ADD COLUMN source TEXT NOT NULL DEFAULT 'cli'",
        """UPDATE sessions SET
            entries = (SELECT COALESCE(MAX(id), 0) FROM session_entries WHERE session_id = sessions.id),
            title = COALESCE(
                (SELECT SUBSTR(JSON_EXTRACT(data, '$.content'), 1, 1000) FROM session_entries
                WHERE session_id = sessions.id AND id = 1 AND JSON_VALID(data)), ''
            )""",
        "CREATE INDEX sessions_by_time ON sessions (updated_at)",
        "CREATE INDEX sessions_by_folder ON sessions (folder, updated_at)",
        "CREATE INDEX sessions_by_key ON sessions (session_key)",
        """CREATE TABLE session_queue (
            id TEXT PRIMARY KEY, session_id TEXT NOT NULL, position INTEGER NOT NULL, at DOUBLE PRECISION NOT NULL,
            kind TEXT NOT NULL, data TEXT NOT NULL
        )""",
        "CREATE INDEX session_queue_in_order ON session_queue (session_id, position)",
        "CREATE INDEX ledger_by_session ON ledger (agent_id, session_key) WHERE session_key IS NOT NULL",
        "ALTER TABLE traces ADD COLUMN bytes BIGINT",
        "CREATE INDEX traces_by_size ON traces (bytes)",
        """CREATE TABLE schedules (
            id TEXT PRIMARY KEY, project_id TEXT NOT NULL, agent_id TEXT NOT NULL, name TEXT NOT NULL,
            expression TEXT NOT NULL, timezone TEXT NOT NULL, by_chat INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL, next_at BIGINT, last_due_at BIGINT, terms TEXT NOT NULL
        )""",
        "CREATE INDEX schedules_by_time ON schedules (next_at, project_id)",
        "CREATE INDEX schedules_by_project ON schedules (project_id, next_at)",
        """CREATE TABLE schedule_runs (
            schedule_id TEXT NOT NULL REFERENCES schedules (id) ON DELETE CASCADE, number BIGINT NOT NULL,
            due_at BIGINT, started_at DOUBLE PRECISION NOT NULL, ended_at DOUBLE PRECISION, status TEXT NOT NULL,
            delivery TEXT, delivery_error TEXT, owner TEXT, run_id TEXT, revision BIGINT NOT NULL,
            report TEXT NOT NULL, PRIMARY KEY (schedule_id, number)
        )""",
        "CREATE INDEX schedule_runs_by_status ON schedule_runs (status, schedule_id)",
        "CREATE INDEX schedule_runs_by_delivery ON schedule_runs (delivery)",
        """CREATE TABLE flows (
            id TEXT PRIMARY KEY, project_id TEXT NOT NULL, agent_id TEXT NOT NULL, name TEXT NOT NULL,
            name_key TEXT NOT NULL, steps TEXT NOT NULL, traces TEXT NOT NULL, promoted_at DOUBLE PRECISION NOT NULL,
            UNIQUE (agent_id, name_key)
        )""",
        """CREATE TABLE watches (
            id TEXT PRIMARY KEY, project_id TEXT NOT NULL, agent_id TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL, terms TEXT NOT NULL, revision BIGINT NOT NULL,
            next_at DOUBLE PRECISION, active INTEGER NOT NULL, state TEXT NOT NULL
        )""",
        "CREATE INDEX watches_by_time ON watches (next_at)",
        "CREATE INDEX watches_by_project ON watches (project_id, active, created_at)",
        "CREATE TABLE missed_agents (agent_id TEXT PRIMARY KEY, since DOUBLE PRECISION NOT NULL)",
        """CREATE TABLE graphs (
            id TEXT PRIMARY KEY, project_id TEXT NOT NULL, agent_id TEXT NOT NULL, name TEXT NOT NULL,
            definition TEXT NOT NULL, created_at DOUBLE PRECISION NOT NULL, updated_at DOUBLE PRECISION NOT NULL,
            UNIQUE (agent_id, name)
        )""",
        """CREATE TABLE graph_runs (
            id TEXT PRIMARY KEY, graph_id TEXT NOT NULL, graph TEXT NOT NULL, project_id TEXT NOT NULL,
            agent_id TEXT NOT NULL, terms TEXT NOT NULL, status TEXT NOT NULL, node TEXT,
            started_at DOUBLE PRECISION NOT NULL, updated_at DOUBLE PRECISION NOT NULL, steps INTEGER NOT NULL,
            revision BIGINT NOT NULL, owner TEXT, claim TEXT, attempts INTEGER NOT NULL, acting TEXT, waits_for TEXT,
            outside TEXT NOT NULL, delivery TEXT, delivery_error TEXT, text TEXT
        )""",
        "CREATE INDEX graph_runs_by_time ON graph_runs (started_at)",
        "CREATE INDEX graph_runs_by_agent ON graph_runs (agent_id, started_at)",
        "CREATE INDEX graph_runs_by_status ON graph_runs (status, started_at)",
        "CREATE INDEX graph_runs_by_owner ON graph_runs (owner) WHERE owner IS NOT NULL",
        """CREATE TABLE graph_run_starts (
            run_id TEXT PRIMARY KEY REFERENCES graph_runs (id) ON DELETE CASCADE, definition TEXT NOT NULL,
            given TEXT NOT NULL
        )""",
        """CREATE TABLE graph_steps (
            run_id TEXT NOT NULL REFERENCES graph_runs (id) ON DELETE CASCADE, number INTEGER NOT NULL,
            node TEXT NOT NULL, record TEXT NOT NULL, value TEXT NOT NULL, vault TEXT, PRIMARY KEY (run_id, number)
        )""",
    ),
    (
        "ALTER TABLE graph_runs ADD COLUMN stopped_at DOUBLE PRECISION",
        "CREATE TABLE leases (name TEXT PRIMARY KEY, owner TEXT NOT NULL)",
        """CREATE TABLE channel_inbox (
            number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, channel_id TEXT NOT NULL,
            conversation TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, attempts INTEGER NOT NULL, message TEXT,
            reply TEXT
        )""",
        "CREATE INDEX channel_inbox_in_order ON channel_inbox (number) WHERE message IS NOT NULL",
        "CREATE INDEX channel_inbox_waiting ON channel_inbox (channel_id, conversation) WHERE message IS NOT NULL",
        "CREATE INDEX channel_inbox_by_time ON channel_inbox (at)",
        """CREATE TABLE channel_outbox (
            number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, channel_id TEXT NOT NULL,
            chat TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
            state TEXT NOT NULL, owner TEXT, pieces_sent INTEGER NOT NULL, attempts INTEGER NOT NULL,
            unsure INTEGER NOT NULL, next_at DOUBLE PRECISION NOT NULL, error TEXT
        )""",
        "CREATE INDEX channel_outbox_in_order ON channel_outbox (state, number)",
        "CREATE INDEX channel_outbox_by_chat ON channel_outbox (channel_id, state, chat, number)",
        "CREATE INDEX channel_outbox_by_time ON channel_outbox (at)",
        """CREATE TABLE channel_outbox_contents (
            id TEXT PRIMARY KEY REFERENCES channel_outbox (id) ON DELETE CASCADE, message TEXT NOT NULL, data BLOB
        )""",
        """CREATE TABLE channel_contacts (
            channel_id TEXT NOT NULL, conversation TEXT NOT NULL, chat TEXT NOT NULL, sender TEXT NOT NULL,
            direct INTEGER NOT NULL, at DOUBLE PRECISION NOT NULL, route TEXT NOT NULL,
            PRIMARY KEY (channel_id, conversation)
        )""",
        "CREATE INDEX channel_contacts_by_chat ON channel_contacts (channel_id, chat, at)",
        "CREATE INDEX channel_contacts_by_sender ON channel_contacts (channel_id, sender, at) WHERE direct = 1",
        """CREATE TABLE channel_strangers (
            channel_id TEXT NOT NULL, sender TEXT NOT NULL, name TEXT NOT NULL, chat TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL, PRIMARY KEY (channel_id, sender)
        )""",
        "CREATE TABLE channel_pulses (channel_id TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL)",
        "CREATE TABLE channel_polls (channel_id TEXT PRIMARY KEY, cursor TEXT, trouble TEXT)",
    ),
    (
        "ALTER TABLE call_tallies ADD COLUMN fallbacks INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX last_failures_by_time ON last_failures (at)",
        """CREATE TABLE dashboard_logins (
            hash TEXT PRIMARY KEY, kind TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL
        )""",
        "CREATE INDEX schedules_by_age ON schedules (created_at, id)",
        "CREATE INDEX watches_by_age ON watches (active, created_at)",
        # Each holds the columns of the other filters, so that no mix of them reads rows that it does not list.
        "DROP INDEX traces_by_project",
        "CREATE INDEX traces_by_project ON traces (project_id, started_at, agent_id, source, outcome)",
        "CREATE INDEX traces_by_agent ON traces (agent_id, started_at, project_id, source, outcome)",
        "CREATE INDEX traces_by_source ON traces (source, started_at, project_id, agent_id, outcome)",
        "CREATE INDEX traces_by_outcome ON traces (outcome, started_at, project_id, agent_id, source)",
        "CREATE INDEX graphs_by_name ON graphs (name, agent_id)",
        "CREATE INDEX graph_runs_by_graph ON graph_runs (graph_id, started_at)",
        "CREATE INDEX sessions_by_agent ON sessions (agent_id, updated_at)",
        "CREATE INDEX sessions_by_source ON sessions (source, updated_at)",
        "CREATE INDEX sessions_by_agent_and_source ON sessions (agent_id, source, updated_at)",
        "CREATE INDEX session_entries_by_parent ON session_entries (session_id, parent, kind, id)",
        "CREATE INDEX traces_by_session ON traces (agent_id, session_key, started_at) WHERE session_key IS NOT NULL",
    ),
    (
        """CREATE TABLE session_tokens (
            session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE, start INTEGER NOT NULL,
            data TEXT NOT NULL, PRIMARY KEY (session_id, start)
        )""",
    ),
)
