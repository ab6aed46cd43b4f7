"""What a run leaves on disk. Results are only ever appended, so a run that is stopped loses one test."""

import dataclasses
import json
from pathlib import Path


@dataclasses.dataclass
class Result:
    test: str
    outcome: str  # passed, skipped or failed
    message: str = ""
    trace: str = ""
    missing: str = ""  # the download or the package whose lack made it fail
    used_device: bool = False
    fallbacks: dict[str, int] = dataclasses.field(default_factory=dict)  # calls of each op
    seconds: float = 0.0  # of CPU time


class Record:
    """The results of one suite on one device."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "pytest.log"
        self.running = self.folder / "running"  # the name of the test that is under way
        self.collected = self.folder / "collected.json"  # every test of the suite, and the library's version
        self.request = self.folder / "request.json"  # what the worker is to run
        self._results = self.folder / "results.jsonl"

    def add(self, result):
        with self._results.open("a") as file:
            print(json.dumps(dataclasses.asdict(result)), file=file)

    def results(self):
        """The latest of each test."""
        lines = self._results.read_text().splitlines() if self._results.exists() else []
        return {result.test: result for result in (Result(**json.loads(line)) for line in lines)}

    def forget(self, tests):
        kept = [result for test, result in self.results().items() if test not in tests]
        fresh = self._results.with_suffix(".new")
        fresh.write_text("".join(json.dumps(dataclasses.asdict(result)) + "\n" for result in kept))
        fresh.replace(self._results)
