"""Work that starts by the clock: schedules and watches."""
