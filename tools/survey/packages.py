"""The table of packages, read from packages.toml."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLONE = HERE.parent.parent


@dataclass(frozen=True)
class Package:
    name: str
    field: str
    version: str
    imports: list[str]
    also: list[str]
    variables: dict[str, str]
    tests: str | None
    note: str | None

    @property
    def pins(self) -> list[str]:
        return [f"{self.name}=={self.version}", *self.also]

    @property
    def job(self) -> Path | None:
        path = HERE / "jobs" / self.field / f"{_identifier(self.name)}.py"
        return path if path.exists() else None


def _identifier(name: str) -> str:
    return name.lower().replace("-", "_")


def read_packages() -> list[Package]:
    return [
        Package(
            name,
            field,
            row["version"],
            row.get("imports", [_identifier(name)]),
            row.get("also", []),
            row.get("variables", {}),
            row.get("tests"),
            row.get("note"),
        )
        for field, rows in tomllib.loads((HERE / "packages.toml").read_text()).items()
        for name, row in rows.items()
    ]
