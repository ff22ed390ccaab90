# /// script
# dependencies = ["numpy>=1.26,<3", "onnxruntime>=1.20,<2", "tokenizers>=1,<2"]
#
# [tool.pepe]
# hosts = ["huggingface.co", "*.hf.co"]
# keep_warm = true
# # One can search while the other indexes.
# max_workers = 2
# ///
"""Memory search by meaning, with all-MiniLM-L6-v2 on the CPU."""

import fcntl
import hashlib
import math
import os
import re
import sqlite3
import time
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

name = "semantic_memory"
slot = "memory"

_REPOSITORY = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main"
_RANGE_BYTES = 2 * 1024 * 1024
_TOKENS = 256
_PASSAGE_CHARACTERS = 600
# Pepe takes a shorter entry for a quote only if it is a whole line.
_SHORTEST_PIECE = 16
# Of the slot's 3 s, what a search may spend on passages that are not indexed yet.
_CATCH_UP_SECONDS = 1.0
_SAVED_TOGETHER = 16
# Unrelated sentences score about 0.1 with this model.
_LEAST_SIMILARITY = 0.2
_KEYWORD_WEIGHT = 0.3
_MODES = ("hybrid", "vector", "keyword")
_HEADING = re.compile(r"(#{1,6}) +(.*)")
_STOP_WORDS = re.compile(
    "a|about|an|and|are|as|at|be|by|did|do|does|for|from|has|have|how|i|in|is|it|me|my|of|on|or|s|that|the|to|was|we"
    "|what|when|where|which|who|why|with"
)


class _Download(NamedTuple):
    path: str
    size: int
    sha256: str


_WEIGHTS = _Download(
    "onnx/model_quantized.onnx", 22_972_370, "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"
)
_TOKENIZER = _Download("tokenizer.json", 711_661, "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0")


class _Passage(NamedTuple):
    """`entry` is exactly as in the file. `text` has its heading too, which often says whom it is about."""

    file: str
    entry: str
    text: str
    key: bytes


class _Model:
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        # Each library would start a thread for every core, which short texts do not repay. numpy decides at import.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        # It could send nothing from here, but would still collect.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import numpy  # type: ignore[import-not-found, unused-ignore]
        import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]
        import tokenizers  # type: ignore[import-not-found, import-untyped, unused-ignore]

        self.id = hashlib.sha256((_sha256(weights) + _sha256(tokenizer)).encode()).hexdigest()[:16]
        self._numpy: Any = numpy
        tokenizers.set_max_threads(1)
        description = tokenizers.Tokenizer.from_file(str(tokenizer))
        description.padding = description.truncation = None
        self._tokenizer = description.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]

    def embed(self, text: str) -> bytes:
        """One text at a time: with quantised weights, a vector would depend on the rest of its batch."""
        tokens = list(self._tokenizer.encode(text).ids)
        ids = self._numpy.array([tokens[:-1][: _TOKENS - 1] + tokens[-1:]], dtype="int64")
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vector = self._session.run(None, {key: inputs[key] for key in self._inputs})[0][0].mean(axis=0)
        return bytes((vector / self._numpy.linalg.norm(vector)).astype("float32").tobytes())

    def similarities(self, query: bytes, vectors: list[bytes]) -> list[float]:
        matrix = self._numpy.frombuffer(b"".join(vectors), "float32").reshape(len(vectors), -1)
        return list((matrix @ self._numpy.frombuffer(query, "float32")).tolist())


_model: _Model


def setup(ctx: Any) -> None:
    global _model
    if folder := ctx.settings.get("model_dir"):
        _model = _Model(*_files_in(Path(str(folder))))
        return
    with open(ctx.data_dir / "download.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        weights, tokenizer = _downloaded(_WEIGHTS, ctx), _downloaded(_TOKENIZER, ctx)
    _model = _Model(weights, tokenizer)


def index(agent_name: str, ctx: Any) -> None:
    passages = _passages(ctx.memory_files())
    with closing(_open_index(ctx)) as database:
        stored = _stored_keys(database)
        gone = stored - {passage.key for passage in passages}
        with database:
            database.executemany("DELETE FROM vectors WHERE key = ?", [(key,) for key in gone])
        added = _add(database, (passage for passage in passages if passage.key not in stored), math.inf)
    ctx.log(f"{agent_name}: {added} embedded, {len(gone)} dropped, {len(passages)} in all")


def search(agent_name: str, query: str, opts: dict[str, Any], ctx: Any) -> list[dict[str, Any]]:
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    if (mode := opts.get("mode") or "hybrid") not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}")
    if not query.strip() or not (passages := _passages(ctx.memory_files())):
        return []
    shares = _keyword_shares(query, passages)
    if mode == "keyword":
        scores = {passage: share for passage, share in shares.items() if share}
    else:
        similar = _similarities(query, shares, deadline, ctx)
        scores = {}
        for passage, share in shares.items():
            # A bare heading is a little like every query.
            if not share and _HEADING.match(passage.entry):
                continue
            # A passage that there was no time to embed can still be found by its words.
            weight = _KEYWORD_WEIGHT if mode == "hybrid" or passage.key not in similar else 0
            similarity = max(similar.get(passage.key, share / 2), 0)
            if similarity >= _LEAST_SIMILARITY or (weight and share >= 0.5):
                scores[passage] = (1 - weight) * similarity + weight * share
    best = sorted(scores, key=lambda passage: -scores[passage])[: opts.get("limit") or 20]
    return [{"file": passage.file, "entry": passage.entry, "score": round(scores[passage], 4)} for passage in best]


def _files_in(folder: Path) -> tuple[Path, Path]:
    if not folder.is_absolute():
        raise ValueError(f"model_dir must be an absolute path: pepe plugin config {name} --set model_dir=FOLDER")
    try:
        os.listdir(folder)
    except PermissionError:
        raise PermissionError(f"model_dir needs a grant: pepe plugin grant {name} --read-path {folder}") from None
    places = [folder / part / file for file in ("model_quantized.onnx", "model.onnx") for part in ("onnx", "")]
    weights, tokenizer = next(filter(Path.is_file, places), None), folder / _TOKENIZER.path
    if weights is None or not tokenizer.is_file():
        raise FileNotFoundError(f"{folder} must hold {_TOKENIZER.path}, and {_WEIGHTS.path} or onnx/model.onnx")
    return weights, tokenizer


def _downloaded(file: _Download, ctx: Any) -> Path:
    """A short run can end in mid-download, so each range is kept as it comes."""
    path: Path = ctx.data_dir / Path(file.path).name
    if path.exists() and _sha256(path) == file.sha256:
        return path
    partial = path.with_name(f"{path.name}.part")
    with open(partial, "ab") as output:
        while (start := output.tell()) < file.size:
            wanted = {"Range": f"bytes={start}-{min(start + _RANGE_BYTES, file.size) - 1}"}
            response = ctx.http.get(f"{_REPOSITORY}/{file.path}", headers=wanted, follow_redirects=True)
            if response.status_code not in (200, 206):
                raise RuntimeError(f"huggingface.co answered with status {response.status_code} for {file.path}")
            # A server may ignore the range, and send the whole file.
            if not output.write(response.content[start if response.status_code == 200 else 0 :]):
                break
            output.flush()
    if _sha256(partial) != file.sha256:
        partial.unlink()
        raise RuntimeError(f"The download of {file.path} has the wrong SHA-256. The next start tries again.")
    return partial.replace(path)


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _passages(files: dict[str, str]) -> list[_Passage]:
    found = []
    for file, content in files.items():
        heading = ""
        for entry in (piece for statement in _statements(content) for piece in _pieces(statement)):
            text = entry.lstrip("-*+•# ")
            if titled := _HEADING.match(entry):
                # The top heading is the file's title, and says nothing of one passage.
                heading = f"{titled[2][:80]}: " if titled[1] != "#" else ""
            else:
                text = heading + text
            if re.search(r"\w", entry):
                found.append(_Passage(file, entry, text, hashlib.sha256(text.encode(errors="replace")).digest()[:16]))
    return list(dict.fromkeys(found))


def _statements(content: str) -> Iterator[str]:
    """Each line, but for a sentence that wraps: a line that starts in lower case goes with an unfinished one."""
    lines: list[str] = []
    for line in [*content.split("\n"), ""]:
        last = lines[-1].strip() if lines else ""
        wraps = len(last) >= 60 and last[-1] not in ".!?|" and last[0] != "#" and line.lstrip()[:1].islower()
        if not wraps:
            yield "\n".join(lines).strip()
            lines = []
        lines.append(line)


def _pieces(statement: str) -> Iterator[str]:
    """Cut what is too long for the model, after a sentence or else a word."""
    start = 0
    while len(statement) - start > _PASSAGE_CHARACTERS:
        earliest, latest = start + _PASSAGE_CHARACTERS // 3, start + _PASSAGE_CHARACTERS - 2 * _SHORTEST_PIECE
        ends = (statement.rfind(mark, earliest, latest) + 1 for mark in (". ", " "))
        end = next(filter(None, ends), latest)
        if len(piece := statement[start:end].strip()) >= _SHORTEST_PIECE:
            yield piece
        start = end
    if len(rest := statement[start:].strip()) >= (_SHORTEST_PIECE if start else 1):
        yield rest


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _keyword_shares(query: str, passages: list[_Passage]) -> dict[_Passage, float]:
    """How much of the query each passage holds, from 0 to 1. Rare words count for more."""
    words = list(dict.fromkeys(re.findall(r"\w+", _folded(query))))[:32]
    words = [word for word in words if not _STOP_WORDS.fullmatch(word)] or words
    texts = [_folded(passage.text) for passage in passages]
    held, whole = [0.0] * len(texts), 0.0
    for word in words:
        # From a word's start, so that "deploy" finds "deploys". Some scripts have no spaces to mark one.
        pattern = re.compile(rf"\b{word}" if word.isascii() else word)
        holders = [at for at, text in enumerate(texts) if word in text and pattern.search(text)]
        weight = math.log(1 + len(texts) / max(len(holders), 1))
        whole += weight
        for at in holders:
            held[at] += weight
    return {passage: weight / (whole or 1) for passage, weight in zip(passages, held, strict=True)}


def _similarities(query: str, shares: dict[_Passage, float], deadline: float, ctx: Any) -> dict[bytes, float]:
    asked, similar = _model.embed(query[: 4 * _PASSAGE_CHARACTERS]), dict[bytes, float]()
    with closing(_open_index(ctx)) as database:
        stored = _stored_keys(database)
        # The likeliest first, and then the newest, in case time runs out.
        missing = [passage for passage in reversed(shares) if passage.key not in stored]
        _add(database, sorted(missing, key=lambda passage: -shares[passage]), deadline)
        rows = database.execute("SELECT key, vector FROM vectors")
        while batch := rows.fetchmany(1024):
            scores = _model.similarities(asked, [vector for _, vector in batch])
            similar.update(zip((key for key, _ in batch), scores, strict=True))
    return similar


def _open_index(ctx: Any) -> sqlite3.Connection:
    """Vectors are keyed by their text, so an old index can lack some but never gives a wrong one."""
    path = ctx.data_dir / f"{ctx.agent['id']}.{_model.id}.sqlite"
    try:
        return _connect(path)
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError:
        # It is damaged, and all of it can be made again.
        path.unlink(missing_ok=True)
        return _connect(path)


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    try:
        database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _stored_keys(database: sqlite3.Connection) -> set[bytes]:
    return {key for (key,) in database.execute("SELECT key FROM vectors")}


def _add(database: sqlite3.Connection, passages: Iterable[_Passage], deadline: float) -> int:
    """Saves as it goes, since the worker can be ended at any moment. The first few are added however late it is."""
    waiting, added = list({passage.key: passage.text for passage in passages}.items()), 0
    while added < len(waiting) and (not added or time.monotonic() < deadline):
        rows = [(key, _model.embed(text)) for key, text in waiting[added : added + _SAVED_TOGETHER]]
        with database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
        added += len(rows)
    return added
