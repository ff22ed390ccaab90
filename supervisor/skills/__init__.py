"""Skills: procedures in `SKILL.md` files, which an agent loads when it needs them."""
