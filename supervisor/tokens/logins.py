"""Who may use the dashboard: the holder of a one-time link, or of the password. No chat tool is given these."""

import hashlib
import hmac
import secrets
import unicodedata
from contextlib import suppress

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.file import ConfigFile, replace_file
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Config
from pepe.supervisor.store.database import Database
from pepe.supervisor.store.logins import Kind, Logins
from pepe.supervisor.tokens.ring import digest

LINK_SECONDS = 15 * 60
BROWSER_SECONDS = 7 * 86_400
SHORTEST_PASSWORD = 12
LONGEST_PASSWORD = 1024
_ANNOUNCED = "server.url"
_SCRYPT = 2**14, 8, 5


def announce(home: Home, url: str) -> None:
    """So that another process can make links to this server."""
    replace_file(home.make(home.locks) / _ANNOUNCED, url.encode())


def server_url(home: Home, config: Config) -> str:
    """The operator's word for it, else where the latest server listened."""
    url = f"http://127.0.0.1:{config.document.server.port}"
    with suppress(OSError, ValueError):
        url = (home.locks / _ANNOUNCED).read_text()
    return config.document.dashboard.url or url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")


async def new_link(database: Database, server_url: str) -> str:
    code = secrets.token_urlsafe(24)
    await Logins(database).add(Kind.LINK, digest(code), LINK_SECONDS)
    return f"{server_url.rstrip('/')}/dashboard/login?code={code}"


async def take_link(database: Database, code: str) -> bool:
    logins = Logins(database)
    # Read first, so that guesses cause no writes.
    return logins.holds(Kind.LINK, digest(code)) and bool(await logins.take(Kind.LINK, digest(code)))


async def log_in(database: Database, config: Config) -> str:
    """Returns the secret for the browser's cookie."""
    secret = secrets.token_urlsafe(24)
    await Logins(database).add(Kind.BROWSER, _bound(config, secret), BROWSER_SECONDS)
    return secret


def is_logged_in(database: Database, config: Config, secret: str) -> bool:
    return Logins(database).holds(Kind.BROWSER, _bound(config, secret))


async def log_out(database: Database, config: Config, secret: str) -> None:
    await Logins(database).take(Kind.BROWSER, _bound(config, secret))


async def log_everyone_out(database: Database) -> None:
    """Links that are not yet used end too."""
    await Logins(database).clear()


def set_password(file: ConfigFile, password: str | None) -> None:
    """With None there is none. It blocks."""
    if password is not None and not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise UsageError(f"A password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD:,} characters. Nothing was changed.")
    hashed = None if password is None else _hashed(password, secrets.token_hex(16), *_SCRYPT)
    with file.edit() as draft:
        draft.section("dashboard").pop("password_hash", None)
        if hashed:
            draft.section("dashboard")["password_hash"] = hashed


def is_password(config: Config, given: str) -> bool:
    """It blocks, on purpose."""
    if (stored := config.document.dashboard.password_hash) is None or len(given) > LONGEST_PASSWORD:
        return False
    _, n, r, p, salt, _ = stored.split(":")
    try:
        return hmac.compare_digest(_hashed(given, salt, int(n), int(r), int(p)), stored)
    except ValueError:
        return False


def _hashed(password: str, salt: str, n: int, r: int, p: int) -> str:
    typed = unicodedata.normalize("NFKC", password).encode(errors="replace")
    return f"scrypt:{n}:{r}:{p}:{salt}:{hashlib.scrypt(typed, salt=salt.encode(), n=n, r=r, p=p, dklen=32).hex()}"


def _bound(config: Config, secret: str) -> str:
    """To the password too, so that a change of that logs everyone out, however it is made."""
    return digest(f"{secret}\n{config.document.dashboard.password_hash}")
