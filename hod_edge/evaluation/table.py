"""An evaluation as a CSV file with a row for each image."""

import codecs
import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

from hod_edge.atomic import replacing
from hod_edge.data.labels import ONE_CLASS
from hod_edge.evaluation.compare import Evaluation

_OUTCOMES = {  # by whether an image should be flagged, and whether it is
    (False, False): "accepted",
    (False, True): "false alarm",
    (True, False): "miss",
    (True, True): "catch",
}
_MONTHS = "january february march april may june july august september october november december"
# What a spreadsheet would not take for text. The escapes are full-width forms of the signs.
_FORMULA = r"\s*[-=+@'\uff0d\uff1d\uff0b\uff20].*"
_MONTH = "|".join(sorted({name[:length] for name in _MONTHS.split() for length in (3, None)}))
_NUMBER_OR_DATE = rf"(?=.*\d)(?![et])([-+\d\s.,:/%$()et]|[ap]m|{_MONTH})+"
_NOT_TEXT = re.compile(f"{_FORMULA}|{_NUMBER_OR_DATE}|true|false", re.IGNORECASE | re.DOTALL)


def write_table(path: Path, evaluation: Evaluation) -> None:
    """In UTF-8 with a byte order mark, without which Excel takes it for another encoding."""
    with replacing(path) as file:
        text = codecs.getwriter("utf-8-sig")(file, "backslashreplace")
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        for number, row in enumerate(_rows(evaluation)):
            writer.writerows([row.keys(), row.values()] if number == 0 else [row.values()])


def as_text(name: str) -> str:
    """With an apostrophe before it, if a spreadsheet would take it for anything but text."""
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name


def _rows(evaluation: Evaluation) -> Iterator[dict[str, object]]:
    for name, judged in [("known", evaluation.known), *evaluation.unknown.items()]:
        for image in judged.images:
            verdict, on_defect = image.verdict, evaluation.on_defect.get(image.path)
            yield {
                "set": as_text(name),
                "path": as_text(image.path),
                "label": "" if image.label == ONE_CLASS else as_text(image.label),
                "score": verdict.score,
                "threshold": verdict.threshold,
                "p_value": verdict.p_value,
                "is_ood": int(verdict.is_ood),
                "verdict": as_text(verdict.label),
                "outcome": _OUTCOMES[judged is not evaluation.known, verdict.is_ood],
                "reason": verdict.reason,
                "boxes": json.dumps(verdict.boxes),
                "box_on_defect": None if on_defect is None else int(on_defect),
            }
