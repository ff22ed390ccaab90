"""Step down to cheaper models as the project's monthly budget runs out.

Each setting is named for a tier, and holds a connection or a list of them to try in order:

    pepe plugin config budget_models --set low_compute=small --set critical=local

A tier without a setting takes that of the tier above it, and in the end the agent's own models.
"""

name = "budget_models"
slot = "model_select"

TIERS = ["dead", "critical", "low_compute", "normal"]


def chain_for(agent, ctx):
    for tier in TIERS[TIERS.index(ctx.usage_tier()) :]:
        if chosen := ctx.settings.get(tier):
            return [chosen] if isinstance(chosen, str) else chosen
    return agent["models"]
