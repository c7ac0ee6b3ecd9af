"""The main tables as LaTeX and as Markdown. Names are never markup in either."""

import html
import re
from collections.abc import Callable, Sequence

from tabulate import LATEX_ESCAPE_RULES, tabulate

from sgg_d2.report.groups import Group, differing_facts

# Added: what the default font prints as something else, and what a row can't start with.
LATEX = LATEX_ESCAPE_RULES | {
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "*": "{*}",
}
LATEX_TABLE = r"""\begin{table*}
\centering
\caption{%s}
%s
\end{table*}
"""


def latex_tables(groups: Sequence[Group]) -> str:
    tables = []
    for group in groups:
        table = _table(group, _latex, r"\textbf{%s}", "latex_raw")
        for rule in ("toprule", "midrule", "bottomrule"):  # tabulate's booktabs would escape again
            table = table.replace("\n\\hline\n", f"\n\\{rule}\n", 1)
        tables.append(LATEX_TABLE % (_latex(_caption(group, groups)), table))
    return "\n".join([r"% Needs \usepackage{booktabs}.", *(tables or ["% No run has results.\n"])])


def markdown_tables(groups: Sequence[Group]) -> str:
    tables = [
        f"{_markdown(_caption(group, groups))}\n\n{_table(group, _markdown, '**%s**', 'pipe')}\n"
        for group in groups
    ]
    return "\n".join(tables) or "No run has results.\n"


def _table(group: Group, escape: Callable[[str], str], bold: str, style: str) -> str:
    rows = []
    for entry in group.entries:
        cells = (group.cell(entry, metric) for metric in group.headlines)
        scores = [bold % text if is_best else text for text, is_best in cells]
        rows.append([escape(entry.run.label), *scores])
    headers = ["Run", *map(escape, group.headlines)]
    alignment = ["left", *["right"] * len(group.headlines)]
    return tabulate(rows, headers, style, disable_numparse=True, colalign=alignment)


def _caption(group: Group, groups: Sequence[Group]) -> str:
    titled = ("Task", "Data", "Split")
    facts = [f"{name}: {fact}." for name, fact in group.facts.items() if name not in titled]
    sentences = [f"{group.title}, in percent.", *facts, *group.caveats]
    if differing := differing_facts(groups):
        sentences.append(f"Not comparable with the other tables ({', '.join(differing)}).")
    return " ".join(sentences)


def _latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(LATEX))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would make a dash


def _markdown(text: str) -> str:
    return html.escape(re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", " ".join(text.split())), quote=False)
