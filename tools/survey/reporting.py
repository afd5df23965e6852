"""One row for each package, as a line of progress or in a Markdown table."""

from __future__ import annotations

from dataclasses import dataclass

from comparing import disagreement
from packages import Package
from running import Outcome


@dataclass
class Row:
    name: str
    field: str
    version: str
    unusable: str | None = None  # Why it cannot be installed, or imported on JAX itself.
    imports: bool = False
    agrees: bool | None = None  # None where no job ran.
    reason: str | None = None
    note: str | None = None
    first_seconds: tuple[float, float] | None = None  # JAX's, then jiffy's.
    steady_seconds: tuple[float, float] | None = None

    @property
    def failed(self) -> bool:
        """Whether it is other than packages.toml leads one to expect."""
        return bool(self.unusable) or not self.imports or self.agrees is bool(self.note)

    @property
    def status(self) -> str:
        if self.unusable:
            return self.unusable
        if not self.imports:
            return f"does not import: {self.reason}"
        if self.agrees:
            return "job agrees, so its note is out of date" if self.note else "job agrees"
        if self.reason and self.note:
            return f"imports; {self.reason.partition(':')[0]}: {self.note}"
        return "; ".join(filter(None, ["imports", self.reason, self.note]))


def judge(package: Package, theirs: Outcome, ours: Outcome) -> Row:
    row = Row(package.name, package.field, package.version, imports=ours.imported, note=package.note)
    if not theirs.imported:
        row.unusable = f"does not import on JAX itself: {theirs.error}"
    elif not ours.imported:
        row.reason = ours.error
    elif theirs.error or ours.error:
        row.agrees = False
        row.reason = f"job fails on JAX itself: {theirs.error}" if theirs.error else f"job fails: {ours.error}"
    elif ours.numbers and theirs.numbers:
        difference = disagreement(ours.numbers, theirs.numbers)
        row.agrees, row.reason = not difference, difference and f"job differs: {difference}"
        if row.agrees and theirs.first and ours.first and theirs.steady and ours.steady:
            row.first_seconds, row.steady_seconds = (theirs.first, ours.first), (theirs.steady, ours.steady)
    return row


def _ratios(row: Row) -> list[str]:
    return [f"{pair[0] / pair[1]:.2f}" if pair else "" for pair in (row.first_seconds, row.steady_seconds)]


def line(row: Row) -> str:
    ratios = ", first call {}, steady call {}".format(*_ratios(row)) if row.first_seconds else ""
    replaced_by_note = f" ({row.reason})" if row.reason and row.reason not in row.status else ""
    return f"{row.name} {row.version}: {row.status}{ratios}{replaced_by_note}"


def summary(rows: list[Row]) -> str:
    usable = [row for row in rows if not row.unusable]
    jobs = [row.agrees for row in usable if row.agrees is not None]
    return (
        f"{len(usable)} of {len(rows)} packages import on JAX, and {sum(row.imports for row in usable)} of those on "
        f"jiffy. {sum(jobs)} of the {len(jobs)} jobs that they ran agree."
    )


def markdown(rows: list[Row]) -> str:
    table = [["Field", "Package", "Version", "On jiffy", "First call", "Steady call"], ["---"] * 4 + ["---:"] * 2]
    table += [[row.field, row.name, row.version, row.status.replace("|", r"\|"), *_ratios(row)] for row in rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in table)
