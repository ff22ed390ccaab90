"""The metrics that are counted as things happen. Their names and labels are public.

Here `project` and `agent` hold ids, which a scrape turns into names: a namesake then inherits no figures.
"""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_LONG = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_SHORT = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_LAG = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)


class Instruments:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._labelled: list[tuple[Counter | Gauge | Histogram, list[str]]] = []
        ProcessCollector(registry=registry)

        def counter(name: str, labels: str, said: str) -> Counter:
            self._labelled.append((made := Counter(name, said, labels.split(), registry=registry), labels.split()))
            return made

        def gauge(name: str, labels: str, said: str) -> Gauge:
            self._labelled.append((made := Gauge(name, said, labels.split(), registry=registry), labels.split()))
            return made

        def histogram(name: str, labels: str, buckets: tuple[float, ...], said: str) -> Histogram:
            made = Histogram(name, said, labels.split(), registry=registry, buckets=buckets)
            self._labelled.append((made, labels.split()))
            return made

        self.turns = counter("pepe_turns_total", "project agent source outcome", "Turns that have ended.")
        self.running = gauge("pepe_turns_running", "project agent", "Turns under way.")
        self.turn_seconds = histogram("pepe_turn_duration_seconds", "project agent", _LONG, "Time of a whole turn.")
        self.first_token_seconds = histogram(
            "pepe_turn_first_token_seconds", "project agent", _LONG, "Time from a turn's start to its first text."
        )
        self.tokens = counter("pepe_tokens_total", "project agent model type", "Tokens, as they are metered.")
        self.cached_tokens = counter(
            "pepe_cached_tokens_total", "project agent model", "Input tokens that the provider had in its cache."
        )
        self.model_calls = counter("pepe_model_calls_total", "project agent model outcome", "Requests to models.")
        self.model_seconds = histogram(
            "pepe_model_call_duration_seconds", "project model", _LONG, "Time of a request to a model."
        )
        self.failovers = counter(
            "pepe_model_failovers_total", "project agent model", "Calls that left this connection for the next."
        )
        self.tool_calls = counter("pepe_tool_calls_total", "project agent tool outcome", "Tool calls.")
        self.slot_calls = counter("pepe_slot_calls_total", "project slot occupant outcome", "Calls to occupants.")
        self.slot_seconds = histogram(
            "pepe_slot_call_duration_seconds", "project slot occupant", _SHORT, "Time of a call to an occupant."
        )
        self.fallbacks = counter(
            "pepe_slot_fallbacks_total", "project agent slot plugin reason", "Calls that went on to the builtin."
        )
        self.plugin_calls = counter(
            "pepe_plugin_calls_total", "project plugin kind outcome", "Calls to plugins, other than to a slot."
        )
        self.breaker_open = gauge("pepe_breaker_open", "project plugin", "1 while a plugin's breaker is open.")
        self.worker_starts = counter("pepe_worker_starts_total", "project plugin", "Workers started.")
        self.worker_restarts = counter(
            "pepe_worker_restarts_total", "project plugin", "Workers started in place of one that failed."
        )
        self.worker_exits = counter("pepe_worker_exits_total", "project plugin reason", "Workers that have ended.")
        self.schedule_runs = counter("pepe_schedule_runs_total", "project agent kind outcome", "Runs of schedules.")
        self.schedule_delay_seconds = histogram(
            "pepe_schedule_delay_seconds", "project", _LONG, "Time from a due time to the start of its run."
        )
        self.schedule_deliveries = counter(
            "pepe_schedule_deliveries_total", "project agent provider outcome", "Deliveries of their results."
        )
        self.watch_checks = counter("pepe_watch_checks_total", "project agent trigger outcome", "Checks of watches.")
        self.watch_deliveries = counter(
            "pepe_watch_deliveries_total", "project agent provider outcome", "Attempts to deliver what watches say."
        )
        self.channel_received = counter(
            "pepe_channel_received_total", "project provider channel outcome", "Messages and requests to channels."
        )
        self.channel_sent = counter(
            "pepe_channel_sent_total", "project provider channel outcome", "Attempts at messages in the outbox."
        )
        self.requests = counter("pepe_http_requests_total", "method route status", "HTTP requests and handshakes.")
        self.request_seconds = histogram(
            "pepe_http_request_duration_seconds", "method route", _SHORT, "Time to the end of an HTTP response."
        )
        self.refusals = counter("pepe_refusals_total", "code", "HTTP requests that were answered with an error.")
        self.sockets = gauge("pepe_websocket_connections", "", "Open WebSockets.")
        self.reloads = counter("pepe_config_reloads_total", "outcome", "Changes of the config file.")
        self.config_valid = gauge("pepe_config_valid", "", "0 while the config file is broken.")
        self.lag_seconds = histogram("pepe_event_loop_lag_seconds", "", _LAG, "How late the event loop ran a timer.")

    def forget(self, label: str, value: str) -> None:
        for instrument, labels in self._labelled:
            if label in labels:
                instrument.remove_by_labels({label: value})
