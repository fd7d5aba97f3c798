"""What was measured of one engine on one case, and its saved form."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Measurement:
    samples_seconds: list[float]
    peak_bytes: int | None = None
    state_bytes: int | None = None
    taken: str = field(default_factory=lambda: datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"))
    reused: bool = False

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples_seconds)

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(asdict(self)) + "\n")

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(**json.loads(file.read_text()) | {"reused": True})
