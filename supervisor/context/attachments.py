"""`@file`: the files that a message names, put into it."""

import base64
import os
import re
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from pepe.protocol.encoding import sniff
from pepe.protocol.errors import UsageError
from pepe.protocol.limits import MIB
from pepe.protocol.wording import size_text
from pepe.sandbox.folder import Folder, FolderError, quoted
from pepe.sandbox.reach import why_not_offered
from pepe.supervisor.config.home import Home
from pepe.supervisor.context.mentions import Mention, located, mentions, nearest
from pepe.supervisor.context.quoting import file_block
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.skills.document import text_of

TEXT_BYTES = MIB
# In base64 this still fits into one message to a worker.
MESSAGE_BYTES = 10 * MIB

_HEAD_BYTES = 8192
_MISSES_NOTED = 5
_IMAGES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a.{0,32}[\x00-\x08]", re.DOTALL),
    "image/webp": re.compile(rb"RIFF.{4}WEBPVP8", re.DOTALL),
}
_KINDS = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}


def attach(
    text: str,
    folder: Path | None,
    home: Home,
    *,
    typed: str | None = None,
    files: Sequence[str] = (),
    scripted: bool = False,
    note: Callable[[str], None] = lambda _: None,
) -> Said:
    """The message with the files that it names. Blocking; raises UsageError.

    If `text` came from a template, `typed` must be the line that called it: only what the user wrote there can name a
    file outside the folder, and not even that if a `scripted` command may have put a stranger's text there.
    `files` must all exist. `note` is told what the user should know, which stops nothing.
    """
    message = _Message(folder, home, note)
    for name in files:
        message.add_required(name)
    own = mentions(text if typed is None else typed)
    for mention in own:
        if scripted:
            message.add_if_offered(
                mention, "outside the live console, a prompt", "give `pepe run` an @FILE argument of its own"
            )
        else:
            message.add_mentioned(mention)
    if typed is not None:
        taken = {mention.name for mention in own}
        for mention in mentions(text):
            if mention.name.removeprefix("@") not in taken:
                message.add_if_offered(mention, "a template", "name it yourself with @")
    whole = "\n\n".join(filter(None, (text, *message.blocks.values())))
    shown = " ".join(filter(None, (*(f"@{name}" for name in files), text if typed is None else typed)))
    return Said(whole, tuple(message.images), None if shown == whole else shown)


def image_type(data: bytes) -> str | None:
    """Of those that models take."""
    return next((kind for kind, mark in _IMAGES.items() if mark.match(data)), None)


class _Message:
    def __init__(self, folder: Path | None, home: Home, note: Callable[[str], None]) -> None:
        self.blocks: dict[Path, str] = {}
        self.images: list[str] = []
        self._folder = folder
        self._home = home
        self._note = note
        self._bytes = 0
        self._misses = 0

    def add_required(self, name: str) -> None:
        if not (path := Mention((name,)).path(self._folder)):
            raise UsageError(f"There is no file {quoted(name)} to attach.{nearest(name, self._folder)}")
        self._add(path)

    def add_mentioned(self, mention: Mention) -> None:
        if not (path := mention.path(self._folder)):
            if self._worth_a_note(mention):
                near = nearest(mention.name, self._folder)
                self._note(f"There is no file {quoted(mention.name)}, so it is sent as text.{near}")
        elif os.path.isdir(path):
            self._note(f"{quoted(mention.name)} is a folder, so only its name is sent.")
        else:
            try:
                self._add(path)
            except UsageError as error:
                raise UsageError(f"{error} Where @ is meant as text, write \\@.") from error

    def add_if_offered(self, mention: Mention, author: str, remedy: str) -> None:
        path = mention.path(self._folder)
        if self._offered(path or located(mention.name, self._folder)):
            self.add_mentioned(mention)
        elif path or self._worth_a_note(mention):
            self._note(
                f"{quoted(mention.name)} is not attached: {author} can attach only what is in the agent's working "
                f"folder. To send it, {remedy}."
            )

    def _worth_a_note(self, mention: Mention) -> bool:
        if self._misses == _MISSES_NOTED or not mention.looks_like_a_path(self._folder):
            return False
        self._misses += 1
        return True

    def _offered(self, path: Path | None) -> bool:
        if not (path and self._folder and self._within(path)):
            return False
        return not why_not_offered(self._folder, pepe_home=self._home.root, config=self._home.config)

    def _within(self, path: Path) -> tuple[Folder, str] | None:
        if self._folder and (rest := Folder(self._folder).relative(str(path))) is not None:
            return Folder(self._folder), rest
        return None

    def _add(self, path: Path) -> None:
        real = Path(os.path.realpath(path))
        holder, relative = self._holder(path, real)
        if real in self.blocks:
            return
        self._check(path, real)
        try:
            with holder.open(relative, limit=2**63) as file:
                head, size = file.read(_HEAD_BYTES), os.fstat(file.fileno()).st_size
                image = image_type(head)
                if not image and not sniff(head):
                    raise _refusal(path, "it is binary. Attach text, or a PNG, JPEG, GIF or WebP image")
                self._check_size(path, size, image)
                data = head + file.read(MESSAGE_BYTES)
        except FolderError as error:
            raise UsageError(f"Cannot attach a file: {error}") from error
        self._check_size(path, len(data), image)
        self._bytes += len(data)
        if image:
            self.images.append(f"data:{image};base64,{base64.b64encode(data).decode()}")
            self.blocks[real] = file_block(real, f"(image {len(self.images)} of this message)")
        elif (text := text_of(data)) is not None:
            self.blocks[real] = file_block(real, text)
        else:
            raise _refusal(path, "it is binary. Attach text, or a PNG, JPEG, GIF or WebP image")
        if not self._within(path):
            self._note(f"Attached {quoted(str(real))}, from outside the working folder.")

    def _holder(self, path: Path, real: Path) -> tuple[Folder, str]:
        """Where a command can have planted a link, the file must be in the folder in which its name is."""
        if not (found := self._within(path) or self._in_agents_folder(path)):
            return Folder(real.parent, f"{str(real.parent).rstrip('/')}/"), real.name
        if not real.is_relative_to(os.path.realpath(found[0].root)):
            raise _refusal(path, f"a link leads out of its folder, to {quoted(str(real))}. If you mean that, name it")
        return found

    def _in_agents_folder(self, path: Path) -> tuple[Folder, str] | None:
        projects = self._home.root / "projects"
        project, _, rest = (Folder(projects).relative(str(path)) or "").partition("/")
        return (Folder(projects / project), rest) if rest else None

    def _check(self, path: Path, real: Path) -> None:
        if real.is_relative_to(os.path.realpath(self._home.secrets)) or real == self._home.config.resolve():
            raise _refusal(path, "it is where Pepe keeps your keys. Copy what you need into another file")
        try:
            kind = stat.S_IFMT(os.stat(path).st_mode)
        except OSError as error:
            raise _refusal(path, f"it is a link that leads nowhere ({error.strerror})") from error
        if kind != stat.S_IFREG:
            remedy = "Name the files in it" if kind == stat.S_IFDIR else "Save what it gives to a file"
            raise _refusal(path, f"it is {_KINDS.get(kind, 'a device')}. {remedy}")

    def _check_size(self, path: Path, size: int, image: str | None) -> None:
        limit, what, remedy = (
            (MESSAGE_BYTES, "an image", "Scale it down")
            if image
            else (TEXT_BYTES, "text", "Name it without @, and the agent can read it in parts")
        )
        if size > limit:
            raise _refusal(path, f"it has {size:,} bytes, and the limit for {what} is {size_text(limit)}. {remedy}")
        if self._bytes + size > MESSAGE_BYTES:
            raise _refusal(path, f"the files of one message can have {size_text(MESSAGE_BYTES)} in all. Attach fewer")


def _refusal(path: Path, cause: str) -> UsageError:
    return UsageError(f"Cannot attach {quoted(str(path))}: {cause}.")
