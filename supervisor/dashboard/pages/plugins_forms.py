"""A plugin's settings and secrets as forms, for the installation or one project."""

import hmac
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.plugin_schema import PluginTerms
from pepe.supervisor.config.secrets import MASK
from pepe.supervisor.config.view import Config, Project
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.installing.settings import Change, checked_secret, setting_from

_SETTING = "setting_"
_TRUST = {"no": "Taints a run", "yes": "Is trusted"}


@dataclass(frozen=True)
class Place:
    """The plugin that a request names, and the project if it names one."""

    visit: Visit
    name: str
    project: Project | None

    @classmethod
    def of(cls, visit: Visit) -> "Place":
        visit.services.secrets.learn_from(visit.config)
        given = visit.query.get("project")
        return cls(visit, visit.param("name"), choices.project_with(visit.config, given) if given else None)

    @property
    def project_id(self) -> str | None:
        return self.project.id if self.project else None

    def url(self, *parts: str) -> str:
        return url("plugins", self.name, *parts, project=self.project_id)

    def own(self, config: Config) -> PluginTerms:
        """What is written here, without what is inherited."""
        if self.project is None:
            return config.plugin(self.name)
        return choices.project_with(config, self.project.id).entry.plugins.get(self.name) or PluginTerms()

    def settings(self, config: Config) -> dict[str, str]:
        own = self.own(config)
        inherits = self.project and "trusted_output" not in own.model_fields_set
        trust = "" if inherits else "yes" if own.trusted_output else "no"
        return {"trust": trust, **{_field(key): self._text(value) for key, value in own.settings.items()}}

    def settings_form(self) -> Form:
        config = self.visit.config
        above = config.plugin(self.name) if self.project else PluginTerms()
        # One that was removed while the page was open keeps its field, so that a change to it is reported.
        posted = [key for name in self.visit.posted if (key := _key(name)) is not None]
        fields = [
            Field(
                _field(key),
                key,
                placeholder=self._text(above.settings[key]) if key in above.settings else "",
                parse=partial(_typed, key),
            )
            for key in dict.fromkeys([*above.settings, *self.own(config).settings, *posted])
        ]
        inherited = f"Inherit: {_TRUST['yes' if above.trusted_output else 'no'].lower()}"
        fields += [
            Field("key", "New setting", placeholder="Name"),
            Field("value", "Its value", placeholder="JSON, or else text"),
            Field(
                "trust",
                "Its output",
                Kind.SELECT,
                "A tainted run loses its standing approvals, and asks again.",
                {**({"": inherited} if self.project else {}), **_TRUST},
                parse=_trust,
            ),
        ]
        return Form("settings", fields, self.settings(config))

    def change(self, form: Form, config: Config) -> Change:
        """What a bound settings form asks for. Its faults go to `form.errors`."""
        given = {key: value for name, value in form.changes.items() if (key := _key(name)) is not None}
        own, key, text = self.own(config).settings, form.values["key"], form.values["value"]
        if bool(key) != bool(text):
            form.errors["value" if key else "key"] = "A new setting needs a name and a value."
        elif key in own:
            form.errors["key"] = "There is such a setting already. Change it in its own field."
        elif key:
            given[key] = (setting_from(key, text),)
        return Change(
            settings={key: value[0] for key, value in given.items() if value},
            unset=[key for key, value in given.items() if not value and key in own],
            trusted_output=form.changes.get("trust"),
            inherit_trust=form.changes.get("trust", False) is None,
        )

    def binding(self, secret: str, config: Config) -> dict[str, str]:
        """Keyed, since a form carries a digest of it and a binding may be the secret itself."""
        bound = self.own(config).secrets.get(secret, "").encode(errors="replace")
        return {"secret": hmac.digest(self.visit.secret.encode(), b"binding " + bound, "sha256").hex()}

    def secret_form(self, secret: str) -> Form:
        field = Field("secret", secret, Kind.SECRET, placeholder="New value", required=True, parse=checked_secret)
        return Form(f"secret_{secret.encode().hex()}", [field], self.binding(secret, self.visit.config))

    def _text(self, value: Any) -> str:
        """What reads back as this value."""
        plain = isinstance(value, str) and value.isprintable() and value == value.strip() != ""
        text = value if plain and setting_from("", value) == value else json.dumps(value, ensure_ascii=False)
        return self.visit.services.secrets.mask(text)


def _field(key: str) -> str:
    return _SETTING + key.encode(errors="surrogatepass").hex()


def _key(field: str) -> str | None:
    with suppress(ValueError):
        if field.startswith(_SETTING):
            return bytes.fromhex(field.removeprefix(_SETTING)).decode(errors="surrogatepass")
    return None


def _typed(key: str, text: str) -> tuple[Any]:
    """Wrapped, to tell JSON's null from an empty field."""
    if MASK in text:
        raise UsageError(f"{MASK} stands for a secret that is not shown. Write the whole value.")
    return (setting_from(key, text),)


def _trust(text: str) -> bool:
    if text not in _TRUST:
        raise UsageError("Choose one from the list.")
    return text == "yes"
