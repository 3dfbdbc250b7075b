"""A run's tables as one LaTeX document, which needs only the packages that every installation has."""

import unicodedata

from bqe_codec.evaluation.jobs import Result
from bqe_codec.evaluation.tables import Table, sections

_ESCAPES = {c: "\\" + c for c in "&%$#_{}"} | {c: f"{{{c}}}" for c in "[]*"}
_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "-": "{-}"}
_ROWS_A_PAGE = 24
_PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[T1]{fontenc}
\usepackage[margin=18mm]{geometry}
\usepackage{graphicx}
\setlength{\parindent}{0pt}
\setlength{\tabcolsep}{4pt}
\raggedright
\pagestyle{plain}
% A title and its table, kept together, and shrunk if it is wider than the text.
\newcommand{\fitted}[2]{\par\begin{minipage}{\linewidth}\raggedright #1\par\smallskip\small
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#2}\end{minipage}\par\bigskip}"""


def _text(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES))


def _row(cells: list[str], words: int) -> str:
    figures = (f"${cell.replace(',', '{,}')}$" if cell[-1].isdigit() else _text(cell) for cell in cells[words:])
    return " & ".join([*map(_text, cells[:words]), *figures]) + r" \\"


def _table(table: Table) -> list[str]:
    lines, columns = [], "l" * table.words + "r" * (len(table.header) - table.words)
    for first in range(0, len(table.rows), _ROWS_A_PAGE):
        rows = [_row(row, table.words) for row in table.rows[first : first + _ROWS_A_PAGE]]
        if table.sums_up and first + _ROWS_A_PAGE >= len(table.rows):
            rows.insert(-1, r"\hline")
        lines.append(
            rf"\fitted{{{_text(table.title)}{' (continued)' if first else ''}}}{{\begin{{tabular}}{{{columns}}}"
        )
        lines += [r"\hline", _row(table.header, len(columns)), r"\hline", *rows, r"\hline", r"\end{tabular}}"]
    return lines


def _has_no_glyph(letter: str) -> bool:
    accented = ord(letter) < 0x180 and unicodedata.normalize("NFD", letter)[0].isascii()
    return ord(letter) > 0xFF and not accented


def latex(results: Result) -> str:
    lines = [r"\begin{document}", rf"{{\Large\bfseries {_text(results['title'])}\par}}"]
    for section in sections(results):
        lines += ["", rf"\section*{{\raggedright {_text(section.heading)}}}"]
        lines += [line for table in section.all_tables for line in _table(table)]
    body = "\n".join([*lines, r"\end{document}", ""])
    # pdfLaTeX would stop at these, and shows their code points instead.
    codes = [f"{ord(letter):04X}" for letter in sorted(set(body)) if _has_no_glyph(letter)]
    declared = [rf"\ifdefined\DeclareUnicodeCharacter\DeclareUnicodeCharacter{{{c}}}{{(U+{c})}}\fi" for c in codes]
    return "\n".join([_PREAMBLE, *declared, body])
