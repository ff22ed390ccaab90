"""The table of the dashboard's sections, in the order of its menu."""

from dataclasses import dataclass

ROOT = "/dashboard"


@dataclass(frozen=True)
class Section:
    """`name` is its module in `pages`. `icon` is an SVG path on a grid of 24."""

    name: str
    group: str
    icon: str

    @property
    def title(self) -> str:
        return self.name.capitalize()

    @property
    def path(self) -> str:
        return f"{ROOT}/" if self is SECTIONS[0] else f"{ROOT}/{self.name}"


SECTIONS = (
    Section("runtime", "Watch", "M3 12h4l3-8 4 16 3-8h4"),
    Section("traces", "Watch", "M4 6h9M8 12h12M6 18h8"),
    Section("usage", "Watch", "M5 20v-7M12 20V5M19 20V10"),
    Section("chat", "Work", "M4 5h16v11H10l-4 4v-4H4z"),
    Section("graphs", "Work", "M4 4h6v6H4zM14 14h6v6h-6zM10 7h7v7"),
    Section("schedules", "Work", "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 3"),
    Section("agents", "Set up", "M5 8h14v11H5zM12 8V4M9 13v1M15 13v1"),
    Section("models", "Set up", "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9"),
    Section("plugins", "Set up", "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3"),
    Section("channels", "Set up", "M21 4L3 11l7 3 3 7zM10 14L21 4"),
    Section("projects", "Set up", "M3 6h7l2 2h9v11H3z"),
    Section("tokens", "Set up", "M8 11a4 4 0 1 0 0 8 4 4 0 0 0 0-8M11 12l9-8M16 8l3 3"),
)
