"""Skip heartbeats while the project's monthly budget is nearly or wholly spent.

pepe plugin install thrifty_heartbeat.py
pepe slot set heartbeat_interval thrifty_heartbeat
"""

name = "thrifty_heartbeat"
slot = "heartbeat_interval"


def allowed(project, ctx):
    return ctx.usage_tier() not in ("critical", "dead")
