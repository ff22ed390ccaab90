"""What a trusted folder's things are called. No installed plugin can have the name of a folder's."""

import hashlib

OWN = ".pepe"
FOLDER_TOOL = "folder__"
_MARK = "@folder-"


def plugin_in(folder: bytes, name: str) -> str:
    """Grants, pins, data and records all go by a plugin's name, so this keeps each folder's apart."""
    return f"{name}{_MARK}{hashlib.sha256(folder).hexdigest()[:16]}"


def own_name(plugin: str) -> str:
    """What the plugin's file is called."""
    return plugin.partition(_MARK)[0]


def folder_of(plugin: str | None) -> str:
    """What stands for the plugin's folder, or "" if it is no folder's."""
    return (plugin or "").partition(_MARK)[2]
