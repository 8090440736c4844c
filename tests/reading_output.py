"""Reading numbers back from figures and reports."""

import html
import json
import re

import numpy as np
import pandas as pd


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label().startswith(label))
    return np.asarray(found.get_xdata()), np.asarray(found.get_ydata())


def band(collection):
    edges = pd.DataFrame(collection.get_paths()[0].vertices).groupby(0)[1]
    return edges.min().index.to_numpy(), edges.min().to_numpy(), edges.max().to_numpy()


def written(posterior, folder, **options):
    return posterior.report(folder / "report.html", **options).read_text(encoding="utf-8")


def prose(page):
    return html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.S)))


def group_tables(page):
    data = json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page, re.S)[1])
    return [pd.DataFrame({column["name"]: column["cells"] for column in table["columns"]}) for table in data["tables"]]


def numbers(cells):
    return cells.replace(",", "", regex=True).astype(float)
