"""What a run remembers of its budget."""

from dataclasses import dataclass, field


@dataclass
class Ledger:
    """The `budget` entry of run.json. docs/budget.md describes each key."""

    seconds: float = 0
    spent: float = 0
    finished: bool = False
    planned: dict[str, float] = field(default_factory=dict)
    bought: list[str] = field(default_factory=list)
    earned: dict[str, list[str]] = field(default_factory=dict)

    def has_spent(self, budget: float) -> bool:
        return self.finished and budget <= self.seconds

    def counts(self, member: str, fold: int) -> bool:
        """Whether the member may vote on this fold's rows in `final_score`."""
        return member not in self.bought or member in self.earned.get(str(fold), [])

    def restrict(self, member: str, folds: list[int]) -> None:
        """Make the member an upgrade that has earned just these folds."""
        if member not in self.bought:
            self.bought.append(member)
        self.earned = {fold: [name for name in names if name != member] for fold, names in self.earned.items()}
        for fold in folds:
            self.earned.setdefault(str(fold), []).append(member)
