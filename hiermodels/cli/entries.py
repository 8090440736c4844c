"""Options that hold lists and NAME=VALUE pairs."""

import re
from pathlib import Path
from typing import Any


def names(given: list[str] | None) -> list[str]:
    """Columns may be listed as a,b. A comma before a space is part of a name."""
    return [name for entry in given or () for name in re.split(r",(?=\S)", entry)]


def pairs(option: str, given: list[str] | None, example: str) -> list[tuple[str, str]]:
    """The name and the value in each entry. A value may itself hold "=", as in age=>=65."""
    found = []
    for entry in given or ():
        name, _, value = entry.partition("=")
        if not (name.strip() and value.strip()):
            raise ValueError(f"{option} takes a name and a value, as in {option} {example}, not {entry!r}.")
        found.append((name.strip(), value.strip()))
    return found


def mapping(option: str, given: list[str] | None, example: str) -> dict[str, str]:
    """The same, where a name may have only one value."""
    found: dict[str, str] = {}
    for name, value in pairs(option, given, example):
        if name in found:
            raise ValueError(f"{option} gives {name!r} twice. Keep one.")
        found[name] = value
    return found


def files(option: str, given: list[str] | None) -> dict[str, Path] | Path | None:
    """A file for each of some columns. One file may come alone."""
    if not given:
        return None
    if len(given) == 1 and ("=" not in given[0] or Path(given[0]).exists()):
        return Path(given[0])
    return {name: Path(file) for name, file in mapping(option, given, "district=file.csv").items()}


def missing_values(given: list[str] | None) -> Any:
    """The entries of --na-values: values for every column, or else each with its column, as in age=999."""
    named = [entry.partition("=") for entry in given or () if "=" in entry]
    if not named:
        return given
    if len(named) < len(given or ()):
        raise ValueError("Give every --na-values with its column, as in age=999, or none of them.")
    return {name: [value for own, _, value in named if own == name] for name, _, _ in named}


def wide_columns(entries: list[str]) -> dict[str, Any]:
    """Each column of --times, with its time if it is given as in baseline=0."""
    columns: dict[str, Any] = {}
    for entry in entries:
        timed = re.fullmatch(r"(.{2,})=(-?[\d.]+|\d[\d:-]+)", entry)
        if timed:
            columns[timed[1]] = float(timed[2]) if re.fullmatch(r"-?[\d.]+", timed[2]) else timed[2]
        else:
            columns[entry] = None
    return columns
